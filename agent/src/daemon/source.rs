//! The link to the source broker: readings in, and whether it can be trusted to be complete.
//!
//! A deadline says that something did not come. So one fires only when the broker has been heard
//! from since, and after an outage only when the broker's backlog has been read.

use std::collections::VecDeque;

use edgecep_core::{Micros, SECOND};

use crate::alert::Notice;
use crate::config::broker::Protocol;
use crate::decode::{Message, Problem};
use crate::mqtt::{self, Connection, Incoming, Link, Outgoing, Publish, Verdict};
use crate::pipeline::Entry;
use crate::station::{Delivery, Station};
use crate::store::RECEIVE_MAXIMUM;
use crate::units::{Length, MINUTE};

/// A quiet broker is pinged this often, so that a stall is noticed before its backlog arrives.
const QUIET: Micros = 3 * SECOND;
/// An answer that takes longer than this, and than a few round trips, marks an outage.
const SLOW_ANSWER: Micros = SECOND;
/// A broker that restarts sooner than this raises no alarm.
const ALARM_AFTER: Micros = 3 * SECOND;
/// Under steady traffic no round trip is empty. After this long, one with fewer messages than a
/// broker's window also ends the catching up; after the longest, any does.
const BUSY_CATCH_UP: Micros = 5 * SECOND;
const LONGEST_CATCH_UP: Micros = MINUTE;
/// Mosquitto's default window for MQTT 3.1.1, which cannot ask for another.
const NARROW_WINDOW: usize = 20;
const MAX_LOCAL_IN_FLIGHT: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The link is down, or the broker has yet to accept the subscription.
    Deaf,
    /// A broker sends what it has queued before it answers a ping. So the backlog is over when a
    /// ping, sent behind all acknowledgements, comes back with no message before it.
    CatchingUp {
        since: Micros,
        messages: usize,
    },
    Listening,
}

pub struct Source {
    pub link: Link,
    phase: Phase,
    filters: Vec<String>,
    /// Alerts for this broker that it has not acknowledged, with their packet ids.
    local_in_flight: VecDeque<(u16, (String, Vec<u8>))>,
    deaf_since: Micros,
    alarm_is_raised: bool,
}

/// What one read brought.
#[derive(Clone, Copy, Default)]
pub struct Haul {
    pub messages: usize,
    /// The broker may be holding more back until these are acknowledged.
    pub fills_window: bool,
}

impl Source {
    pub fn new(link: Link, station: &Station) -> Source {
        let filters = mqtt::filters::of_inputs(&station.book().config.inputs);
        Source {
            link,
            phase: Phase::Deaf,
            filters,
            local_in_flight: VecDeque::new(),
            deaf_since: station.now(),
            alarm_is_raised: false,
        }
    }

    pub fn is_listening(&self) -> bool {
        self.phase == Phase::Listening
    }

    /// Readings since `since` may be waiting at the broker, or lost.
    pub fn doubt(&mut self, station: &mut Station, since: Micros) {
        if self.is_listening() {
            station.enter(Entry::SourceLost { since });
            self.phase = Phase::CatchingUp { since: station.now(), messages: 1 };
        }
    }

    fn fall_deaf(&mut self, station: &mut Station, heard_at: Micros) {
        self.doubt(station, heard_at);
        if std::mem::replace(&mut self.phase, Phase::Deaf) != Phase::Deaf {
            self.deaf_since = station.now();
        }
        self.local_in_flight.drain(..).rev().for_each(|(_, alert)| station.post.local.push_front(alert));
    }

    /// Runs `work` on the connection, if there is one, and drops that if it fails.
    fn on_connection<T: Default>(
        &mut self,
        station: &mut Station,
        work: impl FnOnce(&mut Source, &mut Connection, &mut Station) -> Result<T, String>,
    ) -> T {
        let Some(mut connection) = self.link.borrow() else { return T::default() };
        let (result, heard_at) = (work(self, &mut connection, station), connection.heard_at);
        self.link.give_back(connection);
        result.unwrap_or_else(|reason| {
            self.link.fail(station.now(), reason);
            self.fall_deaf(station, heard_at);
            T::default()
        })
    }

