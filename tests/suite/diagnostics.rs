//! A mistake in a configuration is shown under its text, with a likely fix.

use edgecep::compile::Rulebook;
use edgecep_tests::{INPUT, book, sources};

fn error(text: &str) -> String {
    Rulebook::from_sources(&sources(text)).map(|_| ()).expect_err(text).0
}

/// The text that the carets are under.
fn marked(error: &str) -> &str {
    let lines: Vec<&str> = error.lines().collect();
    let carets = lines.iter().position(|line| line.contains('^')).unwrap_or_else(|| panic!("{error}"));
    &lines[carets - 1][lines[carets].find('^').unwrap()..=lines[carets].rfind('^').unwrap()]
}

#[test]
fn mistakes_in_rules() {
    let pattern = |steps: &str| format!("steps = [{{ begin = 'start', where = 'v > 1' }}, {steps}]");
    let cases = [
        ("whne = 'v > 1'".into(), "whne", "did you mean `when`?"),
        ("when = 'rize(v, 2s) > 1'".into(), "rize", "did you mean `rise`?"),
        (r#"when = "s == \"a\" and v = 1""#.into(), "=", "did you mean `==`?"),
        ("when = '''\n  v > 1 and\n  (v < 2 or ) '''".into(), ")", "expected a value"),
        ("when = '1 < v < 2'".into(), "<", "cannot be chained"),
        ("when = 'Flow Rate > 1'".into(), "Rate", "backticks"),
        ("when = \"v > 'a'\"".into(), "'a'", "expected a number"),
        ("when = 'rise(v) > 1'".into(), "rise(v)", "rise(temperature, 2s)"),
        ("when = \"code =~ 'E4'\"".into(), "=~", "like(code"),
        ("when = 'increase(v, 5) > 1'".into(), "5", "expected a duration"),
        ("when = 'v > 1'\nfor = 'delay'".into(), "'delay'", "nor a setting"),
        ("when = 'v > 1'\nmessage = 'at {rize(v, 1s)}'".into(), "rize", "did you mean `rise`?"),
        (pattern("{ next = 'b', where = 'avg(v - start.v, 1m) > 1' }"), "start.v", "cannot look at a step"),
        ("when = 'v > 1'\nfor = 5".into(), "5", "needs a unit"),
        ("when = 'v > 1'\nwithin = '5s'".into(), "within", "does not go with `when`"),
        ("when = 'v > 1'\ninput = 'sensor'".into(), "'sensor'", "did you mean `sensors`?"),
        ("when = \"alarms('r') > 1\"".into(), "alarms('r')", "cycle: r → r"),
        ("when = \"during('Mon-Sit')\"".into(), "'Mon-Sit'", "not a day"),
        ("when = \"during('Mon', 'Europe/Atlantis')\"".into(), "'Europe/Atlantis'", "unknown time zone"),
        (pattern("{ not_followed_by = 'b', where = 'v' }"), "{ not_followed_by = 'b', where = 'v' }", "needs `within`"),
        (pattern("{ next = 'b', where = 'v > strat.v' }"), "strat.v", "did you mean `start`?"),
        (pattern("{ next = 'b', where = 'v > zz.v' }"), "zz.v", "no step `zz`"),
        (pattern("{ next = 'b', where = 'count(c) > 0' }, { next = 'c' }"), "c", "comes later"),
        (pattern("{ next = 'b', times = [3, 2] }"), "[3, 2]", "did you mean [2, 3]?"),
        (pattern("{ folowed_by = 'b' }"), "folowed_by", "did you mean `followed_by`?"),
        (pattern("{ next = 'start' }"), "'start'", "already called"),
    ];
    for (rule, at_fault, advice) in cases {
        let error = error(&format!("{INPUT}[[rule]]\nname = 'r'\n{rule}\n"));
        assert!(error.contains("test.toml:") && error.contains(advice) && marked(&error) == at_fault, "{error}");
    }
}

#[test]
fn json_has_the_same_errors() {
    let error = error(
        "{\n\"input\": [{\"topic\": \"a\"}],\n\"rule\": [{\"name\": \"r\", \"when\": \"s == \\\"\\u00e9\\\" && v\"}]}",
    );
    assert!(error.contains("test.toml:3:") && marked(&error) == "&&", "{error}");
}

#[test]
fn what_is_too_large_is_refused_with_its_limit() {
    let steps: String = (0..65).map(|step| format!(", {{ next = 's{step}' }}")).collect();
    let cases = [
        (format!("when = '{}v{}'", "(".repeat(5000), ")".repeat(5000)), "at most 32 deep"),
        (format!("when = '{}v > 1'", "v + ".repeat(3000)), "at most 32 deep"),
        (format!("when = 'v in [{}1]'", "1,".repeat(3000)), "at most 2048 parts"),
        (format!("steps = [{{ begin = 'a' }}{steps}]"), "at most 64 steps"),
        (format!("steps = {}[{{ begin = 'a' }}]{}", "[{ begin = ".repeat(4), " }]".repeat(4)), "nest at most 3 deep"),
        ("when = 'avg(v, 1h) > 1'\n[limits]\nkeys = 16000000".into(), "the most is 2048.0 MiB"),
    ];
    for (rule, limit) in cases {
        let error = error(&format!("{INPUT}[[rule]]\nname = 'r'\n{rule}\n"));
        assert!(error.contains(limit) && error.len() < 1000, "{error}");
    }
}

#[test]
fn secrets_are_not_shown() {
    for source in
        ["url = 'mqtt://user:hunter2@host'", "password = 'hunter2'", "password = hunter2", "pasword = 'hunter2'"]
    {
        let error = error(&format!("[source]\n{source}\n{INPUT}"));
        assert!(error.contains("test.toml:2") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn doubtful_patterns_only_warn() {
    let cases = [
        (
            "within = '1m'",
            "{ followed_by = 'b', one_or_more = true, allow_combinations = true }",
            "may run out of room",
        ),
        ("after_match = 'skip_to_next'", "{ followed_by = 'b' }", "held for ever"),
        ("alert_on = ['timeout']", "{ next = 'b' }", "never time out"),
        ("within = '1m'", "{ next = 'b' }", "a run starts on every reading"),
    ];
    for (setting, step, doubt) in cases {
        let book = book(&format!(
            "{INPUT}[[rule]]\nname = 'r'\n{setting}\nsteps = [{{ begin = 'a', where = 'v > 1' }}, {step}]"
        ));
        assert!(book.warnings.iter().any(|warning| warning.message.contains(doubt)), "{doubt}");
    }
}

#[test]
fn a_clear_limit_on_the_wrong_side_is_warned_of() {
    let cases = [("v > 60", "v < 65", 1), ("v <= 2", "v >= 2", 1), ("v > 60", "v <= 60", 0), ("v > 60", "w < 65", 0)];
    for (when, clear, warnings) in cases {
        let book = book(&format!("{INPUT}[[rule]]\nname = 'r'\nwhen = '{when}'\nclear = '{clear}'"));
        assert_eq!(book.warnings.len(), warnings, "{when}, {clear}");
    }
}

#[test]
fn a_rules_fingerprint_follows_its_meaning_and_not_its_spelling() {
    let fingerprint = |rule: &str| book(&format!("{INPUT}[[rule]]\nname = 'r'\n{rule}")).program().rules[0].fingerprint;
    let plain = fingerprint("when = 'rise(v, 1m) > 2'\nfor = '90s'");
    assert_eq!(plain, fingerprint("for = '1m30s'\ncount = 1\nwhen = '(rise(`v`,60s)>2.0)'"));
    assert_ne!(plain, fingerprint("when = 'rise(v, 1m) >= 2'\nfor = '90s'"));
}

#[test]
fn a_rule_that_cannot_mean_what_it_says_is_warned_of() {
    let cases = [
        ("code == 'E4*'", "", Some("like(code, 'E4*')")),
        ("max(v, 1h) - min(v, 1h) == 0", "", Some("known_for")),
        ("stddev(v, 1h) < 0.1 or v > 90", "", Some("known_for")),
        ("count(v > 1, 1h) < 3", "", Some("known_for")),
        ("known_for(v) > 1h and max(v, 1h) == min(v, 1h)", "", None),
        ("count(v > 1, 1h) > 0", "", None),
        ("time_true(v, 1h) > 0.8", "", Some("0.8 * 1h")),
        ("rise(v, 1h) > 5", "100 104 0 4", Some("increase(v")),
        ("rise(kwh, 1h) > 5", "100 104 108", Some("increase(kwh")),
        ("rise(v, 1h) > 5", "20 25 45", None),
        ("avg(v, 1h) > 0.8", "true false", Some("time_true(v")),
        ("avg(running, 1h) > 0.8", "", Some("time_true(running")),
        ("avg(v, 1h) > 0.8", "0.5 1", None),
    ];
    for (when, values, help) in cases {
        let lines: String = values
            .split_whitespace()
            .map(|value| format!("0s sensors/a {{\"v\":{value},\"kwh\":{value}}}\n"))
            .collect();
        let book = book(&format!(
            "{INPUT}[[rule]]\nname = 'r'\nwhen = \"{when}\"\n[[test]]\nname = 't'\nreadings = '''{lines}'''\nalerts = []"
        ));
        let misfits = edgecep::tools::misfits::warnings(&book);
        let found: Vec<_> =
            book.warnings.iter().chain(&misfits).map(|warning| warning.render(&book.config.sources)).collect();
        assert!(
            found.len() == help.iter().len() && help.is_none_or(|help| found[0].contains(help)),
            "{when}: {found:?}"
        );
    }
}
