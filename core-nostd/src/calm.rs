//! Passes over readings that cannot set a rule off, which is most of them.
//!
//! A rule on one number has a range in which its conditions are false. A value there only becomes the
//! key's latest, which spares staging it and visiting the rule.

use bytemuck::{Pod, Zeroable};

use crate::program::{
    Cell, Comparison, Effect, Expr, ExprId, Link, Pattern, Program, Role, Rule, RuleField, RuleKind, Source, Target,
    Wait,
};
use crate::row::{self, Row};
use crate::storage::RuleStore;
use crate::timeline::Moment;

const ONLY_CELL: Cell = Cell { offset: 1, words: 1 };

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
            Expr::Threshold(comparison, Source::AtHand | Source::Latest, _, limit) if limit.is_finite() => {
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

    /// Those that no step takes by this wait.
    fn of_target(program: &Program<'_>, pattern: &Pattern, wait: &Wait) -> Range {
        let Target::Step(step, _) = wait.target else { return Range::ALL };
        pattern.steps.of(program.steps)[usize::from(step)].condition.map_or(Range::NONE, |id| Range::of(program, id))
    }

    /// Those that leave a branch waiting as it was.
    fn of_wait(program: &Program<'_>, pattern: &Pattern, wait: &Wait) -> Range {
        let guards = wait.guards.of(program.guards).iter();
        let awaits_next = matches!(wait.target, Target::Step(_, Link::Next) | Target::EndOnNext);
        if awaits_next || guards.clone().any(|guard| guard.effect == Effect::EndsIfFirst) {
            return Range::NONE;
        }
        guards
            .map(|guard| Range::of(program, guard.condition))
            .fold(Range::of_target(program, pattern, wait), Range::and)
    }
}

/// The values that change nothing in a rule but its latest value.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Calm {
    /// While a key has no alarm, streak or run.
    at_rest: Range,
    with_runs: Range,
}

impl Calm {
    pub const NEVER: Calm = Calm { at_rest: Range::NONE, with_runs: Range::NONE };

    pub fn of(program: &Program<'_>, rule: &Rule) -> Calm {
        let [RuleField { cell: ONLY_CELL, role: Role::Trigger, .. }] = rule.fields.of(program.rule_fields) else {
            return Calm::NEVER;
        };
        match &rule.kind {
            _ if rule.trackers.len > 0 || rule.keeps_previous || rule.sees_all => Calm::NEVER,
            RuleKind::When(when) => Calm { at_rest: Range::of(program, when.condition), ..Calm::NEVER },
            RuleKind::Silence(_) => Calm::NEVER,
            RuleKind::Pattern(pattern) => {
                let starts = pattern.starts.of(program.waits).iter();
                let at_rest = starts.map(|wait| Range::of_target(program, pattern, wait)).fold(Range::ALL, Range::and);
                let waits = pattern.steps.of(program.steps).iter().flat_map(|step| step.then.of(program.waits));
                let with_runs = waits.map(|wait| Range::of_wait(program, pattern, wait)).fold(at_rest, Range::and);
                Calm { at_rest, with_runs }
            }
        }
    }
}

impl RuleStore<'_> {
    /// Takes in a live reading's number for a rule that names its field, if that leaves the rule as it is.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn absorb(&mut self, rule: usize, key: usize, number: f64, moment: &Moment) -> bool {
        let slot = self.slot_index(rule, key);
        let (room, slot) = (&mut self.rooms[rule], &mut self.slots[slot]);
        let (state, range) =
            (&mut slot.state, if slot.runs.len == 0 { &room.calm.at_rest } else { &room.calm.with_runs });
        if !(range.low..=range.high).contains(&number)
            || !state.heard.is_on()
            || state.active.is_on()
            || state.streak > 0
        {
            return false;
        }
        // Of two values for one field, the second must replace the first where that has been staged.
        if Row(&self.words[room.at_hand()..]).has(ONLY_CELL) {
            return false;
        }
        let latest = room.record(key);
        self.words[latest..latest + ONLY_CELL.end()].copy_from_slice(&[moment.label as u64, row::number_word(number)]);
        (room.seen, state.sequence, state.time) = (room.seen + 1, state.sequence + 1, state.time.max(moment.time));
        true
    }
}
