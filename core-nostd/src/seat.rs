//! What a reading leaves behind in a rule, whether or not it sets anything off.

use crate::Micros;
use crate::program::{Program, Role, Rule, RuleField, RuleKind};
use crate::row::{self, Row};
use crate::slot::Slot;
use crate::storage::{Flag, Room, RuleStore};
use crate::timeline::{Moment, Novelty};

/// One rule's slot and rows for one key, looked up once.
pub(crate) struct Seat<'a> {
    rule: &'a Rule,
    fields: &'a [RuleField],
    slot: &'a mut Slot,
    room: &'a mut Room,
    at_hand: &'a mut [u64],
    /// It begins with the latest row.
    record: &'a mut [u64],
}

impl<'a> Seat<'a> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn new(program: &Program<'a>, store: &'a mut RuleStore<'_>, rule_index: usize, key: usize) -> Self {
        let (rule, slot) = (&program.rules[rule_index], store.slot_index(rule_index, key));
        let room = &mut store.rooms[rule_index];
        let (before, record) = store.words.split_at_mut(room.record(key));
        let at_hand = &mut before[room.at_hand()..];
        Seat { rule, fields: rule.fields.of(program.rule_fields), slot: &mut store.slots[slot], room, at_hand, record }
    }

    /// Takes in the reading at hand. Returns false if it is old news, which the rule does not see.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn take_in(&mut self, moment: &Moment, novelty: Novelty) -> bool {
        let is_presumed = novelty != Novelty::Live && matches!(self.rule.kind, RuleKind::Silence(_));
        if novelty != Novelty::Live && !is_presumed && !self.brings_news(novelty) {
            return false;
        }
        self.room.seen += 1;
        self.remember(moment.label, !is_presumed);
        self.slot.state.time = self.slot.state.time.max(moment.time);
        true
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn brings_news(&self, novelty: Novelty) -> bool {
        let (at_hand, latest) = (Row(self.at_hand), Row(self.record));
        let is_news = |field: &RuleField| {
            (field.role == Role::Trigger || self.rule.sees_all)
                && at_hand.has(field.cell)
                && (!latest.has(field.cell) || (novelty != Novelty::Outdated && !at_hand.same(latest, field.cell)))
        };
        !self.slot.state.heard.is_on() || self.fields.iter().any(is_news)
    }

    /// Makes the values at hand the latest. `as_reading` also makes `label` the time of the latest reading.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn remember(&mut self, label: Micros, as_reading: bool) {
        if self.rule.keeps_previous {
            let (latest, previous) = self.record.split_at_mut(self.room.row_words as usize);
            copy_carried(self.fields, Row(self.at_hand), Row(latest), previous);
            previous[0] = if as_reading { latest[0] } else { previous[0] };
        }
        copy_carried(self.fields, Row(self.at_hand), Row(self.at_hand), self.record);
        self.at_hand[0] = label as u64;
        if as_reading {
            (self.record[0], self.slot.state.heard) = (label as u64, Flag::ON);
        }
    }

    /// Gives the reading at hand the latest value of each field that it lacks.
    pub fn complete_at_hand(&mut self, label: Micros) {
        for field in self.fields {
            if !Row(self.at_hand).has(field.cell) {
                row::copy_cell(field.cell, Row(self.record), self.at_hand);
            }
        }
        self.at_hand[0] = label as u64;
    }

    /// At-hand rows are blank between readings.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn clear_at_hand(&mut self) {
        for field in self.fields {
            row::clear(self.at_hand, field.cell);
        }
    }
}

/// Copies the cells that `at_hand` has a value in.
#[cfg_attr(not(target_os = "none"), inline(always))]
fn copy_carried(fields: &[RuleField], at_hand: Row<'_>, from: Row<'_>, to: &mut [u64]) {
    for field in fields {
        if at_hand.has(field.cell) {
            row::copy_cell(field.cell, from, to);
        }
    }
}
