//! The alerts that one configuration gives on a recording and another does not.

use std::collections::BTreeMap;

use edgecep_core::Timestamp;

use crate::alert::Published;
use crate::compile::Rulebook;
use crate::pipeline::Output;
use crate::tools::replay::Observer;

/// Alerts are the same if their time, rule, key and kind are. Their wording may differ.
type Identity = (Timestamp, String, String, String);

/// Each alert as `show` writes it.
pub struct Collected<F> {
    show: F,
    alerts: BTreeMap<Identity, Vec<Vec<u8>>>,
}

impl<F: Fn(&mut Vec<u8>, &Published<'_>)> Collected<F> {
    pub fn new(show: F) -> Self {
        Collected { show, alerts: BTreeMap::new() }
    }
}

impl<F: Fn(&mut Vec<u8>, &Published<'_>)> Output for Collected<F> {
    fn publish(&mut self, _: &Rulebook, alert: &Published<'_>) {
        if !alert.is_notice() {
            let mut line = Vec::new();
            (self.show)(&mut line, alert);
            self.alerts
                .entry((alert.time, alert.rule.into(), alert.key.into(), alert.kind.into()))
                .or_default()
                .push(line);
        }
    }
}

impl<F: Fn(&mut Vec<u8>, &Published<'_>)> Observer for Collected<F> {}

pub struct Change {
    pub is_gain: bool,
    pub line: Vec<u8>,
}

/// The changes in time order, and how many alerts are the same.
pub fn difference<F>(old: Collected<F>, mut new: Collected<F>) -> (Vec<Change>, usize) {
    let (mut changes, mut same) = (Vec::new(), 0);
    for (identity, mut lost) in old.alerts {
        let gained = new.alerts.entry(identity.clone()).or_default();
        let shared = lost.len().min(gained.len());
        gained.drain(..shared);
        changes.extend(lost.drain(shared..).map(|line| (identity.0, Change { is_gain: false, line })));
        same += shared;
    }
    changes.extend(
        new.alerts.into_iter().flat_map(|(identity, lines)| {
            lines.into_iter().map(move |line| (identity.0, Change { is_gain: true, line }))
        }),
    );
    changes.sort_by_key(|(time, _)| *time);
    (changes.into_iter().map(|(_, change)| change).collect(), same)
}
