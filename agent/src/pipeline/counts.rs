//! Keeps the counts behind `alarms(..)`, which rules' alerts change and other rules read.

use std::collections::{BTreeMap, BTreeSet};

use edgecep_core::program::RuleId;
use edgecep_core::{Alert, Cause, FieldId, Kind, Value, glob};

use crate::compile::{Counter, OWN_KEY};

/// The key that a count is for, or none if all keys share it, and the count's field.
type Place = (Option<String>, FieldId);
type Changes = Vec<(FieldId, Value<'static>)>;

#[derive(Default)]
pub struct AlarmCounts {
    counts: BTreeMap<Place, u32>,
    /// Shared counts sort first, so a rule on the whole site has spoken before those that defer to it.
    changed: BTreeSet<Place>,
    /// Counts that rose and fell again before they were passed on, as when a backlog ends a `for` and its alarm at once.
    peaks: BTreeMap<Place, u32>,
    /// The latest alarm to be counted, until counts are next passed on.
    last_raised: Option<(RuleId, String)>,
}

impl AlarmCounts {
    pub fn note(&mut self, counters: &[Counter], alert: &Alert<'_>) {
        let is_news = !matches!(alert.cause, Cause::Reminder | Cause::Withheld);
        if is_news && matches!(alert.kind, Kind::Raised | Kind::Cleared) {
            let key_remains = !matches!(alert.cause, Cause::Displaced | Cause::Forgotten);
            self.count(counters, alert.rule, alert.key, alert.kind == Kind::Raised, key_remains);
        }
    }

    /// `key_remains` is false if the alarm ends because its key is forgotten.
    pub fn count(&mut self, counters: &[Counter], rule: RuleId, key: &str, is_raised: bool, key_remains: bool) {
        let ends_unseen = !is_raised
            && key_remains
            && self.last_raised.as_ref().is_some_and(|last| (last.0, &*last.1) == (rule, key));
        for counter in counters.iter().filter(|counter| counter.rule == rule) {
            if is_raised {
                self.last_raised = Some((rule, key.into()));
            }
            let listed =
                counter.targets.iter().filter(|target| glob::matches(&counter.keys.replace(OWN_KEY, target), key));
            let own = (counter.keys == OWN_KEY && counter.targets.is_empty()).then(|| key.to_owned());
            let shared = (!counter.keys.contains(OWN_KEY) && glob::matches(&counter.keys, key)).then_some(None);
            for place in listed.cloned().chain(own).map(Some).chain(shared).map(|target| (target, counter.field)) {
                let before = self.counts.remove(&place).unwrap_or(0);
                if ends_unseen && self.changed.contains(&place) {
                    self.peaks.insert(place.clone(), before);
                }
                match before.saturating_add_signed(if is_raised { 1 } else { -1 }) {
                    0 => {}
                    count => _ = self.counts.insert(place.clone(), count),
                }
                if key_remains || place.0.as_deref() != Some(key) {
                    self.changed.insert(place);
                } else {
                    self.changed.remove(&place);
                }
            }
        }
    }

    /// Has every count passed on, whether or not it has changed.
    pub fn mark_all(&mut self, counters: &[Counter]) {
        for counter in counters {
            let shared = (!counter.keys.contains(OWN_KEY)).then_some(None);
            self.changed
                .extend(counter.targets.iter().cloned().map(Some).chain(shared).map(|target| (target, counter.field)));
        }
        self.changed.extend(self.counts.keys().cloned());
    }

    pub fn forget_changes(&mut self) {
        self.changed.clear();
        self.last_raised = None;
    }

    #[inline]
    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// All the changed counts of one key, or all the shared ones.
    pub fn next_changes(&mut self) -> Option<(Option<String>, Changes)> {
        self.last_raised = None;
        if let Some(((target, field), peak)) = self.peaks.pop_first() {
            return Some((target, vec![(field, Value::Number(peak.into()))]));
        }
        let target = self.changed.first()?.0.clone();
        let places = self.changed.extract_if((target.clone(), 0)..=(target.clone(), FieldId::MAX), |_| true);
        let values = places
            .map(|place| (place.1, Value::Number(self.counts.get(&place).copied().unwrap_or(0).into())))
            .collect();
        Some((target, values))
    }
}
