//! Values that all keys of a rule share: another sensor's, or the caller's.

use crate::dispatch::Origin;
use crate::pattern::bits;
use crate::program::Cell;
use crate::row::{self, Row};
use crate::rules::Rules;
use crate::{Cause, Micros, Sink, Values};

/// Whether keys are judged again when the caller shares values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Rejudge {
    /// By the rules for which a value has changed.
    IfChanged,
    /// No: only readings from now on see the values.
    Never,
    /// By every rule that names one, to make up for [`Rejudge::Never`].
    Always,
}

impl Rules<'_> {
    pub fn share<'a>(&mut self, values: impl Values<'a>, rejudge: Rejudge, sink: &mut dyn Sink) {
        self.stage(Origin::Caller(rejudge), values, sink);
        (0..self.dispatch.marks.len()).for_each(|word| self.spread_change(word, self.gateway.wall(), sink));
    }

    /// Moves a value from a rule's at-hand row to its shared one, and marks the rule if its keys are to be judged again.
    pub fn replace_shared(&mut self, rule: usize, cell: Cell, rejudge: Rejudge) {
        let (at_hand, shared) = (self.store.rooms[rule].at_hand(), self.store.rooms[rule].shared());
        let (at_hand, shared) = self.store.words[at_hand..].split_at_mut(shared - at_hand);
        if rejudge == Rejudge::Always || (rejudge == Rejudge::IfChanged && !Row(at_hand).same(Row(shared), cell)) {
            self.dispatch.marks[rule / 64].shared |= 1 << (rule % 64);
        }
        row::copy_cell(cell, Row(at_hand), shared);
        row::clear(at_hand, cell);
    }

    /// Has every key judged again by each of 64 rules whose shared values changed.
    #[cold]
    pub fn spread_change(&mut self, word: usize, label: Micros, sink: &mut dyn Sink) {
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
}
