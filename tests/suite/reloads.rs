//! Edits to the rules, each by a reload and by a restart, on the simulation's gateway.

use edgecep_core::SECOND;
use edgecep_tests::simulation::World;
use edgecep_tests::{INPUT, START_MS, book, json};
use fastrand::Rng;

use crate::storage::{restart, started, story};

/// Rules that are given as `name: setting; setting`, and other lines as they are.
fn rules(text: &str) -> String {
    let line = |line: &str| match line.split_once(": ") {
        Some((name, settings)) => format!("[[rule]]\nname = '{name}'\n{}\n", settings.replace("; ", "\n")),
        None => format!("{}\n", line.replace("; ", "\n")),
    };
    text.lines().map(str::trim).map(line).collect()
}

/// Messages are `key payload`, a second apart and joined by `|`. An empty one only waits.
fn play(world: &mut World, traffic: &str) {
    for message in traffic.split('|') {
        if let Some((key, payload)) = message.trim().split_once(' ') {
            let mut fields = serde_json::Map::from_iter([("t".into(), json!(START_MS + world.time / 1000))]);
            fields.extend(payload.split(' ').map(|pair| {
                let (name, value) = pair.split_once('=').unwrap_or(("v", pair));
                (name.into(), serde_json::from_str(value).unwrap())
            }));
            world.publish(&format!("sensors/{key}"), json!(fields).to_string());
        }
        world.run_for(SECOND);
    }
}

fn what(alert: &str) -> &str {
    alert.split_once(' ').unwrap().1.trim_end_matches('?')
}

/// The first message is at 1 s. The edit comes a second after the last, and the next message a second later.
fn check(before: &str, traffic: &str, after: &str, then: &str, expected: &[&str]) -> World {
    let mut worlds = [false, true].map(|by_restart| {
        let mut world = started(&format!("time = 't'\n{}", rules(before)));
        play(&mut world, traffic);
        world.turn(true);
        world.book = book(&format!("{INPUT}time = 't'\n{}", rules(after)));
        if by_restart {
            world.durable().advance();
            world.turn(true);
            restart(&mut world, 0);
        } else {
            let book = world.book.clone();
            world.durable().reload(book).unwrap();
        }
        world.run_for(SECOND / 2);
        // What the edit has done lasts.
        world.durable().advance();
        world.turn(true);
        restart(&mut world, 0);
        world.run_for(SECOND / 2);
        play(&mut world, then);
        let found: Vec<_> = story(&world).iter().map(|alert| format!("{} {}", &alert[6..8], what(alert))).collect();
        assert_eq!(found, expected, "by restart: {by_restart}\n{after}");
        Some(world)
    });
    worlds[0].take().unwrap()
}

#[test]
fn wording_and_manners_change_no_alarm_timer_window_or_run() {
    let text = |words: &str| {
        format!(
            "leak: when = 'leak'; {words}\ndoor: when = 'open'; for = '5s'; {words}\nquiet: silent_for = '5s'; keys = ['b']; {words}
             climb: when = 'rise(median(v, 1), 1m) > 5'; {words}
             pair: steps = [{{ begin = 'a', where = 'v == 1' }}, {{ followed_by = 'b', where = 'v > a.v' }}]; {words}"
        )
    };
    let (before, after) = (
        text("message = 'Laek {extra}'"),
        text("message = 'Leak'; severity = 'critical'; include = ['more']; cooldown = '1h'"),
    );
    let expected =
        ["01 raised leak a", "05 raised climb a", "05 match pair a", "06 raised door a", "07 raised quiet b"];
    check(&before, "a leak=true open=true v=1 | b 0 |", &after, "a 9 | | |", &expected);
}

#[test]
fn a_new_limit_is_judged_at_once() {
    let (traffic, warm) = ("a -11 | b -15.5 | c 0", |limit: i32| format!("r: when = 'v > {limit}'"));
    check(&warm(-15), traffic, &warm(-16), "", &["01 raised r a", "03 raised r c", "04 raised r b"]);
    check(&warm(-15), traffic, &warm(-5), "", &["01 raised r a", "03 raised r c", "04 cleared r a"]);
    let by_setting =
        |limit: i32| format!("r: when = 'v > most'\n[sensors]; '*' = {{ most = -15 }}; a = {{ most = {limit} }}");
    check(&by_setting(-15), traffic, &by_setting(0), "", &["01 raised r a", "03 raised r c", "04 cleared r a"]);
}

