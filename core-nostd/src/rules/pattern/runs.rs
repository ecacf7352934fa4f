//! Runs, and the readings that they hold.
//!
//! A run is one assignment of readings to steps, with a bit for each branch that waits on it. Its
//! readings are a path in a tree of events, so runs that fork share their past. A key's runs are
//! listed in the tree's preorder, which is also the order of their first readings.

use bytemuck::{Pod, Zeroable};

use crate::Micros;
use crate::program::{MAX_LEVELS, Pattern, StepId};
use crate::rules::Context;
use crate::state::{Flag, ItemId, NONE, Pool};
use crate::time::Time;

/// A reading or a change that a step took. Its fields are in a row of their own.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct MatchedEvent {
    pub time: Time,
    /// See [`Moment::earliest`](crate::time::Moment::earliest).
    pub earliest: Micros,
    pub sequence: u64,
    pub parent: ItemId,
    /// The first of its path.
    pub first: ItemId,
    /// Runs and later events that point here.
    references: u32,
    /// How many events the path has, this one included.
    pub length: u32,
    pub step: StepId,
    /// Each assignment is reported once, however many branches reach it.
    pub is_matched: Flag,
    pub is_timed_out: Flag,
    /// By one clock the path has taken too long, and by the other not. It is no match, and no timeout so far.
    pub is_overlong: Flag,
    _padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Run {
    /// Which of the transitions after its latest step are open. With none, it is a match that waits its turn.
    pub waiting: u64,
    /// For a waiting match, its place in the order of finishing.
    pub finished: u64,
    /// The repetition that each level of nesting is at.
    pub counts: [u16; MAX_LEVELS],
    /// Its latest.
    pub event: ItemId,
    /// The set of greedy steps whose `until` has held since then.
    pub let_go: u32,
}

impl Run {
    #[inline]
    pub fn on(event: ItemId) -> Run {
        Run { event, ..Run::zeroed() }
    }
}

/// The first event of the run that ends in `id`.
#[inline]
pub(crate) fn first_of<'a>(events: &'a Pool<'_, MatchedEvent>, id: ItemId) -> &'a MatchedEvent {
    &events[events[id].first]
}

/// An event and those before it in its run.
pub(crate) fn lineage(events: &Pool<'_, MatchedEvent>, id: ItemId) -> impl Iterator<Item = ItemId> {
    core::iter::successors(Some(id), |&id| Some(events[id].parent)).take_while(|&id| id != NONE)
}

/// The event that ends the first `length` readings of a run.
pub(crate) fn ancestor(events: &Pool<'_, MatchedEvent>, id: ItemId, length: u32) -> ItemId {
    lineage(events, id).find(|&id| events[id].length <= length).unwrap_or(NONE)
}

impl Context<'_, '_> {
    /// Adds an event after `parent`. The caller holds one reference to it, and fills its row.
    #[inline]
    pub fn add_event(
        &mut self,
        parent: ItemId,
        step: StepId,
        (time, earliest): (Time, Micros),
        sequence: u64,
    ) -> Option<ItemId> {
        let id = self.rules.store.layouts[self.rule_index].events.allocate(self.rules.store.events.links)?;
        self.hold_event(parent);
        let MatchedEvent { first, length, is_overlong, .. } = self.rules.store.events[parent];
        let (first, length) = (if parent == NONE { id } else { first }, length + 1);
        self.rules.store.events[id] = MatchedEvent {
            time,
            earliest,
            sequence,
            parent,
            first,
            references: 1,
            length,
            step,
            is_overlong,
            ..MatchedEvent::zeroed()
        };
        self.slot().events += 1;
        Some(id)
    }

    #[inline]
    pub fn hold_event(&mut self, id: ItemId) {
        if id != NONE {
            self.rules.store.events[id].references += 1;
        }
    }

    #[inline]
    pub fn release_event(&mut self, mut id: ItemId) {
        while id != NONE {
            let event = &mut self.rules.store.events[id];
            event.references -= 1;
            if event.references > 0 {
                return;
            }
            let parent = event.parent;
            self.rules.store.layouts[self.rule_index].events.release(self.rules.store.events.links, id);
            self.slot().events -= 1;
            id = parent;
        }
    }

    /// Lists a run before `next_run`, making room if need be.
    #[inline]
    pub fn add_run(&mut self, pattern: &Pattern, run: Run) {
        if (self.lacks_room() || self.has_ranked) && !self.make_room(pattern, &run) {
            return;
        }
        let (layout, slot) =
            (&mut self.rules.store.layouts[self.rule_index], &mut self.rules.store.slots[self.slot_index]);
        self.rules.store.runs.insert(&mut layout.runs, &mut slot.runs, run, self.next_run);
        self.hold_event(run.event);
    }

    #[inline]
    pub fn remove_run(&mut self, id: ItemId) {
        if id == self.next_run {
            self.next_run = self.rules.store.runs.next(id);
        }
        let (layout, slot) =
            (&mut self.rules.store.layouts[self.rule_index], &mut self.rules.store.slots[self.slot_index]);
        self.rules.store.runs.remove(&mut layout.runs, &mut slot.runs, id);
        self.release_event(self.rules.store.runs[id].event);
    }
}
