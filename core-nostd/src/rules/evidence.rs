//! The readings behind an alert, read in place from the engine's memory.

use super::expression::{History, Scope};
use super::{Rules, pattern};
use crate::program::{Expr, ExprId, FieldRef, Filter, Function, Rule, Source, StepId};
use crate::state::{ItemId, NONE};
use crate::{Micros, Timestamp, Value};

/// Which readings decided an alert.
#[derive(Clone, Copy)]
pub(crate) enum Basis {
    /// The key's latest values, after this many rows of its trail.
    Latest { trail_rows: u32 },
    /// The current reading, which is late, and has this calendar time.
    Late(Micros),
    /// The run that ends in this event.
    Run(ItemId),
}

impl Basis {
    pub const LATEST: Basis = Basis::Latest { trail_rows: 0 };
}

/// The readings behind an alert.
pub struct Evidence<'a> {
    pub(crate) rules: &'a Rules<'a>,
    pub(crate) rule: usize,
    pub(crate) key: usize,
    pub(crate) basis: Basis,
}

/// One reading of the evidence, with the fields that the rule names.
#[derive(Clone, Copy)]
pub struct EvidenceItem<'a> {
    /// When it was taken.
    pub time: Timestamp,
    /// The step of a pattern that took it.
    pub step: Option<StepId>,
    evidence: &'a Evidence<'a>,
    content: Content,
}

#[derive(Clone, Copy)]
enum Content {
    /// The rule's own copy, which begins at this word.
    Row(usize),
    OfKey(Source, History),
    OfSite,
    Sample(FieldRef, f64),
}

/// The state of one of the rule's window functions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measure {
    /// Its value.
    pub value: f64,
    /// The time from the sample that it rests on to the latest, in microseconds.
    pub over: Option<Micros>,
}

impl<'a> EvidenceItem<'a> {
    /// Whether it is only the one value that a window kept of a reading.
    pub fn is_sample(self) -> bool {
        matches!(self.content, Content::Sample(..))
    }

    /// Its values, each with its index in [`Program::rule_fields`](crate::program::Program::rule_fields).
    pub fn values(self) -> impl Iterator<Item = (usize, Value<'a>)> {
        let Evidence { rules, rule, key, .. } = *self.evidence;
        let is_shown = |&field: &usize| {
            !matches!(rules.program.columns[rules.values.bindings[field].column as usize].filter, Filter::Like(_))
        };
        self.evidence.settings().fields.range().filter(is_shown).filter_map(move |field| {
            let cell = |source, history| {
                Scope { rules, rule, key, event: NONE, time: 0, history }.cell(source, field as FieldRef)
            };
            let value = match (self.content, rules.values.bindings[field].is_site_wide()) {
                (Content::Row(row), _) => rules.in_row(row, field).value(),
                (Content::OfKey(source, history), false) => cell(source, history).value(),
                (Content::OfSite, true) => cell(Source::Latest, History::All).value(),
                (Content::Sample(own, value), _) if own as usize == field => Some(Value::Number(value)),
                _ => None,
            };
            Some((field, value?))
        })
    }
}