#[test]
fn an_alarm_stays_until_the_new_clear_holds_through_its_time() {
    let hot = |limit: i32, clear: i32| format!("r: when = 'v > {limit}'; clear = 'v < {clear}'; clear_for = '3s'");
    check(&hot(60, 50), "a 70 | a 55", &hot(65, 50), "| | |", &["01 raised r a"]);
    check(&hot(60, 50), "a 70 | a 55", &hot(65, 58), "| | |", &["01 raised r a", "06 cleared r a"]);
}

#[test]
fn a_for_that_still_holds_keeps_its_start() {
    let warm = |limit: i32, length: i32| format!("r: when = 'v > {limit}'; for = '{length}s'");
    check(&warm(5, 6), "a 9 | b 6 | c 4", &warm(7, 6), "| | | | | |", &["07 raised r a"]);
    check(&warm(5, 6), "a 9 | b 6 | c 4", &warm(3, 2), "| |", &["04 raised r a", "04 raised r b", "06 raised r c"]);
}

#[test]
fn what_lacks_data_clears_nothing_and_raises_nothing() {
    let leak = "r: when = 'leak'";
    let expected = ["01 raised r a", "04 cleared r a"];
    check(leak, "a leak=true", "r: when = 'leak and armed'", "a leak=true | a armed=false", &expected);
    check(leak, "a leak=true", "r: when = 'wet or flooded'", "| a wet=false", &expected);
    check(leak, "a leak=true", "r: when = 'leak'\nnew: when = 'leak and not drill'", "", &expected[..1]);
    let climb = "a 0 | a 9";
    check(
        "r: when = 'v > 5'",
        climb,
        "r: when = 'rise(v, 3s) > 5'",
        "a 9 | a 9 | a 9",
        &["02 raised r a", "06 cleared r a"],
    );
    check("r: when = 'v > 5'", climb, "r: when = 'avg(v, 1h) > 5'", "a 1", &["02 raised r a", "04 cleared r a"]);
}

#[test]
fn windows_keep_their_samples() {
    let rise = |length: i32, limit: i32| format!("r: when = 'median(v, 3) > 99 or rise(v, {length}s) > {limit}'");
    check(&rise(60, 10), "a 0 | a 9", &rise(60, 5), "", &["03 raised r a"]);
    check(&rise(60, 5), "a 0 | a 9", &rise(90, 5), "a 9", &["02 raised r a"]);
    check(&rise(60, 10), "a 0 | a 9", &rise(30, 10), "a 11", &["04 raised r a"]);
    check(
        "r: when = 'median(v, 3) > 99'",
        "a 9 | a 9",
        "r: when = 'median(w, 5) > 9 or median(v, 3) > 5'",
        "a 0",
        &["04 raised r a"],
    );
}

#[test]
fn windows_that_are_given_less_room_keep_their_sums() {
    let sum = |points: i32| format!("r: when = 'last and sum(v, 15s) != 16'\n[limits]; points = {points}");
    check(&sum(100), &["a 1"; 25].join("|"), &sum(2), "a v=2 last=true", &[]);
}

#[test]
fn a_new_rule_starts_from_what_is_known() {
    let before = "old: when = 'v > 5'";
    let after = "old: when = 'v > 5'\nnew: when = 'v > 1'\nquiet: silent_for = '2500ms'\nany: steps = [{ begin = 'a', where = 'v > 1' }]\nshop: when = \"of('b', v) == 1\"";
    let expected = ["04 raised new a", "04 raised quiet a", "04 raised shop site", "04 raised quiet b"];
    check(before, "a 2 | b 1 |", after, "", &expected);
}

