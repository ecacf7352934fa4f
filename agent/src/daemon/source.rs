//! The link to the source broker: readings in, acknowledgements and local alerts out.

use std::collections::VecDeque;

use edgecep_core::Micros;

use crate::config::broker::Protocol;
use crate::decode::{Message, Problem};
use crate::durable::store::RECEIVE_MAXIMUM;
use crate::durable::{Delivery, DurablePipeline};
use crate::mqtt::catch_up::{CatchUp, Liveness, NARROW_WINDOW, QUIET};
use crate::mqtt::{self, Connection, Incoming, Link, Outgoing, Publish, Verdict};

const MAX_LOCAL_IN_FLIGHT: usize = 10;

pub struct Source {
    pub link: Link,
    pub catch_up: CatchUp,
    filters: Vec<String>,
    /// Alerts for this broker that it has not acknowledged, with their packet ids.
    local_in_flight: VecDeque<(u16, (String, Vec<u8>))>,
}

/// What one read brought.
#[derive(Clone, Copy, Default)]
pub struct Received {
    pub messages: usize,
    /// The broker may be holding more back until these are acknowledged.
    pub fills_window: bool,
}

impl Source {
    pub fn new(link: Link, durable: &DurablePipeline) -> Source {
        let filters = mqtt::filters::of_inputs(&durable.book().config.inputs);
        Source { link, catch_up: CatchUp::new(durable), filters, local_in_flight: VecDeque::new() }
    }

    fn liveness(&self) -> Option<Liveness> {
        self.link.peek().map(Connection::liveness)
    }

    fn fall_deaf(&mut self, durable: &mut DurablePipeline, link: Liveness) {
        self.catch_up.disconnected(durable, link);
        self.local_in_flight.drain(..).rev().for_each(|(_, alert)| durable.router.local.push_front(alert));
    }

    /// Runs `work` on the connection, if there is one, and drops that if it fails.
    fn on_connection<T: Default>(
        &mut self,
        durable: &mut DurablePipeline,
        work: impl FnOnce(&mut Source, &mut Connection, &mut DurablePipeline) -> Result<T, String>,
    ) -> T {
        let Some(mut connection) = self.link.borrow() else { return T::default() };
        let (result, link) = (work(self, &mut connection, durable), connection.liveness());
        self.link.give_back(connection);
        result.unwrap_or_else(|reason| {
            self.link.fail(durable.now(), reason);
            self.fall_deaf(durable, link);
            T::default()
        })
    }

    /// Takes in what has come, if the socket `is_ready`, and lets time pass as far as is safe.
    pub fn receive(&mut self, durable: &mut DurablePipeline, is_ready: bool) -> Received {
        let now = durable.now();
        if self.link.revive(now) {
            self.on_connection(durable, |source, connection, durable| {
                source.catch_up.connected(durable, connection.terms.session_present);
                source.subscribe(connection, durable)
            });
        }
        let received = self.on_connection(durable, |source, connection, durable| {
            source.catch_up.before_reading(durable, connection.liveness());
            if is_ready || connection.has_more { source.read(connection, durable) } else { Ok(Received::default()) }
        });
        self.catch_up.after_reading(durable, self.liveness(), || {
            let fault = self.link.fault.as_deref().unwrap_or("it does not answer");
            format!("the source broker {} is out of reach ({fault})", self.link.endpoint.broker)
        });
        received
    }

    fn read(&mut self, connection: &mut Connection, durable: &mut DurablePipeline) -> Result<Received, String> {
        let (now, mut received, mut unacknowledged) = (durable.now(), Received::default(), 0);
        connection.fill(now)?;
        while let Some(packet) = connection.next_packet(now)? {
            match packet {
                Incoming::Publish(publish) => {
                    take_message(durable, &publish);
                    received.messages += 1;
                    let Some(packet_id) = publish.packet_id else { continue };
                    connection.send(Outgoing::Ack(packet_id))?;
                    unacknowledged += 1;
                    self.catch_up.delivery();
                }
                Incoming::Pong => self.catch_up.pong(durable),
                Incoming::SubAck(refusals) => self.take_subscription(durable, &refusals)?,
                Incoming::PubAck(packet_id, verdict) => {
                    self.local_in_flight.retain(|(sent, _)| *sent != packet_id);
                    if verdict != Verdict::Accepted {
                        durable.state.pipeline.notices().note(("local-alert-refused", 0), || {
                            "the source broker refused an alert on `alert_topic`".into()
                        });
                    }
                }
                _ => {}
            }
        }
        let window = if connection.codec.protocol == Protocol::V5 { RECEIVE_MAXIMUM.into() } else { NARROW_WINDOW };
        Ok(Received { fills_window: unacknowledged >= window / 2, ..received })
    }

