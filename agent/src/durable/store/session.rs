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
    /// Those that the broker may yet repeat, the oldest first. No two have one packet id.
    deliveries: VecDeque<u64>,
    packet_ids: foldhash::HashSet<u16>,
    /// The broker gives out an id again as soon as it is free, so a new message can look just like an old one.
    reuses_ids: bool,
}

/// Identifies a delivery. Packet ids come round again, so the content counts too.
pub fn delivery(packet_id: u16, message: Message<'_>) -> u64 {
    message.hash() >> 32 << 16 | u64::from(packet_id)
}

impl Session {
    pub fn note(&mut self, delivery: u64) {
        // An id that comes again was acknowledged, and so was all that came before it.
        self.reuses_ids |= self.knows(delivery as u16);
        while self.knows(delivery as u16) || self.deliveries.len() == DELIVERIES {
            self.keep_latest(self.deliveries.len() - 1);
        }
        self.deliveries.push_back(delivery);
        self.packet_ids.insert(delivery as u16);
    }

    pub fn keep_latest(&mut self, count: usize) {
        for delivery in self.deliveries.drain(..self.deliveries.len().saturating_sub(count)) {
            self.packet_ids.remove(&(delivery as u16));
        }
    }

    pub fn knows(&self, packet_id: u16) -> bool {
        self.packet_ids.contains(&packet_id)
    }

    /// Whether it is worth forgetting all but so many.
    pub fn has_ambiguous_before(&self, count: u32) -> bool {
        self.reuses_ids && self.deliveries.len() > count as usize
    }

    pub fn has_had(&self, delivery: u64) -> bool {
        self.knows(delivery as u16) && self.deliveries.contains(&delivery)
    }

    pub fn has_deliveries(&self) -> bool {
        !self.deliveries.is_empty()
    }

    pub fn start_afresh(&mut self) {
        self.keep_latest(0);
        self.subscribed.clear();
    }
}

impl From<&Session> for format::Session {
    fn from(session: &Session) -> format::Session {
        let Session { boot, subscribed, deliveries, .. } = session.clone();
        format::Session { boot, subscribed, deliveries: deliveries.into() }
    }
}

impl From<format::Session> for Session {
    fn from(format::Session { boot, subscribed, deliveries }: format::Session) -> Session {
        let mut session = Session { boot, subscribed, ..Session::default() };
        deliveries.into_iter().for_each(|delivery| session.note(delivery));
        session
    }
}
