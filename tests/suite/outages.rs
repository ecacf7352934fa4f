//! Outages, stalls and steps of the gateway's clock, one story at a time, on the simulation's gateway.

use edgecep::decode::Message;
use edgecep::durable::Receipt;
use edgecep::units::{HOUR, MINUTE};
use edgecep_core::SECOND;
use edgecep_tests::simulation::World;

use crate::storage::{restart, say, started, story};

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
    // The agent last knew that it was listening at 12:00:09, eight seconds into the silence.
    assert_eq!(story(&world), ["12:00:36 match pump p2?", "13:01:03 raised quiet a?"]);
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
fn a_count_of_alarms_waits_for_the_sensors_whose_readings_may_be_lost() {
    for (value, alerts) in [(0, 0), (1, 1)] {
        let mut world = started(
            "[[rule]]\nname = 'on'\nwhen = 'value'\npublish = false\n[[rule]]\nname = 'r'\nwhen = \"alarms('on')\"\nfor = '20s'",
        );
        world.source.publish("sensors/pump", "1".into(), 0);
        world.run_for(SECOND);
        restart(&mut world, MINUTE);
        world.run_for(5 * SECOND);
        assert_eq!(story(&world).len(), 0);
        say(&mut world, "pump", value, SECOND);
        assert_eq!(story(&world), ["12:00:21 raised r site?"][..alerts]);
    }
}

#[test]
fn a_short_stall_loses_no_alarm_that_another_sensor_begins_and_ends() {
    let mut world = started("time = 't'\n[[rule]]\nname = 'r'\nwhen = \"w and of('a', v)\"\nfor = '2s'");
    let stamped = |world: &mut World, key, fields: &str, then_wait| {
        say(world, key, format!(r#"{{"t":{},{fields}}}"#, world.time + world.wall_offset), then_wait)
    };
    stamped(&mut world, "b", r#""w":1"#, 0);
    stamped(&mut world, "a", r#""v":0"#, SECOND);
    world.is_stopped = true;
    stamped(&mut world, "a", r#""v":1"#, 3 * SECOND / 2);
    world.is_stopped = false;
    world.run_for(3 * SECOND / 2);
    stamped(&mut world, "a", r#""v":0"#, MINUTE);
    assert_eq!(story(&world), ["12:00:04 raised r b", "12:00:05 cleared r b"]);
}

#[test]
fn a_new_probe_with_a_slow_clock_can_first_speak_in_a_backlog() {
    let mut world =
        started("time = 't'\n[sensors]\na = { aliases = ['probe'] }\n[[rule]]\nname = 'r'\nwhen = 'v'\nfor = '2s'");
    let stamped = |world: &mut World, key, error: i64, v| {
        say(world, key, format!(r#"{{"t":{},"v":{v}}}"#, world.time + world.wall_offset + error), 3 * SECOND)
    };
    stamped(&mut world, "a", 0, 0);
    world.kill();
    [0, 1, 0].into_iter().for_each(|v| stamped(&mut world, "probe", -HOUR, v));
    world.start();
    [0, 1, 0].into_iter().for_each(|v| stamped(&mut world, "probe", -HOUR, v));
    let expected = ["11:00:09 raised r a?", "11:00:10 cleared r a?", "11:00:18 raised r a", "11:00:19 cleared r a"];
    assert_eq!(story(&world), expected);
}

#[test]
fn a_retained_message_is_news_after_an_outage_only_if_readings_may_have_been_lost() {
    for (qos, keeps_session, is_news) in [(1, true, false), (0, true, true), (1, false, true)] {
        let mut world = started("[[rule]]\nname = 'r'\nwhen = 'value'");
        [0, 1].into_iter().for_each(|value| say(&mut world, "a", value, SECOND));
        restart(&mut world, SECOND);
        if !keeps_session {
            world.durable().begin_session();
        }
        let delivery = (qos == 1).then_some(Receipt { packet_id: 1, is_repeat: false });
        world.durable().receive(Message { topic: "sensors/a", payload: b"0", retained: true }, delivery);
        world.run_for(SECOND);
        assert_eq!(story(&world).len(), 1 + usize::from(is_news), "{qos}, {keeps_session}");
    }
}