    fn subscribe(&mut self, connection: &mut Connection, durable: &mut DurablePipeline) -> Result<(), String> {
        // New filters come first, so that no reading falls between the two.
        let packet_id = connection.next_packet_id();
        connection.send(Outgoing::Subscribe(packet_id, &self.filters))?;
        let stale: Vec<String> =
            durable.state.session.subscribed.iter().filter(|filter| !self.filters.contains(filter)).cloned().collect();
        durable.note_subscriptions(&[&self.filters[..], &stale].concat());
        let packet_id = connection.next_packet_id();
        if stale.is_empty() { Ok(()) } else { connection.send(Outgoing::Unsubscribe(packet_id, &stale)) }
    }

    fn take_subscription(&mut self, durable: &mut DurablePipeline, refusals: &[Option<String>]) -> Result<(), String> {
        match mqtt::refused_subscription(&self.filters, refusals) {
            Some(reason) if refusals.iter().all(Option::is_some) => return Err(reason),
            Some(reason) => durable.state.pipeline.notices().note(("subscription-refused", 0), || reason),
            None => {}
        }
        durable.note_subscriptions(&self.filters);
        self.catch_up.subscribed(durable);
        Ok(())
    }

    /// Sends acknowledgements and local alerts. Call it only after the pipeline has committed.
    pub fn send(&mut self, durable: &mut DurablePipeline) {
        self.on_connection(durable, |source, connection, durable| {
            let now = durable.now();
            while source.local_in_flight.len() < MAX_LOCAL_IN_FLIGHT.min(connection.terms.receive_maximum.into())
                && let Some(alert) = durable.router.local.pop_front()
            {
                source.local_in_flight.push_back((connection.publish(&alert.0, &alert.1, false)?, alert));
            }
            if source.catch_up.wants_ping(durable) {
                connection.ping(now)?;
            }
            connection.keep_alive(now, QUIET)?;
            connection.flush(now)
        });
    }

    /// Follows a change of configuration.
    pub fn reconfigure(&mut self, durable: &mut DurablePipeline, endpoint: mqtt::Endpoint) {
        let filters = mqtt::filters::of_inputs(&durable.book().config.inputs);
        let is_same = std::mem::replace(&mut self.filters, filters) == self.filters;
        if self.link.redirect(durable.now(), endpoint) {
            self.fall_deaf(durable, Liveness { heard_at: durable.now(), ..Liveness::default() });
        } else if !is_same {
            self.on_connection(durable, Source::subscribe);
        }
    }

    /// Stops listening for good. Acknowledgements have all been queued after a commit, so they can go.
    pub fn close(&mut self, durable: &mut DurablePipeline) {
        self.catch_up.close(durable);
        self.link.close(Micros::MAX);
    }

    /// When there is next something to do, if nothing comes.
    pub fn next_due(&self, durable: &DurablePipeline) -> Option<Micros> {
        let of_connection =
            self.link.peek().map(|connection| if connection.has_more { 0 } else { connection.next_check(QUIET) });
        [self.catch_up.next_due(durable, self.liveness()), of_connection, self.link.next_try()]
            .into_iter()
            .flatten()
            .min()
    }
}

fn take_message(durable: &mut DurablePipeline, publish: &Publish) {
    let topic = String::from_utf8_lossy(&publish.topic);
    match publish.oversize {
        Some(bytes) if durable.state.decoder.wants(&topic) => {
            let problem = Problem::Oversized { bytes, limit: durable.book().config.limits.message_bytes };
            durable.state.pipeline.notices().note_problem(&topic, &problem);
        }
        Some(_) => {}
        None => {
            let delivery = publish.packet_id.map(|packet_id| Delivery { packet_id, is_repeat: publish.is_repeat });
            durable.receive(Message { topic: &topic, payload: &publish.payload, retained: publish.retained }, delivery);
        }
    }
}
