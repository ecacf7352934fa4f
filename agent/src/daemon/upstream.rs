//! The link to the upstream broker. Each connection is a clean session, so what was not acknowledged is sent again.

use edgecep_core::{Micros, SECOND};

use crate::durable::{DurablePipeline, Queue};
use crate::mqtt::delivery::Delivery;
use crate::mqtt::{Connection, Endpoint, Incoming, Link, LinkError};
use crate::units::HOUR;

pub struct Upstream {
    pub link: Link,
    pub delivery: Delivery,
    pub heartbeat_at: Micros,
}

/// Hands a connection all that is ready to go, and fails if the broker has stopped acknowledging.
pub fn publish_due(
    delivery: &mut Delivery,
    connection: &mut Connection,
    durable: &mut DurablePipeline,
) -> Result<(), LinkError> {
    if delivery.is_stalled(durable.now(), 2 * connection.patience()) {
        return Err(LinkError::Stalled);
    }
    while let Some(next) = delivery.next(durable, || connection.next_packet_id()) {
        connection.publish(next.packet_id, next.topic(), next.payload(), next.retain)?;
    }
    Ok(())
}

impl Upstream {
    pub fn new(link: Link) -> Upstream {
        Upstream { link, delivery: Delivery::new(Queue::Upstream), heartbeat_at: 0 }
    }

    /// Whether all that was sent has been acknowledged, and there is no more that could be.
    pub fn is_idle(&self, durable: &DurablePipeline) -> bool {
        self.link.peek().is_none() || self.delivery.is_idle(durable)
    }

    /// Runs `work` on the connection, if there is one, and drops that if it fails.
    fn on_connection(
        &mut self,
        durable: &mut DurablePipeline,
        work: impl FnOnce(&mut Upstream, &mut Connection, &mut DurablePipeline) -> Result<(), LinkError>,
    ) {
        let Some(mut connection) = self.link.borrow() else { return };
        let result = work(self, &mut connection, durable);
        self.link.give_back(connection);
        let Err(error) = result else { return };
        if !self.delivery.has_in_flight() {
            self.link.takeovers.ended(&error, durable.now() - self.link.changed_at);
        }
        self.delivery.disconnected(durable, &error);
        self.link.fail(durable.now(), &error);
    }

    /// Takes in acknowledgements, if the socket `is_ready`.
    pub fn receive(&mut self, durable: &mut DurablePipeline, is_ready: bool) {
        let now = durable.now();
        if self.link.revive(now)
            && let Some(connection) = self.link.peek()
        {
            self.delivery.connected(connection.terms);
            self.heartbeat_at = now;
            if let Some(notice) = self.link.takeovers.notice(now, "upstream", "Alerts come late or twice") {
                durable.announce(&notice);
            }
        }
        self.on_connection(durable, |upstream, connection, durable| {
            if is_ready || connection.has_more {
                connection.fill(now)?;
            }
            while let Some(packet) = connection.next_packet(now)? {
                if let Incoming::PubAck(packet_id, result) = packet
                    && upstream.delivery.acknowledged(durable, packet_id, result)
                {
                    upstream.link.forgive();
                }
            }
            Ok(())
        });
    }

    pub fn set_status(&mut self, durable: &DurablePipeline, payload: String) {
        let settings = &durable.book().config.upstream;
        self.heartbeat_at = durable.now() + settings.heartbeat;
        if let Some(topic) = &settings.status_topic {
            self.delivery.set_status(topic.clone(), payload);
        }
    }

    /// Sends what the outbox has. Call it only after the pipeline has committed.
    pub fn send(&mut self, durable: &mut DurablePipeline) {
        self.on_connection(durable, |upstream, connection, durable| {
            publish_due(&mut upstream.delivery, connection, durable)?;
            connection.keep_alive(durable.now(), upstream.quiet())?;
            connection.flush(durable.now())
        });
    }

    /// Follows a change of configuration.
    pub fn reconfigure(&mut self, now: Micros, endpoint: Endpoint) {
        if self.link.redirect(now, endpoint) {
            self.delivery.redirect();
        }
    }

    /// How long the broker may say nothing before it is pinged.
    fn quiet(&self) -> Micros {
        if self.delivery.has_in_flight() { SECOND } else { HOUR }
    }

    /// When there is next something to do, if nothing comes.
    pub fn next_due(&self, durable: &DurablePipeline) -> Option<Micros> {
        let Some(connection) = self.link.peek() else { return self.link.next_try() };
        let due = [Some(connection.next_check(self.quiet())), Some(self.heartbeat_at), self.delivery.next_due(durable)];
        due.into_iter().chain([connection.has_more.then_some(0)]).flatten().min()
    }
}
