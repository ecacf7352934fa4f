//! Runs, the readings that they hold, and who gives way when there is no room.
//!
//! A run is one assignment of readings to steps, with a bit for each branch that waits on it. Its
//! readings are a path in a tree of takes, so runs that fork share their past. A key's runs are
//! listed in the tree's preorder, which is also the order of their first readings.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::program::{MAX_LEVELS, Pattern, StepId};
use crate::storage::{Flag, ItemId, NONE, Pool, tournament};
use crate::visit::Visit;
use crate::{LossKind, Micros};

/// A reading that a step took. Its fields are in a row of their own.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Take {
    pub time: Micros,
    pub sequence: u64,
    pub parent: ItemId,
    /// Runs and later takes that point here.
    references: u32,
    /// How many readings the path has, this one included.
    pub length: u32,
    pub step: StepId,
    /// Each assignment is reported once, however many branches reach it.
    pub matched: Flag,
    pub timed_out: Flag,
    _padding: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Run {
    pub state: RunState,
    /// The run's latest reading.
    pub take: ItemId,
    _padding: u32,
}

/// The part of a run that goes into a snapshot as it is.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct RunState {
    /// Which of the waits after its latest step are open. With none, it is a match that waits its turn.
    pub waiting: u64,
    pub first_sequence: u64,
    pub first_time: Micros,
    /// For a waiting match, its place in the order of finishing.
    pub finished: u64,
    /// The repetition that each level of nesting is at.
    pub counts: [u16; MAX_LEVELS],
}

/// A take and those before it in its run.
pub(crate) fn lineage(takes: &Pool<'_, Take>, id: ItemId) -> impl Iterator<Item = ItemId> {
    core::iter::successors(Some(id), |&id| Some(takes[id].parent)).take_while(|&id| id != NONE)
}

/// The take that ends the first `length` readings of a run.
pub(crate) fn ancestor(takes: &Pool<'_, Take>, id: ItemId, length: u32) -> ItemId {
    lineage(takes, id).find(|&id| takes[id].length <= length).unwrap_or(NONE)
}

impl Visit<'_, '_> {
    /// Says that a run was lost, and puts in doubt the alerts that it might have changed.
    pub fn report_dropped_run(&mut self) {
        self.state().doubt_until = self.state().time;
        self.report(LossKind::RunDropped);
    }

    /// Adds a take after `parent`. The caller holds one reference to it, and fills its row.
    #[inline]
    pub fn add_take(&mut self, parent: ItemId, step: StepId, time: Micros, sequence: u64) -> Option<ItemId> {
        let id = self.store.rooms[self.rule_index].takes.allocate(self.store.takes.links)?;
        self.hold_take(parent);
        let length = self.store.takes[parent].length + 1;
        self.store.takes[id] = Take { time, sequence, parent, references: 1, length, step, ..Take::zeroed() };
        self.slot().takes += 1;
        Some(id)
    }

    #[inline]
    pub fn hold_take(&mut self, id: ItemId) {
        if id != NONE {
            self.store.takes[id].references += 1;
        }
    }

    #[inline]
    pub fn release_take(&mut self, mut id: ItemId) {
        while id != NONE {
            let take = &mut self.store.takes[id];
            take.references -= 1;
            if take.references > 0 {
                return;
            }
            let parent = take.parent;
            self.store.rooms[self.rule_index].takes.release(self.store.takes.links, id);
            self.slot().takes -= 1;
            id = parent;
        }
    }

    /// Lists a run before `next`, making room if need be.
    pub fn add_run(&mut self, pattern: &Pattern, take: ItemId, state: RunState, next: ItemId) {
        while self.room().runs.is_full() || self.room().takes.is_full() {
            if !self.drop_a_run(pattern, next) {
                return;
            }
        }
        let (room, slot) = (&mut self.store.rooms[self.rule_index], &mut self.store.slots[self.slot_index]);
        self.store.runs.insert(&mut room.runs, &mut slot.runs, Run { state, take, _padding: 0 }, next);
        self.hold_take(take);
    }

    #[inline]
    pub fn remove_run(&mut self, id: ItemId) {
        let (room, slot) = (&mut self.store.rooms[self.rule_index], &mut self.store.slots[self.slot_index]);
        self.store.runs.remove(&mut room.runs, &mut slot.runs, id);
        self.release_take(self.store.runs[id].take);
    }

    /// Drops the oldest run of the key that holds most. Returns false if that is the very run that
    /// was to be listed before `next`.
    fn drop_a_run(&mut self, pattern: &Pattern, next: ItemId) -> bool {
        self.book_holdings(pattern);
        let holdings = &self.store.words[self.room().run_holdings(self.store.keys)];
        let own_key = self.key;
        let mut victim = self.of_key(tournament::winner(holdings).unwrap_or(own_key));
        let is_own = victim.key == own_key;
        victim.report_dropped_run();
        let oldest = victim.slot().runs.head;
        if oldest == NONE || (is_own && oldest == next) {
            return false;
        }
        victim.remove_run(oldest);
        if !is_own {
            super::tidy(&mut victim, pattern);
        }
        true
    }

    /// Records how much of the rule's room the key holds: its share of runs or of takes, whichever is more.
    #[inline]
    pub fn book_holdings(&mut self, pattern: &Pattern) {
        let slot = &self.store.slots[self.slot_index];
        let held = (u64::from(slot.runs.len) * u64::from(pattern.takes_per_run)).max(slot.takes.into());
        let holdings = self.room().run_holdings(self.store.keys);
        tournament::set(&mut self.store.words[holdings], self.key, held);
    }
}
