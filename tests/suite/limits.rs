//! What happens when room runs out.

use std::collections::BTreeMap;

use edgecep_tests::{Gathered, INPUT, book, briefs, captured, json, replay};
use fastrand::Rng;

fn run(config: &str, readings: impl IntoIterator<Item = (i64, String, String)>) -> Gathered {
    replay(
        &book(&format!("{INPUT}{config}")),
        &readings
            .into_iter()
            .map(|(at, key, payload)| captured(at, &format!("sensors/{key}"), payload))
            .collect::<String>(),
    )
}

fn reading(at: i64, key: impl ToString, payload: impl ToString) -> (i64, String, String) {
    (at, key.to_string(), payload.to_string())
}

fn codes(found: &Gathered) -> Vec<&str> {
    let mut codes: Vec<_> = found.notices.iter().map(|notice| notice["key"].as_str().unwrap()).collect();
    codes.dedup();
    codes
}

#[test]
fn a_flood_of_one_off_keys_displaces_only_its_own() {
    let flood = (0..100).map(|n| reading(10 + n, format!("junk{n}"), if n == 0 { 99 } else { 1 }));
    let readings = [reading(0, "steady", 70), reading(1, "steady", 70)]
        .into_iter()
        .chain(flood)
        .chain([reading(500, "new", 70), reading(600, "steady", 1)]);
    let found = run("[limits]\nkeys = 4\n[[rule]]\nname = 'r'\nwhen = 'value > 60'", readings);
    let expected =
        ["00.000 raised r steady", "00.010 raised r junk0", "00.500 raised r new", "00.600 cleared r steady"];
    assert_eq!(briefs(&found.alerts), expected.map(|alert| format!("12:00:{alert}")));
    assert!(found.alerts.iter().all(|alert| alert["degraded"] != true));
    assert_eq!(found.notices[0]["alarms"], json!([{ "rule": "r", "key": "junk0" }]));
    assert_eq!(codes(&found), ["key-displaced"]);
    assert_eq!(found.notices.iter().map(|notice| notice["count"].as_u64().unwrap()).sum::<u64>(), 98);
}

#[test]
fn steady_sensors_keep_their_room_until_they_have_been_silent_for_a_day() {
    let readings = [reading(0, "a", 1), reading(1, "a", 1), reading(2, "b", 70), reading(86_500_000, "b", 70)];
    let found = run("[limits]\nkeys = 1\n[[rule]]\nname = 'r'\nwhen = 'value > 60'", readings);
    assert_eq!(briefs(&found.alerts), ["12:01:40.000 raised r b"]);
    assert_eq!(codes(&found), ["key-refused", "key-displaced"]);
}

#[test]
fn an_idle_sensor_keeps_its_room_if_it_is_named_or_has_an_alarm() {
    for (config, value) in [("", 70), ("[sensors.a]\nroom = 1\n", 1), ("[[rule]]\nname = 's'\nsilent_for = '3d'\n", 1)]
    {
        let readings = [reading(0, "a", value), reading(1, "a", value), reading(86_500_000, "b", 1)];
        let found = run(&format!("{config}[limits]\nkeys = 1\n[[rule]]\nname = 'r'\nwhen = 'value > 60'"), readings);
        assert_eq!(codes(&found), ["key-refused"], "{config}");
    }
}

#[test]
fn a_named_sensor_is_not_kept_out() {
    let readings = [reading(0, "a", 1), reading(1, "a", 1), reading(2, "vital", 70)];
    let found = run("[limits]\nkeys = 1\n[[rule]]\nname = 'r'\nkeys = ['vital', '?']\nwhen = 'value > 60'", readings);
    assert_eq!(briefs(&found.alerts), ["12:00:00.002 raised r vital"]);
}

#[test]
fn a_flood_keeps_no_new_sensor_out() {
    for (keys, ids_between) in [(100, 50), (100, 150), (100, 500), (4, 20)] {
        let flood = (0..20_000).map(|n| match n % ids_between {
            0 if n >= 10_000 => reading(n, "new", 70),
            _ => reading(n, format!("junk{n}"), 1),
        });
        let rules = "[[rule]]\nname = 'r'\nwhen = 'value > 60'\ncount = 5\n[[rule]]\nname = 'quiet'\nsilent_for = '2ms'\npublish = false";
        let found = run(&format!("[limits]\nkeys = {keys}\n{rules}"), flood);
        assert_eq!(found.alerts.len(), 1, "{keys} keys, {ids_between} between");
    }
}

#[test]
fn ids_that_send_one_message_of_several_readings_are_one_offs() {
    let flood = (0..100).map(|n| reading(n, format!("junk{n}"), json!([{ "v": 1 }, { "v": 2 }])));
    let found = run(
        "[limits]\nkeys = 20\n[[rule]]\nname = 'r'\nwhen = 'v > 60'",
        flood.chain([reading(500, "new", json!({ "v": 70 }))]),
    );
    assert_eq!(briefs(&found.alerts), ["12:00:00.500 raised r new"]);
}

