//! Runs the rules on a reading whose time is settled, and keeps their deadlines in order.

use crate::dispatch::{Dispatch, Origin};
use crate::keys::Keys;
use crate::pattern::bits;
use crate::program::{Program, RuleKind};
use crate::storage::{Arena, RuleStore, tournament};
use crate::time::NEVER;
use crate::timeline::{Gateway, Held, Moment, Novelty};
use crate::visit::Visit;
use crate::{Cause, InputId, Loss, Micros, Sink, Values, condition};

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

    /// Lets `work` act on one rule's state for a key, and schedules the deadline that it returns.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn visit(
        &mut self,
        (rule_index, key): (usize, usize),
        (moment, cause): (Moment, Cause),
        sink: &mut dyn Sink,
        work: impl FnOnce(&mut Visit<'_, 'm>) -> Micros,
    ) {
        let deadline = work(&mut Visit {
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
        });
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

    pub fn expire_next(&mut self, key: usize, sink: &mut dyn Sink) {
        let Some(rule) = tournament::winner(self.deadlines_of(key)) else { return };
        let moment = self.keys[key].clock.at(self.next_deadline(key), &self.gateway);
        self.visit((rule, key), (moment, Cause::Deadline), sink, |visit| visit.expire());
    }

    /// Matches a reading in its turn, after the deadlines that come before it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn see<'a>(&mut self, key: usize, reading: &Held, values: impl Values<'a>, sink: &mut dyn Sink) {
        // A queued reading may be the proof that a deadline is waiting for.
        while self.next_deadline(key) <= reading.moment.time && !reading.moment.queued.is_on() {
            self.expire_next(key, sink);
        }
        if reading.stamped.is_on() {
            self.keys.lane_mut(key, reading.input).0.matched = reading.moment.time;
        }
        let novelty = reading.novelty();
        let inputs = 1 << reading.input;
        self.stage(Some(key), inputs, novelty != Novelty::Outdated, values, sink);
        self.offer(key, inputs, (reading.moment, Cause::Reading), sink, |visit, sees| {
            if sees {
                return visit.see(novelty);
            }
            visit.remember(false);
            visit.deadline()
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
        self.stage(Some(key), 1 << input, false, values, sink);
        self.offer(key, 1 << input, (moment, Cause::LateReading), sink, |visit, sees| match &visit.rule.kind {
            RuleKind::When(when) if sees => condition::see_late(visit, when),
            _ => visit.deadline(),
        });
    }

    /// Gives a key values that are not a reading, and has its conditions judged again.
    pub fn tell<'a>(&mut self, key: usize, values: impl Values<'a>, sink: &mut dyn Sink) {
        let moment = self.keys[key].clock.moment_of_change(&self.gateway, self.gateway.wall());
        self.stage(Some(key), u64::MAX, false, values, sink);
        self.offer(key, u64::MAX, (moment, Cause::Change), sink, |visit, sees| {
            let judges = sees && !visit.rule.sees_all && matches!(visit.rule.kind, RuleKind::When(_));
            visit.remember(judges);
            visit.clear_at_hand();
            if judges { visit.reconsider() } else { visit.deadline() }
        });
    }

    pub fn share<'a>(&mut self, values: impl Values<'a>, sink: &mut dyn Sink) {
        self.stage(None, 0, true, values, sink);
        (0..self.dispatch.marks.len()).for_each(|word| self.spread_change(word, self.gateway.wall(), sink));
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn stage<'a>(
        &mut self,
        key: Option<usize>,
        inputs: u64,
        shares: bool,
        values: impl Values<'a>,
        sink: &mut dyn Sink,
    ) {
        let keys = &self.keys;
        let origin = Origin { inputs, name: shares.then(|| key.map_or(&[][..], |key| keys.name_as_bytes(key))) };
        let report = |kind| sink.loss(Loss { key: key.map_or("", |key| keys.name(key)), kind });
        self.dispatch.stage(&self.program, &mut self.store, origin, values, report);
    }

    /// Has every key judged again by each of 64 rules whose shared values changed.
    #[cold]
    fn spread_change(&mut self, word: usize, label: Micros, sink: &mut dyn Sink) {
        for rule in bits(core::mem::take(&mut self.dispatch.marks[word].shared)).map(|bit| word * 64 + bit) {
            self.store.words[self.store.rooms[rule].shared()] = label as u64;
            self.all_keys_moved = true;
            for key in 0..self.keys.len {
                if self.store.slots[self.store.slot_index(rule, key)].state.heard.is_on() {
                    let moment = self.keys[key].clock.moment_of_change(&self.gateway, label);
                    self.visit((rule, key), (moment, Cause::Change), sink, |visit| visit.reconsider());
                }
            }
        }
    }

    /// Visits each rule that the staged reading concerns. `work` is told whether the rule sees it, or only
    /// keeps one of its fields to show in alerts.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn offer(
        &mut self,
        key: usize,
        inputs: u64,
        occasion: (Moment, Cause),
        sink: &mut dyn Sink,
        work: impl Fn(&mut Visit<'_, 'm>, bool) -> Micros,
    ) {
        for word in 0..self.dispatch.marks.len() {
            let (concerned, seeing) = self.dispatch.marks[word].take();
            for bit in bits(concerned) {
                self.visit((word * 64 + bit, key), occasion, sink, |visit| {
                    let deadline = if visit.rule.inputs & inputs != 0 && visit.open() {
                        work(visit, seeing >> bit & 1 == 1)
                    } else {
                        visit.deadline()
                    };
                    visit.clear_at_hand();
                    deadline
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
        self.visit((rule, key), (present, cause), sink, |visit| {
            visit.close();
            NEVER
        });
    }
}
