//! Drives the real pipeline, store and catching up through kills and power cuts at any write, a full disk,
//! stalls, lost sessions and steps of every clock, and checks what docs/time.md and docs/durability.md promise.
//!
//! `SEEDS=100000` runs more seeds, and `SEEDS=17..18` replays one that failed.

mod site;

use edgecep_core::{Micros, SECOND};
use edgecep_tests::simulation::World;
use edgecep_tests::{Json, START_MS, brief};
use fastrand::Rng;

use self::site::{END, HEALTH_RULES, Site, WARM_UP};

const SYNC_INTERVAL: Micros = 2 * SECOND;
const ALERT_SYNC: Micros = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Kills,
    /// The process, its connection or the broker stands still or goes away.
    Stalls,
    /// The same for too short a time to be an outage. It only delays readings.
    ShortStalls,
    /// What was not synced is lost, and the broker sends it again.
    PowerCuts,
    /// The same, on a gateway that comes up in 1970, until its time service answers.
    BootsIn1970,
    /// What was not synced is torn, and gone for good.
    TornWrites,
    FullDisk,
    LostSessions,
    WallClockSteps,
    /// The rules are reworded, with a reload or while the agent is dead.
    Edits,
}

const FAULTS: [Fault; 10] = {
    use Fault::*;
    [Kills, Stalls, ShortStalls, PowerCuts, BootsIn1970, TornWrites, FullDisk, LostSessions, WallClockSteps, Edits]
};

struct Run {
    world: World,
    fault: Fault,
    fate: Rng,
    /// When the present trouble began and is to end.
    trouble: Option<(Micros, Micros)>,
    longest_trouble: Micros,
    /// When the agent last took the reading of each second.
    taken: Vec<Option<Micros>>,
    /// Ids that must reach upstream.
    promised: Vec<String>,
}

impl Run {
    fn play(site: &Site, seed: u64, fault: Fault, sabotage: fn(&mut World)) -> Result<Run, String> {
        let (mut world, fate) = (World::new(site.books[0].clone()), Rng::with_seed(!seed));
        world.journal_bytes = 8 << 10;
        sabotage(&mut world);
        world.start();
        let mut run =
            Run { world, fault, fate, trouble: None, longest_trouble: 0, taken: Vec::new(), promised: Vec::new() };
        let mut shelf = Some(site.shelf);
        for message in &site.messages {
            run.pass_time(message.at)?;
            run.world.source.publish(&message.topic, message.payload.clone().into(), message.qos);
            if let Some((rule, length)) = shelf.take_if(|_| message.at >= WARM_UP) {
                run.world.turn(true);
                run.world.durable().shelve(rule.into(), "*".into(), length, String::new());
                run.world.run_for(0);
            } else if message.at > WARM_UP + 2 * SYNC_INTERVAL && fault != Fault::None {
                run.tempt_fate();
                run.edit(site);
            }
        }
        run.world.run_for(SECOND);
        run.promised.extend(run.world.written.iter().map(|(_, id)| id.clone()));
        Ok(run)
    }

    fn pass_time(&mut self, end: Micros) -> Result<(), String> {
        let (is_calm, fate) = (self.fault == Fault::None, &mut self.fate);
        self.world.run_until(end, || is_calm || fate.u8(..3) > 0);
        if self.world.is_dead() {
            self.die()?;
            self.world.time = end;
        } else if self.world.agent.is_some() && self.world.durable().state.pipeline.engine().is_listening() {
            self.taken.resize(((end - SECOND / 10) / SECOND) as usize, Some(end));
        }
        Ok(())
    }

    fn die(&mut self) -> Result<(), String> {
        let (time, world) = (self.world.time, &mut self.world);
        world.kill();
        self.trouble = Some((time, time + self.fate.i64(0..15 * SECOND)));
        if !matches!(self.fault, Fault::PowerCuts | Fault::BootsIn1970 | Fault::TornWrites) {
            return Ok(());
        }
        self.promised.extend(world.written.drain(..).filter(|(at, _)| time - at >= ALERT_SYNC).map(|(_, id)| id));
        world.disk.platter().cut_power(&mut self.fate, self.fault == Fault::TornWrites);
        world.booted_at = time;
        if self.fault == Fault::TornWrites {
            return self.check_memory();
        }
        world.source.bring_back(time - SYNC_INTERVAL - SECOND);
        Ok(())
    }