    /// Takes in what has come, if the socket `is_ready`, and lets time pass as far as is safe.
    pub fn receive(&mut self, station: &mut Station, is_ready: bool) -> Haul {
        let now = station.now();
        if self.link.revive(now) {
            self.on_connection(station, |source, connection, station| {
                station.begin_session(connection.terms.session_present);
                source.subscribe(connection, station)
            });
        }
        let haul = self.on_connection(station, |source, connection, station| {
            if source.slow_answer_at(connection).is_some_and(|slow| slow <= now) {
                source.doubt(station, connection.heard_at);
            }
            if is_ready || connection.has_more { source.read(connection, station) } else { Ok(Haul::default()) }
        });
        if station.next_deadline().is_some_and(|due| due <= now)
            && (!self.is_listening() || self.link.peek().is_some_and(|connection| connection.heard_at == now))
        {
            station.enter(Entry::Advance);
        }
        if self.alarm_at().is_some_and(|due| due <= now) {
            self.alarm_is_raised = true;
            let fault = self.link.fault.as_deref().unwrap_or("it does not answer");
            let message = format!(
                "no readings can come: the source broker {} is out of reach ({fault})",
                self.link.endpoint.broker
            );
            station.announce(&Notice::new("source-lost", message).severity("critical").with("state", "raised"));
        }
        haul
    }

    fn read(&mut self, connection: &mut Connection, station: &mut Station) -> Result<Haul, String> {
        let (now, mut haul, mut unacknowledged) = (station.now(), Haul::default(), 0);
        connection.fill(now)?;
        while let Some(packet) = connection.next_packet(now)? {
            match (packet, &mut self.phase) {
                (Incoming::Publish(publish), phase) => {
                    take_message(station, &publish);
                    haul.messages += 1;
                    let Some(packet_id) = publish.packet_id else { continue };
                    connection.send(Outgoing::Ack(packet_id))?;
                    unacknowledged += 1;
                    if let Phase::CatchingUp { messages, .. } = phase {
                        *messages += 1;
                    }
                }
                (Incoming::Pong, Phase::CatchingUp { since, messages }) => {
                    let (messages, lasted) = (std::mem::take(messages), now - *since);
                    if messages == 0
                        || (lasted >= BUSY_CATCH_UP && messages < NARROW_WINDOW / 2)
                        || lasted >= LONGEST_CATCH_UP
                    {
                        self.listen(station);
                    }
                }
                (Incoming::SubAck(refusals), _) => self.take_subscription(station, &refusals)?,
                (Incoming::PubAck(packet_id, verdict), _) => {
                    self.local_in_flight.retain(|(sent, _)| *sent != packet_id);
                    if verdict != Verdict::Accepted {
                        station.state.pipeline.notices().note(("local-alert-refused", 0), || {
                            "the source broker refused an alert on `alert_topic`".into()
                        });
                    }
                }
                _ => {}
            }
        }
        let window = if connection.codec.protocol == Protocol::V5 { RECEIVE_MAXIMUM.into() } else { NARROW_WINDOW };
        Ok(Haul { fills_window: unacknowledged >= window / 2, ..haul })
    }

    fn subscribe(&mut self, connection: &mut Connection, station: &mut Station) -> Result<(), String> {
        // New filters come first, so that no reading falls between the two.
        let packet_id = connection.next_packet_id();
        connection.send(Outgoing::Subscribe(packet_id, &self.filters))?;
        let stale: Vec<String> =
            station.state.session.subscribed.iter().filter(|filter| !self.filters.contains(filter)).cloned().collect();
        station.note_subscriptions(&[&self.filters[..], &stale].concat());
        let packet_id = connection.next_packet_id();
        if stale.is_empty() { Ok(()) } else { connection.send(Outgoing::Unsubscribe(packet_id, &stale)) }
    }

    fn take_subscription(&mut self, station: &mut Station, refusals: &[Option<String>]) -> Result<(), String> {
        match mqtt::refused_subscription(&self.filters, refusals) {
            Some(reason) if refusals.iter().all(Option::is_some) => return Err(reason),
            Some(reason) => station.state.pipeline.notices().note(("subscription-refused", 0), || reason),
            None => {}
        }
        station.note_subscriptions(&self.filters);
        if self.phase == Phase::Deaf {
            self.phase = Phase::CatchingUp { since: station.now(), messages: 1 };
            if std::mem::take(&mut station.is_new) {
                self.listen(station);
            }
        }
        Ok(())
    }

