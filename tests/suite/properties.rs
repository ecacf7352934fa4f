//! What must hold for any readings. Each test is seeded.

use std::collections::BTreeSet;

use edgecep::decode::{Decoder, Message};
use edgecep::tools::replay::{Player, Summary};
use edgecep_core::Timestamp;
use edgecep_tests::{Gathered, INPUT, START_MS, book, briefs, captured, json, replay, try_replay};
use fastrand::Rng;

use crate::flink::{assignments, cases};

/// A rule of every kind, on a field `v` from 0 to 9.
pub const RULES: &str = r#"
[[rule]]
name = "count"
when = "v > 5"
count = 2
clear = "v < 3"
cooldown = "7s"
[[rule]]
name = "for"
when = "v > 3"
for = "3s"
clear_for = "2s"
repeat = "4s"
[[rule]]
name = "windows"
when = "rise(median(v, 3), 4s) > 4 or avg(v, 5s) > 7 or slope(v, 4) > 3 or v > 2 * baseline(v) and v > prev(v)"
[[rule]]
name = "triples"
after_match = "skip_past_last"
steps = [{ begin = "a", where = "v > 4", times = 3 }]
[[rule]]
name = "absence"
within = "4s"
alert_on = ["match", "timeout"]
steps = [{ begin = "a", where = "v > 7" }, { followed_by = "b", where = "v < a.v", times = [1, 2] }, { not_followed_by = "c", where = "v == 0" }]
"#;
const QUIET: &str = "[[rule]]\nname = 'quiet'\nsilent_for = '3s'\n";

/// Time in milliseconds, key and value. No two times are the same, or a whole number of seconds apart.
fn readings(random: &mut Rng) -> Vec<(i64, char, u8)> {
    let mut time = 0;
    (0..60).map(|_| (time += 100 * random.i64(1..12) + 1, (time, random.char('a'..='c'), random.u8(0..10))).1).collect()
}

#[test]
fn any_order_within_the_lateness_gives_the_alerts_of_the_sorted_order() {
    let book = book(&format!("{INPUT}time = 't'\nlateness = '3s'\n{RULES}"));
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let readings = readings(&mut random);
        let mut alerts = |most_delay: i64| {
            let mut lines: Vec<_> = readings
                .iter()
                .map(|&(time, key, v)| {
                    (time + random.i64(0..=most_delay), key, json!({ "t": START_MS + time, "v": v }))
                })
                .collect();
            lines.sort_by_key(|line| line.0);
            let capture: String =
                lines.iter().map(|(at, key, payload)| captured(*at, &format!("sensors/{key}"), payload)).collect();
            let found = replay(&book, &(capture + &captured(200_000, "tick", 0)));
            assert!(found.notices.is_empty(), "seed {seed}: {:?}", found.notices);
            found.alerts
        };
        let sorted = alerts(0);
        assert!(sorted.len() > 20);
        assert_eq!(alerts(3000), sorted, "seed {seed}");
    }
}

#[test]
fn a_lateness_changes_no_alert_of_readings_that_come_in_order_through_several_inputs() {
    let mixed = "[[rule]]\nname = 'mixed'\nwhen = 'v > 3 and w > 3'\nfor = '1500ms'\nclear_for = '1s'\n";
    let books = [[0, 0, 0], [0, 2, 5], [5, 0, 0]].map(|latenesses| {
        let input = |(n, lateness)| {
            format!("[[input]]\nname = 'i{n}'\ntopic = '{n}/{{key}}'\ntime = 't'\nlateness = '{lateness}s'\n")
        };
        book(&(latenesses.iter().enumerate().map(input).collect::<String>() + RULES + mixed))
    });
    for seed in 0..200 {
        let (mut random, mut capture) = (Rng::with_seed(seed), String::new());
        for (time, key, value) in readings(&mut random) {
            let payload = json!({ "t": START_MS + time, random.choice(["v", "v", "w"]).unwrap(): value });
            capture += &captured(time, &format!("{}/{key}", random.u8(..3)), payload);
        }
        capture += &captured(200_000, "tick", 0);
        let [prompt, others @ ..] = books.each_ref().map(|book| {
            let mut alerts = edgecep_tests::briefs(&replay(book, &capture).alerts);
            // Reminders go on, and the last are still to come where they wait.
            alerts.retain(|alert| alert.as_str() < "12:03");
            alerts.sort();
            alerts
        });
        assert!(prompt.len() > 10);
        others.iter().for_each(|alerts| assert_eq!(*alerts, prompt, "seed {seed}"));
    }
}

