//! One connection to a broker. It is made with blocking calls, and after that never blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use edgecep_core::{Micros, SECOND};
use rustix::event::{PollFd, PollFlags};
use rustls::ClientConnection;

use super::catch_up::Liveness;
use super::codec::{Codec, Hello, Incoming, Outgoing, Terms};
use super::tls;
use crate::config::broker::{Broker, Protocol};

/// Long enough for a cellular link.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_BYTES: usize = 32 << 10;
pub const CLOSED: &str = "the broker closed the connection";

pub struct Connection {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    pub codec: Codec,
    chunk: Box<[u8]>,
    input: BytesMut,
    output: BytesMut,
    pub terms: Terms,
    keep_alive: Micros,
    last_packet_id: u16,
    /// There may be more to read, whatever the socket shows.
    pub has_more: bool,
    heard_at: Micros,
    sent_at: Micros,
    /// When the ping that awaits its answer was sent.
    pinged_at: Option<Micros>,
    round_trip: Micros,
}

fn describe(error: io::Error) -> String {
    tls::cause(&error).unwrap_or_else(|| match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => CLOSED.into(),
        _ => error.to_string(),
    })
}

/// Turns "would block" into nothing done.
fn now_or_never(result: io::Result<usize>) -> io::Result<Option<usize>> {
    result.map(Some).or_else(|error| {
        if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) { Ok(None) } else { Err(error) }
    })
}

