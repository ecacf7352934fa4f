//! Drives the real pipeline and store through kills and power cuts at any write, a full disk,
//! redelivery and steps of the clock, and checks what docs/durability.md promises.
//!
//! `SEEDS=100000` runs more seeds, and `SEEDS=17..18` replays one that failed.

use std::sync::{Arc, LazyLock};

use edgecep::compile::Rulebook;
use edgecep_core::{Micros, SECOND};
use edgecep_tests::{INPUT, Json, START_MS, book, briefs, json};
use fastrand::Rng;

use edgecep_tests::simulation::World;

const SYNC_INTERVAL: Micros = 2 * SECOND;
const ALERT_SYNC: Micros = 100_000;

const SITE: &str = r#"
[sensors]
"*" = { limit = 6 }
a = { limit = 3 }
[[rule]]
name = "over-its-limit"
when = "v > limit"
[[rule]]
name = "beside-another"
when = "v - of('a', v) > 2"
[[rule]]
name = "two-alarms"
when = "v > 1 and alarms('over-its-limit') >= 2"
"#;

static BOOK: LazyLock<Arc<Rulebook>> = LazyLock::new(|| {
    let settings =
        "sync_interval = '2s'\n[upstream]\noutbox_size = '192KiB'\n[limits]\nkeys = 4\nruns = 32\npoints = 64\n";
    // Reminders that fall due in an outage are rightly sent as one, unlike in an unbroken run.
    let rules = crate::properties::RULES.replace("repeat = \"4s\"", "");
    book(&format!("{settings}{INPUT}time = 't'\n{rules}\n[[rule]]\nname = 'latest'\nwhen = 'n < 0'\n{SITE}"))
});

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Kills,
    PowerCuts,
    FullDisk,
}

/// Runs one seed's readings through its faults, and returns the alerts that upstream got.
fn run(seed: u64, fault: Fault, sabotage: fn(&mut World)) -> Result<Vec<Json>, String> {
    let (mut sensors, mut fate, mut world) = (Rng::with_seed(seed), Rng::with_seed(!seed), World::new(BOOK.clone()));
    sabotage(&mut world);
    world.start();
    let (mut next_reading, mut taken, mut promised) = (0, Vec::new(), Vec::new());
    for n in 0..50 {
        // No two readings are a whole number of seconds apart, so none ties with a deadline.
        next_reading += 1000 * (100 * sensors.i64(0..12) + 1);
        let is_calm = fault == Fault::None;
        world.run_until(next_reading, || is_calm || fate.u8(..3) > 0);
        if world.is_dead() {
            world.kill();
            if fault == Fault::PowerCuts {
                promised
                    .extend(world.posted.drain(..).filter(|(at, _)| world.time - at >= ALERT_SYNC).map(|(_, id)| id));
                world.disk.platter().cut_power(&mut fate);
                world.booted_at = world.time;
                check_memory(&mut world, &mut taken)?;
            }
            world.time = next_reading;
        }
        if world.station.is_some() {
            taken.resize(n, world.time);
        }
        world.publish(
            &format!("sensors/{}", sensors.char('a'..='c')),
            json!({ "t": START_MS + next_reading / 1000, "v": sensors.u8(0..10), "n": n }).to_string(),
        );
        if !is_calm {
            tempt_fate(&mut world, fault, &mut fate, n);
        }
    }
    (world.upstream_is_up, world.disk.platter().life) = (true, None);
    if world.station.is_none() {
        world.start();
    }
    world.run_for(200 * SECOND);
    let alerts = world.alerts()?;
    promised.extend(world.posted.iter().map(|(_, id)| id.clone()));
    if let Some(lost) = promised.iter().find(|id| !alerts.iter().any(|alert| alert["id"] == **id)) {
        return Err(format!("alert {lost} was raised and never delivered"));
    } else if fault == Fault::FullDisk
        && (world.notices("disk-failed").is_empty() || world.notices("disk-restored").is_empty())
    {
        return Err("the full disk was not reported".into());
    }
    Ok(alerts)
}

