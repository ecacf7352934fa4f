//! A pipeline's state as bytes. A restart and a reload both go through them.

use std::collections::BTreeSet;
use std::sync::Arc;

use edgecep_core::FieldId;
use edgecep_core::program::StageId;
use edgecep_core::snapshot::{Record, Restoring};

use super::{Matcher, Memory, Output, Pipeline, RuleCounts};
use crate::alert::Notice;
use crate::compile::Rulebook;

/// A key's state that is longer than this goes on in another piece.
const PIECE_BYTES: usize = 32 << 10;

/// Is given the pieces of an engine's state in order, and nothing where some are lost.
pub type TakePiece<'a> = &'a mut dyn FnMut(Option<&[u8]>);

/// Keeps an engine's state while the engine is replaced, so that two are never in memory together.
pub trait Spool {
    fn push(&mut self, piece: &[u8]);
    fn drain(&mut self, take: TakePiece<'_>);
}

impl Spool for Vec<Vec<u8>> {
    fn push(&mut self, piece: &[u8]) {
        Vec::push(self, piece.to_vec());
    }

    fn drain(&mut self, take: TakePiece<'_>) {
        std::mem::take(self).into_iter().for_each(|piece| take(Some(&piece)));
    }
}

impl Pipeline {
    pub fn memory(&self) -> &Memory {
        &self.state.memory
    }

    /// Lends the engine's state in pieces. Each key begins a new one, so that damage costs few.
    pub fn save_engine(&self, mut write: impl FnMut(&[u8])) {
        let mut piece = Vec::new();
        self.engine().snapshot(|record| {
            if record.begins_key() || piece.len() >= PIECE_BYTES {
                write(&piece);
                piece.clear();
            }
            // Appending to a vector cannot fail.
            let _ = postcard::to_io(&record, &mut piece);
        });
        write(&piece);
    }

    /// Takes up saved state, in a pipeline that is new. Returns whether all could be read.
    pub fn restore(&mut self, memory: Memory, pieces: impl FnOnce(TakePiece<'_>), output: &mut dyn Output) -> bool {
        self.state.memory = memory;
        self.restore_engine(pieces, None, output)
    }

    /// `moves` are the stages that rules have gone from and to.
    fn restore_engine(
        &mut self,
        pieces: impl FnOnce(TakePiece<'_>),
        moves: Option<&BTreeSet<(StageId, StageId)>>,
        output: &mut dyn Output,
    ) -> bool {
        let (mut fields, mut is_whole) = (vec![None; FieldId::MAX.into()], true);
        self.with_engine(output, |engine, sink| {
            let mut at = Restoring::new(&mut fields);
            pieces(&mut |piece| {
                let mut rest = piece.unwrap_or_default();
                let records = std::iter::from_fn(|| {
                    let (record, after) = postcard::take_from_bytes::<Record<'_>>(rest).ok()?;
                    rest = after;
                    Some(record)
                });
                // A stage goes on waiting for as long as its rules did.
                let records = records.flat_map(|record| {
                    let moved = match record {
                        Record::StageDelay(stage, delay) => {
                            moves.map(|moves| (moves.range((stage, 0)..=(stage, StageId::MAX)), delay))
                        }
                        _ => None,
                    };
                    let as_it_is = moved.is_none().then_some(record);
                    moved
                        .into_iter()
                        .flat_map(|(moves, delay)| moves.map(move |&(_, to)| Record::StageDelay(to, delay)))
                        .chain(as_it_is)
                });
                engine.restore(&mut at, records, sink);
                if piece.is_none() || !rest.is_empty() {
                    engine.restore_gap(&mut at, sink);
                    is_whole = false;
                }
            });
            engine.end_restore(at, sink);
        });
        is_whole
    }

    /// Fails if the system has no memory for other rules, beyond what the present ones give back.
    pub fn check_room_for(&self, book: &Rulebook) -> anyhow::Result<()> {
        super::reserve(book.memory.engine_bytes.saturating_sub(self.book().memory.engine_bytes).max(1)).map(drop)
    }

    /// Changes the rules. Those that are the same keep their state, and the others' alarms are cleared.
    pub fn reconfigure(
        &mut self,
        book: Arc<Rulebook>,
        spool: &mut dyn Spool,
        output: &mut dyn Output,
    ) -> anyhow::Result<()> {
        self.check_room_for(&book)?;
        let (idle, old_book) = (Matcher::idle(book.clone())?, self.book().clone());
        let (old, new) = (old_book.program(), book.program());
        let new_index: foldhash::HashMap<u64, usize> =
            new.rules.iter().enumerate().map(|(index, rule)| (rule.fingerprint, index)).collect();
        let successors: Vec<_> = old.rules.iter().map(|rule| new_index.get(&rule.fingerprint).copied()).collect();
        let kept = old
            .rules
            .iter()
            .zip(&successors)
            .filter_map(|(rule, successor)| Some((rule.stage, new.rules[(*successor)?].stage)));
        let moves = BTreeSet::from_iter(kept);
        self.with_engine(output, |engine, sink| {
            if old.stages != new.stages || moves.iter().any(|(from, to)| from != to) {
                engine.release_held(sink);
            }
            engine.retire(|rule| successors[usize::from(rule)].is_none(), sink);
            engine.shrink_to(&book.memory.limits, sink);
        });
        self.flush_notices(self.now(), output);

        let mut rule_counts = vec![RuleCounts::default(); new.rules.len()];
        for (successor, counts) in successors.iter().zip(self.rule_counts()) {
            if let Some(index) = *successor {
                rule_counts[index] = counts;
            }
        }
        self.save_engine(|piece| spool.push(piece));
        self.matcher = idle;
        self.matcher = Matcher::build(book.clone()).expect("this much memory has just been given back");
        self.state.rule_counts = rule_counts;
        if !self.restore_engine(|take| spool.drain(take), Some(&moves), output) {
            let message = "part of the state could not be read back from the disk in a reload; the rest was taken up";
            self.announce(self.now(), &Notice::new("state-damaged", message).severity("critical"), output);
        }
        self.advance(self.now(), output);
        Ok(())
    }
}
