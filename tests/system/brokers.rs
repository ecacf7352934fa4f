//! The agent against real brokers. Tests that need nothing of Mosquitto's own also run with `BROKER=rumqttd`.

use std::path::Path;
use std::time::Duration;

use edgecep_tests::live::{Agent, Broker, Client, Process, Proxy, command, free_port, get, succeed, url, wait_for};
use edgecep_tests::{INPUT, Json, json, numbers};

const PROGRAM: &str = env!("CARGO_BIN_EXE_edgecep-under-test");
const EACH: &str = "[[rule]]\nname = 'each'\ninclude = ['n']\nsteps = [{ begin = 'a', where = 'v > 60' }]\n";
const HOT: &str = "[[rule]]\nname = 'hot'\nwhen = 'v > 60'\n";

fn config(source: &str, upstream: &str, rules: &str) -> String {
    format!("[source]\n{source}\n[upstream]\n{upstream}\n{INPUT}{rules}")
}

fn hot(n: i64) -> Json {
    json!({ "v": 99, "n": n })
}

fn each_n(alerts: &[Json]) -> Vec<i64> {
    alerts.iter().flat_map(|alert| numbers(alert, "n")).collect()
}

#[test]
fn both_protocol_versions_lose_and_repeat_nothing_across_a_kill() {
    for version in ["5", "3.1.1"] {
        let broker = Broker::start();
        let client = Client::connect(broker.port, "alerts/#");
        let port = if version == "5" { broker.version_5_port } else { broker.port };
        let mut agent = Agent::run(PROGRAM, &config(&format!("{}\nprotocol = '{version}'", url(port)), "", EACH));
        for n in 0..60 {
            client.publish("sensors/a", hot(n));
            match n % 20 {
                5 => agent.kill(),
                15 => agent.start(),
                _ => {}
            }
        }
        assert_eq!(each_n(&client.await_alerts(60)), Vec::from_iter(0..60));
        assert!(agent.log().contains(&format!("with MQTT {version}\n")));
    }
}

#[test]
fn a_broker_that_hangs_up_on_version_5_gets_3_1_1() {
    let broker = Broker::start();
    let proxy = Proxy::to(broker.port, |bytes| bytes.windows(5).any(|window| window == b"MQTT\x05"));
    Agent::run(PROGRAM, &config(&url(proxy.port), "", HOT)).await_log("with MQTT 3.1.1");
}

/// An authority, a certificate for localhost and one for the client, in a folder.
fn issue_certificates(folder: &Path) {
    let openssl = |arguments: String| succeed(command(&format!("openssl {arguments}")).current_dir(folder));
    let new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    for authority in ["ca", "other-ca"] {
        openssl(format!("req -x509 {new_key} -subj /CN={authority} -keyout {authority}.key -out {authority}.pem"));
    }
    std::fs::write(folder.join("extensions"), "subjectAltName=DNS:localhost").unwrap();
    for name in ["server", "client"] {
        openssl(format!("req {new_key} -subj /CN={name} -keyout {name}.key -out {name}.csr"));
        openssl(format!("x509 -req -in {name}.csr -CA ca.pem -CAkey ca.key -extfile extensions -out {name}.pem"));
    }
    std::fs::write(folder.join("ca.cnf"), "[ca]\ndefault_ca=x\n[x]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\ndefault_md=sha256\npolicy=p\n[p]\nCN=supplied\n").unwrap();
    std::fs::write(folder.join("index"), "").unwrap();
    openssl("ca -batch -config ca.cnf -cert ca.pem -keyfile ca.key -in server.csr -extfile extensions -startdate 20900101000000Z -enddate 20910101000000Z -out future.pem".into());
}

