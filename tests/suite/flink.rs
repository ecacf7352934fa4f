//! Holds patterns to the answers of Apache Flink CEP. `tests/flink/pattern_cases.py` makes the cases.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};

use edgecep_tests::{Json, book, json, numbers, path, replay};

pub struct Case {
    pub rule: Json,
    pub readings: Vec<Json>,
    answers: Json,
}

pub fn cases() -> impl Iterator<Item = Case> {
    let open = |name| BufReader::new(flate2::read::GzDecoder::new(std::fs::File::open(path(name)).unwrap()));
    ["tests/flink/cases.jsonl.gz", "tests/flink/greedy-cases.jsonl.gz"]
        .into_iter()
        .flat_map(move |name| open(name).lines())
        .map(|line| {
            let mut case: Json = serde_json::from_str(&line.unwrap()).unwrap();
            let (mut rule, mut readings) = (case["rule"].take(), case["readings"].as_array().unwrap().clone());
            (rule["name"], rule["alert_on"], rule["include"]) =
                (json!("pattern"), json!(["match", "timeout"]), json!(["i"]));
            readings.iter_mut().enumerate().for_each(|(index, reading)| reading["i"] = index.into());
            Case { rule, readings, answers: case }
        })
}

impl Case {
    pub fn config(&self, runs: u32) -> String {
        json!({ "limits": { "runs": runs, "keys": 2 }, "input": [{ "name": "events", "time": "t" }], "rule": [self.rule] }).to_string()
    }

    pub fn table(&self) -> String {
        self.readings.iter().map(|reading| format!("{reading}\n")).collect()
    }
}

/// Which readings each step took, for each alert of a kind.
pub fn assignments(alerts: &[Json], kind: &str) -> Vec<String> {
    let assignment = |alert: &Json| {
        let mut steps: BTreeMap<&str, Vec<i64>> = BTreeMap::new();
        let readings = alert["readings"].as_array().unwrap().iter().zip(numbers(alert, "i"));
        readings.for_each(|(reading, index)| steps.entry(reading["step"].as_str().unwrap()).or_default().push(index));
        json!(steps).to_string()
    };
    alerts.iter().filter(|alert| alert["kind"] == kind).map(assignment).collect()
}

#[test]
fn every_case_gets_flinks_answer_once() {
    let mut count = 0;
    for case in cases() {
        let found = replay(&book(&case.config(4096)), &case.table());
        for (kind, answer) in [("match", "matches"), ("timeout", "timeouts")] {
            let wanted: BTreeSet<String> =
                case.answers[answer].as_array().unwrap().iter().map(Json::to_string).collect();
            let mut found = assignments(&found.alerts, kind);
            found.sort();
            assert_eq!(found, Vec::from_iter(wanted), "{answer} of {}", case.rule);
        }
        count += 1;
    }
    assert!(count > 2500);
}
