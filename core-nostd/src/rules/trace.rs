//! A running account of what the rules do, for tools that explain them.

use super::expression::Scope;
use crate::program::{ExprId, RuleId, StepId};
use crate::state::NONE;
use crate::{Evidence, Timestamp, Value};

/// One thing that a rule did for a key.
pub struct Trace<'a> {
    /// The rule.
    pub rule: RuleId,
    /// The sensor.
    pub key: &'a str,
    /// The time of the reading or deadline being handled.
    pub time: Timestamp,
    /// What happened.
    pub event: TraceEvent,
    /// The readings of the run concerned, or else the key's latest values.
    pub evidence: Evidence<'a>,
    pub(crate) scope: Scope<'a>,
}

/// What a rule did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum TraceEvent {
    /// It sees a reading.
    Sees,
    /// It judges its condition again, because something else that it depends on has changed.
    Reconsiders,
    /// Its windows have moved with the clock, and its conditions are as they were.
    Moves,
    /// It passes over a retained reading that brings nothing new.
    OldNews,
    /// Its condition has now held on this many readings in a row, which is not yet enough.
    Holds(u32),
    /// Its condition has stopped holding too soon, after this many readings.
    Lapses(u32),
    /// Its clearing condition holds, but has not yet lasted.
    Clearing,
    /// The cooldown holds an alert back.
    HeldBack,
    /// A reading is tested against this step, for the run in the evidence.
    Tests(StepId),
    /// The run in the evidence has taken the reading.
    Takes,
    /// A branch of the run ends, because the reading satisfies this guard.
    Guarded(ExprId),
    /// A branch of the run ends, because it needed this very reading for this step.
    Misses(StepId),
    /// A branch of the run is out of time.
    Expires,
    /// The run is a match, which waits while earlier runs go on.
    Waits,
    /// The run is discarded by a match, as `after_match` says.
    Skipped,
}

impl Trace<'_> {
    /// The value that a node of one of the rule's conditions has here.
    pub fn value(&self, expr: ExprId) -> Option<Value<'_>> {
        self.scope.value(expr)
    }

    /// Whether a node of one of the rule's conditions holds here.
    pub fn holds(&self, expr: ExprId) -> bool {
        self.scope.holds(expr)
    }

    /// Whether the evidence is that of a run.
    pub fn has_run(&self) -> bool {
        self.scope.event != NONE
    }
}
