//! The first pass of an explanation: what came of one rule for each sensor.

use edgecep_core::program::RuleId;
use edgecep_core::{Timestamp, Trace, TraceEvent};

use super::findings::Findings;
use super::parts::{self, Part};
use crate::alert::Published;
use crate::compile::Rulebook;
use crate::decode::Decoded;
use crate::diagnostic::{nearest, quoted_list};
use crate::pipeline::Output;
use crate::tools::replay::Observer;
use crate::units::excerpt;

pub struct Survey {
    rule: RuleId,
    only: Option<String>,
    at: Option<Timestamp>,
    conditions: Vec<Vec<Part>>,
    findings: foldhash::HashMap<String, Findings>,
    /// Some of the keys in the recording.
    keys: std::collections::BTreeSet<String>,
}

/// Numbers the entries of a sensor's account. Both passes count alike, so the first can say where the second should look.
#[derive(Clone, Default)]
pub struct Entries {
    pub count: u64,
    time: Option<Timestamp>,
}

impl Entries {
    /// Returns whether this begins an entry: a reading does, and so does anything at another time.
    pub fn note(&mut self, time: Timestamp, event: Option<TraceEvent>) -> bool {
        let begins = self.time.replace(time) != Some(time)
            || matches!(event, Some(TraceEvent::Sees | TraceEvent::OldNews | TraceEvent::Reconsiders));
        self.count += u64::from(begins);
        begins
    }
}

impl Survey {
    pub fn new(book: &Rulebook, rule: RuleId, only: Option<&str>, at: Option<Timestamp>) -> Survey {
        Survey {
            rule,
            only: only.map(str::to_owned),
            at,
            conditions: parts::conditions(book, rule),
            findings: Default::default(),
            keys: Default::default(),
        }
    }

    pub fn sensors(&self) -> usize {
        self.findings.len()
    }

    /// The sensor with the first alert, or else the one that came nearest.
    pub fn choose(&self) -> Option<(&str, &Findings)> {
        let sensors = self.findings.iter().map(|(key, findings)| (key.as_str(), findings));
        sensors.max_by(|a, b| {
            a.1.interest().partial_cmp(&b.1.interest()).unwrap_or(std::cmp::Ordering::Equal).then(b.0.cmp(a.0))
        })
    }

    pub fn why_nothing_was_seen(&self, book: &Rulebook) -> String {
        let rule = book.rule(self.rule);
        let known = || self.keys.iter().map(String::as_str);
        let is_watched = |key: &str| book.watches(self.rule, key);
        let reason = match self.only.as_deref() {
            _ if self.keys.is_empty() => "the recording has no readings".into(),
            Some(key) if !self.keys.contains(key) => {
                let hint = nearest(key, known()).map_or_else(
                    || format!("its sensors are {}", quoted_list(known().take(20).map(excerpt))),
                    |near| format!("did you mean `{}`?", excerpt(near)),
                );
                format!("the recording has no sensor `{key}`; {hint}")
            }
            Some(key) if !is_watched(key) => format!("its `keys` leave out `{key}`"),
            None if !known().any(is_watched) => {
                format!("its `keys` fit none of {}", quoted_list(known().take(20).map(excerpt)))
            }
            _ => "none came through one of its inputs with a value of a field that it names".into(),
        };
        format!("No alert. Rule `{}` saw no reading: {reason}", rule.name.value)
    }

    fn findings_of(&mut self, key: &str) -> Option<(&mut Findings, &[Vec<Part>])> {
        if self.only.as_ref().is_some_and(|only| only != key) {
            return None;
        } else if !self.findings.contains_key(key) {
            self.findings.insert(key.into(), Findings::new(&self.conditions, self.at));
        }
        Some((self.findings.get_mut(key)?, &self.conditions))
    }
}

impl Output for Survey {
    fn publish(&mut self, _: &Rulebook, alert: &Published<'_>) {
        if let Some((findings, _)) = (!alert.is_notice()).then(|| self.findings_of(alert.key)).flatten() {
            findings.note_alert(alert);
        }
    }

    fn trace(&mut self, book: &Rulebook, trace: &Trace<'_>) {
        if let Some((findings, conditions)) = (trace.rule == self.rule).then(|| self.findings_of(trace.key)).flatten() {
            findings.note(book, conditions, trace);
        }
    }
}

impl Observer for Survey {
    fn wants_trace(&self) -> bool {
        true
    }

    fn reading(&mut self, _: &Rulebook, reading: &Decoded<'_>, _: Timestamp) {
        if (self.keys.len() < 1000 || self.only.as_deref() == Some(reading.key)) && !self.keys.contains(reading.key) {
            self.keys.insert(reading.key.into());
        }
    }
}
