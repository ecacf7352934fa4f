//! Patterns, compiled to a list of what may come after each step.
//!
//! Groups, optional steps and negative steps are gone by now: they decided which transitions exist and
//! what guards them. Repetitions are counted, one counter for each level of nesting.

use serde::{Deserialize, Serialize};

use super::{ExprId, Span};
use crate::Micros;

/// An index into a pattern's own steps.
pub type StepId = u8;

/// The most steps in a pattern.
pub const MAX_STEPS: usize = 64;
/// The most things that may come next after one step.
pub const MAX_TRANSITIONS: usize = 64;
/// The most greedy steps in a pattern that have an `until`.
pub const MAX_GREEDY_UNTILS: u8 = 32;
/// Levels of nesting: a step inside three groups.
pub const MAX_LEVELS: usize = 4;

/// A sequence of readings to find.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pattern {
    /// The steps that take readings, in [`Program::steps`](super::Program::steps).
    pub steps: Span,
    /// The transitions by which a run can begin.
    pub starts: Span,
    /// How long a run may last, or 0.
    pub within: Micros,
    /// Some transition has a limit, so runs do not expire in the order in which they began.
    pub has_limits: bool,
    /// How many readings to make room for, per run.
    pub events_per_run: u16,
    /// The readings in its longest match, or if there is no longest, its shortest. One run always has room for them.
    pub match_length: u32,
    /// What a match discards.
    pub after_match: AfterMatch,
    /// Matches are alerts.
    pub alert_on_match: bool,
    /// Timeouts are alerts.
    pub alert_on_timeout: bool,
}

/// A step that takes readings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Step {
    /// What a reading must satisfy.
    pub condition: Option<ExprId>,
    /// Its condition needs nothing of a reading, so it also takes a change in another sensor or in a count.
    pub takes_changes: bool,
    /// What may come after it has taken one.
    pub then: Span,
}

/// One thing that may come next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transition {
    /// What is awaited.
    pub target: Target,
    /// Tests that come before the take, in [`Program::guards`](super::Program::guards).
    pub guards: Span,
    /// How long after the run's latest reading it ends, or 0.
    pub limit: Micros,
    /// For each level, the least and greatest repetition count at which it applies.
    pub counts: [(u16, u16); MAX_LEVELS],
    /// How many outer levels keep their count on a take. The rest begin again at 1.
    pub kept_levels: u8,
    /// The reading is another repetition of the innermost kept level.
    pub repeats: bool,
}

/// What a branch is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// A reading for this step.
    Step(StepId, Link),
    /// Nothing: the pattern is matched.
    End,
    /// One more reading, which must pass the guards.
    EndOnNext,
    /// The deadline, with every reading until then passing the guards.
    EndAtDeadline,
}

/// How long a branch waits for its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    /// For one reading.
    Next,
    /// Until the first that satisfies it.
    FollowedBy,
    /// On, taking each that satisfies it.
    FollowedByAny,
}

/// A test on the readings that a waiting branch sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    /// What it does to the branch.
    pub effect: Effect,
    /// The readings that it applies to.
    pub condition: ExprId,
    /// It applies to changes too: see [`Step::takes_changes`].
    pub sees_changes: bool,
}

/// What a reading that satisfies a guard does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// It ends the branch.
    Ends,
    /// It ends the branch, if it is the first reading that the branch sees.
    EndsIfFirst,
    /// It is not taken.
    Blocks,
    /// It ends the branch, unless the greedy step of this number has let go.
    EndsIfHeld(u8),
    /// The greedy step of this number lets go of the run.
    LetsGo(u8),
}

/// Which runs a match discards: those that began before the reading named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AfterMatch {
    /// None, and no match waits.
    NoSkip,
    /// The one after its first.
    SkipToNext,
    /// The one after its last.
    SkipPastLast,
    /// This step's first.
    SkipToFirst(StepId),
    /// This step's last.
    SkipToLast(StepId),
}
