//! What happens when room runs out.

use edgecep_tests::{Gathered, INPUT, book, briefs, captured, replay};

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
    let expected = [
        "00.000 raised r steady",
        "00.010 raised r junk0",
        "00.013 cleared r junk0",
        "00.500 raised r new",
        "00.600 cleared r steady",
    ];
    assert_eq!(briefs(&found.alerts), expected.map(|alert| format!("12:00:{alert}")));
    assert_eq!(
        found.alerts.iter().map(|alert| alert["degraded"] == true).collect::<Vec<_>>(),
        [false, false, true, false, false]
    );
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
fn text_and_keys_past_their_length_are_missing_and_counted() {
    let readings =
        [reading(0, "a", "x".repeat(9)), reading(1, "k".repeat(9), "bad"), reading(2, "k".repeat(8), "x".repeat(8))];
    let found =
        run("[limits]\nkey_bytes = 8\ntext_bytes = 8\n[[rule]]\nname = 'r'\nwhen = \"value != 'ok'\"", readings);
    assert_eq!(briefs(&found.alerts), ["12:00:00.002 raised r kkkkkkkk"]);
    assert_eq!(codes(&found), ["text-too-long", "key-too-long"]);
}

#[test]
fn a_full_pool_of_held_readings_loses_none() {
    let found = run(
        "lateness = '1h'\n[limits]\nheld = 4\n[[rule]]\nname = 'r'\nsteps = [{ begin = 'a', where = 'value > 0' }]",
        (0..50).map(|n| reading(n, n % 3, 1)),
    );
    assert_eq!((found.alerts.len(), codes(&found).len()), (50, 0));
}
