//! Passes over readings that cannot set a rule off, which is most of them.
//!
//! A rule on one number has a range in which its conditions are false. A reading there need only be counted.

use bytemuck::{Pod, Zeroable};

use crate::program::{
    Comparison, Effect, Expr, ExprId, Link, Origin, Pattern, Program, Rule, RuleKind, Source, Target, Transition,
};
use crate::state::Slot;

/// Numbers for which something is false. It need not have all of them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Range {
    low: f64,
    high: f64,
}

impl Range {
    const ALL: Range = Range { low: f64::MIN, high: f64::MAX };
    const NONE: Range = Range { low: f64::MAX, high: f64::MIN };

    fn and(self, other: Range) -> Range {
        Range { low: self.low.max(other.low), high: self.high.min(other.high) }
    }

    fn of(program: &Program<'_>, condition: ExprId) -> Range {
        match program.exprs[usize::from(condition)] {
            Expr::Threshold(comparison, Source::Current | Source::Latest, _, limit) if limit.is_finite() => {
                match comparison {
                    Comparison::Less => Range { low: limit, ..Range::ALL },
                    Comparison::AtMost => Range { low: limit.next_up(), ..Range::ALL },
                    Comparison::Unequal => Range { low: limit, high: limit },
                    Comparison::Equal | Comparison::AtLeast => Range { high: limit.next_down(), ..Range::ALL },
                    Comparison::Greater => Range { high: limit, ..Range::ALL },
                }
            }
            Expr::And(a, b) => match Range::of(program, a) {
                range if range.low <= range.high => range,
                _ => Range::of(program, b),
            },
            Expr::Or(a, b) => Range::of(program, a).and(Range::of(program, b)),
            _ => Range::NONE,
        }
    }

    /// Those that no step takes by this transition.
    fn of_target(program: &Program<'_>, pattern: &Pattern, transition: &Transition) -> Range {
        let Target::Step(step, _) = transition.target else { return Range::ALL };
        pattern.steps.of(program.steps)[usize::from(step)].condition.map_or(Range::NONE, |id| Range::of(program, id))
    }

    /// Those that leave a branch waiting as it was.
    fn of_transition(program: &Program<'_>, pattern: &Pattern, transition: &Transition) -> Range {
        let guards = transition.guards.of(program.guards).iter();
        let awaits_next = matches!(transition.target, Target::Step(_, Link::Next) | Target::EndOnNext);
        if awaits_next || guards.clone().any(|guard| guard.effect == Effect::EndsIfFirst) {
            return Range::NONE;
        }
        guards
            .map(|guard| Range::of(program, guard.condition))
            .fold(Range::of_target(program, pattern, transition), Range::and)
    }
}

/// The values that change nothing in a rule.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Prefilter {
    /// While a key has no alarm, streak or run.
    at_rest: Range,
    with_runs: Range,
}

impl Prefilter {
    pub const NEVER: Prefilter = Prefilter { at_rest: Range::NONE, with_runs: Range::NONE };

    pub fn of(program: &Program<'_>, rule: &Rule) -> Prefilter {
        let [field] = rule.fields.of(program.rule_fields) else { return Prefilter::NEVER };
        let column = &program.columns[field.column as usize];
        match &rule.kind {
            _ if !matches!(column.origin, Origin::Readings(_)) || column.holds_text => Prefilter::NEVER,
            _ if rule.trackers.len > 0 || rule.sees_all => Prefilter::NEVER,
            RuleKind::When(when) => Prefilter { at_rest: Range::of(program, when.condition), ..Prefilter::NEVER },
            RuleKind::Silence(_) => Prefilter::NEVER,
            RuleKind::Pattern(pattern) => {
                let starts = pattern.starts.of(program.transitions).iter();
                let at_rest = starts
                    .map(|transition| Range::of_target(program, pattern, transition))
                    .fold(Range::ALL, Range::and);
                let transitions =
                    pattern.steps.of(program.steps).iter().flat_map(|step| step.then.of(program.transitions));
                let with_runs = transitions
                    .map(|transition| Range::of_transition(program, pattern, transition))
                    .fold(at_rest, Range::and);
                Prefilter { at_rest, with_runs }
            }
        }
    }

    /// Whether a live reading of this number is sure to leave a slot's alarm, runs and timers as they are.
    #[inline]
    pub fn passes_over(&self, slot: &Slot, number: f64) -> bool {
        let range = if slot.runs.len == 0 { &self.at_rest } else { &self.with_runs };
        (range.low..=range.high).contains(&number)
            && slot.is_heard.is_on()
            && slot.streak == 0
            && !(slot.is_active.is_on() | slot.is_stale.is_on() | slot.is_postponed.is_on())
    }
}