/// The sensor is never warm for long, never climbs fast and is never quiet, until it stays warm at the end.
#[test]
fn no_step_of_a_sensors_clock_fires_a_timer_puts_one_off_or_makes_a_rise() {
    let rules = "rule = [
        { name = 'warm', when = 'warm', for = '10m' },
        { name = 'climb', when = 'rise(level, 3m) > 3.5' },
        { name = 'quiet', silent_for = '2m' },
        { name = 'stuck', within = '10m', steps = [{ begin = 'a', where = 'began' }, { not_followed_by = 'b', where = 'not warm' }] },
    ]\n";
    let books = ["0s", "3s"].map(|lateness| book(&format!("{rules}{INPUT}time = 't'\nlateness = '{lateness}'\n")));
    for seed in 0..300 {
        let (mut random, mut error, mut steady_until, mut capture) = (Rng::with_seed(seed), 0, 0, String::new());
        for minute in 0..110 {
            if minute > steady_until && !(92..=100).contains(&minute) && random.u8(..4) == 0 {
                let size = random.choice([20, 200, 3600, 86_400, 40 * 365 * 86_400]).unwrap();
                (error, steady_until) = (random.choice([0, size, -size]).unwrap() * 1000, minute + 5);
            }
            let (at, phase) = (minute * 60_000, minute % 20);
            let (warm, began) = (phase < 3 || minute >= 100, phase == 0);
            let payload = json!({ "t": START_MS + at + error, "level": minute, "warm": warm, "began": began });
            capture += &captured(at + random.i64(0..500), "sensors/a", payload);
        }
        let book = &books[seed as usize % 2];
        let rules_by = |end: i64| -> BTreeSet<String> {
            let capture = capture.clone() + &captured(end, "tick", 0);
            let alerts = try_replay(book, capture.as_bytes(), &Default::default(), false).unwrap().0.alerts;
            alerts.iter().map(|alert| alert["rule"].as_str().unwrap().into()).collect()
        };
        assert_eq!(rules_by(110 * 60_000 - 10_000), BTreeSet::new(), "seed {seed}");
        assert_eq!(rules_by(110 * 60_000 + 10_000), ["stuck", "warm"].map(String::from).into(), "seed {seed}");
    }
}

#[test]
fn with_too_little_room_matches_are_a_subset_and_the_loss_is_told() {
    let mut short_of_room = 0;
    for case in cases().filter(|case| case.rule["after_match"] == "no_skip") {
        let [enough, little] = [4096, 3].map(|runs| replay(&book(&case.config(runs)), &case.table()));
        for kind in ["match", "timeout"] {
            let [all, some] = [&enough, &little].map(|found| BTreeSet::from_iter(assignments(&found.alerts, kind)));
            assert!(some.is_subset(&all), "{}", case.rule);
            assert!(some == all || little.notices.iter().any(|notice| notice["key"] == "run-dropped"), "{}", case.rule);
        }
        short_of_room += usize::from(little.alerts.len() < enough.alerts.len());
    }
    assert!(short_of_room > 100);
}

/// Plays readings through a pipeline. After each, `between` may do what it likes with it.
fn play(
    config: &str,
    readings: &[(i64, String, String)],
    mut between: impl FnMut(&mut Player<Gathered>),
) -> Player<Gathered> {
    let book = book(config);
    let (mut player, mut decoder) =
        (Player::new(&book, Gathered::default(), true).unwrap(), Decoder::new(&book).with_catch_all());
    for (time, topic, payload) in readings {
        let (message, arrival) =
            (Message { topic, payload: payload.as_bytes(), retained: false }, Timestamp(time * 1000));
        player.play_message(&mut decoder, message, arrival);
        between(&mut player);
    }
    player
}

fn rebuild(player: &mut Player<Gathered>) {
    player.pipeline.reconfigure(player.pipeline.book().clone(), &mut Vec::new(), &mut player.observer).unwrap();
}

fn case_readings(case: &crate::flink::Case) -> Vec<(i64, String, String)> {
    (0..)
        .zip(&case.readings)
        .map(|(index, reading)| (reading["t"].as_i64().unwrap(), format!("key{}", index % 7 / 6), reading.to_string()))
        .collect()
}

#[test]
fn once_all_deadlines_pass_every_pool_is_empty() {
    for (case, runs) in cases().filter(|case| case.rule["within"].is_string()).zip([4096, 5].into_iter().cycle()) {
        let mut player = play(&case.config(runs), &case_readings(&case), |_| {});
        player.set_time(Timestamp(i64::MAX >> 8));
        player.advance();
        let (engine, usage) = (player.pipeline.engine(), player.pipeline.engine().rule_usage().next().unwrap());
        assert_eq!(
            (usage.runs.used, usage.run_readings.used, engine.held_usage().used, engine.next_deadline()),
            (0, 0, 0, None),
            "{}",
            case.rule
        );
    }
}

#[test]
fn a_snapshot_after_every_reading_changes_no_match() {
    for (case, runs) in cases().step_by(3).zip([64, 64, 4].into_iter().cycle()) {
        let alerts = |between: fn(&mut Player<Gathered>)| {
            play(&case.config(runs), &case_readings(&case), between).finish(true, Summary::default()).0.alerts
        };
        assert_eq!(alerts(rebuild), alerts(|_| {}), "{}", case.rule);
    }
}

#[test]
fn a_snapshot_after_every_reading_changes_no_alarm() {
    for (seed, lateness) in (0..100).zip(["0s", "2s"].into_iter().cycle()) {
        let config = format!(
            "[limits]\nkeys = {}\npoints = {}\n{INPUT}time = 't'\nlateness = '{lateness}'\n{RULES}{QUIET}",
            1 + seed % 5,
            2 + seed % 30
        );
        let readings = readings(&mut Rng::with_seed(seed)).into_iter();
        let readings: Vec<_> = readings
            .map(|(time, key, v)| {
                (START_MS + time, format!("sensors/{key}"), json!({ "t": START_MS + time, "v": v }).to_string())
            })
            .collect();
        let alerts = |between: fn(&mut Player<Gathered>)| {
            play(&config, &readings, between).finish(true, Summary::default()).0.alerts
        };
        let (rebuilt, unbroken) = (alerts(rebuild), alerts(|_| {}));
        assert_eq!(briefs(&rebuilt), briefs(&unbroken), "seed {seed}");
        assert_eq!(rebuilt, unbroken, "seed {seed}");
    }
}
