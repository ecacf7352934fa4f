//! Changes the rules of a pipeline. It never says `cleared` of what is still true, and never forgets what is known.

mod edit;
mod transfer;

use std::sync::Arc;

use self::edit::Edit;
use self::transfer::Transfer;
use super::saved::{TakePiece, in_pieces};
use super::{Matcher, Output, Pipeline, RuleCounts};
use crate::alert::Notice;
use crate::compile::Rulebook;
use crate::units::excerpt;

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
    /// Fails if the system has no memory for other rules, beyond what the present ones give back.
    pub fn check_room_for(&self, book: &Rulebook) -> anyhow::Result<()> {
        super::reserve(book.memory.engine_bytes.saturating_sub(self.book().memory.engine_bytes).max(1)).map(drop)
    }

    pub fn reconfigure(
        &mut self,
        book: Arc<Rulebook>,
        spool: &mut dyn Spool,
        output: &mut dyn Output,
    ) -> anyhow::Result<()> {
        self.check_room_for(&book)?;
        let (idle, old_book) = (Matcher::idle(book.clone())?, self.book().clone());
        let edit = Edit::between(&old_book, &book);
        self.with_engine(output, |engine, sink| {
            if !edit.keeps_waits() {
                engine.release_held(sink);
            }
            engine.shrink_to(&book.memory.limits, sink);
        });
        let transfer = Transfer::new(&edit, self.engine());
        self.with_engine(output, |engine, sink| {
            engine.withdraw(|engine, rule, key| transfer.ends(engine, rule.into(), key), sink)
        });
        self.flush_notices(self.now(), output);

        let mut rule_counts = vec![RuleCounts::default(); book.config.rules.len()];
        let old_counts: Vec<_> = self.rule_counts().collect();
        for ((successor, counts), old) in edit.rules.iter().zip(old_counts).zip(&old_book.config.rules) {
            if let Some(successor) = successor {
                rule_counts[successor.rule] = counts;
                self.state.memory.shelves.rename(&old.name, &book.config.rules[successor.rule].name);
            }
        }
        in_pieces(|write| transfer.write(self.engine(), write), |piece| spool.push(piece));
        self.matcher = idle;
        self.matcher = Matcher::build(book.clone()).expect("this much memory has just been given back");
        self.state.rule_counts = rule_counts;
        if !self.restore_engine(|take| spool.drain(take), output) {
            let message = "part of the state could not be read back from the disk in a reload; the rest was taken up";
            self.announce(self.now(), &Notice::new("state-damaged", message).severity("critical"), output);
        }
        self.announce_merges(&transfer, output);
        self.with_engine(output, |engine, sink| engine.review(&edit.reviews, sink));
        self.advance(self.now(), output);
        Ok(())
    }

    /// Upstream knows some alarms by keys that will never clear them.
    fn announce_merges(&mut self, transfer: &Transfer<'_>, output: &mut dyn Output) {
        let Some((sensor, aliases)) = transfer.merged.first_key_value() else { return };
        let more = if transfer.merged.len() > 1 {
            format!(", and {} more like it", transfer.merged.len() - 1)
        } else {
            String::new()
        };
        let message = format!(
            "`{}` is now known as `{}`, with its state and alarms{more}",
            excerpt(&aliases[0]),
            excerpt(sensor)
        );
        let names = transfer
            .merged
            .iter()
            .flat_map(|(sensor, aliases)| aliases.iter().map(move |alias| (alias.as_str(), sensor.as_str())));
        let alarms = self
            .alarms()
            .map(|(rule, key)| (rule.name.as_str(), key))
            .filter(|(_, key)| transfer.merged.contains_key(*key));
        let notice = Notice::new("key-renamed", message)
            .severity("info")
            .with("keys", serde_json::Value::from_iter(names))
            .with_alarms(alarms);
        self.announce(self.now(), &notice, output);
    }
}