#[test]
fn mutual_tls_works_and_each_failure_names_its_cause() {
    let (folder, [port, future_port]) = (tempfile::tempdir().unwrap(), [free_port(), free_port()]);
    issue_certificates(folder.path());
    let at = folder.path().display();
    let listener = |port, name| {
        format!(
            "listener {port} 127.0.0.1\nallow_anonymous true\ncafile {at}/ca.pem\ncertfile {at}/{name}.pem\nkeyfile {at}/server.key\nrequire_certificate true\n"
        )
    };
    let broker = Broker::mosquitto(free_port(), &(listener(port, "server") + &listener(future_port, "future")));
    let identity = format!("cert_file = '{at}/client.pem'\nkey_file = '{at}/client.key'\nalpn = 'mqtt'");
    let source = |host, port, authority, identity: &str| {
        format!("url = 'mqtts://{host}:{port}'\nca_file = '{at}/{authority}.pem'\n{identity}")
    };

    let (client, _agent) = (
        Client::connect(broker.port, "alerts/#"),
        Agent::run(PROGRAM, &config(&source("localhost", port, "ca", &identity), "", EACH)),
    );
    (0..3).for_each(|n| client.publish("sensors/a", json!({ "v": 99, "n": n, "padding": "x".repeat(100_000) })));
    assert_eq!(each_n(&client.await_alerts(3)), [0, 1, 2]);

    let failures = [
        (source("localhost", port, "other-ca", &identity), "unknown CA"),
        (source("127.0.0.1", port, "ca", &identity), "wrong name"),
        (source("localhost", future_port, "ca", &identity), "may not be set"),
        (source("localhost", port, "ca", ""), "requires a client certificate"),
        (url(port), "whether this port needs mqtts://"),
    ];
    for (source, cause) in failures {
        let mut agent = Agent::new(PROGRAM, &config(&source, "", HOT));
        agent.start();
        agent.await_log(cause);
    }
}

#[test]
fn a_bad_password_is_named_and_never_shown() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let (passwords, secret) = (folder.path().join("passwords"), folder.path().join("secret"));
    succeed(command("mosquitto_passwd -b -c").arg(&passwords).args(["gw", "right-horse"]));
    let _broker =
        Broker::mosquitto(free_port(), &format!("listener {port} 127.0.0.1\npassword_file {}", passwords.display()));
    std::fs::write(&secret, "wrong-horse\n").unwrap();
    let mut agent = Agent::new(
        PROGRAM,
        &config(&format!("{}\nusername = 'gw'\npassword_file = '{}'", url(port), secret.display()), "", HOT),
    );
    agent.start();
    agent.await_log("bad user name or password");
    std::fs::write(&secret, "right-horse\r\n").unwrap();
    agent.await_listening();
    agent.stop();
    let mut written =
        edgecep_tests::files(agent.folder.path(), "").into_iter().filter_map(|file| std::fs::read(file).ok());
    assert!(!written.any(|bytes| bytes.windows(5).any(|window| window == b"horse")));
}

#[test]
fn an_alert_that_upstream_refuses_is_set_aside_and_blocks_no_other() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    std::fs::write(folder.path().join("acl"), "topic deny alerts/gw/each/denied\ntopic readwrite #\n").unwrap();
    let broker = Broker::mosquitto(
        free_port(),
        &format!("listener {port} 127.0.0.1\nallow_anonymous true\nacl_file {}/acl", folder.path().display()),
    );
    let hanging_up = Proxy::to(broker.port, |bytes| bytes.windows(12).any(|window| window == b"each/denied\0"));
    for upstream in [port, hanging_up.port] {
        let (client, agent) = (
            Client::connect(broker.port, "alerts/#"),
            Agent::run(PROGRAM, &config(&url(broker.port), &url(upstream), EACH)),
        );
        (0..).zip(["a", "denied", "b"]).for_each(|(n, key)| client.publish(&format!("sensors/{key}"), hot(n)));
        client.await_notice("alert-refused");
        assert_eq!(each_n(&client.await_alerts(2)), [0, 2]);
        assert_eq!(
            each_n(&[serde_json::from_slice(&std::fs::read(agent.file("state/refused.jsonl")).unwrap()).unwrap()]),
            [1]
        );
    }
}

#[test]
fn an_alert_that_is_too_large_for_the_broker_comes_once_with_fewer_readings() {
    let broker = Broker::mosquitto(free_port(), "message_size_limit 900");
    let rule = "[[rule]]\nname = 'long'\nwithin = '1h'\nafter_match = 'skip_past_last'\nsteps = [{ begin = 'a', where = 'n >= 0', times = 30 }]";
    let client = Client::connect(broker.port, "alerts/gw/long/#");
    let _agent = Agent::run(PROGRAM, &config(&url(broker.port), "", rule));
    (0..90).for_each(|n| client.publish("sensors/a", hot(n)));
    for (alert, last) in client.await_alerts(3).iter().zip([29, 59, 89]) {
        let shown = numbers(alert, "n");
        assert_eq!((shown.last(), shown.len() as u64 + alert["readings_omitted"].as_u64().unwrap()), (Some(&last), 30));
    }
    assert_eq!(client.messages().len(), 3);
}

