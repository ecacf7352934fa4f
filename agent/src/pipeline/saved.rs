//! A pipeline's state as bytes. A restart and a reload both go through them.

use std::cell::Cell;
use std::sync::Arc;

use edgecep_core::snapshot::Record;

use super::{Matcher, Memory, Output, Pipeline, RuleCounts};
use crate::compile::Rulebook;

impl Pipeline {
    pub fn memory(&self) -> &Memory {
        &self.state.memory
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
    pub fn restore(&mut self, memory: Memory, pieces: &[Vec<u8>], output: &mut dyn Output) -> bool {
        self.state.memory = memory;
        let is_whole = Cell::new(true);
        self.restore_engine(pieces, records(pieces, &is_whole), output);
        is_whole.get()
    }

    fn restore_engine<'a>(
        &mut self,
        pieces: &[Vec<u8>],
        records: impl Iterator<Item = Record<'a>>,
        output: &mut dyn Output,
    ) {
        // Each field has a record in the first piece.
        let mut fields = vec![None; pieces.first().map_or(0, Vec::len)];
        self.with_engine(output, |engine, sink| engine.restore(records, &mut fields, sink));
    }

    /// Changes the rules. Those that are the same keep their state, and the others' alarms are cleared.
    pub fn reconfigure(&mut self, book: Arc<Rulebook>, output: &mut dyn Output) -> anyhow::Result<()> {
        let (matcher, old_book) = (Matcher::build(book.clone())?, self.book().clone());
        let (old, new) = (old_book.program(), book.program());
        let new_index: foldhash::HashMap<u64, usize> =
            new.rules.iter().enumerate().map(|(index, rule)| (rule.fingerprint, index)).collect();
        let successors: Vec<_> = old.rules.iter().map(|rule| new_index.get(&rule.fingerprint).copied()).collect();
        let kept = old
            .rules
            .iter()
            .zip(&successors)
            .filter_map(|(rule, successor)| Some((rule.stage, new.rules[(*successor)?].stage)));
        let moves = std::collections::BTreeSet::from_iter(kept);
        self.with_engine(output, |engine, sink| {
            if old.stages != new.stages || moves.iter().any(|(from, to)| from != to) {
                engine.release_held(sink);
            }
            engine.retire(|rule| successors[usize::from(rule)].is_none(), sink);
            engine.shrink_to(&book.config.limits, sink);
        });
        self.flush_notices(self.now(), output);

        let mut rule_counts = vec![RuleCounts::default(); new.rules.len()];
        for (successor, counts) in successors.iter().zip(self.rule_counts()) {
            if let Some(index) = *successor {
                rule_counts[index] = counts;
            }
        }
        let mut pieces = Vec::new();
        self.save_engine(|piece| pieces.push(piece.to_vec()));
        (self.matcher, self.state.rule_counts) = (matcher, rule_counts);
        let is_whole = Cell::new(true);
        // A stage goes on waiting for as long as its rules did.
        let records = records(&pieces, &is_whole).flat_map(|record| {
            let delays = moves.iter().filter_map(move |&(from, to)| match record {
                Record::StageDelay(stage, delay) if stage == from => Some(Record::StageDelay(to, delay)),
                _ => None,
            });
            delays.chain(Some(record).filter(|record| !matches!(record, Record::StageDelay(..))))
        });
        self.restore_engine(&pieces, records, output);
        self.advance(self.now(), output);
        Ok(())
    }
}

fn records<'a>(pieces: &'a [Vec<u8>], is_whole: &'a Cell<bool>) -> impl Iterator<Item = Record<'a>> {
    pieces.iter().map(Vec::as_slice).flat_map(move |mut rest| {
        std::iter::from_fn(move || {
            let read = postcard::take_from_bytes::<Record<'_>>(rest);
            let (record, after) = read.inspect_err(|_| is_whole.set(is_whole.get() && rest.is_empty())).ok()?;
            rest = after;
            Some(record)
        })
    })
}
