//! The link to the source broker: readings in, acknowledgements and local alerts out.

use edgecep_core::Micros;

use super::upstream::publish_due;
use crate::config::broker::Protocol;
use crate::decode::{Message, Problem};
use crate::durable::store::RECEIVE_MAXIMUM;
use crate::durable::{DurablePipeline, Queue, Receipt};
use crate::mqtt::catch_up::{CatchUp, Liveness, NARROW_WINDOW, QUIET};
use crate::mqtt::delivery::Delivery;
use crate::mqtt::{self, Connection, Granted, Incoming, Link, LinkError, Outgoing, Publish, Subscription, Terms};

pub struct Source {
    pub link: Link,
    pub catch_up: CatchUp,
    subscription: Subscription,
    /// Of alerts to `alert_topic`.
    local: Delivery,
    /// How many messages have needed acknowledging since the last ping.
    since_ping: u32,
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
        let subscription = Subscription::new(mqtt::filters::of_inputs(&durable.book().config.inputs));
        Source {
            link,
            catch_up: CatchUp::new(durable),
            subscription,
            local: Delivery::new(Queue::Local),
            since_ping: 0,
        }
    }

    fn liveness(&self) -> Option<Liveness> {
        self.link.peek().map(Connection::liveness)
    }

    /// Runs `work` on the connection, if there is one, and drops that if it fails.
    fn on_connection<T: Default>(
        &mut self,
        durable: &mut DurablePipeline,
        work: impl FnOnce(&mut Source, &mut Connection, &mut DurablePipeline) -> Result<T, LinkError>,
    ) -> T {
        let Some(mut connection) = self.link.borrow() else { return T::default() };
        let (result, link) = (work(self, &mut connection, durable), connection.liveness());
        self.link.give_back(connection);
        result.unwrap_or_else(|error| {
            if !self.local.has_in_flight() {
                self.link.takeovers.ended(&error, durable.now() - self.link.changed_at);
            }
            self.local.disconnected(durable, &error);
            self.link.fail(durable.now(), &error);
            self.catch_up.disconnected(durable, link);
            T::default()
        })
    }

    /// Takes in what has come, if the socket `is_ready`, and lets time pass as far as is safe.
    pub fn receive(&mut self, durable: &mut DurablePipeline, is_ready: bool) -> Received {
        let now = durable.now();
        if self.link.revive(now) {
            self.on_connection(durable, |source, connection, durable| {
                source.catch_up.connected(durable, connection.terms.session_present);
                if source.link.takeovers.are_likely() {
                    durable.backlog_lost();
                }
                if let Some(notice) = source.link.takeovers.notice(
                    now,
                    "source",
                    "Each gets only part of the readings, so alerts may be false or missed",
                ) {
                    durable.announce(&notice);
                }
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

    fn read(&mut self, connection: &mut Connection, durable: &mut DurablePipeline) -> Result<Received, LinkError> {
        let (now, mut received, mut unacknowledged) = (durable.now(), Received::default(), 0);
        connection.fill(now)?;
        while let Some(packet) = connection.next_packet(now)? {
            match packet {
                Incoming::Publish(publish) => {
                    self.take_message(durable, &publish);
                    received.messages += 1;
                    let Some(packet_id) = publish.packet_id else { continue };
                    connection.send(Outgoing::Ack(packet_id))?;
                    (unacknowledged, self.since_ping) = (unacknowledged + 1, self.since_ping.saturating_add(1));
                    self.catch_up.delivery();
                }
                Incoming::Pong => {
                    // The ping went behind the acknowledgements of all that had come.
                    durable.confirm_deliveries(self.since_ping);
                    self.catch_up.pong(durable)
                }
                Incoming::SubAck(packet_id, grants) => {
                    if let Some(granted) = self.subscription.answered(packet_id, grants) {
                        self.take_subscription(durable, granted, connection.terms)?;
                    }
                }
                Incoming::PubAck(packet_id, result) => {
                    let is_well = self.local.acknowledged(durable, packet_id, result);
                    if is_well {
                        self.link.forgive();
                    }
                }
                _ => {}
            }
        }
        let window = if connection.codec.protocol == Protocol::V5 { RECEIVE_MAXIMUM.into() } else { NARROW_WINDOW };
        Ok(Received { fills_window: unacknowledged >= window / 2, ..received })
    }

    fn subscribe(&mut self, connection: &mut Connection, durable: &mut DurablePipeline) -> Result<(), LinkError> {
        // New filters come first, so that no reading falls between the two.
        self.subscription.ask(connection)?;
        let filters = &self.subscription.filters;
        let stale: Vec<String> =
            durable.state.session.subscribed.iter().filter(|filter| !filters.contains(filter)).cloned().collect();
        durable.note_subscriptions(&[&filters[..], &stale].concat());
        let packet_id = connection.next_packet_id();
        if stale.is_empty() { Ok(()) } else { connection.send(Outgoing::Unsubscribe(packet_id, &stale)) }
    }

    fn take_subscription(
        &mut self,
        durable: &mut DurablePipeline,
        granted: Granted,
        terms: Terms,
    ) -> Result<(), LinkError> {
        match granted.refusal {
            Some(reason) if !granted.has_any => return Err(reason.into()),
            Some(reason) => durable.state.pipeline.notices().note(("subscription-refused", 0), || reason),
            None => {}
        }
        durable.note_subscriptions(&self.subscription.filters);
        self.catch_up.subscribed(durable);
        // Under MQTT 3.1.1, only this shows a broker that has no QoS 1.
        self.local.connected(Terms { acknowledges: terms.acknowledges && granted.has_qos_1, ..terms });
        Ok(())
    }

    fn take_message(&mut self, durable: &mut DurablePipeline, publish: &Publish) {
        let topic = String::from_utf8_lossy(&publish.topic);
        let message = Message { topic: &topic, payload: &publish.payload, retained: publish.retained };
        if let Some(bytes) = publish.oversize.filter(|_| durable.state.decoder.wants(&topic)) {
            let problem = Problem::Oversized { bytes, limit: durable.book().config.limits.message_bytes };
            durable.state.pipeline.notices().note_problem(&topic, &problem);
        }
        if publish.oversize.is_none() && !self.subscription.is_copy(message, durable.now()) {
            durable.receive(
                message,
                publish.packet_id.map(|packet_id| Receipt { packet_id, is_repeat: publish.is_repeat }),
            );
        } else if let Some(packet_id) = publish.packet_id {
            durable.pass_over(message, packet_id);
        }
    }

    /// Sends acknowledgements and local alerts. Call it only after the pipeline has committed.
    pub fn send(&mut self, durable: &mut DurablePipeline) {
        self.on_connection(durable, |source, connection, durable| {
            let now = durable.now();
            publish_due(&mut source.local, connection, durable)?;
            if connection.liveness().pinged_at.is_none() {
                source.since_ping = 0;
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
        let is_same = filters == self.subscription.filters;
        if !is_same {
            self.subscription = Subscription::new(filters);
        }
        if self.link.redirect(durable.now(), endpoint) {
            self.local.redirect();
            self.catch_up.disconnected(durable, Liveness { heard_at: durable.now(), ..Liveness::default() });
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
        [
            self.catch_up.next_due(durable, self.liveness()),
            of_connection,
            self.link.next_try(),
            self.local.next_due(durable),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}