#[test]
fn two_agents_with_one_client_id_say_so() {
    let (source, upstream) = (Broker::start(), Broker::start());
    let watcher = Client::connect(upstream.port, "alerts/#");
    let _agents = [1, 2].map(|number| {
        let [source, upstream] = [(source.port, 0), (upstream.port, number)]
            .map(|(port, id)| format!("{}\nclient_id = 'gw{id}'", url(port)));
        let mut agent = Agent::new(PROGRAM, &config(&source, &upstream, HOT));
        agent.start();
        agent
    });
    watcher.await_notice("client-id-shared");
}

#[test]
fn a_refused_subscription_is_named() {
    use std::io::{Read, Write};
    // Mosquitto's access lists accept any subscription, so this broker is a stand-in that refuses it.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut agent = Agent::new(
        PROGRAM,
        &config(&format!("{}\nprotocol = '3.1.1'", url(listener.local_addr().unwrap().port())), &url(free_port()), HOT),
    );
    agent.start();
    let mut socket = listener.accept().unwrap().0;
    for answer in [&[0x20, 2, 0, 0][..], &[0x90, 3, 0, 1, 0x80]] {
        assert!(socket.read(&mut [0; 256]).unwrap() > 0);
        socket.write_all(answer).unwrap();
    }
    agent.await_log("refused the subscription to `sensors/+`");
}

#[test]
fn a_connection_that_stalls_is_replaced_and_makes_no_false_alert() {
    let broker = Broker::start();
    let (client, proxy) = (Client::connect(broker.port, "alerts/#"), Proxy::to(broker.port, |_| false));
    let absence = "[[rule]]\nname = 'pump'\nwithin = '2s'\nsteps = [{ begin = 'a', where = 'start' }, { not_followed_by = 'b', where = 'flow > 5' }]\n";
    let agent = Agent::run(
        PROGRAM,
        &config(&format!("{}\nkeep_alive = '4s'", url(proxy.port)), "", &format!("{EACH}{absence}")),
    );
    ["good", "bad"].into_iter().for_each(|pump| client.publish(&format!("sensors/{pump}"), json!({ "start": true })));
    agent.await_readings(2);
    proxy.freeze();
    client.publish("sensors/good", json!({ "flow": 9 }));
    client.publish("sensors/a", hot(7));
    let alerts = client.await_alerts(2);
    assert_eq!(
        alerts.iter().map(|alert| (&alert["key"], &alert["degraded"])).collect::<Vec<_>>(),
        [(&json!("a"), &json!(true)), (&json!("bad"), &json!(true))]
    );
    assert!(agent.log().contains("stalled"));
}

#[test]
fn someone_notices_a_lost_source_a_death_and_a_stop() {
    let (source, upstream) = (Broker::start(), Broker::start());
    let (watcher, port) = (Client::connect(upstream.port, "#"), source.port);
    let mut agent = Agent::run(
        PROGRAM,
        &config(
            &url(port),
            &format!("{}\nheartbeat = '200ms'", url(upstream.port)),
            &format!("{HOT}[[rule]]\nname = 'quiet'\nsilent_for = '4s'"),
        ),
    );
    let sensors = Client::connect(port, "none");
    ["a", "b"].into_iter().for_each(|key| sensors.publish(&format!("sensors/{key}"), hot(0)));
    watcher.await_message("a heartbeat with the alarms", |status| {
        status["status"] == "online" && status["alarms"][1]["key"] == "b"
    });
    drop(source);
    assert_eq!(watcher.await_notice("source-lost")["state"], "raised");
    std::thread::sleep(Duration::from_secs(2));
    let _source = Broker::on(port);
    watcher.await_message("the source to be back", |notice| notice["state"] == "cleared");
    assert_eq!(watcher.alerts().len(), 2);
    agent.kill();
    Client::connect(upstream.port, "edgecep/gw/status")
        .await_message("the will", |status| status["status"] == "offline");
    agent.start();
    agent.await_status("upstream", |status| status["upstream"]["connected"] == true);
    agent.stop();
    Client::connect(upstream.port, "edgecep/gw/status")
        .await_message("the last word", |status| status["status"] == "stopped");
}

