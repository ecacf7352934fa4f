//! Real processes on loopback: a broker, the agent, and a client that drives and watches them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rumqttc::{Event, MqttOptions, Packet, QoS};
use tempfile::TempDir;

use crate::Json;

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn wait_longer_for<T>(what: &str, patience: Duration, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(began.elapsed() < patience, "waited in vain for {what}"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_longer_for(what, PATIENCE, look)
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A setting that `cargo xtask` passes to the tests of boards.
pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this through `cargo xtask`"))
}

/// A command from a line of words.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    assert!(
        output.status.success(),
        "{command:?}: {}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    output
}

/// It is killed when it is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Process {
        Process(command.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program())))
    }

    pub fn signal(&self, name: &str) {
        succeed(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0.id())]));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Broker {
    pub port: u16,
    /// It may be the same.
    pub version_5_port: u16,
    _process: Process,
    _folder: Option<TempDir>,
}

impl Broker {
    pub fn start() -> Broker {
        Broker::on(free_port())
    }

    /// Mosquitto, unless `BROKER` is `rumqttd`.
    pub fn on(port: u16) -> Broker {
        if !std::env::var("BROKER").is_ok_and(|name| name == "rumqttd") {
            return Broker::mosquitto(port, "");
        }
        let (tests, ports) = (std::env::current_exe().unwrap(), [port, free_port()]);
        let program = tests.ancestors().nth(2).unwrap().join("rumqttd-under-test");
        let process = Process::start(Command::new(program).args(ports.map(|port| port.to_string())));
        Broker::once_listening(ports, process, None)
    }

    fn once_listening(ports: [u16; 2], _process: Process, _folder: Option<TempDir>) -> Broker {
        for port in ports {
            wait_for("the broker to listen", || TcpStream::connect(("127.0.0.1", port)).ok());
        }
        Broker { port: ports[0], version_5_port: ports[1], _process, _folder }
    }

    /// `settings` come after an anonymous listener on `port`, and may add others.
    pub fn mosquitto(port: u16, settings: &str) -> Broker {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("mosquitto.conf");
        let user = String::from_utf8(succeed(&mut command("id -un")).stdout).unwrap();
        let head = format!(
            "per_listener_settings true\nuser {user}max_queued_messages 0\nset_tcp_nodelay true\nlistener {port} 127.0.0.1\nallow_anonymous true\n"
        );
        std::fs::write(&file, head + settings + "\n").unwrap();
        let search_path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let process = Process::start(
            Command::new("mosquitto").env("PATH", search_path).arg("-c").arg(file).stderr(Stdio::null()),
        );
        Broker::once_listening([port; 2], process, Some(folder))
    }
}

pub fn url(port: u16) -> String {
    format!("url = 'mqtt://127.0.0.1:{port}'")
}

/// Publishes, and gathers all that comes on a filter.
pub struct Client {
    client: rumqttc::Client,
    received: Arc<Mutex<Vec<(String, Json)>>>,
    acknowledged: Arc<AtomicU32>,
}

impl Client {
    pub fn connect(port: u16, filter: &str) -> Client {
        Client::try_connect(port, filter, None).expect("the broker refuses the client")
    }

    pub fn try_connect(port: u16, filter: &str, login: Option<(&str, &str)>) -> Option<Client> {
        let mut options = MqttOptions::new(format!("test-{}", fastrand::u64(..)), "127.0.0.1", port);
        options.set_max_packet_size(64 << 20, 64 << 20);
        login.iter().for_each(|(user, password)| _ = options.set_credentials(*user, *password));
        let (client, mut connection) = rumqttc::Client::new(options, 100);
        client.subscribe(filter, QoS::AtLeastOnce).unwrap();
        connection.iter().map_while(Result::ok).find(|event| matches!(event, Event::Incoming(Packet::SubAck(_))))?;
        let made = Client { client, received: Arc::default(), acknowledged: Arc::default() };
        let (received, acknowledged) = (made.received.clone(), made.acknowledged.clone());
        std::thread::spawn(move || {
            for event in connection.iter().map_while(Result::ok) {
                match event {
                    Event::Incoming(Packet::Publish(message)) => received
                        .lock()
                        .unwrap()
                        .push((message.topic, serde_json::from_slice(&message.payload).unwrap_or_default())),
                    Event::Incoming(Packet::PubAck(_)) => _ = acknowledged.fetch_add(1, Ordering::SeqCst),
                    _ => {}
                }
            }
        });
        Some(made)
    }

    /// Returns once the broker has the message.
    pub fn publish_bytes(&self, topic: &str, payload: Vec<u8>) {
        let before = self.acknowledged.load(Ordering::SeqCst);
        self.client.publish(topic, QoS::AtLeastOnce, false, payload).unwrap();
        wait_for("the broker to take a message", || (self.acknowledged.load(Ordering::SeqCst) > before).then_some(()));
    }

    pub fn publish(&self, topic: &str, payload: impl ToString) {
        self.publish_bytes(topic, payload.to_string().into_bytes());
    }