#[test]
fn the_keys_fill_with_working_sensors_however_many_are_polled() {
    let readings = (0..4 * 10_000).map(|n| reading(n, n % 10_000, 70));
    let found = run("[limits]\nkeys = 32\n[[rule]]\nname = 'r'\nwhen = 'value > 60'\ncount = 2", readings);
    assert!(found.alerts.len() >= 31, "{}", found.alerts.len());
}

#[test]
fn every_alarm_that_is_no_longer_watched_is_named() {
    let found =
        run("[limits]\nkeys = 10\n[[rule]]\nname = 'r'\nwhen = 'value > 60'", (0..1010).map(|n| reading(n, n, 70)));
    assert_eq!(found.notices.iter().filter_map(|notice| notice["alarms"].as_array()).flatten().count(), 1000);
}

fn by_sensor(found: &Gathered) -> BTreeMap<String, Vec<String>> {
    let mut alerts = BTreeMap::<_, Vec<_>>::new();
    for (alert, brief) in found.alerts.iter().zip(briefs(&found.alerts)) {
        alerts.entry(alert["key"].to_string()).or_default().push(brief);
    }
    alerts
}

/// Each sensor is warm for a while, and starts a pump that does not run.
#[test]
fn with_a_share_of_the_room_that_share_of_the_sensors_get_exactly_their_alerts() {
    let rules = "rule = [
        { name = 'warm', when = 'v > 60', count = 2 },
        { name = 'rise', when = 'rise(v, 25s) > 20 and v > 60 and prev(v) > 60' },
        { name = 'quiet', silent_for = '30s' },
        { name = 'stuck', within = '45s', steps = [{ begin = 'a', where = 'start' }, { not_followed_by = 'b', where = 'v == 0' }] },
    ]\n";
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let (sensors, share) = (random.usize(100..400), random.choice([0.1, 0.3, 0.5, 0.9, 0.99]).unwrap());
        let (mut order, mut capture) =
            (Vec::from_iter((0..sensors).map(|key| (key, random.usize(0..4)))), String::new());
        for round in 0..10 {
            match seed / 2 % 3 {
                0 => random.shuffle(&mut order),
                1 => order.reverse(),
                _ => {}
            }
            for (turn, &(key, warm_from)) in order.iter().enumerate() {
                let v = if (warm_from..warm_from + 4).contains(&round) { 70 } else { 20 };
                let at = (round * 10_000 + turn * 10_000 / sensors) as i64;
                capture += &captured(at, &format!("sensors/s{key}"), json!({ "v": v, "start": round == 2 }));
            }
        }
        let limit = ["keys", "runs"][seed as usize % 2];
        let [all, some] = [sensors, (share * sensors as f64) as usize]
            .map(|room| by_sensor(&replay(&book(&format!("{rules}{INPUT}[limits]\n{limit} = {room}")), &capture)));
        assert_eq!(all.len(), sensors);
        let exact = some.iter().filter(|&(key, alerts)| all[key] == *alerts).count() as f64 / sensors as f64;
        assert!(exact >= 0.9 * share - 0.01, "seed {seed}: {exact} of the sensors with {share} of the {limit}");
        for (key, alerts) in &some {
            // One that was taken in late may raise its alarm late, if that is still raised.
            let is_true = |alert: &String| {
                let (time, what) = alert.split_at(12);
                let ends = |other: &&String| other[12..] == what.replace("raised", "cleared");
                all[key].contains(alert)
                    || (what.starts_with(" raised")
                        && all[key].iter().any(|other| other[12..] == *what && other[..12] <= *time)
                        && all[key].iter().filter(ends).all(|end| end[..12] > *time))
            };
            assert!(alerts.iter().all(is_true), "seed {seed}: {alerts:?} for {:?}", all[key]);
        }
    }
}

#[test]
fn some_long_runs_finish_however_many_begin() {
    let rule = "[[rule]]\nname = 'r'\nafter_match = 'skip_past_last'\nsteps = [{ begin = 'a', where = 'value > 0', times = 50 }]";
    for (runs, sensors, least) in [(1, 1, 1), (1, 30, 1), (100, 1, 1), (100, 300, 12)] {
        let found =
            run(&format!("[limits]\nruns = {runs}\n{rule}"), (0..50 * sensors).map(|n| reading(n, n % sensors, 1)));
        assert!(found.alerts.len() >= least, "{} of {sensors} with {runs} runs", found.alerts.len());
    }
}

