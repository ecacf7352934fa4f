//! What an outage leaves in doubt. Stamped readings that the broker keeps leave nothing.

use crate::program::{CountFor, Origin, RuleKind};
use crate::rules::Rules;
use crate::state::Flag;
use crate::time::NEVER;
use crate::{InputId, glob};

/// Sets of inputs, through which a sensor's readings of an outage are not to be had as they were.
#[derive(Clone, Copy, Default)]
struct Doubts {
    lost: u64,
    unstamped: u64,
}

impl Rules<'_> {
    fn doubts(&self, key: usize) -> Doubts {
        let mut doubts = Doubts::default();
        for input in 0..self.program.inputs.len() as InputId {
            let source = self.keys.source(key, input);
            doubts.lost |= u64::from(source.is_lossy.is_on()) << input;
            doubts.unstamped |= u64::from(source.is_unstamped.is_on()) << input;
        }
        doubts
    }

    /// Marks the slots that the outage may mislead. With `is_all_lost`, the broker has kept nothing.
    pub fn enter_outage(&mut self, is_all_lost: bool) {
        let program = self.program;
        self.clock.outage.number = self.clock.outage.number.wrapping_add(1);
        for key in 0..self.keys.len {
            for input in (0..program.inputs.len() as InputId).filter(|_| is_all_lost) {
                if self.keys.source(key, input).is_used.is_on() {
                    self.keys.source_mut(key, input).0.is_lossy = Flag::ON;
                }
            }
            let Doubts { lost, unstamped } = self.doubts(key);
            for (index, rule) in program.rules.iter().enumerate() {
                let is_silence = matches!(rule.kind, RuleKind::Silence(_));
                let is_read = !self.store.layouts[index].needs_no_reading.is_on();
                if is_silence || (is_read && rule.inputs & (lost | unstamped) != 0) {
                    self.put_in_doubt(index, key, !is_silence && rule.inputs & lost != 0);
                }
            }
        }
        for (index, column) in program.columns.iter().enumerate() {
            let Origin::Sensor(name) = column.origin else { continue };
            let Doubts { lost, unstamped } =
                self.keys.find(program.str(name)).map_or(Doubts::default(), |key| self.doubts(key));
            let mut next = self.values.first_binding_of(index).filter(|_| lost | unstamped != 0);
            while let Some(binding) = next {
                let rule = usize::from(binding.rule);
                // A rule with no readings of its own waits for that sensor's.
                let waits = lost != 0 && self.store.layouts[rule].needs_no_reading.is_on();
                (0..self.keys.len).for_each(|key| self.put_in_doubt(rule, key, waits));
                if waits && matches!(program.rules[rule].kind, RuleKind::When(_)) {
                    self.values.columns[index].is_awaited = Flag::ON;
                }
                next = self.values.next_binding(&binding);
            }
        }
        // Rules come after those that they count, so the doubt goes all the way down.
        for counted in 0..program.rules.len() {
            self.for_each_counting(counted, |rules, rule, key, is_unsure| {
                if is_unsure {
                    rules.put_in_doubt(rule, key, rules.store.layouts[rule].needs_no_reading.is_on());
                }
            });
        }
    }

    /// Visits the slots of the rules that count this one's alarms, and says whether lost readings may have changed the count.
    fn for_each_counting(&mut self, counted: usize, mut each: impl FnMut(&mut Self, usize, usize, bool)) {
        let program = self.program;
        for counter in program.rules[counted].counters.of(program.counters) {
            let is_stale = |rules: &Self, key| rules.store.slot(counted, key).is_stale.is_on();
            let is_counted = |key| glob::matches(program.str(counter.keys), self.keys.name(key));
            let has_stale = (0..self.keys.len).any(|key| is_stale(self, key) && is_counted(key));
            let mut next = self.values.first_binding_of(counter.column as usize);
            while let Some(binding) = next {
                for key in 0..self.keys.len {
                    let is_unsure = match counter.target {
                        CountFor::Site => has_stale,
                        CountFor::OwnKey => is_stale(self, key),
                        CountFor::Key(name) => has_stale && program.str(name) == self.keys.name(key),
                    };
                    each(self, binding.rule.into(), key, is_unsure);
                }
                next = self.values.next_binding(&binding);
            }
        }
    }

    /// A slot has had a reading since the outage. With the rule's last, its counts are sure again.
    #[cold]
    pub fn end_doubt(&mut self, rule: usize, key: usize) {
        self.store.slot_mut(rule, key).is_stale = Flag::OFF;
        let mut others = (key..self.keys.len).chain(0..key);
        if self.program.rules[rule].counters.len > 0 && !others.any(|key| self.store.slot(rule, key).is_stale.is_on()) {
            self.for_each_counting(rule, |rules, rule, key, _| {
                if rules.store.layouts[rule].needs_no_reading.is_on() && rules.store.slot(rule, key).is_stale.is_on() {
                    rules.end_doubt(rule, key);
                    rules.schedule(rule, key);
                }
            });
        }
    }

    fn put_in_doubt(&mut self, rule: usize, key: usize, waits_for_reading: bool) {
        if self.store.slot(rule, key).is_watched.is_on() {
            let slot = self.store.slot_mut(rule, key);
            slot.degraded_until = NEVER;
            slot.is_stale = (slot.is_stale.is_on() || waits_for_reading).into();
        }
    }

    pub fn leave_outage(&mut self) {
        self.clock.reconnect();
        for rule in 0..self.program.rules.len() {
            for key in 0..self.keys.len {
                if self.store.slot(rule, key).degraded_until == NEVER {
                    self.store.slot_mut(rule, key).degraded_until = self.clock.now - 1;
                }
            }
        }
    }
}
