//! The functions of the condition language.

use edgecep_core::program::{Expr, Extent, FieldRef, Function, MAX_MEDIAN, Reduction, Source, Statistic, Tracker};

use super::builder::Need;
use super::lexer::Mistake;
use super::lower::Lowering;
use super::syntax::{Form, Syntax};
use crate::diagnostic::{nearest, quoted_list};

/// Each function, and how it is called.
const USAGE: [(&str, &str); 21] = [
    ("abs", "abs(x)"),
    ("bit", "bit(status, 3)"),
    ("rise", "rise(temperature, 2s)"),
    ("fall", "fall(pressure, 2s)"),
    ("min", "min(temperature, 5m), min(temperature, 10) or, in a pattern, min(step.temperature)"),
    ("max", "max(temperature, 5m), max(temperature, 10) or, in a pattern, max(step.temperature)"),
    ("avg", "avg(temperature, 5m), avg(temperature, 10) or, in a pattern, avg(step.temperature)"),
    ("sum", "sum(amount, 5m), sum(amount, 10) or, in a pattern, sum(step.amount)"),
    ("stddev", "stddev(temperature, 5m)"),
    ("slope", "slope(temperature, 5m)"),
    ("median", "median(temperature, 3)"),
    ("baseline", "baseline(amount)"),
    ("prev", "prev(temperature)"),
    ("changed", "changed(state)"),
    ("last", "last(temperature) or, in a pattern, last(step.temperature)"),
    ("first", "first(step.temperature), in a pattern"),
    ("count", "count(step), in a pattern"),
    ("elapsed", "elapsed(step), in a pattern"),
    ("of", "of('tank-b', level)"),
    ("alarms", "alarms('rule') or alarms('rule', 'room-1-*')"),
    ("during", "during('Mon-Sat 07:00-22:00') or during('Sun', 'Europe/Berlin')"),
];

const STATISTICS: [(&str, Statistic); 8] = [
    ("rise", Statistic::Rise),
    ("fall", Statistic::Fall),
    ("min", Statistic::Min),
    ("max", Statistic::Max),
    ("avg", Statistic::Avg),
    ("sum", Statistic::Sum),
    ("stddev", Statistic::Stddev),
    ("slope", Statistic::Slope),
];

const REDUCTIONS: [(&str, Reduction); 6] = [
    ("first", Reduction::First),
    ("last", Reduction::Last),
    ("min", Reduction::Min),
    ("max", Reduction::Max),
    ("avg", Reduction::Avg),
    ("sum", Reduction::Sum),
];

fn lookup<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(known, _)| *known == name).map(|known| known.1)
}

pub fn text(syntax: &Syntax) -> Result<&str, Mistake> {
    if let Form::Text(text) = &syntax.form {
        Ok(text)
    } else {
        Err(Mistake::new(&syntax.at, "expected text in single quotes"))
    }
}

fn count(syntax: &Syntax, most: usize) -> Option<u32> {
    let Form::Number(number) = syntax.form else { return None };
    (number.fract() == 0.0 && (1.0..=most as f64).contains(&number)).then_some(number as u32)
}

fn misuse(function: &str, call: &Syntax) -> Mistake {
    if let Some(usage) = lookup(&USAGE, function) {
        return Mistake::new(&call.at, format!("these are not the arguments of `{function}`"))
            .help(format!("write {usage}"));
    }
    let synonyms = [
        ("mean", "avg"),
        ("average", "avg"),
        ("std", "stddev"),
        ("delta", "rise"),
        ("rate", "slope"),
        ("drop", "fall"),
    ];
    let near = lookup(&synonyms, function).or_else(|| nearest(function, USAGE.map(|(name, _)| name)));
    Mistake::new(&(call.at.start..call.at.start + function.len()), format!("unknown function `{function}`")).help(
        near.map_or_else(
            || format!("the functions are {}", quoted_list(USAGE.map(|(name, _)| name))),
            |near| format!("did you mean `{near}`?"),
        ),
    )
}

