//! Evaluates conditions.

use crate::number::Number;
use crate::pattern::Take;
use crate::program::{Arithmetic, Cell, Comparison, Expr, ExprId, Program, Reduction, Rule, Source, StepId};
use crate::row::Row;
use crate::storage::{ItemId, NONE, Room, RuleStore};
use crate::{Micros, time};

/// Everything that a condition can look at.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub program: &'a Program<'a>,
    pub rule: &'a Rule,
    pub room: &'a Room,
    pub store: &'a RuleStore<'a>,
    pub key: usize,
    /// The last take of the run in question, if any.
    pub take: ItemId,
    pub time: Micros,
    /// The reading at hand is judged with no history: it is its own latest, and there are no windows.
    pub alone: bool,
}

impl<'a> Scope<'a> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn holds(&self, id: ExprId) -> bool {
        match self.program.exprs[usize::from(id)] {
            // Reading two decimals keeps their order, so no error bound is needed.
            Expr::Threshold(comparison, source, cell, limit) => {
                comparison.holds(self.field(source, cell).partial_cmp(&limit))
            }
            _ => self.compound_holds(id),
        }
    }

    fn compound_holds(&self, id: ExprId) -> bool {
        match self.program.exprs[usize::from(id)] {
            Expr::Compare(comparison, a, b) => comparison.holds(self.number(a).order(self.number(b))),
            Expr::And(a, b) => self.holds(a) && self.holds(b),
            Expr::Or(a, b) => self.holds(a) || self.holds(b),
            Expr::Not(a) => !self.holds(a),
            Expr::Same(a, b) => match (self.text(a), self.text(b)) {
                (Some(a), Some(b)) => a == b,
                _ => Comparison::Equal.holds(self.number(a).order(self.number(b))),
            },
            Expr::Changed(cell) => match (self.row(Source::Latest), self.row(Source::Previous)) {
                (Some(latest), Some(previous)) => previous.has(cell) && !latest.same(previous, cell),
                _ => false,
            },
            _ => self.number(id).order(Number::read(0.0)).is_some_and(|order| order.is_ne()),
        }
    }

    /// The commonest leaves cost no call.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn number(&self, id: ExprId) -> Number {
        match self.program.exprs[usize::from(id)] {
            Expr::Number(value) | Expr::Text(_, value) => Number::read(value),
            Expr::Field(source, cell) => Number::read(self.field(source, cell)),
            Expr::Tracker(_) if self.alone => Number::NONE,
            Expr::Tracker(index) => {
                self.store.tracks[self.room.tracks(self.rule, self.key).start + usize::from(index)].state.output
            }
            Expr::Over(Reduction::Last, step, cell) => {
                self.taken_by(step).next().map_or(Number::NONE, |(_, row)| Number::read(row.number(cell)))
            }
            _ => self.compound_number(id),
        }
    }

    fn compound_number(&self, id: ExprId) -> Number {
        match self.program.exprs[usize::from(id)] {
            Expr::Over(reduction, step, cell) => self.reduce(reduction, step, cell),
            Expr::Count(step) => Number::read(self.taken_by(step).count() as f64),
            Expr::Elapsed(step) => self
                .taken_by(step)
                .next()
                .map_or(Number::NONE, |(take, _)| Number::read(time::seconds(self.time - take.time))),
            Expr::Abs(a) => {
                let Number { value, error } = self.number(a);
                Number { value: value.abs(), error }
            }
            Expr::OrZero(a) => Number::read(self.number(a).get().unwrap_or(0.0)),
            Expr::Bit(a, b) => match (self.number(a).get(), self.number(b).get()) {
                (Some(word), Some(bit @ 0.0..64.0)) => {
                    let word = if word < 0.0 { word as i64 as u64 } else { word as u64 };
                    Number::read(f64::from((word >> bit as u32) as u8 & 1))
                }
                _ => Number::NONE,
            },
            Expr::Arithmetic(operation, a, b) => self.number(a).apply(operation, self.number(b)),
            _ => Number::read(f64::from(u8::from(self.holds(id)))),
        }
    }

    pub fn text(&self, id: ExprId) -> Option<&'a [u8]> {
        match self.program.exprs[usize::from(id)] {
            Expr::Text(span, _) => span.of(self.program.text.as_bytes()).into(),
            Expr::Field(source, cell) => self.row(source)?.text(cell),
            Expr::Over(Reduction::Last, step, cell) => self.taken_by(step).next()?.1.text(cell),
            Expr::Over(Reduction::First, step, cell) => self.taken_by(step).last()?.1.text(cell),
            _ => None,
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn row(&self, source: Source) -> Option<Row<'a>> {
        let start = match (source, self.alone) {
            (Source::AtHand, _) | (Source::Latest, true) => self.room.at_hand(),
            (Source::Latest, false) => self.room.record(self.key),
            (Source::Previous, false) => self.room.record(self.key) + self.room.row_words as usize,
            (Source::Shared, _) => self.room.shared(),
            (Source::Previous, true) => return None,
        };
        Some(Row(&self.store.words[start..]))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn field(&self, source: Source, cell: Cell) -> f64 {
        self.row(source).map_or(f64::NAN, |row| row.number(cell))
    }

    /// The readings that a step took in this run, newest first.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn taken_by(&self, step: StepId) -> TakenBy<'a> {
        TakenBy { store: self.store, room: self.room, step, next: self.take }
    }

    fn reduce(&self, reduction: Reduction, step: StepId, cell: Cell) -> Number {
        let mut numbers = self.taken_by(step).map(|(_, row)| row.number(cell));
        let one = match reduction {
            Reduction::Last => numbers.next(),
            Reduction::First => numbers.last(),
            Reduction::Min => numbers.reduce(f64::min),
            Reduction::Max => numbers.reduce(f64::max),
            Reduction::Sum | Reduction::Avg => {
                let (mut sum, mut count) = (Number::read(0.0), 0.0);
                for number in numbers.filter(|number| !number.is_nan()) {
                    sum = sum.apply(Arithmetic::Add, Number::read(number));
                    count += 1.0;
                }
                return if reduction == Reduction::Sum {
                    sum
                } else {
                    sum.apply(Arithmetic::Divide, Number::read(count))
                };
            }
        };
        one.map_or(Number::NONE, Number::read)
    }
}

struct TakenBy<'a> {
    store: &'a RuleStore<'a>,
    room: &'a Room,
    step: StepId,
    next: ItemId,
}

impl<'a> Iterator for TakenBy<'a> {
    type Item = (&'a Take, Row<'a>);

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn next(&mut self) -> Option<Self::Item> {
        while self.next != NONE {
            let take = &self.store.takes[self.next];
            let id = core::mem::replace(&mut self.next, take.parent);
            if take.step == self.step {
                return Some((take, Row(&self.store.words[self.room.take_row(id)..])));
            }
        }
        None
    }
}