#[test]
fn a_renamed_rule_goes_on_under_its_new_name_and_what_counts_it_stays() {
    let text = |name: &str| format!("{name}: when = 'v > 5'; for = '1s'\nall: when = \"alarms('{name}') > 0\"");
    let expected = ["02 raised smoke a", "02 raised all site", "03 cleared smoke a", "03 raised fire a"];
    check(&text("smoke"), "a 9 |", &text("fire"), "", &expected);
    let promoted = check(
        "r: when = 'v > 5'; shadow = true",
        "a 9",
        "r: when = 'v > 5'",
        "",
        &["01 raised r a", "02 cleared r a", "02 raised r a"],
    );
    assert_eq!(
        Vec::from_iter(promoted.alerts().unwrap().iter().map(|alert| alert["shadow"] == true)),
        [true, true, false]
    );
}

#[test]
fn alarms_that_nothing_watches_any_more_are_cleared_and_say_why() {
    let before = "gone: when = 'v > 5'\nnarrowed: when = 'v > 6'\nquiet: silent_for = '1500ms'; keys = ['x*']; expect = ['x1', 'x2']";
    let after = "narrowed: when = 'v > 6'; keys = ['b']\nquiet: silent_for = '1500ms'; keys = ['x*']; expect = ['x2']";
    let raised = ["01 raised gone a", "01 raised narrowed a", "01 raised quiet x1", "01 raised quiet x2"];
    let cleared = ["02 cleared gone a", "02 cleared narrowed a", "02 cleared quiet x1"];
    let world = check(before, "a 9", after, "", &[&raised[..], &cleared].concat());
    assert!(
        world.alerts().unwrap()[4..]
            .iter()
            .all(|alert| alert["message"].as_str().unwrap().starts_with("no longer watched: the rule was removed"))
    );
}

#[test]
fn a_key_that_becomes_an_alias_brings_its_state() {
    let before = "hot: when = 'v > 5'\nopen: when = 'open'; for = '4s'\nquiet: silent_for = '1h'";
    let after = format!("{before}\n[sensors.freezer]; aliases = ['0xab']");
    let expected = ["01 raised hot 0xab", "03 cleared hot freezer", "05 raised open freezer"];
    let world = check(before, "0xab v=9 open=true", &after, "0xab 1 | | |", &expected);
    assert_eq!(world.notices("key-renamed")[0]["alarms"], json!([{ "rule": "hot", "key": "freezer" }]));

    let before = "leak: when = 'leak'\nquiet: silent_for = '3500ms'";
    let after = format!("{before}\n[sensors.cellar]; aliases = ['old', 'new']");
    let expected = ["01 raised leak old", "04 raised quiet old", "06 cleared quiet old", "07 cleared leak cellar"];
    check(before, "old leak=true | | | | new 1", &after, "new leak=false", &expected);
}

#[test]
fn other_inputs_and_their_scalings_change_nothing() {
    let (hot, plc) = (
        "r: when = 'v > 5'; for = '3s'",
        "[[input]]; topic = 'plc/{key}'; lateness = '0s'; fields.v = { path = 'hr1', scale = 0.1 }",
    );
    check(hot, "a 9", &format!("{hot}\n{plc}"), "| |", &["04 raised r a"]);
    // A value that was scaled otherwise says nothing of the new limit.
    check(
        "r: when = 'v > 500'",
        "a 900 | b 400",
        "fields.v = { scale = 0.1 }\nr: when = 'v > 50'",
        "",
        &["01 raised r a"],
    );
}

#[test]
fn a_new_repeat_makes_up_for_no_missed_reminders() {
    check(
        "r: when = 'v > 5'",
        "a 9 | | | | | |",
        "r: when = 'v > 5'; repeat = '2500ms'",
        "|",
        &["01 raised r a", "08 raised r a", "10 raised r a"],
    );
}

#[test]
fn status_knows_the_fields_that_came_before_a_reload() {
    let mut world = check("r: when = 'v > 5'", "a 1", "r: when = 'v > 6'", "a other=1", &[]);
    let book = world.book.clone();
    assert_eq!(world.durable().state.decoder.workspace.survey.findings(&book), [""; 0]);
}

