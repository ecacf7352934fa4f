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
use super::error::LinkError;
use super::tls;
use crate::config::broker::{Broker, Protocol};

/// Long enough for a cellular link.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_BYTES: usize = 32 << 10;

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

fn describe(error: io::Error) -> LinkError {
    tls::cause(&error).map(LinkError::Other).unwrap_or_else(|| match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => LinkError::Closed,
        _ => error.to_string().into(),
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
    /// With no protocol set, MQTT 3.1.1 is tried if the broker will not have 5. So is a will that is not retained.
    pub fn open(broker: &Broker, hello: &mut Hello, max_payload_bytes: usize) -> Result<Connection, LinkError> {
        let protocols = broker.protocol.as_ref().map_or(&[Protocol::V5, Protocol::V311][..], std::slice::from_ref);
        for retains_will in [true, false].into_iter().take(1 + usize::from(hello.will.is_some())) {
            hello.retains_will = retains_will;
            for &protocol in protocols {
                match Connection::attempt(broker, hello, Codec::new(protocol, max_payload_bytes))? {
                    Ok(connection) => return Ok(connection),
                    Err(Incoming::NoRetain) => break,
                    Err(_) => {}
                }
            }
        }
        let hint = "check the protocol version, whether this port needs mqtts://, the client id, and that it has QoS 1";
        Err(format!("{} at once: {hint}", LinkError::Closed).into())
    }

    /// Returns the broker's answer, if another greeting might do.
    fn attempt(broker: &Broker, hello: &Hello, codec: Codec) -> Result<Result<Connection, Incoming>, LinkError> {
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
            terms: Terms::UNSTATED,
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
                (_, Some(other)) => return Ok(Err(other)),
                (Ok(true), None) => {}
                (Ok(false), None) => return Err(LinkError::Stalled),
                (Err(LinkError::Closed), None) => return Ok(Err(Incoming::Other)),
                (Err(error), None) => return Err(error),
            }
        };
        let granted = connection
            .terms
            .keep_alive_seconds
            .filter(|&seconds| seconds > 0)
            .map(|seconds| Micros::from(seconds) * SECOND);
        (connection.keep_alive, connection.has_more) = (granted.unwrap_or(Micros::MAX).min(broker.keep_alive), true);
        connection.socket.set_nonblocking(true).map_err(describe)?;
        connection.terms.retains &= hello.retains_will;
        Ok(Ok(connection))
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
    pub fn fill(&mut self, now: Micros) -> Result<bool, LinkError> {
        let count = match &mut self.tls {
            None => now_or_never(self.socket.read(&mut self.chunk)),
            Some(tls) => read_tls(tls, &mut self.socket, &mut self.chunk),
        };
        let count = count.map_err(describe)?;
        self.has_more = count.is_some_and(|count| count == READ_BYTES || self.tls.is_some());
        match count {
            Some(0) => return Err(LinkError::Closed),
            Some(count) => self.input.extend_from_slice(&self.chunk[..count]),
            None => return Ok(false),
        }
        self.heard_at = now;
        Ok(true)
    }

    /// The next whole packet of those read.
    pub fn next_packet(&mut self, now: Micros) -> Result<Option<Incoming>, LinkError> {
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
    pub fn send(&mut self, packet: Outgoing<'_>) -> Result<(), LinkError> {
        self.codec.write(packet, &mut self.output)
    }

    /// Queues a message, at QoS 1 if it has a packet id.
    pub fn publish(
        &mut self,
        packet_id: Option<u16>,
        topic: &str,
        payload: &[u8],
        retain: bool,
    ) -> Result<(), LinkError> {
        self.send(Outgoing::Publish { packet_id, topic, payload, retain: retain && self.terms.retains })
    }

    /// Queues a ping, unless one awaits its answer.
    pub fn ping(&mut self, now: Micros) -> Result<(), LinkError> {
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
    pub fn keep_alive(&mut self, now: Micros, quiet: Micros) -> Result<(), LinkError> {
        match self.pinged_at {
            _ if now < self.next_check(quiet) => Ok(()),
            Some(_) => Err(LinkError::Stalled),
            None => self.ping(now),
        }
    }

    /// Writes as much as the socket takes.
    pub fn flush(&mut self, now: Micros) -> Result<(), LinkError> {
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
