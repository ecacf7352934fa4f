//! A condition, taken apart into the tests that `and`, `or` and `not` join.

use edgecep_core::program::{Comparison, Expr, ExprId, Filter, RuleId, Source};
use edgecep_core::{Trace, Value};

use crate::compile::Rulebook;
use crate::units::{Amount, Plain, Printable};

#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub id: ExprId,
    /// It must be false, for the condition to hold.
    pub is_negated: bool,
    /// If it puts two numbers in order: the relation that the condition needs, and the two.
    pub order: Option<(Comparison, ExprId, Limit)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    Constant(f64),
    /// With whether it rests on earlier readings.
    Computed(ExprId, bool),
}

impl Limit {
    pub fn value(self, trace: &Trace<'_>) -> Option<f64> {
        match self {
            Limit::Constant(limit) => Some(limit),
            Limit::Computed(id, _) => trace.value(id)?.number(),
        }
    }
}

pub fn expr(book: &Rulebook, id: ExprId) -> Expr {
    book.program().exprs[usize::from(id)]
}

pub fn text(book: &Rulebook, id: ExprId) -> String {
    book.compiled.expr_texts[usize::from(id)].split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A value of a node, in its unit.
pub fn amount(book: &Rulebook, rule: RuleId, id: ExprId, value: f64) -> Amount {
    let program = book.program();
    let trackers = program.rules[usize::from(rule)].trackers.of(program.trackers);
    Amount {
        value,
        is_time: matches!(expr(book, id), Expr::Tracker(index) if trackers[usize::from(index)].function.gives_seconds()),
    }
}

/// Whether a node's value rests on earlier readings.
pub fn has_history(book: &Rulebook, id: ExprId) -> bool {
    let node = expr(book, id);
    matches!(node, Expr::Tracker(_) | Expr::Field(Source::Previous, _))
        || node.operands().any(|operand| has_history(book, operand))
}

/// The same relation as seen from its other side, and its opposite.
fn turned(comparison: Comparison) -> Option<(Comparison, Comparison)> {
    Some(match comparison {
        Comparison::Less => (Comparison::Greater, Comparison::AtLeast),
        Comparison::AtMost => (Comparison::AtLeast, Comparison::Greater),
        Comparison::AtLeast => (Comparison::AtMost, Comparison::Less),
        Comparison::Greater => (Comparison::Less, Comparison::AtMost),
        Comparison::Equal | Comparison::Unequal => return None,
    })
}

pub fn of(book: &Rulebook, root: ExprId) -> Vec<Part> {
    let (mut parts, mut pending) = (Vec::new(), vec![(root, false)]);
    while let Some((id, is_negated)) = pending.pop() {
        // `in` and `!=` are made of several nodes, which all have their text.
        let is_whole =
            |child| text(book, child) == text(book, id) && !matches!(expr(book, child), Expr::And(..) | Expr::Or(..));
        let order = match expr(book, id) {
            Expr::And(a, b) | Expr::Or(a, b) if !is_whole(a) && !is_whole(b) => {
                pending.extend([(b, is_negated), (a, is_negated)]);
                continue;
            }
            Expr::Not(a) if !is_whole(a) => {
                pending.push((a, !is_negated));
                continue;
            }
            Expr::Threshold(comparison, _, _, limit) => Some((comparison, id - 1, Limit::Constant(limit))),
            Expr::Compare(comparison, a, b) => match (expr(book, a), expr(book, b)) {
                (_, Expr::Number(limit)) => Some((comparison, a, Limit::Constant(limit))),
                (Expr::Number(limit), _) => {
                    turned(comparison).map(|(mirrored, _)| (mirrored, b, Limit::Constant(limit)))
                }
                _ => Some((comparison, a, Limit::Computed(b, has_history(book, b)))),
            },
            _ => None,
        };
        let order = order.and_then(|(comparison, left, limit)| {
            turned(comparison).map(|(_, opposite)| (if is_negated { opposite } else { comparison }, left, limit))
        });
        if parts.last().is_none_or(|last: &Part| text(book, last.id) != text(book, id) || last.is_negated != is_negated)
        {
            parts.push(Part { id, is_negated, order });
        }
    }
    parts
}

impl Part {
    pub fn is_met(&self, trace: &Trace<'_>) -> bool {
        trace.holds(self.id) != self.is_negated
    }

    pub fn text(&self, book: &Rulebook) -> String {
        if self.is_negated { format!("not ({})", text(book, self.id)) } else { text(book, self.id) }
    }

    /// `rise(t, 2s) > 20: no (rise(t, 2s) is 18.2)`
    pub fn account(&self, book: &Rulebook, trace: &Trace<'_>) -> String {
        let (mut values, mut pending) = (Vec::new(), operands(book, self.id));
        while let Some(id) = pending.pop() {
            pending.extend(operands(book, id));
            let said = match trace.value(id) {
                _ if matches!(expr(book, id), Expr::Number(_) | Expr::Text(..))
                    || text(book, id) == text(book, self.id) =>
                {
                    continue;
                }
                Some(Value::Number(number)) if !matches!(expr(book, id), Expr::Field(..) | Expr::Over(..)) => {
                    format!("{} is {}", text(book, id), amount(book, trace.rule, id, number))
                }
                Some(value) => format!("{} is {}", text(book, id), Printable(&Plain(value).to_string())),
                None => format!("{} has no value", text(book, id)),
            };
            if !values.contains(&said) {
                values.push(said);
            }
        }
        let values = if values.is_empty() { String::new() } else { format!(" ({})", values.join(", ")) };
        format!("{}: {}{values}", self.text(book), if self.is_met(trace) { "yes" } else { "no" })
    }
}

/// The last comes first, ready to be popped.
fn operands(book: &Rulebook, id: ExprId) -> Vec<ExprId> {
    match expr(book, id) {
        Expr::Threshold(..) => vec![id - 1],
        // The text that a glob has seen comes just before its verdict.
        Expr::Field(_, field) | Expr::Over(_, _, field)
            if matches!(
                book.program().columns[book.program().rule_fields[field as usize].column as usize].filter,
                Filter::Like(_)
            ) =>
        {
            vec![id - 1]
        }
        other => other.operands().rev().collect(),
    }
}

/// The conditions that a rule needs to hold: its `when`, or those of its steps in order.
pub fn conditions(book: &Rulebook, rule: u16) -> Vec<Vec<Part>> {
    use edgecep_core::program::RuleKind;
    let program = book.program();
    match program.rules[usize::from(rule)].kind {
        RuleKind::When(when) => vec![of(book, when.condition)],
        RuleKind::Silence(_) => Vec::new(),
        RuleKind::Pattern(pattern) => pattern
            .steps
            .of(program.steps)
            .iter()
            .map(|step| step.condition.map(|root| of(book, root)).unwrap_or_default())
            .collect(),
    }
}