#[test]
fn a_siren_sounds_with_the_uplink_down_and_a_shadow_rule_stays_apart() {
    let (source, port) = (Broker::start(), free_port());
    let rules = format!("{HOT}[[rule]]\nname = 'trial'\nshadow = true\nwhen = 'v > 50'");
    let (local, agent) = (
        Client::connect(source.port, "siren/#"),
        Agent::run(
            PROGRAM,
            &config(&format!("{}\nalert_topic = 'siren/{{rule}}'", url(source.port)), &url(port), &rules),
        ),
    );
    local.publish("sensors/a", hot(0));
    let id = local.await_alerts(1)[0]["id"].clone();
    let broker = Broker::start();
    let watcher = Client::connect(broker.port, "+/gw/+/a");
    agent.configure(&config(
        &format!("{}\nalert_topic = 'siren/{{rule}}'", url(source.port)),
        &url(broker.port),
        &rules,
    ));
    agent.signal("HUP");
    assert_eq!(watcher.await_alerts(2)[0]["id"], id);
    assert_eq!(
        watcher.messages().iter().map(|(topic, _)| topic).collect::<Vec<_>>(),
        ["alerts/gw/hot/a", "shadow/gw/trial/a"]
    );
    assert_eq!(local.alerts().len(), 1);
}

#[test]
fn a_reload_follows_new_topics_and_a_bad_file_changes_nothing() {
    let broker = Broker::start();
    let (client, agent) =
        (Client::connect(broker.port, "alerts/#"), Agent::run(PROGRAM, &config(&url(broker.port), "", EACH)));
    agent.configure("[[rule");
    agent.signal("HUP");
    client.await_notice("reload-failed");
    client.publish("sensors/a", hot(0));
    client.await_alerts(1);
    // The old filter overlaps the new, and must not deliver a second copy.
    agent.configure(
        &config(&url(broker.port), "", &format!("[[input]]\ntopic = 'other/{{key}}'\n{EACH}"))
            .replace("sensors/{key}", "sensors/{key}/#"),
    );
    agent.signal("HUP");
    agent.await_log("on 2 inputs");
    agent.await_listening();
    (1..).zip(["sensors/a", "sensors/a/deep", "other/a"]).for_each(|(n, topic)| client.publish(topic, hot(n)));
    assert_eq!(each_n(&client.await_alerts(4)), [0, 1, 2, 3]);
}

#[test]
fn bad_messages_are_counted_and_the_next_is_handled() {
    let broker = Broker::start();
    let (client, agent) = (
        Client::connect(broker.port, "alerts/#"),
        Agent::run(
            PROGRAM,
            &config(&url(broker.port), "", &format!("{EACH}[[rule]]\nname = 'typo'\nwhen = 'temperature > 1'")),
        ),
    );
    for payload in [vec![0xff, 0], vec![b'['; 50_000], vec![b' '; 20_000_000]] {
        client.publish_bytes("sensors/a", payload);
    }
    client.publish("sensors/a", json!({ "v": 99, "n": 1, "temp": 4 }));
    assert_eq!(each_n(&client.await_alerts(1)), [1]);
    assert_eq!(
        agent.await_status("the counts", |_| true)["troubles"],
        json!({ "message-too-large": 1, "message-unreadable": 2 })
    );
    agent.await_log("no reading has carried the field `temperature`, which is named by `typo`; did you mean `temp`?");
    assert!(!agent.log().contains("lost"));
}

#[test]
fn a_state_directory_has_one_agent_and_is_not_needed_for_alerts() {
    let broker = Broker::start();
    let (client, mut agent) =
        (Client::connect(broker.port, "#"), Agent::run(PROGRAM, &config(&url(broker.port), "", EACH)));
    let second = agent.command("run agent.toml").output().unwrap();
    assert!(second.status.code() == Some(1) && String::from_utf8_lossy(&second.stderr).contains("another edgecep"));
    agent.stop();
    std::fs::remove_dir_all(agent.file("state"))
        .and_then(|()| std::fs::write(agent.file("state"), "not a directory"))
        .unwrap();
    agent.start();
    client.await_notice("disk-failed");
    wait_for("an alert", || (client.publish("sensors/a", hot(0)), client.alerts().pop()).1);
}

