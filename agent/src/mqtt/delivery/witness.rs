//! What is sent between the tries of an alert, to see whether the broker takes anything.
//!
//! It is a notice, since a later alert should not overtake. But a broker may deny the notice's topic as well, so
//! then the first waiting alert of each other topic stands in, once. It is sent again in its turn.

use std::rc::Rc;

use edgecep_core::Micros;
use foldhash::HashSet;

use crate::durable::format::OutboxEntry;
use crate::durable::{DurablePipeline, Queue};
use crate::units::MINUTE;

/// For how long one notice serves, and topics count as tried.
const MEMORY: Micros = 10 * MINUTE;
/// How many alerts are looked through at a time, and how many topics are remembered.
const SEARCH: usize = 4096;

#[derive(Default)]
pub struct Witness {
    notice: Option<(Rc<OutboxEntry>, Micros)>,
    /// The broker takes the notice, as far as is known until this time.
    is_allowed_until: Micros,
    stand_in: Option<Rc<OutboxEntry>>,
    /// The search for one has come to this alert, since this time.
    searched: (u64, Micros),
    tried: HashSet<String>,
}

impl Witness {
    /// `first` is the first alert that has not gone in its turn.
    pub fn get(&mut self, queue: Queue, durable: &mut DurablePipeline, first: u64) -> Rc<OutboxEntry> {
        // It would now come after later words on its alarm.
        self.stand_in.take_if(|alert| alert.number <= first);
        let now = durable.now();
        self.notice.take_if(|(notice, made)| now - *made >= MEMORY || queue.readdressed(durable, notice).is_some());
        let notice = || self.notice.get_or_insert_with(|| (queue.witness(durable), now)).0.clone();
        self.stand_in.clone().unwrap_or_else(notice)
    }

    pub fn passed(&mut self, now: Micros) {
        if self.stand_in.is_none() {
            self.is_allowed_until = now + MEMORY;
        }
    }

    /// The witness has failed. Returns whether there is another to try, if the broker `is_choosy`.
    pub fn replace(&mut self, queue: Queue, durable: &mut DurablePipeline, first: u64, is_choosy: bool) -> bool {
        self.stand_in = None;
        let is_choosy = is_choosy && self.is_allowed_until <= durable.now();
        if durable.now() - self.searched.1 >= MEMORY && self.searched.0 >= queue.waiting(durable).end {
            (self.searched, self.tried) = ((0, durable.now()), HashSet::default());
        }
        for _ in (0..SEARCH).take_while(|_| is_choosy) {
            let Some(alert) = queue.entry_from(durable, self.searched.0.max(first)) else { break };
            self.searched.0 = alert.number + 1;
            if self.tried.len() == SEARCH {
                self.tried.clear();
            }
            let alert = queue.readdressed(durable, &alert).unwrap_or(alert);
            if self.tried.insert(alert.topic.clone()) && alert.number > first {
                self.stand_in = Some(alert);
                break;
            }
        }
        self.stand_in.is_some()
    }

    /// An alert has gone in its turn, so what was learnt of the topics is out of date.
    pub fn forget_search(&mut self) {
        self.searched.0 = 0;
        self.tried.clear();
    }
}
