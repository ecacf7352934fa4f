//! The functions of the condition language.

use edgecep_core::program::{Expr, FieldRef, Filter, Reduction, Source};

use super::builder::Need;
use super::lexer::Mistake;
use super::lower::Lowering;
use super::syntax::{Form, Syntax};
use crate::diagnostic::{nearest, quoted_list};

/// Each function, and how it is called.
const USAGE: [(&str, &str); 27] = [
    ("abs", "abs(x)"),
    ("bit", "bit(status, 3)"),
    ("sqrt", "sqrt(x)"),
    ("if", "if(raw >= 32768, raw - 65536, raw)"),
    ("like", "like(code, 'E4*')"),
    ("time_true", "time_true(temperature > -15, 1d)"),
    ("increase", "increase(energy, 1h)"),
    ("known_for", "known_for(temperature)"),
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
    ("count", "count(door == 'open', 1h) or, in a pattern, count(step)"),
    ("elapsed", "elapsed(step), in a pattern"),
    ("of", "of('tank-b', level)"),
    ("alarms", "alarms('rule') or alarms('rule', 'room-1-*')"),
    ("during", "during('Mon-Sat 07:00-22:00') or during('Sun', 'Europe/Berlin')"),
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
        ("duration", "time_true"),
        ("contains", "like"),
        ("matches", "like"),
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
        if let Some(tracked) = super::trackers::function(function, arguments)? {
            return self.track(&arguments[0], tracked, call);
        }
        Ok(match (function, arguments) {
            ("sqrt", [x]) => Expr::Sqrt(self.value(x, Need::Number)?),
            ("if", [condition, a, b]) => self.choice(condition, [a, b], need)?,
            ("like", [subject, pattern]) => self.like(subject, text(pattern)?)?,
            ("abs", [x]) => Expr::Abs(self.value(x, Need::Number)?),
            ("bit", [_, Syntax { form: Form::Number(n), at }]) if n.fract() != 0.0 || !(0.0..64.0).contains(n) => {
                return Err(Mistake::new(at, "bits are counted from 0 to 63"));
            }
            ("bit", [x, n]) => Expr::Bit(self.value(x, Need::Digits)?, self.value(n, Need::Number)?),
            ("prev", [field]) => Expr::Field(Source::Previous, self.with_previous(field, need)?),
            ("changed", [field]) if self.place.is_counted => {
                let field = self.with_previous(field, Need::Anything)?;
                let current = self.push(Expr::Field(Source::Current, field), &arguments[0])?;
                Expr::And(self.push(Expr::Same(current, current), call)?, self.push(Expr::Changed(field), call)?)
            }
            ("changed", [field]) => Expr::Changed(self.with_previous(field, Need::Anything)?),
            ("count", [Syntax { form: Form::Name(step), .. }]) if in_pattern => {
                Expr::Count(self.step(&step.path, &arguments[0])?)
            }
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

    /// It is a column of its own, which is filled while the whole text is at hand.
    fn like(&mut self, subject: &Syntax, pattern: &str) -> Result<Expr, Mistake> {
        let shown = self.value(subject, Need::Anything)?;
        let filter = Filter::Like(self.builder.out.intern(pattern));
        match self.builder.out.exprs[usize::from(shown)] {
            Expr::Field(source, field) => Ok(Expr::Field(source, self.builder.filtered(field, filter))),
            Expr::Over(reduction @ (Reduction::First | Reduction::Last), step, field) => {
                Ok(Expr::Over(reduction, step, self.builder.filtered(field, filter)))
            }
            _ => Err(Mistake::new(&subject.at, "expected the name of a field")),
        }
    }

    fn choice(&mut self, condition: &Syntax, branches: [&Syntax; 2], need: Need) -> Result<Expr, Mistake> {
        let condition = self.truth(condition)?;
        let [a, b] = branches.map(|branch| self.optionally(true, |this| this.value(branch, need)));
        Ok(Expr::If(condition, a?, b?))
    }
}
