//! The next timer of each rule and key, in two orders.
//!
//! The site's clock fires them in order of time, then of rule, then of key. A stamped reading also fires
//! those of its own sensor that come before it, which is how time passes in an upload.

use super::{Micros, NEVER};
use crate::program::Program;
use crate::state::{Arena, tournament};

pub(crate) struct Timers<'m> {
    /// A tournament between the rules' earliest.
    of_rules: &'m mut [u64],
    /// For each rule, a tournament between its keys.
    by_rule: &'m mut [u64],
    key_words: usize,
    /// For each stage and key, a tournament between the rules, on the sensor's timeline.
    by_timeline: &'m mut [u64],
    rule_words: usize,
}

impl<'m> Timers<'m> {
    pub fn allocate(program: &Program<'_>, arena: &mut Arena<'m>) -> Self {
        let (rules, keys) = (program.rules.len(), program.limits.keys as usize);
        let (rule_words, key_words) = (tournament::words(rules), tournament::words(keys));
        Timers {
            of_rules: arena.take(rule_words as u64),
            by_rule: arena.take(rules as u64 * key_words as u64),
            key_words,
            by_timeline: arena.take(program.stages.len() as u64 * keys as u64 * rule_words as u64),
            rule_words,
        }
    }

    /// `due` is on the site's clock, and `by_stamps` on the sensor's timeline. Either may be [`NEVER`].
    #[inline]
    pub fn set(&mut self, (rule, key, timeline): (usize, usize, usize), due: Micros, by_stamps: Micros) {
        let keys = &mut self.by_rule[rule * self.key_words..][..self.key_words];
        tournament::set_deadline(keys, key, due);
        tournament::set_deadline(self.of_rules, rule, tournament::earliest(keys));
        let rules = &mut self.by_timeline[timeline * self.rule_words..][..self.rule_words];
        tournament::set_deadline(rules, rule, by_stamps);
    }

    #[inline]
    pub fn earliest(&self) -> Micros {
        tournament::earliest(self.of_rules)
    }

    /// The rule and key of the earliest.
    pub fn first(&self) -> Option<(usize, usize)> {
        let rule = tournament::winner(self.of_rules)?;
        Some((rule, tournament::winner(&self.by_rule[rule * self.key_words..][..self.key_words])?))
    }

    #[inline]
    fn of_timeline(&self, timeline: usize) -> &[u64] {
        &self.by_timeline[timeline * self.rule_words..][..self.rule_words]
    }

    /// The earliest on a timeline and its rule, if that is no later than `limit`.
    #[inline]
    pub fn first_on(&self, timeline: usize, limit: Micros) -> Option<(Micros, usize)> {
        let rules = self.of_timeline(timeline);
        let earliest = tournament::earliest(rules);
        if earliest > limit || earliest == NEVER { None } else { Some((earliest, tournament::winner(rules)?)) }
    }

    /// One rule's on a timeline.
    pub fn by_stamps(&self, timeline: usize, rule: usize) -> Option<Micros> {
        Some(tournament::deadline(self.of_timeline(timeline), rule)).filter(|&time| time != NEVER)
    }
}
