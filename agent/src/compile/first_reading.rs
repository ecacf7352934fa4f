//! Finds a condition that its windows make true on a sensor's first reading, whatever that says.

use edgecep_core::program::{Arithmetic, Comparison, Expr, ExprId, Function, Program, Rule, Statistic};

use super::RuleInfo;

#[derive(Clone, Copy, PartialEq)]
enum First<'a> {
    Known(f64),
    /// The only sample so far, of what is spelt so.
    Sample(&'a str),
    Unknown,
}

struct Start<'a> {
    program: &'a Program<'a>,
    rule: &'a Rule,
    info: &'a RuleInfo,
    /// What `count` gives.
    count: f64,
}

fn truth(holds: bool) -> First<'static> {
    First::Known(f64::from(u8::from(holds)))
}

impl<'a> Start<'a> {
    fn value(&self, id: ExprId) -> First<'a> {
        use First::{Known, Sample, Unknown};
        let sides = |a, b| (self.value(a), self.value(b));
        match self.program.exprs[usize::from(id)] {
            Expr::Number(number) => Known(number),
            Expr::Tracker(index) => self.tracker(index.into()),
            Expr::Abs(a) if let Known(number) = self.value(a) => Known(number.abs()),
            Expr::Not(a) if let Known(number) = self.value(a) => truth(number == 0.0),
            Expr::Arithmetic(operation, a, b) => match (operation, sides(a, b)) {
                (Arithmetic::Subtract, (Sample(a), Sample(b))) if a == b => Known(0.0),
                (_, (Known(a), Known(b))) => Known(operation.apply(a, b)),
                _ => Unknown,
            },
            Expr::Compare(comparison, a, b) => match sides(a, b) {
                (Sample(a), Sample(b)) if a == b => truth(comparison.holds(Some(std::cmp::Ordering::Equal))),
                (Known(a), Known(b)) => truth(Comparison::holds(comparison, a.partial_cmp(&b))),
                _ => Unknown,
            },
            Expr::And(a, b) if sides(a, b) == (truth(true), truth(true)) => truth(true),
            Expr::Or(a, b) if <[_; 2]>::from(sides(a, b)).contains(&truth(true)) => truth(true),
            _ => Unknown,
        }
    }

    fn tracker(&self, index: usize) -> First<'a> {
        match self.rule.trackers.of(self.program.trackers)[index].function {
            Function::Window(Statistic::Min | Statistic::Max | Statistic::Avg | Statistic::Sum, _) => {
                First::Sample(&self.info.trackers[index].spelling)
            }
            Function::Window(Statistic::Count, _) => First::Known(self.count),
            Function::Window(Statistic::Slope, _) | Function::Median(_) | Function::Baseline => First::Unknown,
            Function::Window(..) | Function::KnownFor => First::Known(0.0),
        }
    }
}

pub fn holds_at_once(program: &Program<'_>, rule: &Rule, info: &RuleInfo, condition: ExprId) -> bool {
    rule.trackers.len > 0
        && [0.0, 1.0].iter().all(|&count| Start { program, rule, info, count }.value(condition) == truth(true))
}
