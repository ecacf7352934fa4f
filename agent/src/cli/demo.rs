//! `edgecep demo`: a broker, three simulated sensors and the real agent, all in one process.

use std::collections::HashMap;
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};

use super::printer::Look;
use crate::compile::Rulebook;
use crate::config::Sources;
use crate::config::broker::{Broker, Protocol};
use crate::daemon::{self, Controls, Daemon};
use crate::mqtt::{Connection, Endpoint, LinkError};

const RULES: &str = include_str!("demo.toml");
const TICK: Duration = Duration::from_millis(500);

/// Each sensor's temperature at each tick, for as long as it reports.
const SENSORS: [(&str, &[f64]); 3] = [
    (
        "boiler",
        &[
            52.0, 54.0, 56.5, 59.0, 61.5, 63.0, 64.5, 64.0, 63.0, 62.0, 60.5, 59.0, 58.0, 57.5, 57.0, 56.5, 56.0, 55.5,
            55.0, 55.0, 55.0, 54.0, 53.5, 53.0,
        ],
    ),
    (
        "kitchen",
        &[
            21.0, 21.0, 21.5, 21.0, 21.5, 21.5, 21.0, 21.5, 23.0, 29.5, 37.0, 45.5, 48.0, 49.0, 49.0, 48.5, 48.0, 47.0,
            46.0, 45.0, 44.0, 43.0, 42.0, 41.0,
        ],
    ),
    ("freezer", &[-19.0, -19.0, -18.5, -19.0, -19.5, -19.0, -19.0, -18.5, -19.0, -19.0, -19.5, -19.0, -19.0]),
];

const STORY: &str =
    "A boiler is about to overheat, a pan will catch fire in the kitchen, and the freezer's sensor will die.";
const NEXT_STEPS: &str = "
That was the real agent. To go on with your own sensors:

  edgecep init mqtt://localhost:1883    listen to a broker, and write edgecep.toml for what it carries
  edgecep check edgecep.toml            validate it
  edgecep replay edgecep.toml FILE      try its rules on a CSV export or a recording
  edgecep run edgecep.toml              watch the broker, and publish alerts";

fn start_broker() -> anyhow::Result<SocketAddr> {
    let listen = TcpListener::bind("127.0.0.1:0")
        .and_then(|listener| listener.local_addr())
        .context("cannot find a free port")?;
    let connections = rumqttd::ConnectionSettings {
        connection_timeout_ms: 5000,
        max_payload_size: 1 << 16,
        max_inflight_count: 100,
        auth: None,
        external_auth: None,
        dynamic_filters: true,
    };
    let server =
        rumqttd::ServerSettings { name: "demo".into(), listen, tls: None, next_connection_delay_ms: 1, connections };
    let router = rumqttd::RouterConfig {
        max_connections: 10,
        max_outgoing_packet_count: 100,
        max_segment_size: 1 << 20,
        max_segment_count: 4,
        ..Default::default()
    };
    let mut broker = rumqttd::Broker::new(rumqttd::Config {
        router,
        v4: Some(HashMap::from([("demo".into(), server)])),
        ..Default::default()
    });
    std::thread::spawn(move || broker.start().is_ok());
    Ok(listen)
}

fn connect_sensors(url: &str) -> Result<Connection, LinkError> {
    let broker = Broker { protocol: Some(Protocol::V311), ..Broker::from_url(url)? };
    let endpoint = Endpoint::plain(broker, "sensors".into());
    let began = Instant::now();
    loop {
        match endpoint.connect() {
            Err(_) if began.elapsed() < Duration::from_secs(5) => std::thread::sleep(Duration::from_millis(20)),
            result => return result,
        }
    }
}

fn simulate(mut sensors: Connection) -> Result<(), LinkError> {
    for tick in 0..SENSORS[0].1.len() {
        std::thread::sleep(TICK);
        for (key, temperature) in SENSORS.iter().filter_map(|(key, series)| Some((key, series.get(tick)?))) {
            sensors.publish(
                None,
                &format!("sensors/{key}"),
                format!(r#"{{"temperature":{temperature}}}"#).as_bytes(),
                false,
            )?;
        }
        sensors.flush(0)?;
    }
    Ok(())
}

pub fn run() -> anyhow::Result<()> {
    let url = format!("mqtt://{}", start_broker()?);
    let sensors = connect_sensors(&url).map_err(|reason| anyhow!("the demo's broker did not start: {reason}"))?;
    let state_dir = tempfile::tempdir().context("cannot make a temporary directory")?;
    let quoted_dir = serde_json::to_string(state_dir.path())?;
    let text = format!(
        "gateway = \"demo\"\nstate_dir = {quoted_dir}\n[source]\nurl = \"{url}\"\nprotocol = \"3.1.1\"\n{RULES}"
    );
    let load = || Rulebook::from_sources(&Sources::from_text("demo.toml", &text));
    let indented: String = RULES.lines().map(|line| format!("    {line}\n")).collect();
    writeln!(
        std::io::stdout(),
        "A broker is running on {url}, and the agent has these rules:\n\n{indented}\n{STORY}\n"
    )?;

    daemon::log::start(log::LevelFilter::Warn);
    let (controls, look) = (Controls::new()?, Look::readable());
    let stop = controls.stop.clone();
    stop.make_on(signal_hook::consts::SIGINT)?;
    let show = move |alert: &crate::alert::Published<'_>| {
        let mut line = Vec::new();
        look.write(&mut line, alert);
        // If nobody is reading, the demo ends by itself all the same.
        let _ = std::io::stdout().write_all(&line);
    };
    let agent = Daemon::start(load()?, controls, Box::new(show))?;
    let simulation = std::thread::spawn(move || {
        let result = simulate(sensors);
        stop.make();
        result
    });
    agent.run(load);
    if simulation.is_finished()
        && let Ok(Err(reason)) = simulation.join()
    {
        anyhow::bail!("the simulated sensors failed: {reason}");
    }
    Ok(writeln!(std::io::stdout(), "{NEXT_STEPS}")?)
}
