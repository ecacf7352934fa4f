//! What alerts say.

use edgecep_tests::{INPUT, Json, START_MS, book, captured, json, numbers, replay};

fn alerts(rule: &str, readings: &[(i64, Json)]) -> Vec<Json> {
    let capture: String = readings.iter().map(|(at, payload)| captured(*at, "sensors/boiler-1", payload)).collect();
    replay(&book(&format!("{INPUT}[[rule]]\nname = 'r'\n{rule}")), &capture).alerts
}

#[test]
fn a_rise_shows_both_its_ends() {
    let mut alert = alerts(
        "when = 'rise(temperature, 2s) > 20'",
        &[
            (0, json!({ "temperature": 41 })),
            (900, json!({ "temperature": 50 })),
            (1800, json!({ "temperature": 64.5 })),
        ],
    )
    .remove(0);
    assert_eq!(alert["id"].take().as_str().unwrap().len(), 16);
    let expected = json!({
        "id": null, "gateway": "test", "rule": "r", "kind": "raised", "severity": "warning", "key": "boiler-1",
        "time": "2025-01-06T12:00:01.800Z", "message": "temperature rose 23.5 in 1.8s",
        "readings": [
            { "time": "2025-01-06T12:00:00.000Z", "fields": { "temperature": 41.0 } },
            { "time": "2025-01-06T12:00:01.800Z", "fields": { "temperature": 64.5 } },
        ],
    });
    assert_eq!(alert, expected);
}

#[test]
fn a_count_shows_its_readings_and_what_is_included() {
    let readings =
        [(0, json!({ "room": "007" })), (1, json!({ "t": 61 })), (2, json!({ "t": 62 })), (3, json!({ "t": 63.5 }))];
    let alert = &alerts(
        "when = 't > 60'\ncount = 3\ninclude = ['room']\nmessage = '{key} in {room}: {t} {{°C}} {nothing}'",
        &readings,
    )[0];
    assert_eq!(numbers(alert, "t"), [61, 62, 63]);
    assert_eq!(
        (&alert["readings"][2]["fields"]["room"], &alert["message"]),
        (&json!("007"), &json!("boiler-1 in 007: 63.5 {°C} ?"))
    );
}

#[test]
fn ids_repeat_between_runs_and_differ_between_twins() {
    let run = || alerts("steps = [{ begin = 'a', where = 'value == 1' }]", &[(0, json!(1)), (0, json!(1))]);
    assert_eq!(run(), run());
    assert_ne!(run()[0]["id"], run()[1]["id"]);
}

#[test]
fn the_alert_after_a_cooldown_says_how_many_it_stands_for() {
    let found = alerts(
        "steps = [{ begin = 'a', where = 'value == 1' }]\ncooldown = '10s'",
        &[0, 1000, 2000, 10_000].map(|at| (at, json!(1))),
    );
    assert_eq!(found.iter().map(|alert| alert["stands_for"].as_u64()).collect::<Vec<_>>(), [None, Some(3)]);
}

#[test]
fn a_late_reading_is_reported_with_a_lateness_that_saves_it() {
    let capture = [(5000, 5000), (6000, 2000)]
        .map(|(at, stamp)| captured(at, "sensors/a", json!({ "t": START_MS + stamp, "v": 1 })))
        .concat();
    let notices = |lateness| {
        replay(
            &book(&format!("{INPUT}time = 't'\nlateness = '{lateness}'\n[[rule]]\nname = 'r'\nwhen = 'v > 5'")),
            &capture,
        )
        .notices
    };
    assert!(notices("0s")[0]["message"].as_str().unwrap().contains("lateness = \"4s\""));
    assert!(notices("4s").is_empty());
}

#[test]
fn the_agent_does_not_read_its_own_alerts() {
    let book = book("[[input]]\ntopic = '#'\n[[rule]]\nname = 'r'\nsteps = [{ begin = 'a' }]");
    let mut printed = Vec::new();
    struct Raw<'a>(&'a mut Vec<u8>);
    impl edgecep::pipeline::Output for Raw<'_> {
        fn publish(&mut self, _: &edgecep::compile::Rulebook, alert: &edgecep::alert::Published<'_>) {
            self.0.extend(alert.json);
        }
    }
    edgecep::pipeline::Pipeline::new(book.clone()).unwrap().announce(
        0,
        &edgecep::alert::Notice::new("hello", "hello"),
        &mut Raw(&mut printed),
    );
    let own = String::from_utf8(printed).unwrap();
    let capture = captured(0, "bridged/back", &own)
        + &captured(1, "edgecep/test/status", "{\"readings\":1}")
        + &captured(2, "other", own.replace("\"test\"", "\"peer\""));
    assert_eq!(edgecep_tests::briefs(&replay(&book, &capture).alerts), ["12:00:00.002 match r other"]);
}
