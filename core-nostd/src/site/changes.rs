//! Judges rules again when something else that they read has changed.

use crate::program::RuleKind;
use crate::rules::Rules;
use crate::state::{Flag, bits};
use crate::time::{Moment, Time};
use crate::{Cause, Sink};

pub(crate) struct Changes<'m> {
    /// The set of rules that have keys to judge again, and how many it has.
    pending: &'m mut [u64],
    count: usize,
    /// The latest reading or deadline that changed something, by the clock of the timeline with the index `origin`.
    pub cause: Moment,
    origin: Option<usize>,
    /// More readings of the same message and time are to come, so conditions are not yet judged again.
    pub is_deferring: bool,
    has_deferred: bool,
}

impl<'m> Changes<'m> {
    pub fn new(pending: &'m mut [u64]) -> Self {
        let cause = Moment { time: Time::both(0), wall: 0, hour: 0, uncertainty: 0, stretch: 0, is_degraded: false };
        Changes { pending, count: 0, cause, origin: None, is_deferring: false, has_deferred: false }
    }

    #[inline]
    pub fn are_pending(&self) -> bool {
        self.count > 0
    }

    pub fn set_cause(&mut self, cause: Moment, origin: Option<usize>) {
        let is_degraded = cause.is_degraded || (self.are_pending() && self.cause.is_degraded);
        (self.cause, self.origin) = (Moment { is_degraded, ..cause }, origin);
    }

    fn mark(&mut self, rule: usize) {
        self.count += usize::from(self.pending[rule / 64] >> (rule % 64) & 1 == 0);
        self.pending[rule / 64] |= 1 << (rule % 64);
    }

    /// Returns whether the rule was marked.
    fn take(&mut self, rule: usize) -> bool {
        let was_marked = self.pending[rule / 64] >> (rule % 64) & 1 == 1;
        self.pending[rule / 64] &= !(1 << (rule % 64));
        self.count -= usize::from(was_marked);
        was_marked
    }

    fn first(&self) -> Option<usize> {
        self.pending.iter().enumerate().find_map(|(word, &set)| Some(word * 64 + bits(set).next()?))
    }
}

impl Rules<'_> {
    /// The current reading is about to replace a value that rules read through `of`.
    pub fn note_shared_value(&mut self, column: usize, key: usize, moment: &Moment) {
        // After an outage, even the same value is news to a timer that waits for one.
        let is_awaited = core::mem::take(&mut self.values.columns[column].is_awaited).is_on();
        if is_awaited || self.values.current_differs(column, key) {
            let timeline = self.timeline_index(self.program.columns[column].stage.into(), key);
            self.changes.set_cause(*moment, Some(timeline));
            self.mark_readers(column, None);
        }
    }

    /// Has the rules that a column triggers judge one key again, or all.
    pub(super) fn mark_readers(&mut self, column: usize, key: Option<usize>) {
        let mut next = self.values.first_binding_of(column);
        while let Some(binding) = next {
            next = self.values.next_binding(&binding);
            let rule = usize::from(binding.rule);
            if !binding.triggers.is_on() {
                continue;
            }
            match key {
                // One that is being closed has no further say.
                Some(key) if self.keys[key].is_vacant() => continue,
                None => self.store.layouts[rule].is_all_pending = Flag::ON,
                Some(key) if self.open(rule, key) && !self.store.slot(rule, key).is_pending.is_on() => {
                    let after = core::mem::replace(&mut self.store.layouts[rule].first_pending, key as u32 + 1);
                    let slot = self.store.slot_mut(rule, key);
                    (slot.is_pending, slot.next_pending) = (Flag::ON, after);
                }
                Some(_) => continue,
            }
            self.changes.mark(rule);
        }
    }

    #[inline]
    pub fn settle(&mut self, sink: &mut dyn Sink) {
        if self.changes.are_pending() {
            self.settle_before(usize::MAX, sink);
        }
    }

    /// The last reading of a message has been matched.
    #[inline]
    pub fn settle_deferred(&mut self, sink: &mut dyn Sink) {
        if core::mem::take(&mut self.changes.has_deferred) {
            let deferred = self.store.layouts.iter().enumerate().filter(|(_, layout)| layout.is_all_pending.is_on());
            deferred.for_each(|(rule, _)| self.changes.mark(rule));
            self.settle(sink);
        }
    }

    /// A rule that only passes counts on cannot wait, since the readings to come are judged by it.
    fn can_wait(&self, rule: usize) -> bool {
        let settings = &self.program.rules[rule];
        matches!(settings.kind, RuleKind::When(_))
            && (settings.counters.len == 0 || !self.store.layouts[rule].needs_no_reading.is_on())
    }

    /// Settles the rules before this one. Returns whether there were any.
    pub fn settle_before(&mut self, end: usize, sink: &mut dyn Sink) -> bool {
        let mut has_worked = false;
        while let Some(rule) = self.changes.first().filter(|&rule| rule < end) {
            self.settle_rule(rule, None, sink);
            has_worked = true;
        }
        has_worked
    }

    /// Timers of one instant are one event. So if the next, of `rule`, is of the same instant as the last,
    /// only the rules up to that one are settled. Returns whether any were.
    #[inline]
    pub fn settle_for_timer(&mut self, rule: Option<usize>, sink: &mut dyn Sink) -> bool {
        self.changes.are_pending() && self.settle_before(rule.map_or(usize::MAX, |rule| rule + 1), sink)
    }

    /// Judges a rule's pending keys, but for one that has just been `judged` on a reading.
    pub fn settle_rule(&mut self, rule: usize, judged: Option<usize>, sink: &mut dyn Sink) {
        if !self.changes.take(rule) {
            return;
        }
        let cause = (self.changes.cause, self.changes.origin);
        if self.changes.is_deferring && self.can_wait(rule) {
            self.changes.has_deferred = true;
        } else if core::mem::take(&mut self.store.layouts[rule].is_all_pending).is_on() {
            for key in (0..self.keys.len).filter(|&key| Some(key) != judged) {
                let slot = self.store.slot(rule, key);
                if slot.is_heard.is_on() && !slot.is_pending.is_on() {
                    self.reconsider(rule, key, cause, sink);
                }
            }
        }
        while let Some(key) = (self.store.layouts[rule].first_pending as usize).checked_sub(1) {
            let slot = self.store.slot_mut(rule, key);
            slot.is_pending = Flag::OFF;
            self.store.layouts[rule].first_pending = slot.next_pending;
            if Some(key) != judged {
                self.reconsider(rule, key, cause, sink);
            }
        }
    }

    fn reconsider(&mut self, rule: usize, key: usize, (cause, origin): (Moment, Option<usize>), sink: &mut dyn Sink) {
        let settings = &self.program.rules[rule];
        let index = self.timeline_index(settings.stage.into(), key);
        let moment = if origin == Some(index) {
            cause
        } else {
            let happened = origin.map_or(cause.time.site, |origin| self.timelines[origin].without_lag(cause.time));
            let moment = self.timelines[index].at_site_time((happened, cause.time.site), cause.wall, &self.clock);
            // How close together two things were is all that a pattern's `within` asks.
            let uncertainty = if let RuleKind::Pattern(_) = settings.kind { cause.uncertainty } else { 0 };
            Moment { uncertainty, is_degraded: cause.is_degraded, ..moment }
        };
        self.visit((rule, key), (moment, Cause::Change), sink, |cx| cx.reconsider());
    }
}
