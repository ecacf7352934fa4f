//! What must be remembered of the source broker and the system, from one run to the next.

use std::collections::VecDeque;

use crate::decode::Message;
use crate::durable::format::{self, Boot};

/// The most messages that the source may have in flight. It can repeat no more than that.
pub const RECEIVE_MAXIMUM: u16 = 1024;
/// MQTT 3.1.1 cannot be told that limit, so there is a margin.
const DELIVERIES: usize = 4 * RECEIVE_MAXIMUM as usize;

#[derive(Clone, Debug, Default)]
pub struct Session {
    pub boot: Boot,
    /// The filters that the broker's session has, which outlive a change of configuration.
    pub subscribed: Vec<String>,
    deliveries: VecDeque<u64>,
}

/// Identifies a delivery. Packet ids come round again, so the content counts too.
pub fn delivery(packet_id: u16, message: Message<'_>) -> u64 {
    message.hash() >> 32 << 16 | u64::from(packet_id)
}

impl Session {
    pub fn note(&mut self, delivery: u64) {
        if self.deliveries.len() == DELIVERIES {
            self.deliveries.pop_front();
        }
        self.deliveries.push_back(delivery);
    }

    pub fn has_had(&self, delivery: u64) -> bool {
        self.deliveries.contains(&delivery)
    }

    pub fn has_deliveries(&self) -> bool {
        !self.deliveries.is_empty()
    }

    pub fn start_afresh(&mut self) {
        self.deliveries.clear();
        self.subscribed.clear();
    }
}

impl From<&Session> for format::Session {
    fn from(session: &Session) -> format::Session {
        let Session { boot, subscribed, deliveries } = session.clone();
        format::Session { boot, subscribed, deliveries: deliveries.into() }
    }
}

impl From<format::Session> for Session {
    fn from(format::Session { boot, subscribed, deliveries }: format::Session) -> Session {
        Session { boot, subscribed, deliveries: deliveries.into() }
    }
}
