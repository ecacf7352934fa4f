//! What the agent says about itself. Each trouble is counted, and sent at most once a minute.

use std::collections::BTreeMap;

use edgecep_core::{Loss, LossKind, Micros, SECOND};
use serde_json::Value as Json;

use crate::compile::Rulebook;
use crate::decode::Problem;
use crate::units::{Length, MINUTE, excerpt};

const INTERVAL: Micros = MINUTE;

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// What kind of thing happened. It is the notice's `key`.
    pub code: &'static str,
    pub severity: &'static str,
    pub message: String,
    /// More members for its JSON.
    pub details: Vec<(&'static str, Json)>,
}

impl Notice {
    pub fn new(code: &'static str, message: impl Into<String>) -> Notice {
        Notice { code, severity: "warning", message: message.into(), details: Vec::new() }
    }

    pub fn severity(self, severity: &'static str) -> Notice {
        Notice { severity, ..self }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Json>) -> Notice {
        self.details.push((name, value.into()));
        self
    }
}

/// A kind of trouble, and the index of the rule, input or field that it is counted for.
pub type Trouble = (&'static str, usize);

struct Tally {
    total: u64,
    unsent: u64,
    quiet_until: Micros,
    /// The first of those unsent, or the one with the greatest weight.
    example: Notice,
    weight: Micros,
}

#[derive(Default)]
pub struct Notices {
    tallies: BTreeMap<Trouble, Tally>,
    next_due: Option<Micros>,
}

impl Notices {
    /// Counts a trouble. `describe` is called only if its words are needed.
    pub fn note(&mut self, trouble: Trouble, describe: impl FnOnce() -> String) {
        self.note_weighted(trouble, 0, || Notice::new(trouble.0, describe()));
    }

    fn note_weighted(&mut self, trouble: Trouble, weight: Micros, describe: impl FnOnce() -> Notice) {
        let fresh = || Tally { total: 0, unsent: 0, quiet_until: 0, example: Notice::new(trouble.0, ""), weight };
        let tally = self.tallies.entry(trouble).or_insert_with(fresh);
        if tally.unsent == 0 || weight > tally.weight {
            (tally.example, tally.weight) = (describe(), weight);
        }
        (tally.total, tally.unsent) = (tally.total + 1, tally.unsent + 1);
        self.next_due = Some(self.next_due.map_or(tally.quiet_until, |due| due.min(tally.quiet_until)));
    }

    pub fn note_problem(&mut self, topic: &str, problem: &Problem) {
        let (code, outcome) = match problem {
            Problem::Oversized { .. } => ("message-too-large", "was skipped"),
            Problem::Unreadable(_) => ("message-unreadable", "could not be read in full"),
            Problem::NoKey => ("message-without-key", "was skipped"),
            Problem::Stamp(..) => ("stamp-unreadable", "counts from its arrival"),
        };
        self.note((code, 0), || format!("a message on `{}` {outcome}: {problem}", excerpt(topic)));
    }

    pub fn note_loss(&mut self, book: &Rulebook, loss: Loss<'_>) {
        let (code, subject) = classify(loss.kind);
        let weight = if let LossKind::Late(_, delay) = loss.kind { delay.as_micros() as Micros } else { 0 };
        self.note_weighted((code, subject), weight, || {
            Notice::new(code, describe_loss(book, loss)).with("sensor", excerpt(loss.key))
        });
    }

    /// When [`Notices::take_due`] next has something to give.
    #[inline]
    pub fn next_due(&self) -> Option<Micros> {
        self.next_due
    }

    /// The notices that may go out at `now`.
    pub fn take_due(&mut self, now: Micros) -> Vec<Notice> {
        let mut due = Vec::new();
        for tally in self.tallies.values_mut().filter(|tally| tally.unsent > 0 && tally.quiet_until <= now) {
            let mut notice = tally.example.clone().with("count", tally.unsent);
            if tally.unsent > 1 {
                notice.message += &format!(" (and {} more like it)", tally.unsent - 1);
            }
            (tally.unsent, tally.quiet_until) = (0, now.saturating_add(INTERVAL));
            due.push(notice);
        }
        self.next_due = self.tallies.values().filter(|tally| tally.unsent > 0).map(|tally| tally.quiet_until).min();
        due
    }

    /// How often each kind of trouble has happened.
    pub fn totals(&self) -> BTreeMap<&'static str, u64> {
        self.tallies.iter().fold(BTreeMap::new(), |mut totals, (trouble, tally)| {
            *totals.entry(trouble.0).or_default() += tally.total;
            totals
        })
    }
}

fn classify(kind: LossKind) -> Trouble {
    match kind {
        LossKind::KeyTooLong => ("key-too-long", 0),
        LossKind::KeyRefused => ("key-refused", 0),
        LossKind::KeyDisplaced => ("key-displaced", 0),
        LossKind::TextTooLong(field) => ("text-too-long", field.into()),
        LossKind::NotANumber(field) => ("not-a-number", field.into()),
        LossKind::RunDropped(rule) => ("run-dropped", rule.into()),
        LossKind::WindowThinned(rule) => ("window-thinned", rule.into()),
        LossKind::Late(input, _) => ("reading-late", input.into()),
        LossKind::WrongStamp(input) => ("stamp-wrong", input.into()),
        LossKind::ClockSetBack(input) => ("clock-set-back", input.into()),
    }
}

pub fn describe_loss(book: &Rulebook, loss: Loss<'_>) -> String {
    let (key, limits) = (excerpt(loss.key), &book.config.limits);
    let field = |id: u16| &book.compiled.field_infos[usize::from(id)].name;
    let input = |id| &book.input_of(id).name.value;
    match loss.kind {
        LossKind::KeyTooLong => format!(
            "a reading of `{key}` was skipped: its key is longer than `key_bytes`, which is {}",
            limits.key_bytes
        ),
        LossKind::KeyRefused => {
            format!("`{key}` is not watched: steady sensors hold all {} keys; raise `keys` under [limits]", limits.keys)
        }
        LossKind::KeyDisplaced => {
            format!("`{key}` was forgotten for want of room: all {} keys are in use", limits.keys)
        }
        LossKind::TextTooLong(id) => format!(
            "`{}` of `{key}` counts as missing: it is longer than `text_bytes`, which is {}",
            field(id),
            limits.text_bytes
        ),
        LossKind::NotANumber(id) => {
            format!("`{}` of `{key}` counts as missing: it is text, and a rule needs a number", field(id))
        }
        LossKind::RunDropped(rule) => format!(
            "rule `{}` dropped a run of `{key}` for want of room: `runs` is {}",
            book.rule(rule).name.value,
            limits.runs
        ),
        LossKind::WindowThinned(rule) => format!(
            "rule `{}` made a window of `{key}` coarser for want of room: `points` is {}",
            book.rule(rule).name.value,
            limits.points
        ),
        LossKind::Late(id, delay) => {
            let delay = delay.as_micros() as Micros;
            let enough = Length(((delay + SECOND - 1) / SECOND * SECOND).max(book.input_of(id).lateness + SECOND));
            format!(
                "a reading of `{key}` came late; lateness = \"{enough}\" on input `{}` would have saved it",
                input(id)
            )
        }
        LossKind::WrongStamp(id) => format!(
            "`{key}` on input `{}` sent a stamp from the future, from before 2000 or from a stopped clock; its arrival time is used",
            input(id)
        ),
        LossKind::ClockSetBack(id) => {
            format!("the clock of `{key}` on input `{}` was set back, and is now followed", input(id))
        }
    }
}
