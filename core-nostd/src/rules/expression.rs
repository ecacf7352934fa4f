//! Evaluates conditions.

use super::Rules;
use super::number::Number;
use super::pattern::MatchedEvent;
use crate::program::{Arithmetic, Comparison, Expr, ExprId, FieldRef, Reduction, Source, StepId};
use crate::state::{Cell, ItemId, NONE};
use crate::text::Text;
use crate::{Micros, Value, time};

/// From here on, an `f64` has lost its lowest bits.
const EXACT_WHOLES: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Everything that a condition can look at.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub rules: &'a Rules<'a>,
    pub rule: usize,
    pub key: usize,
    /// The last event of the run in question, if any.
    pub event: ItemId,
    /// On the sensor's timeline.
    pub time: Micros,
    pub history: History,
}

/// What is known beside the reading being matched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum History {
    All,
    /// It is late. It stands in for the latest values of its fields, and there are no windows.
    OtherFields,
    /// The same, and it is all that the sensor has said.
    Nothing,
}

impl<'a> Scope<'a> {
    #[inline]
    pub fn holds(&self, id: ExprId) -> bool {
        match self.rules.program.exprs[usize::from(id)] {
            // Reading two decimals keeps their order, so no error bound is needed.
            Expr::Threshold(comparison, source, field, limit) => {
                comparison.holds(self.cell(source, field).number().partial_cmp(&limit))
            }
            _ => self.compound_holds(id),
        }
    }

    fn compound_holds(&self, id: ExprId) -> bool {
        match self.rules.program.exprs[usize::from(id)] {
            Expr::Compare(comparison, a, b) => comparison.holds(self.number(a).order(self.number(b))),
            Expr::And(a, b) => self.holds(a) && self.holds(b),
            Expr::Or(a, b) => self.holds(a) || self.holds(b),
            Expr::Not(a) => !self.holds(a),
            Expr::Same(a, b) => self.are_same(a, b),
            Expr::Changed(field) => {
                let previous = self.cell(Source::Previous, field);
                previous.has_value() && !previous.is_same(self.cell(Source::Latest, field))
            }
            _ => self.number(id).order(Number::read(0.0)).is_some_and(|order| order.is_ne()),
        }
    }

    fn are_same(&self, a: ExprId, b: ExprId) -> bool {
        let is_constant = |id: ExprId| matches!(self.rules.program.exprs[usize::from(id)], Expr::Text(..));
        match (self.text(a), self.text(b)) {
            (Some(x), Some(y)) if x.equals(y) => true,
            (Some(x), Some(y)) if is_constant(a) || is_constant(b) || !(x.is_amount() || y.is_amount()) => false,
            _ => Comparison::Equal.holds(self.number(a).order(self.number(b))),
        }
    }

    /// The commonest leaves cost no call.
    #[inline]
    pub fn number(&self, id: ExprId) -> Number {
        match self.rules.program.exprs[usize::from(id)] {
            Expr::Number(value) | Expr::Text(_, value) => Number::read(value),
            Expr::Field(source, field) => Number::read(self.cell(source, field).number()),
            Expr::Tracker(_) if self.history != History::All => Number::NONE,
            Expr::Tracker(index) => self.rules.tracks(self.rule, self.key)[usize::from(index)].output(),
            Expr::Over(Reduction::Last, step, field) => self
                .taken_by(step)
                .next()
                .map_or(Number::NONE, |(id, _)| Number::read(self.cell_of(id, field).number())),
            _ => self.compound_number(id),
        }
    }

    fn compound_number(&self, id: ExprId) -> Number {
        match self.rules.program.exprs[usize::from(id)] {
            Expr::Over(reduction, step, field) => self.reduce(reduction, step, field),
            Expr::Count(step) => Number::read(self.taken_by(step).count() as f64),
            Expr::Elapsed(step) => self
                .taken_by(step)
                .next()
                .map_or(Number::NONE, |(_, event)| Number::read(time::seconds(self.time - event.time.sensor))),
            Expr::Abs(a) => self.number(a).abs(),
            Expr::Sqrt(a) => self.number(a).sqrt(),
            Expr::If(condition, a, b) => self.number(if self.holds(condition) { a } else { b }),
            Expr::Bit(a, b) => match (self.word(a), self.number(b).get()) {
                (Some(word), Some(bit @ 0.0..64.0)) => Number::read(f64::from((word >> bit as u32) as u8 & 1)),
                _ => Number::NONE,
            },
            Expr::Arithmetic(operation, a, b) => self.number(a).apply(operation, self.number(b)),
            _ => Number::read(f64::from(u8::from(self.holds(id)))),
        }
    }

