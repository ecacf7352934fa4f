//! Receives the engine's events, and passes on those that should go out.

use edgecep_core::program::RuleId;
use edgecep_core::{Alert, Evidence, Kind, Loss, LossKind, Sink, SiteTime, Timestamp, Trace};
use serde::{Deserialize, Serialize};

use super::{Memory, Output};
use crate::alert::{Notices, Renderer};
use crate::compile::Rulebook;

/// What has happened in one rule since the agent started, or the rule changed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RuleCounts {
    /// Readings seen by engines before the present one.
    pub seen: u64,
    /// Alerts other than `cleared`.
    pub fired: u64,
    /// Readings that came too late for it, in engines before the present one.
    pub late: u64,
    /// Runs dropped and windows thinned.
    pub dropped: u64,
}

/// All of a pipeline but its engine.
#[derive(Default)]
pub struct State {
    pub memory: Memory,
    pub renderer: Renderer,
    pub notices: Notices,
    pub rule_counts: Vec<RuleCounts>,
}

pub struct AlertSink<'a> {
    pub book: &'a Rulebook,
    pub state: &'a mut State,
    pub output: &'a mut dyn Output,
    pub wall: Timestamp,
}

impl AlertSink<'_> {
    fn counts(&mut self, rule: RuleId) -> &mut RuleCounts {
        &mut self.state.rule_counts[usize::from(rule)]
    }
}

impl Sink for AlertSink<'_> {
    fn alert(&mut self, alert: &Alert<'_>, evidence: &Evidence<'_>) {
        self.counts(alert.rule).fired += u64::from(alert.kind != Kind::Cleared);
        if self.book.program().rules[usize::from(alert.rule)].publish {
            self.output.publish(self.book, &self.state.renderer.alert(self.book, alert, evidence));
        }
    }

    fn shelved_until(&mut self, rule: RuleId, key: &str, at: SiteTime) -> Option<SiteTime> {
        self.state.memory.shelves.until(&self.book.rule(rule).name, key).filter(|&end| end > at)
    }

    fn loss(&mut self, loss: Loss<'_>) {
        if let LossKind::RunDropped(rule) | LossKind::WindowThinned(rule) = loss.kind {
            self.counts(rule).dropped += 1;
        }
        self.state.notices.note_loss(self.book, loss);
        self.output.loss(self.book, loss);
        if let Some(notice) = self.state.notices.take_full() {
            self.output
                .publish(self.book, &self.state.renderer.notice(&self.book.config.gateway, &notice, self.wall, 0));
        }
    }

    fn trace(&mut self, trace: &Trace<'_>) {
        self.output.trace(self.book, trace);
    }
}
