//! Which stages and rules a reading concerns, before it is matched.

use super::Rules;
use crate::program::{Column, Origin};
use crate::state::bits;
use crate::time::Placed;
use crate::{InputId, Values};

/// A set of rules in one word, so it may seem to have some that it has not.
#[derive(Clone, Copy)]
pub(crate) struct RuleHashes(u64);

impl RuleHashes {
    pub fn of(rule: usize) -> RuleHashes {
        RuleHashes(1 << (rule % 64))
    }

    pub fn meets(self, other: RuleHashes) -> bool {
        self.0 & other.0 != 0
    }
}

/// The sets of stages that have a use for a reading.
#[derive(Clone, Copy, Default)]
pub(crate) struct Audience {
    pub all: u64,
    /// Those in which it has a rule judged, and is not only kept.
    pub judging: u64,
}

impl Rules<'_> {
    #[inline]
    pub(super) fn fills(&self, column: &Column, input: InputId, key: impl FnOnce(&str) -> bool) -> bool {
        match column.origin {
            Origin::Readings(inputs) => inputs >> input & 1 == 1,
            Origin::Sensor(name) => key(self.program.str(name)),
            _ => false,
        }
    }

    pub fn audience<'a>(&self, input: InputId, key: &str, values: impl Values<'a>) -> Audience {
        let (program, mut audience) = (&self.program, Audience::default());
        let mut add = |rule: usize, is_judged: bool, is_for_all_keys: bool| {
            let rule = &program.rules[rule];
            let stage = 1 << rule.stage;
            if audience.judging & stage == 0 && (is_for_all_keys || rule.watches(program, key)) {
                audience.all |= stage;
                audience.judging |= if is_judged { stage } else { 0 };
            }
        };
        for (field, _) in values {
            let first = self.values.first_column_of(field);
            for index in core::iter::successors(first, |&index| self.values.next_column_of_field(index)) {
                if self.fills(&program.columns[index], input, |name| name == key) {
                    for binding in self.values.bindings_of(index) {
                        let is_shared = binding.is_site_wide();
                        add(binding.rule.into(), is_shared || binding.triggers.is_on(), is_shared);
                    }
                }
            }
        }
        for (index, &set) in self.seeing_all.iter().enumerate() {
            for rule in bits(set).map(|bit| index % self.triggered.len() * 64 + bit) {
                if program.rules[rule].inputs >> input & 1 == 1 {
                    add(rule, true, false);
                }
            }
        }
        audience
    }

    /// The rules of a stage that read a reading's values as the sensor's own.
    pub fn readers<'a>(&self, stage: usize, input: InputId, values: impl Values<'a>) -> RuleHashes {
        let words = self.triggered.len();
        let mut set = self.seeing_all[stage * words..][..words].iter().fold(0, |set, word| set | word);
        for (field, _) in values {
            let first = self.values.first_column_of(field);
            for index in core::iter::successors(first, |&index| self.values.next_column_of_field(index)) {
                let column = &self.program.columns[index];
                if usize::from(column.stage) == stage && self.fills(column, input, |_| false) {
                    self.values.bindings_of(index).for_each(|binding| set |= RuleHashes::of(binding.rule.into()).0);
                }
            }
        }
        RuleHashes(set)
    }

    /// Those, and the rules whose timers its stamp fires.
    pub fn concerned<'a>(&self, stage: usize, key: usize, reading: &Placed, values: impl Values<'a>) -> RuleHashes {
        let (timeline, limit) = (self.timeline_index(stage, key), reading.time + self.own_delay(stage, reading.input));
        let mut rules = self.readers(stage, reading.input, values);
        if self.timers.first_on(timeline, limit).is_some() {
            for rule in 0..self.program.rules.len() {
                if self.timers.by_stamps(timeline, rule).is_some_and(|time| time <= limit) {
                    rules.0 |= RuleHashes::of(rule).0;
                }
            }
        }
        rules
    }
}
