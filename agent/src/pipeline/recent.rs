//! The last so many hashes, to know something that comes twice.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "VecDeque<u64>", into = "VecDeque<u64>")]
pub struct Recent<const CAPACITY: usize> {
    order: VecDeque<u64>,
    members: foldhash::HashSet<u64>,
}

impl<const CAPACITY: usize> Recent<CAPACITY> {
    /// Returns whether the hash is new.
    pub fn insert(&mut self, hash: u64) -> bool {
        if self.members.contains(&hash) {
            return false;
        }
        if let Some(oldest) = (self.order.len() == CAPACITY).then(|| self.order.pop_front()).flatten() {
            self.members.remove(&oldest);
        }
        self.order.push_back(hash);
        self.members.insert(hash)
    }
}

impl<const CAPACITY: usize> From<VecDeque<u64>> for Recent<CAPACITY> {
    fn from(order: VecDeque<u64>) -> Self {
        Recent { members: order.iter().copied().collect(), order }
    }
}

impl<const CAPACITY: usize> From<Recent<CAPACITY>> for VecDeque<u64> {
    fn from(recent: Recent<CAPACITY>) -> Self {
        recent.order
    }
}