#[test]
fn a_run_that_has_waited_for_a_day_gives_way_to_a_new_one() {
    let rule = "[[rule]]\nname = 'r'\nsteps = [{ begin = 'a', where = 'value == 1' }, { followed_by = 'b', where = 'value == 2' }]";
    for (later, matching) in [(86_000_000, "old"), (86_500_000, "new")] {
        let readings =
            [reading(0, "old", 1), reading(later, "new", 1), reading(later, "old", 2), reading(later, "new", 2)];
        let found = run(&format!("[limits]\nruns = 1\n{rule}"), readings);
        assert_eq!(Vec::from_iter(found.alerts.iter().map(|alert| &alert["key"])), [matching]);
    }
}

#[test]
fn limits_that_are_not_set_fill_the_memory_and_stay_within_it() {
    let kinds = [
        "when = 'v > 1'",
        "when = 'avg(v, 1h) > 1'",
        "silent_for = '1m'",
        "steps = [{ begin = 'a', where = 'v > 1', times = 9 }]",
    ];
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let rule = |n| format!("[[rule]]\nname = 'r{n}'\n{}\n", kinds[(seed as usize >> (n % 5)) % 4]);
        let (rules, memory) = ((0..random.usize(1..200)).map(rule).collect::<String>(), random.u64(24..1000));
        let plan = book(&format!("{INPUT}{rules}[limits]\nmemory = '{memory}MiB'")).memory;
        assert!((memory * 85 / 100..=memory).contains(&plan.total_bytes().div_ceil(1 << 20)), "seed {seed}: {plan:?}");
        let plan = book(&format!("{INPUT}{rules}")).memory;
        let limits = plan.limits;
        assert!(limits.keys >= 1024 && limits.runs >= 1024 && limits.points >= 16_384 && limits.held >= 4096);
        assert!(plan.total_bytes() <= 96 << 20 || limits.keys == 1024, "seed {seed}: {plan:?}");
    }
}

#[test]
fn an_exploding_pattern_harms_no_other_key_or_rule() {
    let pattern = "steps = [{ begin = 'a', where = 'value == 1' }, { followed_by_any = 'b', where = 'value == 2', one_or_more = true, allow_combinations = true }, { followed_by = 'c', where = 'value == 3' }]";
    let config = format!(
        "[limits]\nruns = 64\n[[rule]]\nname = 'wild'\n{pattern}\n[[rule]]\nname = 'tame'\nsteps = [{{ begin = 'a', where = 'value == 1' }}, {{ followed_by = 'c', where = 'value == 3' }}]"
    );
    let storm = (0..2000).map(|n| reading(10 + n, "loud", 2));
    let found = run(
        &config,
        [reading(0, "calm", 1), reading(1, "calm", 2), reading(2, "loud", 1)]
            .into_iter()
            .chain(storm)
            .chain([reading(3000, "calm", 3), reading(3001, "loud", 3)]),
    );
    let (doubtful, sound): (Vec<_>, Vec<_>) = found.alerts.iter().cloned().partition(|alert| alert["degraded"] == true);
    assert_eq!(
        briefs(&sound),
        ["12:00:03.000 match wild calm", "12:00:03.000 match tame calm", "12:00:03.001 match tame loud"]
    );
    assert!(doubtful.len() <= 64 && doubtful.iter().all(|alert| alert["key"] == "loud" && alert["rule"] == "wild"));
    assert_eq!(codes(&found), ["run-dropped"]);
}

#[test]
fn a_window_without_room_still_sees_the_rise() {
    let found = run(
        "[limits]\npoints = 16\n[[rule]]\nname = 'r'\nwhen = 'rise(value, 10s) > 20'",
        (0..3000).map(|n| reading(5 * n, "a", n as f64 / 90.0)),
    );
    assert_eq!(briefs(&found.alerts), ["12:00:09.005 raised r a"]);
    assert_eq!(found.alerts[0]["degraded"], true);
    assert_eq!(codes(&found), ["window-thinned"]);
}

#[test]
fn text_past_its_length_is_cut_and_such_a_key_is_skipped() {
    let readings =
        [reading(0, "a", "x".repeat(9)), reading(1, "k".repeat(9), "bad"), reading(2, "k".repeat(8), "x".repeat(8))];
    let found =
        run("[limits]\nkey_bytes = 8\ntext_bytes = 8\n[[rule]]\nname = 'r'\nwhen = \"value != 'ok'\"", readings);
    assert_eq!(briefs(&found.alerts), ["12:00:00.000 raised r a", "12:00:00.002 raised r kkkkkkkk"]);
    assert_eq!(codes(&found), ["key-too-long"]);
}

#[test]
fn a_full_pool_of_held_readings_loses_none() {
    let found = run(
        "lateness = '1h'\n[limits]\nheld = 4\n[[rule]]\nname = 'r'\nsteps = [{ begin = 'a', where = 'value > 0' }]",
        (0..50).map(|n| reading(n, n % 3, 1)),
    );
    assert_eq!((found.alerts.len(), codes(&found)), (50, vec!["held-full"]));
    assert_eq!(found.alerts[0]["degraded"], true);
}
