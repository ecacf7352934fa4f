//! The program as users call it.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use edgecep_tests::{INPUT, Json, captured, json};

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        for (name, text) in files {
            let path = folder.0.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, text)).unwrap();
        }
        folder
    }

    fn run(&self, arguments: &str, input: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_edgecep-under-test"));
        command.args(arguments.split(' ')).current_dir(&self.0).env("TZ", "UTC");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    pub fn stdout(&self, arguments: &str) -> String {
        let output = self.run(arguments, "");
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

const TABLE: &str = "time,sensor,t\n0,a,20\n1,a,38.2\n2,a,30\n3,b,61\n";

fn rule(body: &str) -> String {
    format!("{INPUT}[[rule]]\nname = 'r'\n{body}\n")
}

fn lines(text: &str) -> Vec<Json> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_exit_status_says_whose_fault_it_is() {
    let folder = Folder::with(&[
        ("a.toml", &rule("when = 't > 60'")),
        ("bad.toml", &rule("when = 't >'")),
        ("a.csv", TABLE),
        ("no-topic.toml", "[[input]]\n[[rule]]\nname = 'r'\nwhen = 't'"),
    ]);
    let calls = [
        ("check a.toml", 0),
        ("check bad.toml", 2),
        ("check missing.toml", 2),
        ("run no-topic.toml", 2),
        ("replay a.toml a.csv --rule s", 2),
        ("replay a.toml a.csv --key nothing", 2),
        ("frobnicate", 2),
        ("replay a.toml missing.csv", 1),
        ("status .", 1),
    ];
    for (arguments, status) in calls {
        assert_eq!(folder.run(arguments, "").status.code(), Some(status), "{arguments}");
    }
}

#[test]
fn standard_input_takes_a_table_or_a_capture() {
    let folder = Folder::with(&[("a.toml", &rule("when = 't > 60'"))]);
    for recording in [TABLE.into(), captured(0, "sensors/b", json!({ "t": 61 }))] {
        let alerts = lines(&String::from_utf8(folder.run("replay a.toml -", &recording).stdout).unwrap());
        assert_eq!(alerts.iter().map(|alert| &alert["key"]).collect::<Vec<_>>(), ["b"]);
    }
}

#[test]
fn a_rule_replayed_alone_takes_text_for_silence_as_it_does_among_the_others() {
    let config = rule("when = 't > 60'") + "[[rule]]\nname = 'dead'\nsilent_for = '5s'\nfield = 't'";
    let folder = Folder::with(&[("a.toml", &config), ("a.csv", "time,t\n0,20\n4,ERR\n8,ERR\n")]);
    let all = folder.stdout("replay a.toml a.csv");
    assert!(all.contains(r#""rule":"dead","kind":"raised""#), "{all}");
    assert_eq!(folder.stdout("replay a.toml a.csv --rule dead"), all);
}

#[test]
fn rules_come_from_a_folder_too() {
    let json_rule = json!({ "rule": [{ "name": "low", "when": "t < 25" }] }).to_string();
    let main = format!("rules_dir = 'rules'\n{INPUT}");
    let folder = Folder::with(&[
        ("a.toml", &main),
        ("rules/1.toml", "[[rule]]\nname = 'high'\nwhen = 't > 60'"),
        ("rules/2.json", &json_rule),
        ("rules/notes.txt", "x"),
        ("a.csv", TABLE),
    ]);
    assert_eq!(
        lines(&folder.stdout("replay a.toml a.csv")).iter().map(|alert| &alert["rule"]).collect::<Vec<_>>(),
        ["low", "low", "high"]
    );
}

#[test]
fn a_failing_test_shows_expected_beside_actual() {
    let test = "[[test]]\nname = 'hot'\nreadings = '2s sensors/a {\"t\": 70}'\nalerts = ['1s raised r a']";
    let output = Folder::with(&[("a.toml", &rule("when = 't > 60'")), ("a.test.toml", test)]).run("test a.toml", "");
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        text.contains("! 1s raised r a  -\n")
            && text.contains("! -              2s raised r a")
            && text.ends_with("0 passed, 1 failed\n"),
        "{text}"
    );
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn an_explanation_leads_with_the_nearest_miss() {
    let cases = [
        (
            "when = 'rise(t, 2s) > 20'",
            "No alert: the largest rise was 18.2, at 1970-01-01 00:00:01; the rule needs more than 20.",
        ),
        (
            "when = 'rise(t, 5s) > 9 * stddev(t, 5s)'",
            "came nearest to `9 * stddev(t, 5s)` at 1970-01-01 00:00:01: it was 18.2",
        ),
        ("when = 'time_true(t > 35, 1h) > 10m'", "was 1s, at 1970-01-01 00:00:02; the rule needs more than 10m"),
        ("when = 'time_true(t > 25, 10s) > 5s'", "was 1.8s, at 1970-01-01 00:00:02.8"),
        ("when = 't > 25'\ncount = 3", "held on at most 2 readings in a row"),
        ("when = 't > 35'\nfor = '5s'", "held for at most 1s (1 reading)"),
        ("when = 't > 35 and t < 25'", "never all at once"),
        ("silent_for = '1m'", "the longest silence between readings was 1s"),
        (
            "steps = [{ begin = 'a', where = 't < 25' }, { next = 'b', where = 't > 50' }]",
            "For step `b`, the largest `t` was 38.2",
        ),
        ("when = 't > 60'\nkeys = ['freezer-*']", "its `keys` fit none of `a`, `b`"),
        ("when = 't > 60'", "1 alert. The first, at 1970-01-01 00:00:03, is raised"),
    ];
    for (body, expected) in cases {
        let text = Folder::with(&[("a.toml", &rule(body)), ("a.csv", TABLE)]).stdout("explain a.toml a.csv");
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn a_change_of_rules_lists_the_alerts_gained_and_lost() {
    let folder = Folder::with(&[
        ("old.toml", &rule("when = 't > 35'")),
        ("new.toml", &rule("when = 't > 60 or t < 25'")),
        ("a.csv", TABLE),
    ]);
    let changes = lines(&folder.stdout("replay new.toml a.csv --against old.toml"));
    let changes: Vec<_> = changes
        .iter()
        .map(|alert| format!("{} {}", alert["change"].as_str().unwrap(), &edgecep_tests::brief(alert)[7..]))
        .collect();
    assert_eq!(
        changes,
        ["gained 0.000 raised r a", "lost 1.000 raised r a", "gained 1.000 cleared r a", "lost 2.000 cleared r a"]
    );
}

#[test]
fn init_writes_a_configuration_that_reads_the_traffic() {
    let capture: String = crate::payloads::messages().iter().map(|(topic, payload, _)| format!("{}\n", json!({ "tst": 1_741_772_100, "topic": topic, "payload": hex::encode(payload), "payload_encoding": "hex" }))).collect();
    let odd = captured(0, "lab/\"x\" #1", json!({ "temperature\n[[rule]]": 1, "Flow Rate": 2, "smoke": true }));
    let folder = Folder::with(&[("all.jsonl", &(capture + &odd))]);
    let shown = folder.stdout("init all.jsonl");
    for expected in ["barn/north door", "Zone1/Temp               180.5 to 184.25", "Line1.Pump2", "urn:dev:mac"] {
        assert!(shown.contains(expected), "{expected} is not in {shown}");
    }
    assert!(folder.stdout("check edgecep.toml").contains("is valid"));
    assert!(folder.stdout("replay edgecep.toml all.jsonl").contains("\"severity\":\"critical\""));
    assert_eq!(folder.run("init all.jsonl", "").status.code(), Some(2));
}

#[test]
fn compile_refuses_what_firmware_would_get_wrong() {
    let folder = Folder::with(&[("a.toml", &rule("when = 't > 1'\nshadow = true"))]);
    assert!(String::from_utf8(folder.run("compile a.toml", "").stderr).unwrap().contains("firmware has no `shadow`"));
}
