//! Every example and scenario passes its own tests, and every site gives its expected alerts.

use edgecep::compile::Rulebook;
use edgecep::tools::replay::TableOptions;
use edgecep::tools::rule_test;
use edgecep_tests::{brief, captured, files, json, path, replay, try_replay};

fn run_tests_in(folder: &str) {
    let mut failures = Vec::new();
    for file in files(&path(folder), ".toml") {
        let book = Rulebook::load(&file).unwrap_or_else(|error| panic!("{error}"));
        assert!(!book.config.tests.is_empty(), "{} has no tests", file.display());
        assert!(folder != "configs" || book.warnings.is_empty(), "{} has warnings", file.display());
        failures.extend(book.config.tests.iter().filter_map(|test| rule_test::run(&book, test).unwrap()));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn examples() {
    run_tests_in("configs");
}

#[test]
fn scenarios() {
    run_tests_in("tests/scenarios");
}

#[test]
fn sites() {
    let recordings = files(&path("configs/sites"), "recording.jsonl");
    assert_eq!(recordings.len(), 3);
    for recording in recordings {
        let book = Rulebook::load(&recording.with_file_name("edgecep.toml")).unwrap();
        let (found, summary) =
            try_replay(&book, &std::fs::read(&recording).unwrap(), &TableOptions::default(), false).unwrap();
        let expected = std::fs::read_to_string(recording.with_file_name("alerts.txt")).unwrap();
        let found: Vec<_> = found.alerts.iter().map(|alert| brief(alert).replace(".000", "")).collect();
        assert_eq!(found, expected.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>());
        assert_eq!(summary.warnings(), [""; 0]);
    }
}

/// Each gateway's alerts are a real pipeline's, and each is delivered twice.
#[test]
fn a_fleet_of_200_gateways_gives_one_alert_for_five_sites() {
    let mut lines = Vec::new();
    for site in 0..200 {
        let config = format!(
            "gateway = 'site-{site}'\n{}[[rule]]\nname = 'too-warm'\nwhen = 'value > 8'\n",
            edgecep_tests::INPUT
        );
        // Sites fail three minutes apart, so at most four do in ten minutes, but for one that fails early.
        let minute = if site == 199 { 151 } else { 3 * site };
        let readings =
            [(minute, 9), (minute + 1, 4)].map(|(minute, value)| captured(60_000 * minute, "sensors/freezer", value));
        for (offset, alert) in (0..).zip(replay(&edgecep_tests::book(&config), &readings.concat()).alerts) {
            let topic = format!("alerts/site-{site}/too-warm/freezer");
            lines.extend(
                [0, 15 * 60_000].map(|delay| (60_000 * (minute + offset) + delay, topic.clone(), alert.clone())),
            );
        }
    }
    lines.sort_by_key(|line| line.0);
    let capture: String = lines.iter().map(|(at, topic, alert)| captured(*at, topic, alert)).collect();
    let found = replay(&Rulebook::load(&path("configs/fleet.toml")).unwrap(), &capture).alerts;
    let sites = |alert: &edgecep_tests::Json| {
        json!(
            alert["readings"]
                .as_array()
                .unwrap()
                .iter()
                .map(|reading| &reading["fields"]["gateway"])
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(
        found.iter().map(sites).collect::<Vec<_>>(),
        [json!(["site-48", "site-49", "site-50", "site-199", "site-51"])]
    );
}