    pub fn messages(&self) -> Vec<(String, Json)> {
        self.received.lock().unwrap().clone()
    }

    /// Each alert so far, once and without notices.
    pub fn alerts(&self) -> Vec<Json> {
        let mut ids = std::collections::HashSet::new();
        let payloads = self.messages().into_iter().map(|(_, payload)| payload);
        payloads
            .filter(|alert| {
                alert["kind"].is_string() && alert["kind"] != "notice" && ids.insert(alert["id"].to_string())
            })
            .collect()
    }

    pub fn await_alerts(&self, count: usize) -> Vec<Json> {
        wait_for(&format!("{count} alerts"), || Some(self.alerts()).filter(|alerts| alerts.len() >= count))
    }

    pub fn await_message(&self, what: &str, fits: impl Fn(&Json) -> bool) -> Json {
        wait_for(what, || self.messages().into_iter().map(|(_, payload)| payload).find(&fits))
    }

    pub fn await_notice(&self, code: &str) -> Json {
        self.await_message(code, |notice| notice["kind"] == "notice" && notice["key"] == code)
    }
}

/// An agent with a folder of its own.
pub struct Agent {
    /// How the program is called, with any emulator before it.
    pub program: String,
    pub process: Option<Process>,
    pub folder: TempDir,
}

impl Agent {
    pub fn new(program: &str, config: &str) -> Agent {
        let agent = Agent { program: program.into(), process: None, folder: tempfile::tempdir().unwrap() };
        agent.configure(config);
        agent
    }

    /// Returns once it has subscribed.
    pub fn run(program: &str, config: &str) -> Agent {
        let mut agent = Agent::new(program, config);
        agent.start();
        agent.await_listening();
        agent
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn configure(&self, config: &str) {
        std::fs::write(self.file("agent.toml"), format!("gateway = 'gw'\nstate_dir = 'state'\n{config}")).unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = command(&format!("{} {arguments}", self.program));
        command.current_dir(self.folder.path());
        command
    }

    pub fn start(&mut self) {
        let log = std::fs::File::options().create(true).append(true).open(self.file("log")).unwrap();
        self.process = Some(Process::start(self.command("run agent.toml").stderr(log)));
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn signal(&self, name: &str) {
        self.process.as_ref().unwrap().signal(name);
    }

    pub fn stop(&mut self) {
        self.signal("TERM");
        assert!(self.process.take().unwrap().0.wait().unwrap().success(), "{}", self.log());
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.file("log")).unwrap_or_default()
    }

    pub fn await_log(&self, text: &str) {
        wait_for(&format!("`{text}` in the log"), || self.log().contains(text).then_some(()));
    }

    pub fn await_status(&self, what: &str, fits: impl Fn(&Json) -> bool) -> Json {
        wait_for(what, || {
            serde_json::from_slice(&self.command("status state --json").output().unwrap().stdout).ok().filter(&fits)
        })
    }

    pub fn await_listening(&self) {
        self.await_status("the agent to listen", |status| status["listening"] == true);
    }

    pub fn await_readings(&self, count: u64) {
        self.await_status(&format!("{count} readings"), |status| status["traffic"]["readings"].as_u64() >= Some(count));
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.log());
        }
    }
}

/// Passes connections on to a port, until it is told to freeze those that it has.
pub struct Proxy {
    pub port: u16,
    frozen: Arc<Mutex<Arc<AtomicBool>>>,
}

impl Proxy {
    /// It hangs up on a client that sends something for which `offends` is true.
    pub fn to(target: u16, offends: fn(&[u8]) -> bool) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy { port: listener.local_addr().unwrap().port(), frozen: Arc::default() };
        let frozen = proxy.frozen.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, frozen) =
                    (TcpStream::connect(("127.0.0.1", target)).unwrap(), frozen.lock().unwrap().clone());
                let (back_from, back_to, also_frozen) =
                    (server.try_clone().unwrap(), client.try_clone().unwrap(), frozen.clone());
                std::thread::spawn(move || pump(client, server, &frozen, offends));
                std::thread::spawn(move || pump(back_from, back_to, &also_frozen, |_| false));
            }
        });
        proxy
    }

    /// The connections stay open, and carry nothing more. New ones work.
    pub fn freeze(&self) {
        std::mem::take(&mut *self.frozen.lock().unwrap()).store(true, Ordering::SeqCst);
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, frozen: &AtomicBool, offends: fn(&[u8]) -> bool) {
    let mut chunk = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut chunk) {
        if !frozen.load(Ordering::SeqCst) && (offends(&chunk[..count]) || to.write_all(&chunk[..count]).is_err()) {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}

/// The status line and body of a page on loopback.
pub fn get(port: u16, page: &str) -> (String, String) {
    let (mut socket, mut response) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    write!(socket, "GET {page} HTTP/1.1\r\nHost: localhost\r\n\r\n")
        .and_then(|()| socket.read_to_string(&mut response))
        .unwrap();
    (response.lines().next().unwrap().into(), response.split_once("\r\n\r\n").unwrap().1.into())
}
