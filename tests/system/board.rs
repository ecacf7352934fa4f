//! A board's shipped binary, in QEMU if it is not this machine's.

use edgecep_tests::live::{Agent, Broker, Client, free_port, setting, url};
use edgecep_tests::{INPUT, json, numbers};

const RULES: &str = r#"
[[rule]]
name = "rise"
when = "rise(n, 1h) > 20 and avg(n, 1h) > 1"
[[rule]]
name = "pair"
steps = [{ begin = "a", where = "state == 'open'" }, { followed_by = "b", where = "n > a.n" }]
"#;

fn shipped() -> String {
    format!("{} {}", setting("EDGECEP_RUNNER"), setting("EDGECEP_PROGRAM"))
}

fn config(source: u16, upstream: u16) -> String {
    format!("[source]\n{}\n[upstream]\n{}\n{INPUT}{RULES}", url(source), url(upstream))
}

#[test]
fn it_turns_readings_into_alerts() {
    let broker = Broker::start();
    let (client, mut agent) =
        (Client::connect(broker.port, "alerts/#"), Agent::run(&shipped(), &config(broker.port, broker.port)));
    [1, 30].into_iter().for_each(|n| client.publish("sensors/a", json!({ "n": n })));
    assert_eq!(numbers(&client.await_alerts(1)[0], "n"), [1, 30]);
    agent.stop();
}

#[test]
fn it_takes_up_a_state_directory_from_this_machine() {
    let broker = Broker::start();
    let (client, mut agent) = (
        Client::connect(broker.port, "alerts/#"),
        Agent::run(env!("CARGO_BIN_EXE_edgecep-under-test"), &config(broker.port, free_port())),
    );
    // A checkpoint with a window and a run, then a journal and an outbox with an alert.
    client.publish("sensors/a", json!({ "n": 1, "state": "open" }));
    agent.await_readings(1);
    agent.stop();
    agent.start();
    agent.await_listening();
    [2, 40].into_iter().for_each(|n| client.publish("sensors/b", json!({ "n": n })));
    agent.await_readings(2);
    agent.kill();

    agent.program = shipped();
    agent.configure(&config(broker.port, broker.port));
    agent.start();
    agent.await_listening();
    [("b", 41), ("a", 30)]
        .into_iter()
        .for_each(|(key, n)| client.publish(&format!("sensors/{key}"), json!({ "n": n })));
    assert_eq!(
        client.await_alerts(3).iter().map(|alert| numbers(alert, "n")).collect::<Vec<_>>(),
        [[2, 40], [1, 30], [1, 30]]
    );
    assert!(!agent.log().contains("damaged"));
}