#[test]
fn draining_is_paced_and_an_alarm_can_be_shelved() {
    let broker = Broker::start();
    let (client, agent) = (
        Client::connect(broker.port, "alerts/#"),
        Agent::run(PROGRAM, &config(&url(broker.port), "max_rate = 1", HOT)),
    );
    succeed(&mut agent.command("shelve hot a --for 1h --reason cleaning --config agent.toml"));
    ('a'..='z').for_each(|key| client.publish(&format!("sensors/{key}"), hot(0)));
    assert!(client.await_notice("shelved")["message"].as_str().unwrap().ends_with("for 1h: cleaning"));
    assert_eq!(client.await_alerts(1)[0]["key"], "b");
    assert!(agent.await_status("the outbox", |_| true)["outbox"]["waiting"].as_u64() > Some(5));
    succeed(&mut agent.command("unshelve hot a --config agent.toml"));
    agent.await_log("`hot` is no longer shelved for `a`");
}

#[test]
fn systemd_is_told_of_readiness_and_life() {
    let (broker, mut agent) = (Broker::start(), Agent::new(PROGRAM, ""));
    agent.configure(&config(&url(broker.port), "", HOT));
    let socket = std::os::unix::net::UnixDatagram::bind(agent.file("notify")).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let mut shell = command("sh -c");
    shell.arg(format!("WATCHDOG_PID=$$ exec {PROGRAM} run agent.toml 2>log")).current_dir(agent.folder.path());
    agent.process =
        Some(Process::start(shell.env("NOTIFY_SOCKET", agent.file("notify")).env("WATCHDOG_USEC", "200000")));
    let told = [(); 3].map(|()| {
        let mut buffer = [0; 64];
        let length = socket.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).trim().to_owned()
    });
    assert_eq!(told, ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
}

#[test]
fn a_recording_replays_to_the_live_alerts_and_starts_a_configuration() {
    let broker = Broker::start();
    let rules = format!("time = 't'\n{HOT}[[input]]\ntopic = 'nodes'\nformat = 'postcard'\n");
    let (client, agent) =
        (Client::connect(broker.port, "alerts/#"), Agent::run(PROGRAM, &config(&url(broker.port), "", &rules)));
    let recorder = Process::start(&mut agent.command("record agent.toml --output capture.jsonl"));
    let mut init = Process::start(&mut agent.command(&format!("init mqtt://127.0.0.1:{} --for 3s", broker.port)));
    let recorded = || std::fs::read_to_string(agent.file("capture.jsonl")).unwrap_or_default();
    wait_for("both to listen", || {
        (
            client.publish("sensors/warm-up", json!({ "v": 1 })),
            init.0.try_wait().unwrap().filter(|_| !recorded().is_empty()),
        )
            .1
    });
    client.publish("sensors/a", json!({ "v": 99, "t": edgecep_tests::START_MS }));
    let fields = [("v", edgecep_core::Value::Number(61.1))].into_iter().collect();
    let reading = edgecep_core::WireReading {
        key: "n1",
        stamp: Some(edgecep_core::Timestamp(edgecep_tests::START_MS * 1000)),
        fields,
    };
    client.publish_bytes("nodes", postcard::to_stdvec(&reading).unwrap());
    wait_for("the recording", || recorded().contains("hex").then_some(()));
    drop(recorder);
    let replayed = String::from_utf8(succeed(&mut agent.command("replay agent.toml capture.jsonl")).stdout).unwrap();
    assert_eq!(
        replayed.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Json>>(),
        client.await_alerts(2)
    );
    assert!(std::fs::read_to_string(agent.file("edgecep.toml")).unwrap().contains("topic = \"sensors/{key}\""));
    succeed(&mut agent.command("check edgecep.toml"));
}

#[test]
fn idle_and_greedy_clients_of_the_pages_hold_nothing_up() {
    use std::io::Write;
    let (broker, port) = (Broker::start(), free_port());
    let (client, _agent) = (
        Client::connect(broker.port, "alerts/#"),
        Agent::run(PROGRAM, &config(&url(broker.port), "", &format!("{HOT}[status]\nlisten = '127.0.0.1:{port}'"))),
    );
    let mut idlers: Vec<_> = (0..100).map(|_| std::net::TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    assert!(idlers[99].write_all(&vec![b'G'; 50 << 20]).is_err());
    client.publish("sensors/a", hot(0));
    client.await_alerts(1);
    wait_for("health", || (get(port, "/healthz") == ("HTTP/1.1 200 OK".into(), "ok\n".into())).then_some(()));
    drop(broker);
    wait_for("ill health", || get(port, "/healthz").0.contains("503").then_some(()));
}
