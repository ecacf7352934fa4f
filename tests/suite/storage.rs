//! Restarts, reloads and damage, one story at a time, on the simulation's gateway.

use edgecep::units::{HOUR, MINUTE};
use edgecep_core::SECOND;
use edgecep_tests::{INPUT, book};

use edgecep_tests::simulation::World;

pub fn started(rules: &str) -> World {
    let mut world = World::new(book(&format!("{INPUT}{rules}")));
    world.start();
    world.run_for(SECOND);
    world
}

pub fn say(world: &mut World, key: &str, payload: impl ToString, then_wait: i64) {
    world.publish(&format!("sensors/{key}"), payload.to_string());
    world.run_for(then_wait);
}

/// `12:30:01 raised rule key`, with `?` behind one that is degraded.
pub fn story(world: &World) -> Vec<String> {
    let mut ids = std::collections::HashSet::new();
    let alerts = world.received.iter().filter(|alert| alert["kind"] != "notice" && ids.insert(alert["id"].to_string()));
    alerts
        .map(|alert| edgecep_tests::brief(alert).replace(".000", "") + if alert["degraded"] == true { "?" } else { "" })
        .collect()
}

pub fn restart(world: &mut World, down_for: i64) {
    world.kill();
    world.run_for(down_for);
    world.start();
}

#[test]
fn a_timer_runs_on_through_a_reboot_and_an_alarm_is_raised_once() {
    let mut world = started("[[rule]]\nname = 'r'\nwhen = 'value > 8'\nfor = '30m'");
    say(&mut world, "a", 9, 20 * MINUTE);
    world.booted_at = world.time + 4 * MINUTE;
    restart(&mut world, 5 * MINUTE);
    world.run_for(10 * MINUTE);
    restart(&mut world, SECOND);
    say(&mut world, "a", 10, SECOND);
    assert_eq!(story(&world), ["12:30:01 raised r a?"]);
}

#[test]
fn a_shelf_is_announced_survives_a_restart_and_ends_by_itself() {
    let mut world = started("[[rule]]\nname = 'r'\nwhen = 'value > 8'");
    say(&mut world, "known", 9, 0);
    world.durable().shelve("r".into(), "*".into(), HOUR, "new compressor".into());
    [("brief", 9), ("brief", 1), ("lasting", 9), ("known", 1)]
        .into_iter()
        .for_each(|(key, value)| say(&mut world, key, value, MINUTE));
    restart(&mut world, MINUTE);
    world.run_for(HOUR);
    assert_eq!(story(&world), ["12:00:01 raised r known", "12:03:01 cleared r known", "13:00:01 raised r lasting"]);
    assert!(world.received.iter().all(|alert| alert["repeat"].is_null()));
    assert_eq!((world.notices("shelved").len(), world.notices("unshelved").len()), (1, 1));
}

#[test]
fn a_full_outbox_gives_up_its_oldest_and_says_so() {
    let mut world = started("[[rule]]\nname = 'r'\nwhen = 'value > 8'\n[upstream]\noutbox_size = '16KiB'");
    world.upstream.is_down = true;
    (0..401).for_each(|n| say(&mut world, "a", if n % 2 == 0 { 9 } else { 1 }, SECOND));
    assert!(
        world
            .disk
            .platter()
            .files()
            .filter(|(name, _)| name.starts_with("outbox"))
            .map(|(_, bytes)| bytes.len())
            .sum::<usize>()
            <= 16 << 10
    );
    restart(&mut world, 0);
    world.upstream.is_down = false;
    world.run_for(SECOND);
    let (kept, notice) = (story(&world), world.notices("outbox-full")[0]);
    assert_eq!(
        (kept.len() as u64 + notice["count"].as_u64().unwrap(), kept.last().unwrap().as_str()),
        (401, "12:06:41 raised r a")
    );
    assert_eq!(notice["alarms"], edgecep_tests::json!([{ "rule": "r", "key": "a" }]));
}

#[test]
fn a_damaged_byte_costs_at_most_its_own_record_and_is_reported() {
    let prepare = || {
        let mut world = started("[[rule]]\nname = 'r'\nwhen = 'value > 8'");
        (world.upstream.is_down, world.journal_bytes) = (true, 1 << 20);
        (0..20).for_each(|key| say(&mut world, &key.to_string(), 9, SECOND));
        restart(&mut world, 0);
        (20..40).for_each(|key| say(&mut world, &key.to_string(), 9, SECOND));
        world.kill();
        world
    };
    let sizes: Vec<(String, usize)> = prepare()
        .disk
        .platter()
        .files()
        .map(|(name, bytes)| (name.into(), bytes.len()))
        .filter(|(_, size)| *size > 0)
        .collect();
    assert_eq!(sizes.len(), 3);
    for (name, at) in
        sizes.iter().flat_map(|(name, size)| (0..*size).rev().skip(2).step_by(size / 23).map(move |at| (name, at)))
    {
        let mut world = prepare();
        world.disk.platter().file_mut(name)[at] ^= 0x5a;
        world.upstream.is_down = false;
        world.start();
        world.run_for(SECOND);
        let (delivered, remembered) = (story(&world).len(), world.durable().state.pipeline.alarms().count());
        let is_reported = !world.notices("state-damaged").is_empty() || !world.notices("outbox-damaged").is_empty();
        assert!(
            delivered >= 39 && remembered >= 39 && (is_reported || delivered + remembered == 80),
            "{name} at {at}: {delivered}, {remembered}"
        );
    }
}

#[test]
fn sparkplug_aliases_survive_a_restart() {
    let mut world = World::new(book(
        "[[input]]\ntopic = 'spBv1.0/#'\nformat = 'sparkplug'\n[[rule]]\nname = 'r'\nwhen = '`Zone1/Temp` > 182'",
    ));
    world.wall_offset += 365 * 24 * HOUR;
    let mut messages = crate::payloads::messages().into_iter().filter(|(topic, ..)| topic.starts_with("spBv1.0"));
    for restarts in [2, 0] {
        let (topic, payload, _) = messages.next().unwrap();
        world.start();
        world.publish(&topic, payload);
        world.run_for(SECOND);
        // The first start replays the journal, and the second reads the checkpoint.
        (0..restarts).for_each(|_| (restart(&mut world, 0), world.run_for(SECOND)).1);
        world.kill();
    }
    assert_eq!(story(&world), ["09:30:56 raised r plantA/edge1/oven4"]);
}
