//! The functions of a value's history.

use edgecep_core::program::{Expr, Extent, Function, MAX_MEDIAN, Origin, Statistic, Tracker};

use super::builder::Need;
use super::lexer::Mistake;
use super::lower::{Lowering, Place};
use super::syntax::{Form, Syntax};
use super::tables::TrackerInfo;

const STATISTICS: [(&str, Statistic); 11] = [
    ("rise", Statistic::Rise),
    ("fall", Statistic::Fall),
    ("min", Statistic::Min),
    ("max", Statistic::Max),
    ("avg", Statistic::Avg),
    ("sum", Statistic::Sum),
    ("stddev", Statistic::Stddev),
    ("slope", Statistic::Slope),
    ("count", Statistic::Count),
    ("time_true", Statistic::TimeTrue),
    ("increase", Statistic::Increase),
];

fn count(syntax: &Syntax, most: usize) -> Option<u32> {
    let Form::Number(number) = syntax.form else { return None };
    (number.fract() == 0.0 && (1.0..=most as f64).contains(&number)).then_some(number as u32)
}

/// What a call computes, if it is that of a tracker.
pub fn function(name: &str, arguments: &[Syntax]) -> Result<Option<Function>, Mistake> {
    let statistic = STATISTICS.iter().find(|known| known.0 == name).map(|known| known.1);
    Ok(Some(match (name, statistic, arguments) {
        ("baseline", _, [_]) => Function::Baseline,
        ("known_for", _, [_]) => Function::KnownFor,
        ("median", _, [_, length]) => {
            Function::Median(count(length, MAX_MEDIAN).ok_or_else(|| {
                Mistake::new(&length.at, format!("expected a number of values, from 1 to {MAX_MEDIAN}"))
            })? as u8)
        }
        (_, Some(statistic), [_, Syntax { form: Form::Duration(length @ 1..), .. }]) => {
            Function::Window(statistic, Extent::Time(*length))
        }
        (_, Some(Statistic::TimeTrue | Statistic::Increase), [_, extent]) => {
            return Err(Mistake::new(&extent.at, "expected a duration such as 1h"));
        }
        (_, Some(statistic), [_, extent]) => {
            let values = count(extent, 1_000_000_000)
                .ok_or_else(|| Mistake::new(&extent.at, "expected a duration such as 5m, or a number of values"))?;
            Function::Window(statistic, Extent::Count(values))
        }
        _ => return Ok(None),
    }))
}

impl Lowering<'_, '_> {
    /// Warns of a `time_true` that is compared with a fraction, or with more than its window.
    pub fn check_share_of_time(&mut self, left: &Syntax, right: &Syntax) {
        let Form::Call(name, arguments) = &left.form else { return };
        let ("time_true", [_, window @ Syntax { form: Form::Duration(length), .. }]) = (name.as_str(), &arguments[..])
        else {
            return;
        };
        let warning = match right.form {
            Form::Number(share) if share > 0.0 && share < 1.0 => self
                .span_of(right)
                .warning("`time_true` is in seconds")
                .help(format!("for a share, write {share} * {}", self.text_of(window))),
            Form::Duration(limit) if limit > *length => {
                self.span_of(right).warning("`time_true` is never more than its window")
            }
            _ => return,
        };
        self.builder.out.warnings.push(warning);
    }

    pub fn track(&mut self, subject: &Syntax, function: Function, call: &Syntax) -> Result<Expr, Mistake> {
        let spelling = subject.to_string();
        if let Some(known) = self.builder.find_tracker(&spelling, function) {
            return Ok(Expr::Tracker(known));
        }
        let outside = self.place;
        self.place = Place {
            reads_latest: true,
            is_in_window: true,
            is_counted: matches!(function, Function::Window(Statistic::Count, _)),
            ..outside
        };
        let id = match (function, &subject.form) {
            (_, Form::Text(_)) => self.field_name(subject).map(|_| 0),
            (Function::KnownFor, _) => self.value(subject, Need::Anything),
            _ if function.takes_truth() => self.truth(subject),
            _ => self.value(subject, Need::Number),
        };
        self.place = outside;
        let (id, builder) = (id?, &mut *self.builder);
        let fields = builder.fields_in(id);
        if fields.is_empty() {
            return Err(Mistake::new(&subject.at, "expected a field, or an expression that has one"));
        }
        let is_of_site = !fields.iter().any(|&field| matches!(builder.use_of(field).origin, Origin::Readings(_)));
        let name = match &subject.form {
            Form::Name(name) => &name.path,
            Form::Call(inner, arguments) if inner == "median" => self.text_of(&arguments[0]),
            _ => self.text_of(subject),
        };
        let info =
            TrackerInfo { spelling, subject: name.into(), call: self.text_of(call).into(), span: self.span_of(call) };
        Ok(Expr::Tracker(self.builder.tracker(Tracker { subject: id, is_of_site, function }, info)))
    }
}
