//! A connection that comes back: made on another thread, with a growing pause between tries.

use std::hash::BuildHasher;
use std::sync::mpsc::{self, Receiver};

use edgecep_core::{Micros, SECOND};

use super::codec::Hello;
use super::connection::Connection;
use super::error::LinkError;
use super::identity;
use super::takeovers::Takeovers;
use crate::config::broker::{Broker, Protocol};
use crate::units::{MILLISECOND, MINUTE};
use crate::waker::Waker;

const FIRST_PAUSE: Micros = 100 * MILLISECOND;
/// A connection that has lasted this long resets the pause.
const STEADY_AFTER: Micros = 10 * SECOND;
const REPEAT_COMPLAINT_AFTER: Micros = 10 * MINUTE;

/// All that a connection is made from. A change means a new connection.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub broker: Broker,
    pub default_id: String,
    pub keeps_session: bool,
    pub will: Option<(String, String)>,
    pub max_payload_bytes: usize,
    pub needs_acknowledgements: bool,
}

impl Endpoint {
    /// With a clean session and no will, for one that only publishes.
    pub fn plain(broker: Broker, default_id: String) -> Endpoint {
        Endpoint {
            broker,
            default_id,
            keeps_session: false,
            will: None,
            max_payload_bytes: 0,
            needs_acknowledgements: false,
        }
    }

    pub fn connect(&self) -> Result<Connection, LinkError> {
        let mut hello = Hello {
            keeps_session: self.keeps_session,
            will: self.will.clone(),
            ..identity::hello(&self.broker, &self.default_id)?
        };
        let connection = Connection::open(&self.broker, &mut hello, self.max_payload_bytes)?;
        if self.needs_acknowledgements && !connection.terms.acknowledges {
            Err(LinkError::CannotAcknowledge)
        } else {
            Ok(connection)
        }
    }
}

enum State {
    Waiting {
        until: Micros,
    },
    Connecting(Receiver<Result<Connection, LinkError>>),
    Up(Box<Connection>),
    /// Up, with the connection out on loan.
    Lent,
}

pub struct Link {
    name: &'static str,
    pub endpoint: Endpoint,
    state: State,
    waker: Waker,
    pause: Micros,
    longest_pause: Micros,
    /// When it last came up or went down.
    pub changed_at: Micros,
    /// Why it is down.
    pub fault: Option<String>,
    /// The last fault that was logged, and when.
    complaint: (String, Micros),
    is_quiet: bool,
    pub takeovers: Takeovers,
}

impl Link {
    pub fn new(name: &'static str, endpoint: Endpoint, longest_pause: Micros, waker: Waker, now: Micros) -> Link {
        let (state, complaint) = (State::Waiting { until: now }, (String::new(), now));
        Link {
            name,
            endpoint,
            state,
            waker,
            pause: FIRST_PAUSE,
            longest_pause,
            changed_at: now,
            fault: None,
            complaint,
            is_quiet: false,
            takeovers: Takeovers::default(),
        }
    }

    #[inline]
    pub fn borrow(&mut self) -> Option<Box<Connection>> {
        match std::mem::replace(&mut self.state, State::Lent) {
            State::Up(connection) => return Some(connection),
            other => self.state = other,
        }
        None
    }

    #[inline]
    pub fn give_back(&mut self, connection: Box<Connection>) {
        self.state = State::Up(connection);
    }

    #[inline]
    pub fn peek(&self) -> Option<&Connection> {
        if let State::Up(connection) = &self.state { Some(connection) } else { None }
    }

    pub fn next_try(&self) -> Option<Micros> {
        if let State::Waiting { until } = self.state { Some(until) } else { None }
    }

    /// Moves a link that is down along. Returns whether it has just come up.
    pub fn revive(&mut self, now: Micros) -> bool {
        match &self.state {
            State::Waiting { until } if *until <= now => self.start_connecting(now),
            State::Connecting(result) => match result.try_recv() {
                Ok(Ok(mut connection)) => {
                    let version = if connection.codec.protocol == Protocol::V5 { "5" } else { "3.1.1" };
                    if !self.is_quiet {
                        log::info!("{}: connected to {} with MQTT {version}", self.name, self.endpoint.broker);
                    }
                    connection.start(now);
                    (self.state, self.changed_at, self.fault) = (State::Up(connection.into()), now, None);
                    return true;
                }
                Ok(Err(error)) => {
                    self.takeovers.unreachable();
                    self.fail(now, &error)
                }
                Err(_) => {}
            },
            _ => {}
        }
        false
    }

    fn start_connecting(&mut self, now: Micros) {
        let (endpoint, waker, (send, result)) = (self.endpoint.clone(), self.waker.clone(), mpsc::sync_channel(1));
        let connect = move || {
            // If nobody is waiting any more, the connection is simply dropped.
            let _ = send.send(endpoint.connect());
            waker.wake();
        };
        match std::thread::Builder::new().name(self.name.into()).spawn(connect) {
            Ok(_) => self.state = State::Connecting(result),
            Err(error) => self.fail(now, &error.to_string().into()),
        }
    }

    /// Drops the connection, if there is one, and plans the next try.
    pub fn fail(&mut self, now: Micros, error: &LinkError) {
        let (was_up, reason) = (self.peek().is_some(), error.to_string());
        if was_up && now - std::mem::replace(&mut self.changed_at, now) >= STEADY_AFTER {
            (self.pause, self.complaint.0) = (FIRST_PAUSE, String::new());
        }
        let is_news = self.complaint.0 != reason || now - self.complaint.1 >= REPEAT_COMPLAINT_AFTER;
        if is_news {
            log::warn!(
                "{}: {} {}: {reason}; trying again",
                self.name,
                if was_up { "lost" } else { "cannot connect to" },
                self.endpoint.broker
            );
            self.complaint = (reason.clone(), now);
        }
        // A broker that takes each connection and drops it again would fill the log.
        self.is_quiet = was_up && !is_news;
        // Gateways that lost one broker together must not all return together.
        let jitter = (foldhash::quality::RandomState::default().hash_one(now) % (self.pause as u64 / 2)) as Micros;
        (self.state, self.fault) = (State::Waiting { until: now + self.pause - jitter }, Some(reason));
        self.pause = (2 * self.pause).min(self.longest_pause);
    }

    /// The broker is well, so if it hangs up, the next try comes soon.
    pub fn forgive(&mut self) {
        self.pause = FIRST_PAUSE;
    }

    /// Returns whether the settings differ, in which case the connection is made anew.
    pub fn redirect(&mut self, now: Micros, endpoint: Endpoint) -> bool {
        let differs = endpoint != self.endpoint;
        if differs {
            self.close(now);
            (self.endpoint, self.pause, self.changed_at) = (endpoint, FIRST_PAUSE, now);
        }
        differs
    }

    /// Says goodbye, so that the broker does not publish the will. The next try is at `until`.
    pub fn close(&mut self, until: Micros) {
        if let Some(mut connection) = self.borrow() {
            // It is being dropped either way.
            let _ = connection.send(super::codec::Outgoing::Disconnect).and_then(|()| connection.flush(until));
        }
        self.state = State::Waiting { until };
    }
}
