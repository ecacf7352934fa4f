//! Alarms that an operator has put aside for a time.

use std::collections::BTreeSet;

use edgecep_core::{Alert, Cause, Kind, Micros, Timestamp, glob};
use serde::{Deserialize, Serialize};

use crate::alert::Notice;
use crate::units::{Length, Rfc3339};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shelf {
    /// Globs.
    pub rule: String,
    pub key: String,
    /// By the engine's monotonic clock.
    pub until: Micros,
    pub reason: String,
}

impl Shelf {
    fn covers(&self, rule: &str, key: &str) -> bool {
        glob::matches(&self.rule, rule) && glob::matches(&self.key, key)
    }

    fn notice(&self, code: &'static str, message: String) -> Notice {
        Notice::new(code, message)
            .severity("info")
            .with("shelved_rule", self.rule.as_str())
            .with("sensor", self.key.as_str())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Shelves {
    pub list: Vec<Shelf>,
    /// Alarms that were raised while shelved, so that upstream does not know of them.
    withheld: BTreeSet<(String, String)>,
}

impl Shelves {
    /// Adds a shelf, in place of any for the same rule and key. One that has already ended only ends that other.
    pub fn put(&mut self, shelf: Shelf, now: Micros, wall: Timestamp) -> Option<Notice> {
        self.list.retain(|other| (&other.rule, &other.key) != (&shelf.rule, &shelf.key));
        let length = shelf.until - now;
        let reason = if shelf.reason.is_empty() { String::new() } else { format!(": {}", shelf.reason) };
        let notice = shelf.notice(
            "shelved",
            format!("`{}` is shelved for `{}` for {}{reason}", shelf.rule, shelf.key, Length(length)),
        );
        self.list.push(shelf);
        (length > 0).then(|| notice.with("until", Rfc3339(Timestamp(wall.0 + length)).to_string()))
    }

    pub fn next_end(&self) -> Option<Micros> {
        self.list.iter().map(|shelf| shelf.until).min()
    }

    pub fn covers(&self, rule: &str, key: &str) -> bool {
        self.list.iter().any(|shelf| shelf.covers(rule, key))
    }

    /// Ends the shelves whose time is up. Returns their notices, and the alarms that must now be sent.
    pub fn end(&mut self, now: Micros) -> (Vec<Notice>, Vec<(String, String)>) {
        let ended = self.list.extract_if(.., |shelf| shelf.until <= now);
        let notices = ended
            .map(|shelf| {
                shelf.notice("unshelved", format!("`{}` is no longer shelved for `{}`", shelf.rule, shelf.key))
            })
            .collect();
        let list = &self.list;
        (
            notices,
            self.withheld.extract_if(.., |(rule, key)| !list.iter().any(|shelf| shelf.covers(rule, key))).collect(),
        )
    }

    /// Whether an alert may go out. A `cleared` does if its `raised` did, so that no alarm is stranded.
    #[inline]
    pub fn lets_out(&mut self, rule: &str, alert: &Alert<'_>) -> bool {
        if self.list.is_empty() || !self.covers(rule, alert.key) {
            return true;
        }
        let alarm = (rule.to_owned(), alert.key.to_owned());
        match alert.kind {
            Kind::Cleared => return !self.withheld.remove(&alarm),
            Kind::Raised if alert.cause != Cause::Reminder => _ = self.withheld.insert(alarm),
            _ => {}
        }
        false
    }
}
