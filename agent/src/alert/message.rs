//! The sentence in an alert: the rule's own, or one that says what happened.

use std::collections::VecDeque;
use std::fmt::{self, Write};

use edgecep_core::program::{Expr, Extent, Function, RuleKind, Statistic};
use edgecep_core::{Alert, Cause, Evidence, EvidenceItem, Kind, Value};

use super::Readings;
use crate::compile::{MessagePart, RuleInfo, Rulebook};
use crate::config::rule::{Pattern, Watch};
use crate::config::step::{Body, StepRole};
use crate::units::{Amount, Length, Plain, Rfc3339, Rounded};

const MAX_STEPS_TOLD: usize = 12;

struct Context<'a> {
    book: &'a Rulebook,
    info: &'a RuleInfo,
    alert: &'a Alert<'a>,
    evidence: &'a Evidence<'a>,
    readings: &'a Readings<'a>,
}

pub fn write(text: &mut String, book: &Rulebook, alert: &Alert<'_>, evidence: &Evidence<'_>, readings: &Readings<'_>) {
    let context = Context { book, info: &book.compiled.rule_infos[usize::from(alert.rule)], alert, evidence, readings };
    // Writing to a string cannot fail.
    let _ = context.write(text);
}

fn field(item: EvidenceItem<'_>, wanted: usize) -> Option<Value<'_>> {
    item.values().find(|&(index, _)| index == wanted).map(|(_, value)| value)
}

impl<'a> Context<'a> {
    /// What the newest reading gives that gives anything, even if it is not shown.
    fn newest<T>(&self, pick: impl Fn(EvidenceItem<'a>) -> Option<T>) -> Option<T> {
        if self.readings.omitted == 0 {
            return self.readings.shown.iter().rev().find_map(|&reading| pick(reading));
        }
        let mut found = None;
        self.evidence.for_each(|reading| found = found.take().or_else(|| pick(reading)));
        found
    }

    /// The first few steps of a run, each with how many readings it took in a row.
    fn steps(&self) -> VecDeque<(usize, usize)> {
        let mut steps = VecDeque::new();
        self.evidence.for_each(|reading| match (steps.front_mut(), usize::from(reading.step.unwrap_or(0))) {
            (Some((last, count)), step) if *last == step => *count += 1,
            (_, step) => {
                steps.truncate(MAX_STEPS_TOLD - 1);
                steps.push_front((step, 1));
            }
        });
        steps
    }

    fn write(&self, text: &mut String) -> fmt::Result {
        let own = if self.alert.kind == Kind::Cleared { &self.info.clear_message } else { &self.info.message };
        let length = |wait| self.book.length(wait, self.alert.key);
        match (self.alert.cause, own, &self.book.rule(self.alert.rule).watch) {
            (Cause::Forgotten, ..) if self.alert.kind == Kind::Cleared => {
                text.write_str("no longer watched: the sensor is taken to be gone for good")
            }
            (Cause::Retired, ..) => {
                text.write_str("no longer watched: the rule was removed or renamed, or no longer covers this sensor")
            }
            (_, Some(parts), _) => parts.iter().try_for_each(|part| self.part(text, part)),
            (_, None, Watch::When { condition, count, lasting, .. }) => {
                self.condition(text, condition, *count, length(lasting))
            }
            (_, None, Watch::Silence { after, field, .. }) => match (self.alert.kind, field) {
                (Kind::Cleared, _) => text.write_str("heard again"),
                (_, Some(field)) => write!(text, "no value of {field} for {}", Length(length(after))),
                (_, None) => write!(text, "nothing heard for {}", Length(length(after))),
            },
            (_, None, Watch::Pattern(pattern)) => self.pattern(text, pattern),
        }?;
        if self.alert.stands_for > 1 && own.is_none() {
            write!(text, " (stands for {} alerts)", self.alert.stands_for)
        } else {
            Ok(())
        }
    }

    fn part(&self, text: &mut String, part: &MessagePart) -> fmt::Result {
        let rule = self.book.rule(self.alert.rule);
        let value = match part {
            MessagePart::Text(literal) => Some(Value::Text(literal)),
            MessagePart::Key => Some(Value::Text(self.alert.key)),
            MessagePart::Rule => Some(Value::Text(&rule.name)),
            MessagePart::Gateway => Some(Value::Text(&self.book.config.gateway)),
            MessagePart::Kind => Some(Value::Text(super::kind_name(self.alert.kind))),
            MessagePart::Severity => Some(Value::Text(&rule.severity)),
            MessagePart::Time => return write!(text, "{}", Rfc3339(self.alert.time)),
            MessagePart::Expression(id) => match self.evidence.value(*id) {
                Some(Value::Number(number)) if self.book.program().exprs[usize::from(*id)].is_truth() => {
                    Some(Value::Bool(number != 0.0))
                }
                Some(Value::Number(number)) => return write!(text, "{}", Rounded(number)),
                other => other,
            },
            MessagePart::Setting(table) => table.get(&self.book.program(), self.alert.key),
            MessagePart::Field(index) => {
                self.newest(|reading| field(reading, *index)).or_else(|| field(self.evidence.latest(), *index))
            }
            MessagePart::StepField(step, index) => {
                self.newest(|reading| (reading.step == Some(*step)).then(|| field(reading, *index))).flatten()
            }
        };
        write!(text, "{}", Plain(value.unwrap_or(Value::Unset)))
    }

    fn condition(&self, text: &mut String, condition: &str, count: u32, lasting: i64) -> fmt::Result {
        if self.alert.kind == Kind::Raised
            && self.alert.cause != Cause::Reminder
            && lasting == 0
            && let Some(sentence) = self.change()
        {
            return text.write_str(&sentence);
        }
        text.push_str(match (self.alert.kind, self.alert.cause) {
            (Kind::Cleared, _) => "no longer ",
            (_, Cause::Reminder) => "still ",
            _ => "",
        });
        condition
            .split_whitespace()
            .enumerate()
            .try_for_each(|(index, word)| write!(text, "{}{word}", if index > 0 { " " } else { "" }))?;
        match (self.alert.kind == Kind::Raised && self.alert.cause != Cause::Reminder, count, lasting) {
            (true, _, 1..) => write!(text, " for {}", Length(lasting))?,
            (true, 2.., _) => write!(text, " on {count} readings in a row")?,
            _ => {}
        }
        let mut separator = ": ";
        for (index, value) in self.evidence.latest().values().chain(self.evidence.context().values()) {
            let label = &self.book.compiled.field_labels[index];
            write!(text, "{}{label} is {}", std::mem::replace(&mut separator, ", "), Plain(value))?;
        }
        let program = self.book.program();
        let trackers = program.rules[usize::from(self.alert.rule)].trackers.of(program.trackers);
        for (index, (info, tracker)) in self.info.trackers.iter().zip(trackers).enumerate() {
            if let Some(measure) = self.evidence.measure(index) {
                let amount = Amount { value: measure.value, is_time: tracker.function.gives_seconds() };
                write!(text, "{}{} is {amount}", std::mem::replace(&mut separator, ", "), info.call)?;
            }
        }
        Ok(())
    }

    /// For a condition that is just a rise or a fall against a limit: how much, and how fast.
    fn change(&self) -> Option<String> {
        let program = self.book.program();
        let rule = &program.rules[usize::from(self.alert.rule)];
        let RuleKind::When(when) = rule.kind else { return None };
        let Expr::Compare(_, left, _) = program.exprs[usize::from(when.condition)] else { return None };
        let Expr::Tracker(index) = program.exprs[usize::from(left)] else { return None };
        let Function::Window(statistic @ (Statistic::Rise | Statistic::Fall), extent) =
            rule.trackers.of(program.trackers)[usize::from(index)].function
        else {
            return None;
        };
        let measure = self.evidence.measure(index.into())?;
        let (subject, verb) = (
            &self.info.trackers[usize::from(index)].subject,
            if statistic == Statistic::Rise { "rose" } else { "fell" },
        );
        let over = if let Extent::Time(window) = extent { measure.over?.min(window) } else { measure.over? };
        Some(format!("{subject} {verb} {} in {}", Rounded(measure.value), Length(over)))
    }

    fn pattern(&self, text: &mut String, pattern: &Pattern) -> fmt::Result {
        text.push_str(if self.alert.kind == Kind::Timeout { "timed out after " } else { "" });
        for (index, (step, count)) in self.steps().into_iter().enumerate() {
            write!(text, "{}{}", if index > 0 { ", then " } else { "" }, self.info.step_names[step])?;
            if count > 1 {
                write!(text, " {count} times")?;
            }
        }
        if let (Kind::Match, Some(last)) = (self.alert.kind, pattern.steps.last())
            && let (Body::Named(absent), StepRole::NotFollowedBy | StepRole::NotNext) = (&last.body, last.role)
        {
            write!(text, ", then no {}", absent.value)?;
        }
        if let Some(length) =
            self.readings.shown.first().map(|first| self.alert.time.0 - first.time.0).filter(|&length| length > 0)
        {
            write!(text, ", in {}", Length(length))?;
        }
        let values = self.readings.shown.last().into_iter().flat_map(|last| last.values());
        values.enumerate().try_for_each(|(place, (index, value))| {
            write!(
                text,
                "{}{} is {}",
                if place == 0 { ": " } else { ", " },
                self.book.compiled.field_labels[index],
                Plain(value)
            )
        })
    }
}