    /// After a power cut, the agent must know of each reading that it took more than `sync_interval` before.
    fn check_memory(&mut self) -> Result<(), String> {
        let world = &mut self.world;
        let must_know =
            self.taken.iter().rposition(|at| at.is_some_and(|at| world.time - at > SYNC_INTERVAL + ALERT_SYNC));
        world.start();
        let field = world.book.compiled.find_field("n");
        let values = world.durable().state.pipeline.engine().sensors().flat_map(|(.., values)| values);
        let knows = values
            .filter(|latest| Some(latest.field) == field)
            .filter_map(|latest| latest.value.number())
            .fold(-1.0, f64::max);
        // What was rightly forgotten this time is not owed the next.
        self.taken.iter_mut().skip((knows + 1.0) as usize).for_each(|at| *at = None);
        world.kill();
        must_know.filter(|&n| n as f64 > knows).map_or(Ok(()), |n| Err(format!("reading {n} was forgotten")))
    }

    fn tempt_fate(&mut self) {
        let (time, world, fate) = (self.world.time, &mut self.world, &mut self.fate);
        world.upstream.is_down = time <= END && world.upstream.is_down ^ (fate.u8(..60) == 0);
        world.disk.platter().is_full = self.fault == Fault::FullDisk && (20 * SECOND..50 * SECOND).contains(&time);
        if !world.wall_is_set && (time > END || fate.u8(..30) == 0) {
            (world.wall_offset, world.wall_is_set) = (START_MS * 1000, true);
        }
        if time > END {
            world.disk.platter().life.take_if(|life| *life > 0);
        }
        match self.trouble {
            Some((began, end)) if time >= end => self.end_trouble(began),
            None if time < END - 15 * SECOND && fate.u8(..100) == 0 => self.begin_trouble(),
            _ => {}
        }
    }

    fn edit(&mut self, site: &Site) {
        if self.fault == Fault::Edits && self.fate.u8(..60) == 0 {
            self.world.book = self.fate.choice(&site.books).unwrap().clone();
            if let Some(agent) = &mut self.world.agent {
                agent.durable.reload(self.world.book.clone()).unwrap();
            }
        }
    }

    fn begin_trouble(&mut self) {
        let (world, fate) = (&mut self.world, &mut self.fate);
        let lengths = if self.fault == Fault::ShortStalls { 0..2 * SECOND } else { 3 * SECOND + 1..15 * SECOND };
        let trouble = Some((world.time, world.time + fate.i64(lengths)));
        match (self.fault, fate.u8(..3)) {
            (Fault::WallClockSteps, _) => world.wall_offset = (START_MS + 1000 * fate.i64(-86_400..86_400)) * 1000,
            (Fault::Stalls | Fault::ShortStalls, 0) => (world.is_stopped, self.trouble) = (true, trouble),
            (Fault::Stalls, 1) | (Fault::ShortStalls, _) => (world.source.is_frozen, self.trouble) = (true, trouble),
            (Fault::Stalls | Fault::LostSessions, _) => {
                if self.fault == Fault::Stalls {
                    world.source.disconnect()
                } else {
                    world.source.lose_session()
                }
                (world.source.is_unreachable, self.trouble) = (true, trouble);
            }
            // What is only in memory because the disk is full is not promised to survive.
            (Fault::FullDisk, _) if world.time < 50 * SECOND || world.durable().store.fault.is_some() => {}
            // A gateway that has not known the time since it last started cannot tell how long it was off.
            (Fault::BootsIn1970, _) if !world.wall_is_set => {}
            _ => _ = world.disk.platter().life.get_or_insert(fate.u32(1..12)),
        }
    }

    fn end_trouble(&mut self, began: Micros) {
        let world = &mut self.world;
        (world.is_stopped, world.source.is_frozen, world.source.is_unreachable) = (false, false, false);
        if world.agent.is_none() {
            if self.fault == Fault::BootsIn1970 {
                (world.booted_at, world.wall_offset, world.wall_is_set) = (world.time, -world.time, false);
            }
            world.start();
        }
        (self.trouble, self.longest_trouble) = (None, self.longest_trouble.max(world.time - began));
    }

    /// The alerts of the rules on health, and then of the others.
    fn alerts(&self) -> Result<(Vec<Json>, Vec<Json>), String> {
        let alerts = self.world.alerts()?;
        if let Some(lost) = self.promised.iter().find(|id| !alerts.iter().any(|alert| alert["id"] == **id)) {
            return Err(format!("alert {lost} was raised and never delivered"));
        }
        Ok(alerts.into_iter().partition(|alert| HEALTH_RULES.iter().any(|rule| alert["rule"] == *rule)))
    }

    fn check_notices(&self) -> Result<(), String> {
        let lacks = |code| self.world.notices(code).is_empty();
        let is_reliable = !matches!(self.fault, Fault::TornWrites | Fault::PowerCuts | Fault::BootsIn1970);
        if self.fault == Fault::FullDisk && (lacks("disk-failed") || lacks("disk-restored")) {
            Err("the full disk was not reported".into())
        } else if is_reliable && self.longest_trouble > 3 * SECOND + SECOND / 10 && lacks("source-lost") {
            Err("an outage was not reported".into())
        } else {
            Ok(())
        }
    }
}

