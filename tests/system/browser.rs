//! The report and the live page in headless Chromium, and the metrics in promtool.
//! Screenshots go to `target/tmp`.

use std::path::Path;

use edgecep_tests::live::{Agent, Broker, Client, command, free_port, get, succeed, url};
use edgecep_tests::{INPUT, captured, json};

const PROGRAM: &str = env!("CARGO_BIN_EXE_edgecep-under-test");
const RULES: &str = r#"
[[rule]]
name = 'over"heat'
when = "temperature > 60"
clear = "temperature < 55"
severity = "critical"
message = "{key} is at {temperature} °C"
[[rule]]
name = "rapid-rise"
when = "rise(temperature, 1m) > 20"
"#;
const KEYS: [&str; 3] = ["<script>", "<img src=x onerror=document.write('owned')>", "boiler"];

/// The page as Chromium has built it. It is also photographed, wide and at the width of a phone.
fn browse(address: &str, name: &str) -> String {
    let profile = tempfile::tempdir().unwrap();
    let is_root = succeed(&mut command("id -u")).stdout == b"0\n";
    let chromium = |action: &[String]| {
        let mut chromium = command(
            "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --hide-scrollbars --virtual-time-budget=1500",
        );
        chromium.args(is_root.then_some("--no-sandbox")).arg(format!("--user-data-dir={}", profile.path().display()));
        String::from_utf8(succeed(chromium.args(action).arg(address)).stdout).unwrap()
    };
    for width in [1100, 390] {
        let picture = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{width}.png"));
        chromium(&[format!("--window-size={width},1100"), format!("--screenshot={}", picture.display())]);
    }
    chromium(&["--dump-dom".into()])
}

fn assert_keys_are_text(page: &str) {
    assert!(page.contains("&lt;script&gt; is at 90 °C") && page.contains("&lt;img src=x"), "{page}");
    assert!(!page.contains("<script>") && !page.contains("<img"), "{page}");
}

#[test]
fn the_report() {
    let agent = Agent::new(PROGRAM, &format!("{INPUT}{RULES}"));
    let temperature = |second: i64, sensor: i64| {
        if second == 7777 + 3000 * sensor { 90.0 } else { 45.0 + (second as f64 / 900.0).sin() * 8.0 }
    };
    let lines = (0..20_000).flat_map(|second| {
        (0..).zip(KEYS).map(move |(sensor, key)| {
            captured(1000 * second, &format!("sensors/{key}"), json!({ "temperature": temperature(second, sensor) }))
        })
    });
    std::fs::write(agent.file("capture.jsonl"), lines.collect::<String>()).unwrap();
    succeed(&mut agent.command("replay agent.toml capture.jsonl --report report.html"));
    let page = browse(&format!("file://{}", agent.file("report.html").display()), "report");
    assert_keys_are_text(&page);
    assert_eq!(
        (
            page.matches("<svg").count(),
            page.matches("20000 values, from 37 to 90").count(),
            page.matches("class=\"limit\"").count()
        ),
        (6, 3, 9)
    );
}

#[test]
fn the_live_page_and_the_metrics() {
    let (broker, port) = (Broker::start(), free_port());
    let agent = Agent::run(
        PROGRAM,
        &format!("[source]\n{}\n[status]\nlisten = '127.0.0.1:{port}'\n{INPUT}{RULES}", url(broker.port)),
    );
    let client = Client::connect(broker.port, "alerts/#");
    KEYS.iter().zip([90, 61, 48]).for_each(|(key, temperature)| {
        client.publish(&format!("sensors/{key}"), json!({ "temperature": temperature }))
    });
    client.await_alerts(2);
    let page = browse(&format!("http://127.0.0.1:{port}/"), "live");
    assert_keys_are_text(&page);
    assert!(page.contains("2 raised") && page.contains("temperature 48"), "{page}");

    let metrics = get(port, "/metrics").1;
    assert!(
        metrics.contains("edgecep_rule_alarms{rule=\"over\\\"heat\"} 2\n") && !metrics.contains("boiler"),
        "{metrics}"
    );
    std::fs::write(agent.file("metrics"), metrics).unwrap();
    succeed(command("promtool check metrics").stdin(std::fs::File::open(agent.file("metrics")).unwrap()));
}