fn tempt_fate(world: &mut World, fault: Fault, fate: &mut Rng, n: usize) {
    world.upstream_is_up ^= fate.u8(..8) == 0;
    if fate.u8(..20) == 0 {
        world.wall_offset += fate.i64(-86_400..86_400) * SECOND;
    }
    // What is only in memory because the disk is full is not promised to survive.
    world.disk.platter().is_full = fault == Fault::FullDisk && (5..20).contains(&n);
    let is_safe = fault != Fault::FullDisk
        || (n > 20 && world.station.as_ref().is_none_or(|station| station.store.fault.is_none()));
    if is_safe && world.disk.platter().life.is_none() && fate.u8(..4) == 0 {
        world.disk.platter().life = Some(fate.u32(1..12));
    }
    if world.station.is_none() && fate.bool() {
        world.start();
    }
}

/// After a power cut, the agent must know of each reading that it took more than `sync_interval` before.
fn check_memory(world: &mut World, taken: &mut [Micros]) -> Result<(), String> {
    let must_know = taken.iter().rposition(|at| world.time - at > SYNC_INTERVAL + ALERT_SYNC && *at >= 0);
    world.start();
    let (engine, field) = (world.station.as_ref().unwrap().state.pipeline.engine(), BOOK.compiled.find_field("n"));
    let knows = engine
        .sensors()
        .flat_map(|(_, _, values)| values)
        .filter(|value| Some(value.0) == field)
        .filter_map(|value| value.1.number())
        .fold(-1.0, f64::max);
    // What was rightly forgotten this time is not owed the next.
    taken.iter_mut().skip((knows + 1.0) as usize).for_each(|at| *at = -1);
    must_know.filter(|&n| n as f64 > knows).map_or(Ok(()), |n| Err(format!("reading {n} was forgotten")))
}

fn check(seed: u64, sabotage: fn(&mut World)) -> Result<(), String> {
    let fault = [Fault::Kills, Fault::PowerCuts, Fault::Kills, Fault::PowerCuts, Fault::FullDisk][seed as usize % 5];
    let mut alerts = run(seed, fault, sabotage)?;
    if fault == Fault::PowerCuts {
        return Ok(());
    }
    let mut unbroken = run(seed, Fault::None, |_| {})?;
    // What one sensor's backlog does to another is dated when it is read, so only its course is compared.
    let [course, unbroken_course] = [&mut alerts, &mut unbroken].map(|alerts| {
        let across = alerts.extract_if(.., |alert| alert["rule"] == "beside-another" || alert["rule"] == "two-alarms");
        let mut course: Vec<_> =
            across.map(|alert| ["rule", "key", "kind"].map(|name| alert[name].to_string())).collect();
        course.sort_by(|a, b| a[..2].cmp(&b[..2]));
        course
    });
    if course != unbroken_course {
        return Err(format!("{fault:?} changed the alerts across sensors:\n{course:?}\n{unbroken_course:?}"));
    }
    // An outage may change how the alerts of different sensors interleave, and nothing else.
    [&mut alerts, &mut unbroken].into_iter().for_each(|alerts| alerts.sort_by_key(|alert| alert["key"].to_string()));
    if alerts == unbroken {
        Ok(())
    } else {
        Err(format!("{fault:?} changed the alerts:\n{:?}\n{:?}", briefs(&alerts), briefs(&unbroken)))
    }
}

#[test]
fn the_promises_hold() {
    let wanted = std::env::var("SEEDS").unwrap_or("400".into());
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        check(seed, |_| {}).unwrap_or_else(|broken| panic!("seed {seed}: {broken}"));
    }
}

#[test]
fn the_simulation_notices_missing_syncs() {
    assert!((0..50).any(|seed| check(seed, |world| world.disk.platter().ignores_syncs = true).is_err()));
}

#[test]
fn the_simulation_notices_readings_counted_twice() {
    assert!((0..50).any(|seed| check(seed, |world| world.hides_repeats = true).is_err()));
}
