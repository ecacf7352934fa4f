//! The functions of the condition language.

use edgecep_core::program::{
    Cell, Expr, Extent, Function, MAX_MEDIAN, Reduction, Role, Source, Span, Statistic, Tracker,
};
use jiff::tz::TimeZone;

use super::builder::Need;
use super::lexer::Mistake;
use super::lower::Lowering;
use super::syntax::{Form, Syntax};
use super::{Calendar, Counter, FieldOrigin, Schedule};
use crate::config::rule::Watch;
use crate::config::sensors::is_glob;
use crate::config::time_zone;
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

/// Stands for the key of the rule that counts, in the glob of `alarms`.
pub const OWN_KEY: &str = "{key}";

fn lookup<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(known, _)| *known == name).map(|known| known.1)
}

fn text(syntax: &Syntax) -> Result<&str, Mistake> {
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

    fn field_name<'s>(&self, syntax: &'s Syntax) -> Result<&'s str, Mistake> {
        match &syntax.form {
            Form::Name(name) if self.step_field(name, syntax)?.is_none() => Ok(&name.path),
            Form::Text(text) => {
                Err(Mistake::new(&syntax.at, "expected a field, found text")
                    .help(format!("write `{text}` in backticks")))
            }
            _ => Err(Mistake::new(&syntax.at, "expected the name of a field")),
        }
    }

    fn with_previous(&mut self, field: &Syntax, need: Need) -> Result<Cell, Mistake> {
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
        let cell = self.builder.field(name, Need::Number);
        Ok(Expr::Tracker(self.builder.tracker(Tracker { cell, through, function }, name, self.text_of(call))))
    }

    fn of(&mut self, key: &Syntax, field: &Syntax, call: &Syntax, need: Need) -> Result<Expr, Mistake> {
        let (name, field) = (self.builder.config.sensors.key_of(text(key)?), self.field_name(field)?);
        if name.is_empty() || is_glob(name) || name.contains(OWN_KEY) {
            return Err(Mistake::new(&key.at, "expected the key of one sensor"));
        }
        let (role, origin) = (Role::Shared(self.builder.out.intern(name)), self.builder.origin_of(field));
        Ok(Expr::Field(Source::Shared, self.builder.use_field(field, origin, role, self.text_of(call), need)))
    }

    fn alarms(&mut self, rule: &Syntax, keys: &str, call: &Syntax) -> Result<Expr, Mistake> {
        let (config, name) = (self.builder.config, text(rule)?);
        let Some(counted) = config.rule_names().position(|known| known == name) else {
            let near = nearest(name, config.rule_names()).map(|near| format!("did you mean '{near}'?"));
            return Err(near
                .into_iter()
                .fold(Mistake::new(&rule.at, format!("there is no rule `{name}`")), Mistake::help));
        };
        if matches!(config.rules[counted].watch, Watch::Pattern(_)) {
            return Err(Mistake::new(&rule.at, format!("`{name}` is a pattern, so it has no alarms that stay raised")));
        }
        let own_keys = &self.builder.rule.keys;
        let listed = if own_keys.iter().any(|key| is_glob(key)) { Vec::new() } else { own_keys.clone() };
        if keys.contains(OWN_KEY) && keys != OWN_KEY && listed.is_empty() {
            return Err(Mistake::new(
                &call.at,
                "this glob is built from the rule's own keys, which must then be listed",
            )
            .help("add keys = [\"room-1\", \"room-2\"]"));
        }
        let is_per_key = keys.contains(OWN_KEY);
        let targets = if is_per_key { listed } else { Vec::new() };
        let field_name = format!("alarms({name:?}, {keys:?}, {targets:?})");
        let (source, role) = match is_per_key {
            true if self.place.steps.is_empty() => (Source::Latest, Role::Trigger),
            true => (Source::Latest, Role::Kept),
            false => (Source::Shared, Role::Shared(Span::EMPTY)),
        };
        let cell = self.builder.use_field(&field_name, FieldOrigin::Agent, role, self.text_of(call), Need::Number);
        let field = self.builder.out.field_id(&field_name, FieldOrigin::Agent);
        if !self.builder.out.counters.iter().any(|counter| counter.field == field) {
            self.builder.out.counters.push(Counter { field, rule: counted as u16, keys: keys.into(), targets });
        }
        let span = crate::config::span_within(&config.sources, self.condition, call.at.clone());
        self.builder.out.dependencies.push((self.builder.out.rules.len(), counted, span));
        Ok(Expr::OrZero(self.push(Expr::Field(source, cell), call)?))
    }

    fn during(&mut self, hours: &Syntax, zone: Option<&Syntax>, call: &Syntax) -> Result<Expr, Mistake> {
        let zone_name = zone.map(text).transpose()?;
        let zone = match zone.zip(zone_name) {
            Some((syntax, name)) => time_zone(name).map_err(|message| Mistake::new(&syntax.at, message))?,
            None => TimeZone::system(),
        };
        let schedule = Schedule::parse(text(hours)?, zone).map_err(|message| Mistake::new(&hours.at, message))?;
        let when_unsure = !self.place.inverted;
        let name = format!("during({:?}, {zone_name:?}, {when_unsure})", text(hours)?);
        let cell = self.builder.use_field(
            &name,
            FieldOrigin::Agent,
            Role::Shared(Span::EMPTY),
            self.text_of(call),
            Need::Number,
        );
        let field = self.builder.out.field_id(&name, FieldOrigin::Agent);
        if !self.builder.out.calendars.iter().any(|calendar| calendar.field == field) {
            self.builder.out.calendars.push(Calendar { field, schedule, when_unsure });
        }
        Ok(Expr::Field(Source::Shared, cell))
    }
}
