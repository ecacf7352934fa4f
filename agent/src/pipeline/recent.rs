//! The last so many hashes, to know something that comes twice.

use std::collections::VecDeque;

#[derive(Clone, Debug, Default)]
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

    /// The oldest first.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.order.iter().copied()
    }
}
