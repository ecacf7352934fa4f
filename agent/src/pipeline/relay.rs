//! Receives the engine's events, and passes on those that should go out.

use edgecep_core::program::RuleId;
use edgecep_core::{Alert, Evidence, Kind, Loss, LossKind, Sink, Trace};
use serde::{Deserialize, Serialize};

use super::counts::AlarmCounts;
use super::{Memory, Output};
use crate::alert::{Notices, Renderer};
use crate::compile::Rulebook;
use crate::config::rule::Audience;

/// What has happened in one rule since the agent started, or the rule changed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RuleCounts {
    /// Readings seen by engines before the present one.
    pub seen: u64,
    /// Alerts other than `cleared`.
    pub fired: u64,
    /// Late readings on the rule's inputs.
    pub late: u64,
    /// Runs dropped and windows thinned.
    pub dropped: u64,
}

/// All of a pipeline but its engine.
#[derive(Default)]
pub struct Periphery {
    pub memory: Memory,
    pub renderer: Renderer,
    pub notices: Notices,
    pub alarm_counts: AlarmCounts,
    pub rule_counts: Vec<RuleCounts>,
}

pub struct Relay<'a> {
    pub book: &'a Rulebook,
    pub periphery: &'a mut Periphery,
    pub output: &'a mut dyn Output,
}

impl Relay<'_> {
    fn counts(&mut self, rule: RuleId) -> &mut RuleCounts {
        &mut self.periphery.rule_counts[usize::from(rule)]
    }
}

impl Sink for Relay<'_> {
    fn alert(&mut self, alert: &Alert<'_>, evidence: &Evidence<'_>) {
        self.counts(alert.rule).fired += u64::from(alert.kind != Kind::Cleared);
        let (rule, periphery) = (self.book.rule(alert.rule), &mut *self.periphery);
        periphery.alarm_counts.note(&self.book.compiled.counters, alert);
        if rule.audience != Audience::Rules && periphery.memory.shelves.lets_out(&rule.name, alert) {
            self.output.publish(self.book, &periphery.renderer.alert(self.book, alert, evidence));
        }
    }

    fn loss(&mut self, loss: Loss<'_>) {
        match loss.kind {
            LossKind::RunDropped(rule) | LossKind::WindowThinned(rule) => self.counts(rule).dropped += 1,
            LossKind::Late(input, _) => {
                let rules = self.book.program().rules.iter().zip(&mut self.periphery.rule_counts);
                rules.for_each(|(rule, counts)| counts.late += rule.inputs >> input & 1);
            }
            _ => {}
        }
        self.periphery.notices.note_loss(self.book, loss);
        self.output.loss(self.book, loss);
    }

    fn trace(&mut self, trace: &Trace<'_>) {
        self.output.trace(self.book, trace);
    }
}
