//! Runs the rules on a reading whose time is settled, and keeps their deadlines in order.

use crate::dispatch::{Dispatch, Origin};
use crate::keys::Keys;
use crate::program::{Program, RuleKind};
use crate::storage::{Arena, RuleStore, tournament};
use crate::timeline::{Gateway, Held, Moment};
use crate::visit::Visit;
use crate::{Cause, InputId, Micros, Sink, Values, condition};

/// The part of the engine that comes after reordering.
pub(crate) struct Rules<'m> {
    pub program: Program<'m>,
    pub gateway: Gateway,
    pub keys: Keys<'m>,
    pub store: RuleStore<'m>,
    pub dispatch: Dispatch<'m>,
    /// For each key, a tournament between its rules' deadlines, on its own timeline.
    deadlines: &'m mut [u64],
    deadline_words: usize,
    /// A shared value has changed, so the deadlines of any key may have moved.
    pub all_keys_moved: bool,
    pub tracing: bool,
}

impl<'m> Rules<'m> {
    pub fn carve(program: Program<'m>, arena: &mut Arena<'m>) -> Self {
        let deadline_words = tournament::words(program.rules.len());
        Rules {
            program,
            gateway: Gateway::START,
            keys: Keys::carve(&program, arena),
            store: RuleStore::carve(&program, arena),
            dispatch: Dispatch::carve(&program, arena),
            deadlines: arena.take(u64::from(program.limits.keys) * deadline_words as u64),
            deadline_words,
            all_keys_moved: false,
            tracing: false,
        }
    }

    /// Lets `work` act on one rule's state for a key, and schedules its next deadline.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn visit(
        &mut self,
        (rule_index, key): (usize, usize),
        (moment, cause): (Moment, Cause),
        sink: &mut dyn Sink,
        work: impl FnOnce(&mut Visit<'_, 'm>),
    ) {
        let mut visit = Visit {
            program: &self.program,
            rule: &self.program.rules[rule_index],
            rule_index,
            key,
            slot_index: self.store.slot_index(rule_index, key),
            store: &mut self.store,
            keys: &self.keys,
            gateway: &self.gateway,
            sink,
            moment,
            cause,
            tracing: self.tracing,
        };
        work(&mut visit);
        let deadline = visit.deadline();
        self.set_deadline(rule_index, key, deadline);
    }

    #[inline]
    pub fn set_deadline(&mut self, rule: usize, key: usize, deadline: Micros) {
        tournament::set_deadline(
            &mut self.deadlines[key * self.deadline_words..][..self.deadline_words],
            rule,
            deadline,
        );
    }

    #[inline]
    fn deadlines_of(&self, key: usize) -> &[u64] {
        &self.deadlines[key * self.deadline_words..][..self.deadline_words]
    }

    #[inline]
    pub fn next_deadline(&self, key: usize) -> Micros {
        tournament::earliest(self.deadlines_of(key))
    }

    /// `until` is how far the key's time is being moved on.
    pub fn expire_next(&mut self, key: usize, until: Micros, sink: &mut dyn Sink) {
        let Some(rule) = tournament::winner(self.deadlines_of(key)) else { return };
        let moment = self.keys[key].clock.at(self.next_deadline(key), &self.gateway);
        self.visit((rule, key), (moment, Cause::Deadline), sink, |visit| visit.expire(until));
    }

    /// Matches a reading in its turn, after the deadlines that come before it. Returns whether a deadline may have moved.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn see<'a>(&mut self, key: usize, reading: &Held, values: impl Values<'a>, sink: &mut dyn Sink) -> bool {
        // A queued reading may be the proof that a deadline is waiting for.
        let is_overdue = self.next_deadline(key) <= reading.moment.time && !reading.moment.queued.is_on();
        if is_overdue {
            self.expire_until(key, reading.moment.time, sink);
        }
        if reading.stamped.is_on() {
            self.keys.lane_mut(key, reading.input).0.matched = reading.moment.time;
        }
        let is_staged = self.stage(Origin::Reading(key, reading), values, sink);
        if is_staged {
            self.offer(key, reading, sink);
        }
        is_overdue || is_staged
    }

    #[inline(never)]
    fn expire_until(&mut self, key: usize, time: Micros, sink: &mut dyn Sink) {
        while self.next_deadline(key) <= time {
            self.expire_next(key, time, sink);
        }
    }

    #[inline(never)]
    fn offer(&mut self, key: usize, reading: &Held, sink: &mut dyn Sink) {
        self.visit_marked(key, 1 << reading.input, (reading.moment, Cause::Reading), sink, |visit, sees| match sees {
            true => visit.see(reading.novelty()),
            false => visit.seat().remember(reading.moment.label, false),
        });
    }

    pub fn see_late<'a>(
        &mut self,
        key: usize,
        input: InputId,
        moment: Moment,
        values: impl Values<'a>,
        sink: &mut dyn Sink,
    ) {
        self.stage(Origin::Aside(key, 1 << input), values, sink);
        self.visit_marked(key, 1 << input, (moment, Cause::LateReading), sink, |visit, sees| {
            if let (RuleKind::When(when), true) = (&visit.rule.kind, sees) {
                condition::see_late(visit, when);
            }
        });
    }

    /// Gives a key values that are not a reading, and has its conditions judged again.
    pub fn tell<'a>(&mut self, key: usize, values: impl Values<'a>, sink: &mut dyn Sink) {
        let moment = self.keys[key].clock.moment_of_change(&self.gateway, self.gateway.wall());
        self.stage(Origin::Aside(key, u64::MAX), values, sink);
        self.visit_marked(key, u64::MAX, (moment, Cause::Change), sink, |visit, sees| {
            let judges = sees && !visit.rule.sees_all && matches!(visit.rule.kind, RuleKind::When(_));
            visit.seat().remember(moment.label, judges);
            visit.seat().clear_at_hand();
            if judges {
                visit.reconsider();
            }
        });
    }

    /// Visits each rule that watches the key and has been given some of the staged values. `work` is
    /// told whether its conditions name one.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn visit_marked(
        &mut self,
        key: usize,
        inputs: u64,
        occasion: (Moment, Cause),
        sink: &mut dyn Sink,
        work: impl Fn(&mut Visit<'_, 'm>, bool),
    ) {
        for word in 0..self.dispatch.marks.len() {
            for (rule, sees) in self.dispatch.marks[word].take(word) {
                self.visit((rule, key), occasion, sink, |visit| {
                    if visit.rule.inputs & inputs != 0 && visit.open() {
                        work(visit, sees);
                    }
                    visit.seat().clear_at_hand();
                });
            }
            if self.dispatch.marks[word].shared != 0 {
                self.spread_change(word, occasion.0.label, sink);
            }
        }
    }

    /// Clears a key's alarm in one rule, and forgets all else that the rule knows of it.
    pub fn close(&mut self, rule: usize, key: usize, cause: Cause, sink: &mut dyn Sink) {
        let present = self.keys[key].clock.present(&self.gateway);
        self.visit((rule, key), (present, cause), sink, |visit| visit.close());
    }
}
