//! How sensors come and go: admitted, named by the rules, displaced and forgotten.

use bytemuck::Zeroable;

use super::Engine;
use crate::program::{CountFor, Limits, RuleKind};
use crate::rules::silence;
use crate::state::{Flag, Key, tournament};
use crate::time::{NEVER, Timeline};
use crate::{Cause, InputId, Loss, LossKind, Micros, Sink};

impl Engine<'_> {
    pub(super) fn admit(&mut self, name: &str, sink: &mut dyn Sink) -> Option<usize> {
        let (keys, listened) = (&mut self.rules.keys, self.rules.clock.listened());
        let place = match name.len() > keys.name_bytes {
            true => Err(LossKind::KeyTooLong),
            false if keys.is_full() || keys.vacancies > 0 => keys.weakest(listened).ok_or(LossKind::KeyRefused),
            false => Ok(keys.len),
        };
        let key = place.map_err(|kind| sink.loss(Loss { key: name, kind })).ok()?;
        if key < self.rules.keys.len && !self.rules.keys[key].is_vacant() {
            self.displace(key, sink);
        }
        let record = self.rules.keys.newcomer(listened);
        self.put_key(key, name, record, sink);
        Some(key)
    }

    pub(crate) fn put_key(&mut self, key: usize, name: &str, record: Key, sink: &mut dyn Sink) {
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

    fn displace(&mut self, key: usize, sink: &mut dyn Sink) {
        self.close_key(key, Cause::Displaced, sink);
        sink.loss(Loss { key: self.rules.keys.name(key), kind: LossKind::KeyDisplaced });
    }

    /// Clears a key's alarms, and leaves its record vacant.
    fn close_key(&mut self, key: usize, cause: Cause, sink: &mut dyn Sink) {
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

    /// Gives up the keys for which an engine with these limits would have no room, and clears their alarms.
    pub fn shrink_to(&mut self, limits: &Limits, sink: &mut dyn Sink) {
        for key in 0..self.rules.keys.len {
            let fits =
                key < limits.keys as usize && self.rules.keys.name_as_bytes(key).len() <= limits.key_bytes.into();
            if !fits && !self.rules.keys[key].is_vacant() {
                self.displace(key, sink);
            }
        }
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