    fn word(&self, id: ExprId) -> Option<u64> {
        let number = self.number(id).get()?;
        if number.abs() < EXACT_WHOLES { Some(number as i64 as u64) } else { self.text(id)?.word() }
    }

    pub fn value(&self, id: ExprId) -> Option<Value<'a>> {
        let number = self.number(id).get();
        match (self.text(id).and_then(Text::value), number) {
            (Some(Value::Text(text)), Some(number)) => Some(Value::Spelled(text, number)),
            (text, _) => text.or(number.map(Value::Number)),
        }
    }

    /// Whether the reading being matched has any of the fields that a node rests on.
    pub fn is_touched(&self, id: ExprId) -> bool {
        match self.rules.program.exprs[usize::from(id)] {
            Expr::Field(_, field) | Expr::Threshold(_, _, field, _) | Expr::Changed(field) => {
                self.rules.values.bindings[field as usize].is_read.is_on()
                    && self.cell(Source::Current, field).has_value()
            }
            Expr::Tracker(index) => self.rules.tracks(self.rule, self.key)[usize::from(index)].state.is_fresh.is_on(),
            other => other.operands().any(|operand| self.is_touched(operand)),
        }
    }

    fn text(&self, id: ExprId) -> Option<Text<'a>> {
        match self.rules.program.exprs[usize::from(id)] {
            Expr::Text(span, _) => Some(Text { bytes: span.of(self.rules.program.text.as_bytes()), digest: 0 }),
            Expr::If(condition, a, b) => self.text(if self.holds(condition) { a } else { b }),
            Expr::Field(source, field) => self.cell(source, field).text(),
            Expr::Over(Reduction::Last, step, field) => self.cell_of(self.taken_by(step).next()?.0, field).text(),
            Expr::Over(Reduction::First, step, field) => self.cell_of(self.taken_by(step).last()?.0, field).text(),
            _ => None,
        }
    }

    #[inline]
    pub fn cell(&self, source: Source, field: FieldRef) -> Cell<'a> {
        let values = &self.rules.values;
        let binding = &values.bindings[field as usize];
        match (source, self.history) {
            (Source::Current, _) => values.current(binding),
            (Source::Latest, History::All) => values.latest(binding, self.key),
            (Source::Previous, History::All) => values.previous_in(binding.column as usize, self.key).1,
            (Source::Previous, _) => Cell::MISSING,
            (Source::Latest, history) => match values.current(binding) {
                own if binding.is_read.is_on() && (own.has_value() || history == History::Nothing) => own,
                _ => values.latest(binding, self.key),
            },
        }
    }

    /// A field of a matched event.
    #[inline]
    fn cell_of(&self, event: ItemId, field: FieldRef) -> Cell<'a> {
        self.rules.in_row(self.rules.store.layouts[self.rule].event_row(event), field as usize)
    }

    /// The events that a step took in this run, newest first.
    #[inline]
    fn taken_by(&self, step: StepId) -> impl Iterator<Item = (ItemId, &'a MatchedEvent)> + use<'a> {
        let (events, mut next) = (&self.rules.store.events, self.event);
        core::iter::from_fn(move || {
            while next != NONE {
                let (id, event) = (next, &events[next]);
                next = event.parent;
                if event.step == step {
                    return Some((id, event));
                }
            }
            None
        })
    }

    fn reduce(&self, reduction: Reduction, step: StepId, field: FieldRef) -> Number {
        let mut numbers = self.taken_by(step).map(|(id, _)| self.cell_of(id, field).number());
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
