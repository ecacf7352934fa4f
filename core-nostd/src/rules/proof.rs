//! Conditions in three-valued logic. After an edit, a missing value may only be one that nobody has kept.

use super::expression::Scope;
use crate::Micros;
use crate::program::{Expr, ExprId, Extent, Function, Source, Statistic};
use crate::time::LONG_AGO;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    Known(bool),
    /// A field has no value.
    Missing,
    /// A window has yet to fill.
    Early,
}

pub(super) struct Proof<'a> {
    pub scope: Scope<'a>,
    /// Or [`LONG_AGO`] if no window is new.
    pub windows_full_at: Micros,
    /// The sensor has just spoken. It may never send one side of an `or`, so the other side decides.
    pub is_lenient: bool,
}

impl Proof<'_> {
    /// Whether a condition holds, if the known values settle that.
    pub fn of(&self, id: ExprId) -> Option<bool> {
        if let Truth::Known(holds) = self.truth(id) { Some(holds) } else { None }
    }

    fn truth(&self, id: ExprId) -> Truth {
        let sides = |a, b| {
            let (a, b) = (self.truth(a), self.truth(b));
            (a.min(b), a.max(b))
        };
        match self.scope.rules.program.exprs[usize::from(id)] {
            Expr::Not(a) => match self.truth(a) {
                Truth::Known(holds) => Truth::Known(!holds),
                unknown => unknown,
            },
            Expr::And(a, b) => match sides(a, b) {
                (Truth::Known(false), _) => Truth::Known(false),
                (_, other) => other,
            },
            Expr::Or(a, b) => match sides(a, b) {
                (Truth::Known(true), _) | (_, Truth::Known(true)) => Truth::Known(true),
                (Truth::Known(false), Truth::Missing) if self.is_lenient => Truth::Known(false),
                (_, other) => other,
            },
            _ => self.lack(id).unwrap_or_else(|| Truth::Known(self.scope.holds(id))),
        }
    }

    fn lack(&self, id: ExprId) -> Option<Truth> {
        let missing = |source, field| (!self.scope.cell(source, field).has_value()).then_some(Truth::Missing);
        match self.scope.rules.program.exprs[usize::from(id)] {
            Expr::Field(source, field) | Expr::Threshold(_, source, field, _) => missing(source, field),
            Expr::Changed(field) => missing(Source::Previous, field),
            Expr::Tracker(index) => self.lack_of_tracker(index.into()),
            other => other.operands().filter_map(|operand| self.lack(operand)).max(),
        }
    }

    /// Part of a window is an estimate of its mean or slope, but only a bound on its extremes and its sum.
    fn lack_of_tracker(&self, index: usize) -> Option<Truth> {
        let Scope { rules, rule, key, time, .. } = self.scope;
        let (tracker, track) =
            (&rules.program.rules[rule].trackers.of(rules.program.trackers)[index], &rules.tracks(rule, key)[index]);
        let is_early = match tracker.function {
            Function::Window(Statistic::Avg | Statistic::Stddev | Statistic::Slope, _) => false,
            Function::Window(_, Extent::Time(_)) => time < self.windows_full_at,
            Function::Window(_, Extent::Count(values)) => {
                self.windows_full_at > LONG_AGO && track.state.count < values.into()
            }
            Function::Median(_) | Function::Baseline => false,
            Function::KnownFor => time < self.windows_full_at,
        };
        match track.output().get() {
            _ if track.state.count == 0 => Some(Truth::Missing),
            Some(_) if !is_early => None,
            _ => Some(Truth::Early),
        }
    }
}