    fn listen(&mut self, station: &mut Station) {
        if std::mem::take(&mut self.alarm_is_raised) {
            let message = format!(
                "the source broker is back after {}",
                Length((station.now() - self.deaf_since) / SECOND * SECOND)
            );
            station.announce(&Notice::new("source-lost", message).severity("info").with("state", "cleared"));
        }
        self.phase = Phase::Listening;
        station.enter(Entry::SourceRestored);
    }

    /// Sends acknowledgements and local alerts. Call it only after the station has committed.
    pub fn send(&mut self, station: &mut Station) {
        self.on_connection(station, |source, connection, station| {
            let now = station.now();
            while source.local_in_flight.len() < MAX_LOCAL_IN_FLIGHT.min(connection.terms.receive_maximum.into())
                && let Some(alert) = station.post.local.pop_front()
            {
                source.local_in_flight.push_back((connection.publish(&alert.0, &alert.1, false)?, alert));
            }
            if matches!(source.phase, Phase::CatchingUp { .. }) || station.next_deadline().is_some_and(|due| due <= now)
            {
                connection.ping(now)?;
            }
            connection.keep_alive(now, QUIET)?;
            connection.flush(now)
        });
    }

    /// Follows a change of configuration.
    pub fn reconfigure(&mut self, station: &mut Station, endpoint: mqtt::Endpoint) {
        let filters = mqtt::filters::of_inputs(&station.book().config.inputs);
        let is_same = std::mem::replace(&mut self.filters, filters) == self.filters;
        if self.link.redirect(station.now(), endpoint) {
            self.fall_deaf(station, station.now());
        } else if !is_same {
            self.on_connection(station, Source::subscribe);
        }
    }

    /// Stops listening for good. Acknowledgements have all been queued after a commit, so they can go.
    pub fn close(&mut self, station: &mut Station) {
        self.fall_deaf(station, station.now());
        self.link.close(Micros::MAX);
        self.deaf_since = Micros::MAX - ALARM_AFTER;
    }

    fn slow_answer_at(&self, connection: &Connection) -> Option<Micros> {
        let asked_at = connection.pinged_at.filter(|_| self.is_listening())?;
        Some(asked_at.max(connection.heard_at) + SLOW_ANSWER.max(4 * connection.round_trip))
    }

    fn alarm_at(&self) -> Option<Micros> {
        (self.phase == Phase::Deaf && !self.alarm_is_raised).then_some(self.deaf_since + ALARM_AFTER)
    }

    /// When there is next something to do, if nothing comes.
    pub fn next_due(&self, station: &Station) -> Option<Micros> {
        let connection = self.link.peek();
        // A deadline that waits for a ping's answer is woken by that.
        let awaits_answer = self.is_listening() && connection.is_some_and(|connection| connection.pinged_at.is_some());
        let of_connection =
            connection.map(|connection| if connection.has_more { 0 } else { connection.next_check(QUIET) });
        let slow_answer = connection.and_then(|connection| self.slow_answer_at(connection));
        [
            station.next_deadline().filter(|_| !awaits_answer),
            of_connection,
            slow_answer,
            self.link.next_try(),
            self.alarm_at(),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}

fn take_message(station: &mut Station, publish: &Publish) {
    let topic = String::from_utf8_lossy(&publish.topic);
    match publish.oversize {
        Some(bytes) if station.state.decoder.wants(&topic) => {
            let problem = Problem::Oversized { bytes, limit: station.book().config.message_bytes };
            station.state.pipeline.notices().note_problem(&topic, &problem);
        }
        Some(_) => {}
        None => {
            let delivery = publish.packet_id.map(|packet_id| Delivery { packet_id, is_repeat: publish.is_repeat });
            station.receive(Message { topic: &topic, payload: &publish.payload, retained: publish.retained }, delivery);
        }
    }
}
