//! Values that all keys of a rule share: another sensor's, or the caller's.

use crate::dispatch::Origin;
use crate::pattern::bits;
use crate::program::Cell;
use crate::row::{self, Row};
use crate::rules::Rules;
use crate::visit::Visit;
use crate::{Cause, Micros, Sink, Values};

// Throughout, `at` is the calendar time of a change, where that is known.
impl<'m> Rules<'m> {
    pub fn share<'a>(&mut self, at: Option<Micros>, values: impl Values<'a>, sink: &mut dyn Sink) {
        self.stage(Origin::Caller(at), values, sink);
        (0..self.dispatch.marks.len()).for_each(|word| self.spread_change(word, at, sink));
    }

    /// Moves a value from a rule's at-hand row to its shared one, and marks the rule if that is a change.
    pub fn replace_shared(&mut self, rule: usize, cell: Cell, at: Option<Micros>, sink: &mut dyn Sink) {
        let (at_hand, shared) = (self.store.rooms[rule].at_hand(), self.store.rooms[rule].shared());
        if !Row(&self.store.words[at_hand..]).same(Row(&self.store.words[shared..]), cell) {
            self.dispatch.marks[rule / 64].shared |= 1 << (rule % 64);
            if self.gateway.is_cut_off() {
                self.visit_every_key(rule, at, sink, |visit| visit.catch_up());
            }
        }
        let (at_hand, shared) = self.store.words[at_hand..].split_at_mut(shared - at_hand);
        row::copy_cell(cell, Row(at_hand), shared);
        row::clear(at_hand, cell);
    }

    /// Has every key judged again by each of 64 rules whose shared values changed.
    #[cold]
    pub fn spread_change(&mut self, word: usize, at: Option<Micros>, sink: &mut dyn Sink) {
        for rule in bits(core::mem::take(&mut self.dispatch.marks[word].shared)).map(|bit| word * 64 + bit) {
            self.store.words[self.store.rooms[rule].shared()] = at.unwrap_or(self.gateway.wall()) as u64;
            self.visit_every_key(rule, at, sink, |visit| visit.reconsider());
        }
    }

    fn visit_every_key(&mut self, rule: usize, at: Option<Micros>, sink: &mut dyn Sink, work: fn(&mut Visit<'_, 'm>)) {
        self.all_keys_moved = true;
        for key in 0..self.keys.len {
            if self.store.slots[self.store.slot_index(rule, key)].state.heard.is_on() {
                let moment = self.keys[key].clock.moment_of_change(&self.gateway, at);
                self.visit((rule, key), (moment, Cause::Change), sink, work);
            }
        }
    }
}