impl Lowering<'_, '_> {
    pub fn call(&mut self, function: &str, arguments: &[Syntax], call: &Syntax, need: Need) -> Result<Expr, Mistake> {
        let in_pattern = !self.place.steps.is_empty();
        Ok(match (function, arguments) {
            ("abs", [x]) => Expr::Abs(self.value(x, Need::Number)?),
            ("bit", [_, Syntax { form: Form::Number(n), at }]) if n.fract() != 0.0 || !(0.0..53.0).contains(n) => {
                return Err(Mistake::new(at, "bits are counted from 0 to 52"));
            }
            ("bit", [x, n]) => Expr::Bit(self.value(x, Need::Number)?, self.value(n, Need::Number)?),
            ("prev", [field]) => Expr::Field(Source::Previous, self.with_previous(field, need)?),
            ("changed", [field]) => Expr::Changed(self.with_previous(field, Need::Anything)?),
            ("baseline", [field]) => self.track(field, Function::Baseline, call)?,
            ("median", [field, length]) => {
                let length = count(length, MAX_MEDIAN).ok_or_else(|| {
                    Mistake::new(&length.at, format!("expected a number of values, from 1 to {MAX_MEDIAN}"))
                })?;
                self.track(field, Function::Median(length as u8), call)?
            }
            ("count", [Syntax { form: Form::Name(step), .. }]) => Expr::Count(self.step(&step.path, &arguments[0])?),
            ("elapsed", [Syntax { form: Form::Name(step), .. }]) => {
                Expr::Elapsed(self.step(&step.path, &arguments[0])?)
            }
            ("of", [key, field]) => self.of(key, field, call, need)?,
            ("alarms", [rule]) => self.alarms(rule, "*", call)?,
            ("alarms", [rule, keys]) => self.alarms(rule, text(keys)?, call)?,
            ("during", [hours]) => self.during(hours, None, call)?,
            ("during", [hours, zone]) => self.during(hours, Some(zone), call)?,
            (_, [argument @ Syntax { form: Form::Name(name), .. }]) => {
                match (lookup(&REDUCTIONS, function), self.step_field(name, argument)?) {
                    (Some(reduction @ (Reduction::First | Reduction::Last)), Some((step, field))) => {
                        Expr::Over(reduction, step, self.builder.field(field, need))
                    }
                    (Some(reduction), Some((step, field))) => {
                        Expr::Over(reduction, step, self.builder.field(field, Need::Number))
                    }
                    (Some(Reduction::Last), None) => Expr::Field(Source::Latest, self.builder.field(&name.path, need)),
                    (Some(_), None) if in_pattern => {
                        name.split().map(|(step, _)| self.step(step, argument)).transpose()?;
                        return Err(misuse(function, call));
                    }
                    _ => return Err(misuse(function, call)),
                }
            }
            (_, [field, extent]) => {
                let statistic = lookup(&STATISTICS, function).ok_or_else(|| misuse(function, call))?;
                let extent = match extent.form {
                    Form::Duration(length @ 1..) => Extent::Time(length),
                    _ => Extent::Count(count(extent, 1_000_000_000).ok_or_else(|| {
                        Mistake::new(&extent.at, "expected a duration such as 5m, or a number of values")
                    })?),
                };
                self.track(field, Function::Window(statistic, extent), call)?
            }
            _ => return Err(misuse(function, call)),
        })
    }

    pub fn field_name<'s>(&self, syntax: &'s Syntax) -> Result<&'s str, Mistake> {
        match &syntax.form {
            Form::Name(name) if self.step_field(name, syntax)?.is_none() => Ok(&name.path),
            Form::Text(text) => {
                Err(Mistake::new(&syntax.at, "expected a field, found text")
                    .help(format!("write `{text}` in backticks")))
            }
            _ => Err(Mistake::new(&syntax.at, "expected the name of a field")),
        }
    }

    fn with_previous(&mut self, field: &Syntax, need: Need) -> Result<FieldRef, Mistake> {
        self.builder.keeps_previous = true;
        Ok(self.builder.field(self.field_name(field)?, need))
    }

    fn track(&mut self, subject: &Syntax, function: Function, call: &Syntax) -> Result<Expr, Mistake> {
        let (field, through) = match &subject.form {
            Form::Call(inner, arguments) if inner == "median" && !matches!(function, Function::Median(_)) => {
                let Expr::Tracker(median) = self.call(inner, arguments, subject, Need::Number)? else {
                    unreachable!("a median is a tracker")
                };
                (&arguments[0], Some(median))
            }
            _ => (subject, None),
        };
        let name = self.field_name(field)?;
        let field = self.builder.field(name, Need::Number);
        Ok(Expr::Tracker(self.builder.tracker(Tracker { field, through, function }, name, self.text_of(call))))
    }
}
