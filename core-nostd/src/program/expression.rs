//! Conditions and window functions.

use core::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::{Span, StepId};
use crate::Micros;
use crate::rules::number::Number;

/// An index into [`Program::exprs`](super::Program::exprs).
pub type ExprId = u16;

/// How deeply a condition may nest. Evaluation recurses this far and no further.
pub const MAX_EXPR_DEPTH: usize = 32;
/// The most nodes in one condition.
pub const MAX_EXPR_NODES: usize = 2048;
/// The most values that a median can range over.
pub const MAX_MEDIAN: usize = 63;

/// An index into [`Program::rule_fields`](super::Program::rule_fields).
pub type FieldRef = u32;

/// Which value of a field is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// That of the reading being matched.
    Current,
    /// The latest in its column.
    Latest,
    /// The one before the latest.
    Previous,
}

/// A node of a condition. Where a number is wanted, a truth is 1 or 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expr {
    /// A constant.
    Number(f64),
    /// Text, and the number that it stands for or NaN.
    Text(Span, f64),
    /// A field.
    Field(Source, FieldRef),
    /// The value of one of the rule's trackers, counted from its first.
    Tracker(u16),
    /// A field, over the readings that a step took in this run.
    Over(Reduction, StepId, FieldRef),
    /// How many readings a step took in this run.
    Count(StepId),
    /// Seconds since a step's last reading in this run.
    Elapsed(StepId),
    /// Whether a field's latest value differs from the one before.
    Changed(FieldRef),
    /// The magnitude of a number.
    Abs(ExprId),
    /// The square root.
    Sqrt(ExprId),
    /// The second if the first holds, and else the third.
    If(ExprId, ExprId, ExprId),
    /// One bit of a whole number, counted from the least.
    Bit(ExprId, ExprId),
    /// A sum, difference, product, quotient or remainder.
    Arithmetic(Arithmetic, ExprId, ExprId),
    /// A comparison of numbers.
    Compare(Comparison, ExprId, ExprId),
    /// A field compared with a constant: the commonest condition, as one node.
    Threshold(Comparison, Source, FieldRef, f64),
    /// Equality of text where both sides have some, else of numbers. Only to a constant are `1.10` and `1.1` unequal.
    Same(ExprId, ExprId),
    /// Both.
    And(ExprId, ExprId),
    /// Either.
    Or(ExprId, ExprId),
    /// The opposite.
    Not(ExprId),
}

impl Expr {
    /// Whether it is true or false, rather than a number or text.
    pub fn is_truth(self) -> bool {
        use Expr::*;
        matches!(self, Changed(_) | Compare(..) | Threshold(..) | Same(..) | And(..) | Or(..) | Not(_))
    }

    /// The nodes that it is made of.
    pub fn operands(self) -> impl DoubleEndedIterator<Item = ExprId> {
        let operands = match self {
            Expr::Abs(a) | Expr::Sqrt(a) | Expr::Not(a) => [Some(a), None, None],
            Expr::If(condition, a, b) => [Some(condition), Some(a), Some(b)],
            Expr::Bit(a, b)
            | Expr::Arithmetic(_, a, b)
            | Expr::Compare(_, a, b)
            | Expr::Same(a, b)
            | Expr::And(a, b)
            | Expr::Or(a, b) => [Some(a), Some(b), None],
            _ => [None; 3],
        };
        operands.into_iter().flatten()
    }
}

/// An operation on two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// It has the sign of the dividend.
    Remainder,
}

impl Arithmetic {
    /// Its result, as a rule would have it.
    pub fn apply(self, a: f64, b: f64) -> f64 {
        Number::read(a).apply(self, Number::read(b)).value
    }
}

/// A relation between two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Comparison {
    Less,
    AtMost,
    Equal,
    Unequal,
    AtLeast,
    Greater,
}

impl Comparison {
    /// Where a value is lacking there is no order, and only `!=` holds.
    #[inline]
    pub fn holds(self, order: Option<Ordering>) -> bool {
        // One bit each for less, equal, greater and no order.
        let orders: u8 = match self {
            Comparison::Less => 0b0001,
            Comparison::AtMost => 0b0011,
            Comparison::Equal => 0b0010,
            Comparison::Unequal => 0b1101,
            Comparison::AtLeast => 0b0110,
            Comparison::Greater => 0b0100,
        };
        orders >> order.map_or(3, |order| order as i8 + 1) & 1 == 1
    }
}

/// A way to make one value of all that a step took.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Reduction {
    First,
    Last,
    Min,
    Max,
    Avg,
    Sum,
}

/// A function of a value's history, kept up to date for each key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tracker {
    /// The value, which may use earlier trackers. Each reading that has one of its fields gives a sample.
    pub subject: ExprId,
    /// It names no field of the key's own, so each change gives a sample, which lasts until the next.
    pub is_of_site: bool,
    /// What is computed.
    pub function: Function,
}

/// What a tracker computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Function {
    /// A statistic of a window.
    Window(Statistic, Extent),
    /// The median of this many last values.
    Median(u8),
    /// The mean of all values before the latest.
    Baseline,
    /// The seconds since the first value.
    KnownFor,
}

/// What is computed over a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Statistic {
    Rise,
    Fall,
    Min,
    Max,
    Avg,
    Sum,
    Stddev,
    Slope,
    /// On how many readings a condition held.
    Count,
    /// For how many seconds it did. It needs a window of time.
    TimeTrue,
    /// What a counter gained. It needs a window of time.
    Increase,
}

impl Function {
    /// Whether its value is a length of time.
    pub fn gives_seconds(self) -> bool {
        matches!(self, Function::Window(Statistic::TimeTrue, _) | Function::KnownFor)
    }

    /// Whether its subject is a condition.
    pub fn takes_truth(self) -> bool {
        matches!(self, Function::Window(Statistic::TimeTrue | Statistic::Count, _))
    }

    pub(crate) fn keeps_moments(self) -> bool {
        matches!(self, Function::Window(statistic, _) if statistic.needs_moments())
    }
}

impl Statistic {
    /// Whether it grows when samples are closer together, so that a doubt about their times must part them.
    pub(crate) fn needs_short_time(self) -> bool {
        !matches!(self, Statistic::Min | Statistic::Max | Statistic::Avg | Statistic::Stddev | Statistic::TimeTrue)
    }

    /// Whether it follows from sums over the window, rather than from one extreme value.
    pub(crate) fn needs_moments(self) -> bool {
        !matches!(self, Statistic::Rise | Statistic::Fall | Statistic::Min | Statistic::Max)
    }
}

/// How far back a window reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    /// This long, both ends included.
    Time(Micros),
    /// This many values.
    Count(u32),
}
