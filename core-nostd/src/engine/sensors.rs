//! How sensors come and go: admitted, named by the rules, and forgotten.

use bytemuck::Zeroable;

use super::Engine;
use super::displacement::Admission;
use crate::program::{CountFor, RuleKind};
use crate::rules::silence;
use crate::state::{Flag, Key, tournament};
use crate::time::{NEVER, Timeline};
use crate::{Cause, InputId, Loss, LossKind, Micros, Sink};

impl Engine<'_> {
    pub(super) fn admit(&mut self, name: &str, sink: &mut dyn Sink) -> Option<usize> {
        let admission = match name.len() > self.rules.keys.name_bytes {
            true => Err(LossKind::KeyTooLong),
            false => self.make_way_for(name, sink).ok_or(LossKind::KeyRefused),
        };
        let Admission { key, is_steady, is_back } =
            admission.map_err(|kind| sink.loss(Loss { key: name, kind })).ok()?;
        let record = self.rules.keys.newcomer(self.rules.clock.listened(), is_steady);
        self.put_key(key, name, record, sink);
        for rule in (0..self.rules.program.rules.len()).filter(|_| is_back) {
            self.rules.open(rule, key);
            self.rules.store.slot_mut(rule, key).degrade_until(self.rules.clock.now);
        }
        Some(key)
    }

    pub(crate) fn put_key(&mut self, key: usize, name: &str, mut record: Key, sink: &mut dyn Sink) {
        // What the configuration names is never taken for a stray.
        record.one_off *= u64::from(record.is_vacant() || !self.rules.program.names_key(name));
        self.rules.keys.put(key, name, record);
        self.rules.prepare_key_values(key, sink);
    }

    /// The key has come through an input for the first time.
    #[cold]
    pub(crate) fn begin_source(&mut self, key: usize, input: InputId) {
        let forget_after = self.rules.program.inputs[usize::from(input)].forget_after;
        let (source, record) = self.rules.keys.source_mut(key, input);
        source.is_used = Flag::ON;
        record.forget_after = record.forget_after.max(if forget_after == 0 { NEVER } else { forget_after });
        let due = self.when_forgotten(key);
        tournament::set_deadline(self.forgetting, key, due);
    }

    fn when_forgotten(&self, key: usize) -> Micros {
        match self.rules.keys[key] {
            Key { forget_after: 0 | NEVER, .. } | Key { is_pinned: Flag::ON, .. } => NEVER,
            _ if self.has_ended => NEVER,
            Key { forget_after, last_heard, .. } => self.rules.clock.when_listened(last_heard + forget_after),
        }
    }

    pub(super) fn forget_next(&mut self, sink: &mut dyn Sink) {
        let Some(key) = tournament::winner(self.forgetting) else { return };
        match self.when_forgotten(key) {
            due if due <= self.rules.clock.watermark => self.close_key(key, Cause::Forgotten, sink),
            due => tournament::set_deadline(self.forgetting, key, due),
        }
    }

    /// Ends a key's alarms, and leaves its record vacant.
    pub(super) fn close_key(&mut self, key: usize, cause: Cause, sink: &mut dyn Sink) {
        self.release_key(key, sink);
        self.rules.keys.vacate(key);
        tournament::set_deadline(self.forgetting, key, NEVER);
        for rule in 0..self.rules.program.rules.len() {
            if self.rules.store.slot(rule, key).is_opened.is_on() {
                self.rules.visit_now((rule, key), cause, sink, |cx| cx.close());
            }
        }
        for stage in 0..self.rules.stages.len() {
            self.rules.timelines[self.rules.timeline_index(stage, key)] = Timeline::zeroed();
        }
        self.rules.settle(sink);
    }

    /// Admits the keys that rules expect or keep a count for, as steady ones. All but those of `when` rules stay for good.
    pub(crate) fn admit_named_keys(&mut self, sink: &mut dyn Sink) {
        if core::mem::replace(&mut self.has_named_keys, true) {
            return;
        }
        let program = self.rules.program;
        let expected = program.rules.iter().flat_map(|rule| {
            rule.expects.of(program.names).iter().map(|&name| (name, matches!(rule.kind, RuleKind::Silence(_))))
        });
        let counting = program.counters.iter().filter_map(|counter| match counter.target {
            CountFor::Key(name) => Some((name, true)),
            CountFor::Site | CountFor::OwnKey => None,
        });
        for (name, stays) in expected.chain(counting).map(|(name, stays)| (program.str(name), stays)) {
            let Some(key) = self.rules.keys.find(name).or_else(|| self.admit(name, sink)) else { continue };
            self.rules.keys.hear(key, self.rules.keys[key].last_heard);
            let record = &mut self.rules.keys[key];
            // One that has no input of its own could never come back.
            record.is_pinned = (record.is_pinned.is_on() || stays || record.forget_after == 0).into();
        }
    }

    /// Has each rule watch the keys that it expects.
    pub(super) fn watch_named_keys(&mut self, sink: &mut dyn Sink) {
        let program = self.rules.program;
        for (index, rule) in program.rules.iter().enumerate() {
            self.rules.settle_before(index + 1, sink);
            for &name in rule.expects.of(program.names) {
                let Some(key) = self.rules.keys.find(program.str(name)) else { continue };
                let stage = rule.stage.into();
                let start = self.rules.present(stage, key).later_by(self.rules.shared_delay(stage, key));
                self.rules.visit((index, key), (start, Cause::Change), sink, |cx| match rule.kind {
                    _ if !cx.open() => {}
                    RuleKind::Silence(_) => silence::presume(cx),
                    RuleKind::When(_) if !cx.slot().is_heard.is_on() => cx.reconsider(),
                    _ => cx.slot().is_heard = Flag::ON,
                });
            }
        }
    }
}
