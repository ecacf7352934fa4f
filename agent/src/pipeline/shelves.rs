//! Alarms that an operator has put aside for a time. The engine asks here, by the time of each alert.

use edgecep_core::{Micros, SiteTime, Timestamp, glob};

use crate::alert::Notice;
use crate::units::{Length, Rfc3339};

#[derive(Clone, Debug, PartialEq)]
pub struct Shelf {
    /// Globs.
    pub rule: String,
    pub key: String,
    pub until: SiteTime,
    pub reason: String,
    /// Its end has been announced. It is kept until all readings from before then have been judged.
    pub has_ended: bool,
}

impl Shelf {
    fn notice(&self, code: &'static str, message: String) -> Notice {
        Notice::new(code, message)
            .severity("info")
            .with("shelved_rule", self.rule.as_str())
            .with("sensor", self.key.as_str())
    }

    pub fn beginning(&self, length: Micros, until: Timestamp) -> Notice {
        let reason = if self.reason.is_empty() { String::new() } else { format!(": {}", self.reason) };
        let message = format!("`{}` is shelved for `{}` for {}{reason}", self.rule, self.key, Length(length));
        self.notice("shelved", message).with("until", Rfc3339(until).to_string())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Shelves {
    pub list: Vec<Shelf>,
}

impl Shelves {
    /// Adds a shelf, in place of any for the same rule and key.
    pub fn put(&mut self, shelf: Shelf) {
        self.list.retain(|other| (&other.rule, &other.key) != (&shelf.rule, &shelf.key));
        self.list.push(shelf);
    }

    /// Has the shelves that a rule is on follow it to another name.
    pub fn rename(&mut self, from: &str, to: &str) {
        let left_behind =
            self.list.iter().filter(|shelf| glob::matches(&shelf.rule, from) && !glob::matches(&shelf.rule, to));
        let moved: Vec<_> = left_behind.map(|shelf| Shelf { rule: to.into(), ..shelf.clone() }).collect();
        self.list.retain(|shelf| shelf.rule != from || from == to);
        moved.into_iter().for_each(|shelf| self.put(shelf));
    }

    pub fn has(&self, rule: &str, key: &str) -> bool {
        self.list.iter().any(|shelf| !shelf.has_ended && shelf.rule == rule && shelf.key == key)
    }

    pub fn next_end(&self) -> Option<SiteTime> {
        self.list.iter().filter(|shelf| !shelf.has_ended).map(|shelf| shelf.until).min()
    }

    /// The end of the last shelf that an alarm is on, or has been.
    #[inline]
    pub fn until(&self, rule: &str, key: &str) -> Option<SiteTime> {
        let covering =
            self.list.iter().filter(|shelf| glob::matches(&shelf.rule, rule) && glob::matches(&shelf.key, key));
        covering.map(|shelf| shelf.until).max()
    }

    /// Returns the notices of the shelves whose time is up. All rules have judged what came before `settled`.
    pub fn end(&mut self, present: SiteTime, settled: SiteTime) -> Vec<Notice> {
        self.list.retain(|shelf| !shelf.has_ended || shelf.until > settled);
        let ending = self.list.iter_mut().filter(|shelf| !shelf.has_ended && shelf.until <= present);
        let end = |shelf: &mut Shelf| {
            shelf.has_ended = true;
            shelf.notice("unshelved", format!("`{}` is no longer shelved for `{}`", shelf.rule, shelf.key))
        };
        ending.map(end).collect()
    }
}
