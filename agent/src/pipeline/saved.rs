//! A pipeline's state as bytes. A restart and a reload both go through them.

use std::cell::Cell;
use std::sync::Arc;

use edgecep_core::Record;
use edgecep_core::program::RuleId;

use super::counts::AlarmCounts;
use super::{Matcher, Memory, Output, Pipeline, RuleCounts};
use crate::compile::Rulebook;

impl Pipeline {
    pub fn memory(&self) -> &Memory {
        &self.periphery.memory
    }

    /// Lends the engine's state in pieces: one for the whole, then one for each key.
    pub fn save_engine(&self, mut write: impl FnMut(&[u8])) {
        let mut piece = Vec::new();
        self.engine().snapshot(|record| {
            if record.begins_key() {
                write(&piece);
                piece.clear();
            }
            // Appending to a vector cannot fail.
            let _ = postcard::to_io(&record, &mut piece);
        });
        write(&piece);
    }

    /// Takes up saved state, in a pipeline that is new. Pieces may be lacking. Returns whether all could be read.
    pub fn restore(&mut self, memory: Memory, pieces: &[&[u8]], output: &mut dyn Output) -> bool {
        self.periphery.memory = memory;
        let is_whole = &Cell::new(true);
        let records = pieces.iter().flat_map(|&(mut rest)| {
            std::iter::from_fn(move || {
                let read = postcard::take_from_bytes::<Record<'_>>(rest);
                let (record, after) = read.inspect_err(|_| is_whole.set(is_whole.get() && rest.is_empty())).ok()?;
                rest = after;
                Some(record)
            })
        });
        let mut fields = vec![None; pieces.first().map_or(0, |whole| whole.len())];
        self.with_engine(output, |engine, relay| engine.restore(records, &mut fields, relay));

        let (book, mut counts) = (self.book().clone(), AlarmCounts::default());
        if !book.compiled.counters.is_empty() {
            self.engine().alarms().for_each(|(rule, key)| counts.count(&book.compiled.counters, rule, key, true, true));
        }
        counts.forget_changes();
        self.periphery.alarm_counts = counts;
        self.doubt_calendars();
        self.choose_pace();
        is_whole.get()
    }

    /// Changes the rules. Those that are the same keep their state, and the others' alarms are cleared.
    pub fn reconfigure(&mut self, book: Arc<Rulebook>, output: &mut dyn Output) -> anyhow::Result<()> {
        let matcher = Matcher::build(book.clone())?;
        let new_index: foldhash::HashMap<u64, usize> =
            book.program().rules.iter().enumerate().map(|(index, rule)| (rule.fingerprint, index)).collect();
        let old_book = self.book().clone();
        let successors = || old_book.program().rules.iter().map(|rule| new_index.get(&rule.fingerprint).copied());
        let retired: Vec<RuleId> =
            (0..).zip(successors()).filter(|(_, successor)| successor.is_none()).map(|(rule, _)| rule).collect();
        // One rule's clearing can raise another's alarm, even in a rule already retired, so twice.
        for _ in 0..2 {
            self.with_engine(output, |engine, relay| retired.iter().for_each(|&rule| engine.retire(rule, relay)));
            self.pass_on_counts(output);
        }
        self.with_engine(output, |engine, relay| engine.shrink_to(&book.config.limits, relay));
        self.flush_notices(self.now(), output);

        let mut rule_counts = vec![RuleCounts::default(); book.config.rules.len()];
        successors()
            .zip(self.rule_counts())
            .for_each(|(successor, counts)| successor.into_iter().for_each(|index| rule_counts[index] = counts));
        let mut pieces = Vec::new();
        self.save_engine(|piece| pieces.push(piece.to_vec()));
        (self.matcher, self.periphery.rule_counts) = (matcher, rule_counts);
        let memory = std::mem::take(&mut self.periphery.memory);
        self.restore(memory, &pieces.iter().map(Vec::as_slice).collect::<Vec<_>>(), output);
        self.prime(output);
        Ok(())
    }
}