fn dial(broker: &Broker) -> Result<TcpStream, String> {
    let hint = if broker.host.ends_with(".local") { "; a static build cannot look up .local names" } else { "" };
    let addresses = (broker.host.as_str(), broker.port)
        .to_socket_addrs()
        .map_err(|error| format!("cannot look up {}: {error}{hint}", broker.host))?;
    let mut result = Err(ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let prepare = |socket: TcpStream| {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        socket.set_write_timeout(Some(CONNECT_TIMEOUT))?;
        Ok(socket)
    };
    result.and_then(prepare).map_err(|error: io::Error| error.to_string())
}

impl Connection {
    /// With no protocol set, MQTT 3.1.1 is tried if the broker will not have 5.
    pub fn open(broker: &Broker, hello: &Hello, max_payload_bytes: usize) -> Result<Connection, String> {
        let attempt = |protocol| Connection::attempt(broker, hello, Codec::new(protocol, max_payload_bytes));
        let first = attempt(broker.protocol.unwrap_or(Protocol::V5))?;
        let connection = if first.is_none() && broker.protocol.is_none() { attempt(Protocol::V311)? } else { first };
        connection.ok_or_else(|| {
            format!("{CLOSED} at once: check the protocol version, whether this port needs mqtts://, and the client id")
        })
    }

    /// Returns nothing if the broker may not speak this version.
    fn attempt(broker: &Broker, hello: &Hello, codec: Codec) -> Result<Option<Connection>, String> {
        let mut socket = dial(broker)?;
        let tls = broker
            .tls
            .as_ref()
            .map(|settings| tls::handshake(settings, &broker.host, &mut socket))
            .transpose()?
            .map(Box::new);
        let mut connection = Connection {
            socket,
            tls,
            codec,
            chunk: vec![0; READ_BYTES].into(),
            input: BytesMut::new(),
            output: BytesMut::new(),
            terms: Terms {
                session_present: false,
                receive_maximum: 1,
                max_packet_bytes: 0,
                keep_alive_seconds: None,
                retains: false,
            },
            keep_alive: broker.keep_alive,
            last_packet_id: 0,
            has_more: true,
            heard_at: 0,
            sent_at: 0,
            pinged_at: None,
            round_trip: 0,
        };
        connection.send(Outgoing::Connect(hello))?;
        // If the broker has already refused the client's certificate, reading says so better than writing.
        let _ = connection.flush(0);
        connection.terms = loop {
            match (connection.fill(0), connection.codec.read(&mut connection.input)?) {
                (_, Some(Incoming::Accepted(terms))) => break terms,
                (_, Some(_)) => return Ok(None),
                (Ok(true), None) => {}
                (Ok(false), None) => return Err("the broker does not answer".into()),
                (Err(reason), None) => return if reason == CLOSED { Ok(None) } else { Err(reason) },
            }
        };
        let granted = connection
            .terms
            .keep_alive_seconds
            .filter(|&seconds| seconds > 0)
            .map(|seconds| Micros::from(seconds) * SECOND);
        (connection.keep_alive, connection.has_more) = (granted.unwrap_or(Micros::MAX).min(broker.keep_alive), true);
        connection.socket.set_nonblocking(true).map_err(describe)?;
        Ok(Some(connection))
    }

    pub fn liveness(&self) -> Liveness {
        Liveness { heard_at: self.heard_at, pinged_at: self.pinged_at, round_trip: self.round_trip }
    }

    /// Starts its clocks.
    pub fn start(&mut self, now: Micros) {
        (self.heard_at, self.sent_at) = (now, now);
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        let wants_write = !self.output.is_empty() || self.tls.as_ref().is_some_and(|tls| tls.wants_write());
        PollFd::from_borrowed_fd(
            self.socket.as_fd(),
            if wants_write { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN },
        )
    }

    /// Reads what has come, up to one buffer's worth. Returns whether there was anything.
    pub fn fill(&mut self, now: Micros) -> Result<bool, String> {
        let count = match &mut self.tls {
            None => now_or_never(self.socket.read(&mut self.chunk)),
            Some(tls) => read_tls(tls, &mut self.socket, &mut self.chunk),
        };
        let count = count.map_err(describe)?;
        self.has_more = count.is_some_and(|count| count == READ_BYTES || self.tls.is_some());
        match count {
            Some(0) => return Err(CLOSED.into()),
            Some(count) => self.input.extend_from_slice(&self.chunk[..count]),
            None => return Ok(false),
        }
        self.heard_at = now;
        Ok(true)
    }

    /// The next whole packet of those read.
    pub fn next_packet(&mut self, now: Micros) -> Result<Option<Incoming>, String> {
        let packet = self.codec.read(&mut self.input)?;
        if let (Some(Incoming::Pong), Some(pinged_at)) = (&packet, self.pinged_at) {
            (self.pinged_at, self.round_trip) = (None, now - pinged_at);
        }
        Ok(packet)
    }

    pub fn next_packet_id(&mut self) -> u16 {
        self.last_packet_id = self.last_packet_id.checked_add(1).unwrap_or(1);
        self.last_packet_id
    }

    /// Queues a packet for [`Connection::flush`].
    pub fn send(&mut self, packet: Outgoing<'_>) -> Result<(), String> {
        self.codec.write(packet, &mut self.output)
    }

    /// Queues a message at QoS 1, and returns its packet id.
    pub fn publish(&mut self, topic: &str, payload: &[u8], retain: bool) -> Result<u16, String> {
        let packet_id = self.next_packet_id();
        self.send(Outgoing::Publish { packet_id, topic, payload, retain: retain && self.terms.retains })
            .map(|()| packet_id)
    }

    pub fn unsent_bytes(&self) -> usize {
        self.output.len()
    }

    /// Queues a ping, unless one awaits its answer.
    pub fn ping(&mut self, now: Micros) -> Result<(), String> {
        if self.pinged_at.is_none() {
            self.pinged_at = Some(now);
            self.send(Outgoing::Ping)?;
        }
        Ok(())
    }

    /// How long the broker may take to answer.
    pub fn patience(&self) -> Micros {
        self.keep_alive / 2
    }

    /// When [`Connection::keep_alive`] next has something to do. The broker is pinged once it has been quiet for `quiet`.
    pub fn next_check(&self, quiet: Micros) -> Micros {
        let ping = (self.heard_at + quiet.min(self.keep_alive)).min(self.sent_at + self.keep_alive * 3 / 4);
        self.pinged_at.map_or(ping, |pinged_at| pinged_at.max(self.heard_at) + self.patience())
    }

    /// Pings if that is due, and fails if the connection has stalled.
    pub fn keep_alive(&mut self, now: Micros, quiet: Micros) -> Result<(), String> {
        match self.pinged_at {
            _ if now < self.next_check(quiet) => Ok(()),
            Some(_) => Err("the connection has stalled: the broker does not answer".into()),
            None => self.ping(now),
        }
    }

    /// Writes as much as the socket takes.
    pub fn flush(&mut self, now: Micros) -> Result<(), String> {
        loop {
            let written = match &mut self.tls {
                Some(tls) if tls.wants_write() => {
                    now_or_never(tls.write_tls(&mut self.socket)).map(|count| count.map(|_| 0))
                }
                _ if self.output.is_empty() => return Ok(()),
                Some(tls) => tls.writer().write(&self.output).map(Some),
                None => now_or_never(self.socket.write(&self.output)),
            };
            let Some(count) = written.map_err(describe)? else { return Ok(()) };
            self.output.advance(count);
            self.sent_at = now;
        }
    }
}

fn read_tls(tls: &mut ClientConnection, socket: &mut TcpStream, chunk: &mut [u8]) -> io::Result<Option<usize>> {
    loop {
        let plain = now_or_never(tls.reader().read(chunk))?;
        if plain.is_some() || now_or_never(tls.read_tls(socket))?.is_none() {
            return Ok(plain);
        }
        tls.process_new_packets().map_err(io::Error::other)?;
    }
}