impl<'a> Evidence<'a> {
    fn settings(&self) -> &'a Rule {
        &self.rules.program.rules[self.rule]
    }

    fn item(&'a self, wall: Micros, content: Content) -> EvidenceItem<'a> {
        EvidenceItem { time: Timestamp(wall), step: None, evidence: self, content }
    }

    fn row(&'a self, start: usize) -> EvidenceItem<'a> {
        self.item(self.rules.store.words[start] as Micros, Content::Row(start))
    }

    /// The key's latest value of each field, or for a late reading its own.
    pub fn latest(&'a self) -> EvidenceItem<'a> {
        match self.basis {
            Basis::Late(wall) => self.item(wall, Content::OfKey(Source::Latest, History::OtherFields)),
            _ => {
                self.item(self.rules.store.slot(self.rule, self.key).wall, Content::OfKey(Source::Latest, History::All))
            }
        }
    }

    /// The reading being matched, while there is one.
    pub fn current(&'a self) -> EvidenceItem<'a> {
        EvidenceItem { content: Content::OfKey(Source::Current, History::All), ..self.latest() }
    }

    /// What the rule knows of the rest of the site: other sensors' values, counts and hours.
    pub fn context(&'a self) -> EvidenceItem<'a> {
        EvidenceItem { content: Content::OfSite, ..self.latest() }
    }

    /// The values before the latest, if the rule reads them.
    fn previous(&'a self) -> Option<EvidenceItem<'a>> {
        let values = &self.rules.values;
        let own = self
            .settings()
            .fields
            .of(values.bindings)
            .iter()
            .filter(|binding| binding.is_read.is_on() && binding.triggers.is_on());
        let previous = own.map(|binding| values.previous_in(binding.column as usize, self.key));
        let wall = previous.filter(|(_, cell)| cell.has_value()).map(|(wall, _)| wall).max()?;
        self.settings().keeps_previous.then(|| self.item(wall, Content::OfKey(Source::Previous, History::All)))
    }

    /// Visits each reading. They come newest first, but for the windows' samples at the end.
    pub fn for_each(&'a self, mut visit: impl FnMut(EvidenceItem<'a>)) {
        let (store, layout) = (&self.rules.store, &self.rules.store.layouts[self.rule]);
        let has_values = |item: &EvidenceItem<'a>| item.values().next().is_some();
        match self.basis {
            Basis::Run(last) => {
                for event in pattern::lineage(&store.events, last) {
                    visit(EvidenceItem { step: Some(store.events[event].step), ..self.row(layout.event_row(event)) });
                }
            }
            Basis::Late(_) => visit(self.latest()),
            Basis::Latest { trail_rows } => {
                let has_reading = !layout.needs_no_reading.is_on() || has_values(&self.latest());
                if store.slot(self.rule, self.key).is_heard.is_on() && has_reading {
                    visit(self.latest());
                }
                let trail = (0..trail_rows).rev().map(|index| self.row(layout.trail_row(self.key, index)));
                trail.chain(self.previous().filter(|_| trail_rows == 0)).filter(has_values).for_each(&mut visit);
                self.samples().for_each(visit);
            }
        }
    }

    /// The samples that the rule's rises, falls and extremes rest on.
    fn samples(&'a self) -> impl Iterator<Item = EvidenceItem<'a>> {
        let trackers = self.settings().trackers.of(self.rules.program.trackers);
        trackers.iter().zip(self.rules.tracks(self.rule, self.key)).filter_map(|(tracker, track)| {
            let (time, value) = track.state.witness()?;
            let exprs = self.rules.program.exprs;
            let subject = match exprs[usize::from(tracker.subject)] {
                Expr::Tracker(inner) if matches!(trackers[usize::from(inner)].function, Function::Median(_)) => {
                    trackers[usize::from(inner)].subject
                }
                _ => tracker.subject,
            };
            let Expr::Field(Source::Latest, field) = exprs[usize::from(subject)] else { return None };
            Some(self.item(time.0, Content::Sample(field, value)))
        })
    }

    /// The value of a node that was compiled for this rule.
    pub fn value(&self, expr: ExprId) -> Option<Value<'a>> {
        let (event, history) = match self.basis {
            Basis::Run(last) => (last, History::All),
            Basis::Late(_) => (NONE, History::OtherFields),
            Basis::Latest { .. } => (NONE, History::All),
        };
        let Evidence { rules, rule, key, .. } = *self;
        Scope { rules, rule, key, event, time: rules.store.slot(rule, key).time, history }.value(expr)
    }

    /// The state of one of the rule's trackers, if it has a value.
    pub fn measure(&self, tracker: usize) -> Option<Measure> {
        let track = self.rules.tracks(self.rule, self.key).get(tracker)?;
        let value = track.output().get().filter(|_| !matches!(self.basis, Basis::Late(_)))?;
        let over = track.state.witness().map(|(time, _)| track.state.latest.wall.saturating_sub(time.0));
        Some(Measure { value, over })
    }
}