/// The sensor that fails is reported once by each rule that should, and no healthy one by any.
fn check_health(alerts: &[Json], fault: Fault) -> Result<(), String> {
    // Not every step of a clock can be told in a backlog, and readings that a power cut took are gone unnoticed.
    let is_excused = |alert: &&Json| {
        let is_doubted = alert["degraded"] == true || alert["kind"] == "cleared";
        (alert["key"] == "well-stepping" && is_doubted && fault != Fault::None)
            || (alert["key"] != "dead" && fault == Fault::TornWrites)
    };
    let found = alerts.iter().filter(|alert| !is_excused(alert)).map(|alert| brief(alert)[13..].to_owned());
    // After a power cut, an alert of the last moments can come again under a new id.
    let found = std::collections::BTreeSet::from_iter(found);
    let wanted = ["match no-flow dead", "raised quiet dead", "raised warm dead", "timeout no-answer dead"];
    if found.iter().eq(wanted) {
        Ok(())
    } else {
        Err(format!(
            "the rules on health say {:?}",
            alerts
                .iter()
                .filter(|alert| !is_excused(alert))
                .map(|alert| format!("{} {}", brief(alert), alert["degraded"]))
                .collect::<Vec<_>>()
        ))
    }
}

fn compare(mut found: Vec<Json>, mut unbroken: Vec<Json>, site: &Site, fault: Fault) -> Result<(), String> {
    let knows_the_time = !matches!(fault, Fault::BootsIn1970 | Fault::WallClockSteps);
    if fault == Fault::WallClockSteps && site.has_lateness {
        // Order across sensors within a lateness rests on the gateway's clock agreeing with theirs.
        return Ok(());
    }
    let [found, unbroken] = [&mut found, &mut unbroken].map(|alerts| {
        // The hour is the gateway's.
        alerts.retain(|alert| knows_the_time || alert["rule"] != "hours");
        alerts.sort_by_key(|alert| (alert["rule"].to_string(), alert["key"].to_string()));
        let describe = |alert: &Json| match fault {
            Fault::WallClockSteps => format!("{} {}", &brief(alert)[13..], alert["degraded"]),
            Fault::Edits => format!("{} {} {}", brief(alert), alert["degraded"], alert["readings"]),
            _ => format!("{} {} {alert}", brief(alert), alert["degraded"]),
        };
        alerts.iter().map(describe).collect::<Vec<_>>()
    });
    match (0..found.len().max(unbroken.len())).find(|&index| found.get(index) != unbroken.get(index)) {
        Some(index) => {
            let [found, unbroken] =
                [found, unbroken].map(|alerts| alerts[index.saturating_sub(1)..alerts.len().min(index + 2)].join("\n"));
            Err(format!("the alerts changed, with {:?} shelved:\n{found}\nfor\n{unbroken}", site.shelf))
        }
        None if unbroken.len() < 100 => Err("too few alerts to judge by".into()),
        None => Ok(()),
    }
}

fn check(seed: u64, sabotage: fn(&mut World)) -> Result<(), String> {
    let (site, fault) = (Site::new(seed), FAULTS[seed as usize % FAULTS.len()]);
    let judge = || {
        let run = Run::play(&site, seed, fault, sabotage)?;
        let (health, others) = run.alerts()?;
        run.check_notices()?;
        check_health(&health, fault)?;
        if matches!(fault, Fault::TornWrites | Fault::LostSessions | Fault::ShortStalls) {
            return Ok(());
        }
        let (health, unbroken) = Run::play(&site, seed, Fault::None, |_| {})?.alerts()?;
        check_health(&health, Fault::None)?;
        compare(others, unbroken, &site, fault)
    };
    judge().map_err(|broken| format!("seed {seed}, {fault:?}: {broken}"))
}

#[test]
fn the_promises_hold() {
    let wanted = std::env::var("SEEDS").unwrap_or("200".into());
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    let broken: Vec<_> =
        (first.parse().unwrap()..end.parse().unwrap()).filter_map(|seed| check(seed, |_| {}).err()).take(10).collect();
    assert!(broken.is_empty(), "{}", broken.join("\n\n"));
}

#[test]
fn the_simulation_notices_missing_syncs() {
    assert!((0..50).any(|seed| check(seed, |world| world.disk.platter().ignores_syncs = true).is_err()));
}

#[test]
fn the_simulation_notices_readings_counted_twice() {
    assert!((0..50).any(|seed| check(seed, |world| world.hides_repeats = true).is_err()));
}

#[test]
fn the_simulation_notices_a_backlog_taken_for_live() {
    assert!((0..50).any(|seed| check(seed, |world| world.skips_catching_up = true).is_err()));
}
