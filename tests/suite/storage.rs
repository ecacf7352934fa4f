//! Restarts, reloads, outages and damage, one story at a time, on the simulation's gateway.

use edgecep::units::{HOUR, MINUTE};
use edgecep_core::SECOND;
use edgecep_tests::{INPUT, book};

use edgecep_tests::simulation::World;

fn started(rules: &str) -> World {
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
fn story(world: &World) -> Vec<String> {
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
fn a_step_of_the_wall_clock_fires_nothing_and_labels_what_follows() {
    let mut world = started("[[rule]]\nname = 'r'\nsilent_for = '10m'");
    say(&mut world, "a", 1, MINUTE);
    world.wall_offset += 3 * HOUR;
    world.run_for(8 * MINUTE);
    assert_eq!(story(&world), [""; 0]);
    world.run_for(2 * MINUTE);
    assert_eq!(story(&world), ["15:10:01 raised r a"]);
}

#[test]
fn an_outage_is_no_silence_no_rise_and_no_missing_proof() {
    let absence =
        "within = '30s'\nsteps = [{ begin = 'a', where = 'start' }, { not_followed_by = 'b', where = 'flow > 5' }]";
    let mut world = started(&format!(
        "[[rule]]\nname = 'rise'\nwhen = 'rise(value, 10s) > 20'\n[[rule]]\nname = 'pump'\n{absence}\n[[rule]]\nname = 'quiet'\nkeys = ['a']\nsilent_for = '1m'"
    ));
    say(&mut world, "a", 20, 0);
    ["p1", "p2"].into_iter().for_each(|pump| say(&mut world, pump, r#"{"start":true}"#, 5 * SECOND));
    world.kill();
    (20..80).for_each(|value| say(&mut world, "b", value, MINUTE));
    say(&mut world, "p1", r#"{"flow":9}"#, 0);
    world.start();
    world.run_for(2 * MINUTE);
    // The agent last knew that it was listening at 12:00:06, five seconds into the silence.
    assert_eq!(story(&world), ["12:00:36 match pump p2?", "13:01:06 raised quiet a?"]);
}

#[test]
fn a_real_rise_is_seen_across_a_short_restart() {
    let mut world = started("[[rule]]\nname = 'r'\nwhen = 'rise(value, 10s) > 20'");
    say(&mut world, "a", 20, SECOND);
    world.kill();
    say(&mut world, "a", 50, SECOND);
    world.start();
    world.run_for(SECOND);
    assert_eq!(story(&world), ["12:00:03 raised r a?"]);
}

#[test]
fn an_edited_file_keeps_unchanged_rules_and_clears_the_others() {
    let kept = "[[rule]]\nname = 'kept'\nwhen = 'value > limit'\ncount = 2\n[sensors]\n'*' = { limit = 5 }\n";
    for by_restart in [false, true] {
        let mut world = started(&format!(
            "[[rule]]\nname = 'changed'\nwhen = 'value > 1'\n[[rule]]\nname = 'removed'\nwhen = 'other or value > 2'\n{kept}"
        ));
        say(&mut world, "a", 9, SECOND);
        world.book =
            book(&format!("{INPUT}{kept}b = {{ limit = 7 }}\n[[rule]]\nname = 'changed'\nwhen = 'value > 100'"));
        if by_restart {
            restart(&mut world, 0)
        } else {
            let book = world.book.clone();
            world.durable().reload(book).unwrap()
        }
        world.run_for(SECOND);
        restart(&mut world, 0);
        say(&mut world, "a", 9, SECOND);
        let kinds: Vec<_> = story(&world)
            .iter()
            .map(|alert| alert.split_once(' ').unwrap().1.trim_end_matches('?').to_owned())
            .collect();
        assert_eq!(
            kinds,
            ["raised changed a", "raised removed a", "cleared changed a", "cleared removed a", "raised kept a"]
        );
    }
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
fn an_unset_clock_errs_on_the_side_of_alerting() {
    let mut world = started(
        "[[rule]]\nname = 'in'\nwhen = \"value and during('Sun')\"\n[[rule]]\nname = 'out'\nwhen = \"value and not during('Mon-Sat')\"",
    );
    say(&mut world, "a", 1, SECOND);
    assert_eq!(story(&world), [""; 0]);
    world.wall_is_set = false;
    world.run_for(SECOND);
    assert_eq!(story(&world), ["12:00:02 raised in a?", "12:00:02 raised out a?"]);
}

/// The alerts, if the agent is down between two minutes after noon. Each reading has its minute, key and value.
fn through_an_outage(settings: &str, readings: &[(i64, &str, u8)], down: std::ops::Range<i64>) -> Vec<String> {
    let mut world = started(settings);
    world.run_until(MINUTE, || true);
    for minute in 1..300 {
        if minute == down.start {
            world.kill();
        }
        for (_, key, value) in readings.iter().filter(|reading| reading.0 == minute) {
            let stamp = world.time + world.wall_offset;
            world.publish(&format!("sensors/{key}"), format!(r#"{{"t":{stamp},"v":{value}}}"#));
        }
        if minute == down.end {
            world.start();
        }
        world.run_for(MINUTE);
    }
    story(&world).iter().map(|alert| alert.replace('?', "")).collect()
}

#[test]
fn a_backlog_is_judged_by_the_hours_of_its_stamps() {
    let rule = "[[rule]]\nname = 'r'\nwhen = \"v and during('13:00-16:00', 'UTC')\"";
    let doors =
        [(1, "a", 0), (5, "b", 1), (30, "a", 1), (40, "b", 0), (50, "a", 0), (90, "a", 1), (99, "a", 0), (250, "a", 1)];
    for down in [400..400, 10..120, 10..280, 58..95, 70..255] {
        let alerts = through_an_outage(&format!("time = 't'\n{rule}"), &doors, down.clone());
        assert_eq!(alerts, ["13:30:00 raised r a", "13:39:00 cleared r a"], "{down:?}");
    }
    // With no stamps, a door that was shut in the outage is not taken to have been open at the edge.
    assert_eq!(
        through_an_outage(rule, &[(5, "a", 1), (40, "a", 0), (6, "b", 1)], 10..120)[..1],
        ["13:00:00 raised r b"]
    );
}

#[test]
fn what_a_stamped_backlog_decides_by_another_sensor_is_not_in_doubt() {
    let mut world = started("time = 't'\n[[rule]]\nname = 'r'\nwhen = \"v > 5 and not of('mains', v)\"");
    world.kill();
    let stamp = world.time + world.wall_offset;
    say(&mut world, "a", format!(r#"{{"t":{stamp},"v":9}}"#), MINUTE);
    world.start();
    world.run_for(SECOND);
    assert_eq!(story(&world), ["12:00:01 raised r a"]);
}

#[test]
fn an_alarm_that_comes_and_goes_in_a_backlog_is_counted() {
    let rules = "time = 't'\n[[rule]]\nname = 'hot'\nwhen = 'v > 5'\nfor = '2m'\npublish = false\n\
                 [[rule]]\nname = 'any'\nwhen = \"alarms('hot') >= 1\"";
    let alerts = through_an_outage(rules, &[(1, "a", 0), (20, "a", 9), (30, "a", 0)], 10..60);
    assert_eq!(alerts, ["12:22:00 raised any site", "12:30:00 cleared any site"]);
}

#[test]
fn a_full_outbox_gives_up_its_oldest_and_says_so() {
    let mut world = started("[[rule]]\nname = 'r'\nwhen = 'value > 8'\n[upstream]\noutbox_size = '16KiB'");
    world.upstream_is_up = false;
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
    world.upstream_is_up = true;
    world.run_for(SECOND);
    world.durable().report_losses();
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
        (world.upstream_is_up, world.journal_bytes) = (false, 1 << 20);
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
        world.upstream_is_up = true;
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
fn a_timer_waits_for_a_reading_if_some_may_have_been_lost() {
    // The outage is from the first minute to the sixth. The wait is as long, and begins when the timer is due.
    for (qos, keeps_session, reading, expected) in [
        (1, true, Some(1), &["12:10:01 raised r a?", "12:12:01 cleared r a"][..]),
        (0, true, Some(1), &[]),
        (1, false, Some(1), &[]),
        (0, true, Some(9), &["12:10:01 raised r a?"]),
        (0, true, None, &[]),
    ] {
        let mut world = started("[[rule]]\nname = 'r'\nwhen = 'value > 8'\nfor = '10m'");
        world.source.publish("sensors/a", "9".into(), qos);
        world.run_for(MINUTE + SECOND);
        if !keeps_session {
            world.source.lose_session();
        }
        restart(&mut world, 5 * MINUTE - SECOND);
        world.run_for(6 * MINUTE);
        match reading {
            Some(value) => say(&mut world, "a", value, SECOND),
            None => world.run_for(3 * MINUTE - SECOND),
        }
        assert_eq!(story(&world), expected, "{qos}, {keeps_session}, {reading:?}");
        world.run_for(2 * SECOND);
        assert_eq!(story(&world).len(), expected.len() + usize::from(reading.is_none()));
    }
}

#[test]
fn a_rule_on_another_sensor_alone_waits_for_that_one() {
    for (value, alerts) in [(0, 0), (1, 1)] {
        let mut world = started("[[rule]]\nname = 'r'\nwhen = \"of('pump', value)\"\nfor = '20s'");
        world.source.publish("sensors/pump", "1".into(), 0);
        world.run_for(SECOND);
        restart(&mut world, MINUTE);
        world.run_for(5 * SECOND);
        assert_eq!(story(&world).len(), 0);
        say(&mut world, "pump", value, SECOND);
        assert_eq!(story(&world).len(), alerts);
    }
}

#[test]
fn a_slow_clock_that_is_put_right_in_an_outage_hurries_no_other_sensor() {
    let absence =
        "within = '20s'\nsteps = [{ begin = 'a', where = 'start' }, { not_followed_by = 'b', where = 'flow > 5' }]";
    let mut world = started(&format!("time = 't'\n[[rule]]\nname = 'r'\n{absence}"));
    let stamped = |world: &mut World, key, error: i64, fields: &str, then_wait| {
        say(world, key, format!(r#"{{"t":{},{fields}}}"#, world.time + world.wall_offset + error), then_wait)
    };
    stamped(&mut world, "slow", -MINUTE, r#""flow":0"#, 0);
    stamped(&mut world, "pump", 0, r#""start":true"#, SECOND);
    world.kill();
    stamped(&mut world, "slow", 0, r#""flow":0"#, 10 * SECOND);
    stamped(&mut world, "pump", 0, r#""flow":9"#, 5 * MINUTE);
    world.start();
    world.run_for(MINUTE);
    assert_eq!(story(&world), [""; 0]);
}

#[test]
fn a_held_reading_is_not_kept_for_ever_by_a_source_that_has_gone() {
    let mut world = started("time = 't'\nlateness = '10s'\n[[rule]]\nname = 'r'\nwhen = 'v > 8'");
    let stamp = world.time + world.wall_offset;
    say(&mut world, "a", format!(r#"{{"t":{stamp},"v":9}}"#), SECOND);
    world.source.is_unreachable = true;
    world.source.disconnect();
    world.run_for(MINUTE + SECOND);
    assert_eq!(story(&world), ["12:00:01 raised r a?"]);
}

#[test]
fn any_stall_or_outage_of_over_three_seconds_gives_one_notice_and_its_end() {
    let troubles: [fn(&mut World, bool); 4] = [
        |world, begins| world.is_stopped = begins,
        |world, begins| world.source.is_frozen = begins,
        |world, begins| if begins { world.kill() } else { world.start() },
        |world, begins| {
            world.source.is_unreachable = begins;
            world.source.disconnect();
        },
    ];
    for (index, trouble) in troubles.into_iter().enumerate() {
        for (length, idle) in [SECOND / 2, 3 * SECOND + 1000, MINUTE]
            .into_iter()
            .flat_map(|length| (0..23).map(move |tenths| (length, tenths)))
        {
            let mut world = started("[[rule]]\nname = 'r'\nwhen = 'value > 8'");
            say(&mut world, "a", 1, idle * SECOND / 10);
            trouble(&mut world, true);
            world.run_for(length);
            trouble(&mut world, false);
            world.run_for(10 * SECOND);
            let states: Vec<_> =
                world.notices("source-lost").iter().map(|notice| notice["state"].as_str().unwrap()).collect();
            assert_eq!(
                states,
                if length > 3 * SECOND { &["raised", "cleared"][..] } else { &[] },
                "{index}: {length} after {idle}"
            );
        }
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
