//! The readings behind an alert, read in place from the engine's memory.

use crate::program::{Cell, Program, Rule, StepId};
use crate::row::Row;
use crate::storage::{ItemId, Room, RuleStore};
use crate::{Timestamp, Value, pattern};

/// Which readings decided an alert.
#[derive(Clone, Copy)]
pub(crate) enum Basis {
    /// The key's latest values, after this many rows of its trail.
    Latest { trail_rows: u32 },
    /// The reading being matched, by itself.
    AtHand,
    /// The run that ends in this take.
    Run(ItemId),
}

/// The readings behind an alert.
pub struct Evidence<'a> {
    pub(crate) program: &'a Program<'a>,
    pub(crate) rule: &'a Rule,
    pub(crate) room: &'a Room,
    pub(crate) store: &'a RuleStore<'a>,
    pub(crate) key: usize,
    pub(crate) slot: usize,
    pub(crate) basis: Basis,
}

/// One reading of the evidence, with the fields that the rule keeps.
#[derive(Clone, Copy)]
pub struct Exhibit<'a> {
    /// When it was taken.
    pub time: Timestamp,
    /// The step of a pattern that took it.
    pub step: Option<StepId>,
    evidence: &'a Evidence<'a>,
    content: Content<'a>,
}

#[derive(Clone, Copy)]
enum Content<'a> {
    Row(Row<'a>),
    Sample(Cell, f64),
}

/// The state of one of the rule's window functions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measure {
    /// Its value.
    pub value: f64,
    /// The time from the sample that it rests on to the latest, in microseconds.
    pub over: Option<crate::Micros>,
}

impl<'a> Exhibit<'a> {
    /// Whether it is only the one value that a window kept of a reading.
    pub fn is_sample(self) -> bool {
        matches!(self.content, Content::Sample(..))
    }

    /// Its values, each with its index in [`Program::rule_fields`].
    pub fn values(self) -> impl Iterator<Item = (usize, Value<'a>)> {
        let Evidence { program, rule, .. } = self.evidence;
        rule.fields.range().zip(rule.fields.of(program.rule_fields)).filter_map(move |(index, field)| {
            let value = match self.content {
                Content::Row(row) => row.value(field.cell),
                Content::Sample(cell, value) => (cell == field.cell).then_some(Value::Number(value)),
            };
            Some((index, value?))
        })
    }
}

impl<'a> Evidence<'a> {
    fn row(&'a self, start: usize, step: Option<StepId>) -> Exhibit<'a> {
        let row = Row(&self.store.words[start..]);
        Exhibit { time: row.label(), step, evidence: self, content: Content::Row(row) }
    }

    /// The key's latest value of each field, or for a late reading its own.
    pub fn latest(&'a self) -> Exhibit<'a> {
        self.row(
            if matches!(self.basis, Basis::AtHand) { self.room.at_hand() } else { self.room.record(self.key) },
            None,
        )
    }

    /// The reading being matched, while there is one.
    pub fn at_hand(&'a self) -> Exhibit<'a> {
        self.row(self.room.at_hand(), None)
    }

    /// The values that all keys share.
    pub fn shared(&'a self) -> Exhibit<'a> {
        self.row(self.room.shared(), None)
    }

    /// Visits each reading. They come newest first, but for the windows' samples at the end.
    pub fn for_each(&'a self, mut visit: impl FnMut(Exhibit<'a>)) {
        match self.basis {
            Basis::Run(last) => {
                for take in pattern::lineage(&self.store.takes, last) {
                    visit(self.row(self.room.take_row(take), Some(self.store.takes[take].step)));
                }
            }
            Basis::AtHand => visit(self.latest()),
            Basis::Latest { trail_rows } => {
                let previous =
                    self.rule.keeps_previous.then(|| self.room.record(self.key) + self.room.row_words as usize);
                let trail = (0..trail_rows).rev().map(|index| self.room.trail_row(self.key, index));
                if self.store.slots[self.slot].state.heard.is_on() {
                    visit(self.latest());
                }
                let earlier = trail.chain(previous.filter(|_| trail_rows == 0)).map(|start| self.row(start, None));
                earlier.filter(|exhibit| exhibit.values().next().is_some()).for_each(&mut visit);
                self.samples().for_each(visit);
            }
        }
    }

    /// The samples that the rule's rises, falls and extremes rest on.
    fn samples(&'a self) -> impl Iterator<Item = Exhibit<'a>> {
        let tracks = &self.store.tracks[self.room.tracks(self.rule, self.key)];
        self.rule.trackers.of(self.program.trackers).iter().zip(tracks).filter_map(|(tracker, track)| {
            let (time, value) = track.state.witness()?;
            Some(Exhibit { time, step: None, evidence: self, content: Content::Sample(tracker.cell, value) })
        })
    }

    /// The state of one of the rule's trackers, if it has a value.
    pub fn measure(&self, tracker: usize) -> Option<Measure> {
        let state = &self.store.tracks[self.room.tracks(self.rule, self.key)].get(tracker)?.state;
        let value = state.output.get().filter(|_| !matches!(self.basis, Basis::AtHand))?;
        Some(Measure { value, over: state.witness().map(|(time, _)| state.latest.label.saturating_sub(time.0)) })
    }
}