/// Whatever the edit, each key's alarm is just then what the new limits make of its latest value.
#[test]
fn after_any_edit_of_limits_the_raised_alarms_are_those_that_are_true() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let draw = |random: &mut Rng| {
            let limits: Vec<_> = (0..4)
                .filter_map(|rule| Some((rule, random.i32(0..9))).filter(|_| rule == 0 || random.bool()))
                .collect();
            let text: String = limits.iter().map(|(rule, limit)| format!("r{rule}: when = 'v > {limit}'\n")).collect();
            (limits, format!("time = 't'\n{}", rules(&format!("{text}many: when = \"alarms('r0') >= 2\""))))
        };
        let (mut world, mut latest) = (started(&draw(&mut random).1), std::collections::BTreeMap::new());
        for _ in 0..10 {
            let (key, value) = (random.char('a'..='d'), random.i32(0..10));
            latest.insert(key, value);
            play(&mut world, &format!("{key} {value}"));
            let (limits, text) = draw(&mut random);
            world.book = book(&format!("{INPUT}{text}"));
            let book = world.book.clone();
            if random.bool() {
                restart(&mut world, 0)
            } else {
                world.durable().reload(book).unwrap()
            }
            world.run_for(SECOND);

            let mut raised = std::collections::BTreeSet::new();
            for alert in story(&world) {
                let (kind, alarm) = what(&alert).split_once(' ').unwrap();
                assert!(
                    if kind == "raised" { raised.insert(alarm.to_owned()) } else { raised.remove(alarm) },
                    "seed {seed}: {alert}"
                );
            }
            let over = |limit| latest.iter().filter(move |&(_, &value)| value > limit).map(|(key, _)| key);
            let wanted = limits.iter().flat_map(|&(rule, limit)| over(limit).map(move |key| format!("r{rule} {key}")));
            let wanted = wanted.chain((over(limits[0].1).count() >= 2).then(|| "many site".into()));
            assert_eq!(raised, wanted.collect(), "seed {seed}");
        }
    }
}

#[test]
fn a_new_window_begins_with_the_latest_value_and_a_held_one_goes_on_moving() {
    let plain = "r: when = 'v > 5'";
    check(plain, "a 9", &format!("{plain}\nnew: when = 'avg(v, 1m) > 5'"), "", &["01 raised r a", "02 raised new a"]);
    let warm = |limit: i32| format!("r: when = 'time_true(v > 5, 1m) >= {limit}s'");
    check(&warm(30), "a 9 |", &warm(5), "| | |", &["06 raised r a"]);
    let text = "r: when = \"v != 'ok'\"";
    check(
        text,
        "a \"E42\"",
        &format!("{text}\nnew: when = \"like(v, 'E4*')\""),
        "",
        &["01 raised r a", "02 raised new a"],
    );
}

#[test]
fn a_sensor_that_is_renamed_follows_its_device() {
    let site = |name: &str| format!("r: when = 'leak'\n[sensors]; '{name}-*' = {{ aliases = ['p*'] }}");
    let world =
        check(&site("z"), "p1 leak=true", &site("y"), "p1 leak=false", &["01 raised r z-1", "03 cleared r y-1"]);
    assert_eq!(world.notices("key-renamed").len(), 1);
}

#[test]
fn a_renamed_rule_keeps_its_runs_and_its_shelf() {
    let pump = |name| {
        format!(
            "{name}: within = '4s'; steps = [{{ begin = 'a', where = 'v' }}, {{ not_followed_by = 'b', where = 'w' }}]"
        )
    };
    check(&pump("p"), "a 1", &pump("q"), "| | |", &["05 match q a"]);

    let mut world = started(&rules("r: when = 'v > 5'"));
    world.turn(true);
    world.durable().shelve("r".into(), "a".into(), 5 * SECOND, String::new());
    play(&mut world, "a 9");
    world.durable().reload(book(&format!("{INPUT}{}", rules("s: when = 'v > 5'")))).unwrap();
    world.run_for(9 * SECOND);
    assert_eq!(story(&world), ["12:00:06 raised s a"]);
}
