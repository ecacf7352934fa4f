//! What the agent says about itself. Each trouble is counted, and sent at most once a minute.

use std::collections::BTreeMap;

use edgecep_core::{Loss, LossKind, Micros, SECOND};
use serde_json::Value as Json;

use crate::compile::Rulebook;
use crate::config::rule::Audience;
use crate::decode::Problem;
use crate::units::{Length, MINUTE, excerpt};

const INTERVAL: Micros = MINUTE;
const KEY_DISPLACED: &str = "key-displaced";
/// The most alarms that a notice lists.
const MAX_LISTED_ALARMS: usize = 200;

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

    fn with_unwatched(mut self, alarms: &[(String, String)]) -> Notice {
        let names: Vec<_> =
            alarms.iter().take(5).map(|(rule, key)| format!("`{rule}` for `{}`", excerpt(key))).collect();
        let more = if alarms.len() > names.len() {
            format!(" and {} more", alarms.len() - names.len())
        } else {
            String::new()
        };
        self.message += &format!("; raised, and no longer watched: {}{more}", names.join(", "));
        self.with_alarms(alarms.iter().map(|(rule, key)| (&**rule, &**key)))
    }

    /// Lists the first of some alarms, given as rule and key.
    pub fn with_alarms<'a>(self, alarms: impl Iterator<Item = (&'a str, &'a str)>) -> Notice {
        let alarms = alarms.take(MAX_LISTED_ALARMS).map(|(rule, key)| serde_json::json!({ "rule": rule, "key": key }));
        self.with("alarms", Json::from_iter(alarms))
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
    /// The alarms that displaced keys had raised, as rule and key.
    unwatched: Vec<(String, String)>,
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
        if let LossKind::AlarmUnwatched(rule) = loss.kind {
            if book.rule(rule).audience == Audience::Everyone {
                self.unwatched.push((book.rule(rule).name.value.clone(), loss.key.into()));
            }
            return;
        }
        let (code, subject) = classify(loss.kind);
        let weight = if let LossKind::Late(_, delay) = loss.kind { delay.as_micros() as Micros } else { 0 };
        self.note_weighted((code, subject), weight, || {
            Notice::new(code, describe_loss(book, loss)).with("sensor", excerpt(loss.key))
        });
    }

    /// A notice that cannot wait for its turn, since its list of alarms is full.
    pub fn take_full(&mut self) -> Option<Notice> {
        let alarms = (self.unwatched.len() >= MAX_LISTED_ALARMS).then(|| std::mem::take(&mut self.unwatched))?;
        Some(Notice::new(KEY_DISPLACED, "sensors were forgotten for want of room").with_unwatched(&alarms))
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
            if notice.code == KEY_DISPLACED && !self.unwatched.is_empty() {
                notice = notice.with_unwatched(&std::mem::take(&mut self.unwatched));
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
        LossKind::KeyDisplaced | LossKind::AlarmUnwatched(_) => (KEY_DISPLACED, 0),
        LossKind::SettingMissing(field) => ("setting-missing", field.into()),
        LossKind::NotANumber(field) => ("not-a-number", field.into()),
        LossKind::RunDropped(rule) => ("run-dropped", rule.into()),
        LossKind::WindowThinned(rule) => ("window-thinned", rule.into()),
        LossKind::Late(input, _) => ("reading-late", input.into()),
        LossKind::Rushed => ("held-full", 0),
        LossKind::WrongStamp(input) => ("stamp-wrong", input.into()),
        LossKind::ClockSetBack(input) => ("clock-set-back", input.into()),
    }
}

pub fn describe_loss(book: &Rulebook, loss: Loss<'_>) -> String {
    let (key, limits) = (excerpt(loss.key), &book.memory.limits);
    let field = |id: u16| &book.compiled.field_infos[usize::from(id)].name;
    let input = |id| &book.input_of(id).name.value;
    let setting = |value: Option<u32>, name| if value.is_some() { name } else { "memory" };
    match loss.kind {
        LossKind::KeyTooLong => format!(
            "a reading of `{key}` was skipped: its key is longer than `key_bytes`, which is {}",
            limits.key_bytes
        ),
        LossKind::KeyRefused => {
            format!(
                "`{key}` is not watched: steady sensors hold all {} keys; raise `{}` under [limits]",
                limits.keys,
                setting(book.config.limits.keys, "keys")
            )
        }
        LossKind::KeyDisplaced => {
            format!(
                "`{key}` was forgotten for want of room; raise `{}` under [limits]",
                setting(book.config.limits.keys, "keys")
            )
        }
        LossKind::AlarmUnwatched(rule) => {
            format!("the alarm `{}` for `{key}` is no longer watched", book.rule(rule).name.value)
        }
        LossKind::SettingMissing(id) => {
            format!("`{key}` has no `{}`, which a rule needs: no section of [sensors] that fits it has one", field(id))
        }
        LossKind::NotANumber(id) => {
            format!("`{}` of `{key}` counts as missing: it is text, and a rule needs a number", field(id))
        }
        LossKind::RunDropped(rule) => format!(
            "rule `{}` dropped a run of `{key}` for want of room: `runs` is {}; raise `{}` under [limits]",
            book.rule(rule).name.value,
            limits.runs,
            setting(book.config.limits.runs, "runs")
        ),
        LossKind::WindowThinned(rule) => format!(
            "rule `{}` made a window of `{key}` coarser for want of room: `points` is {}",
            book.rule(rule).name.value,
            limits.points
        ),
        LossKind::Rushed => format!(
            "a reading of `{key}` was matched before earlier ones could overtake it: `held` is {}; raise `{}` under [limits]",
            limits.held,
            setting(book.config.limits.held, "held")
        ),
        LossKind::Late(id, delay) if delay.as_micros() as Micros <= book.input_of(id).lateness => {
            format!(
                "a reading of `{key}` came within the `lateness` of input `{}`, but a later one had been matched early",
                input(id)
            )
        }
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
