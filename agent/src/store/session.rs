//! What must be remembered of the source broker and the system, from one run to the next.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Boot;
use crate::decode::Message;

/// The most messages that the source may have in flight. It can repeat no more than that.
pub const RECEIVE_MAXIMUM: u16 = 1024;
/// MQTT 3.1.1 cannot be told that limit, so there is a margin.
const DELIVERIES: usize = 4 * RECEIVE_MAXIMUM as usize;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Session {
    pub boot: Boot,
    /// The filters that the broker's session has, which outlive a change of configuration.
    pub subscribed: Vec<String>,
    deliveries: VecDeque<u64>,
}

/// Identifies a delivery. Packet ids come round again, so the content counts too.
pub fn delivery(packet_id: u16, message: Message<'_>) -> u64 {
    use xxhash_rust::xxh64::xxh64;
    xxh64(message.payload, xxh64(message.topic.as_bytes(), 0)) >> 32 << 16 | u64::from(packet_id)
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

    pub fn start_afresh(&mut self) {
        self.deliveries.clear();
        self.subscribed.clear();
    }
}
