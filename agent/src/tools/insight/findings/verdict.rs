//! Puts findings into words: the first alert, or the nearest miss.

use edgecep_core::program::{Comparison, Expr, Extent, Function, RuleId, Statistic};
use jiff::tz::TimeZone;

use super::{Findings, Spot, Tests};
use crate::compile::Rulebook;
use crate::config::rule::{Wait, Watch};
use crate::tools::insight::local;
use crate::tools::insight::parts::{self, Limit, Part};
use crate::units::{Length, counted};

impl Findings {
    pub fn headline(&self, book: &Rulebook, rule: RuleId, zone: &TimeZone) -> String {
        let seen = format!("The rule saw {}.", counted(self.readings, "reading"));
        let Some((spot, first)) = self.first_alerts.first() else {
            let endings = self.endings.iter().map(|(why, count)| format!("\n  {}: {why}", counted(*count, "time")));
            let runs = if self.runs > 0 {
                format!(" {} began.{}", counted(self.runs, "run"), endings.collect::<String>())
            } else {
                String::new()
            };
            return format!("No alert: {}.\n{seen}{runs}", self.nearest_miss(book, rule, zone).0);
        };
        let held_back = if self.held_back > 0 {
            format!(" The cooldown held back {}.", counted(self.held_back, "alert"))
        } else {
            String::new()
        };
        format!(
            "{}. The first, at {}, is {first}\n{seen}{held_back}",
            counted(self.alerts, "alert"),
            local(spot.time, zone)
        )
    }

    /// Says so if readings came too seldom for a rise or fall to count in full.
    fn sparseness(&self, book: &Rulebook, rule: RuleId) -> Option<String> {
        let (program, (gap, _)) = (book.program(), self.longest_gap?);
        let window =
            program.rules[usize::from(rule)].trackers.of(program.trackers).iter().find_map(|tracker| match tracker
                .function
            {
                Function::Window(Statistic::Rise | Statistic::Fall, Extent::Time(length)) if length < gap => {
                    Some(length)
                }
                _ => None,
            })?;
        let (gap, window) = (Length(gap), Length(window));
        book.config.inputs.iter().any(|input| !input.hold).then(|| format!(
            ".\nReadings came up to {gap} apart, and a change over more than the window of {window} counts only in proportion; a longer window sees more"
        ))
    }

    pub(super) fn nearest_miss(&self, book: &Rulebook, rule: RuleId, zone: &TimeZone) -> (String, Spot) {
        let (conditions, at) = (parts::conditions(book, rule), |spot: Spot| local(spot.time, zone));
        let of_condition = |index: usize| self.tests[index].miss(book, rule, &conditions[index], zone);
        let step_name = |step: usize| &book.compiled.rule_infos[usize::from(rule)].step_names[step];
        match (&book.rule(rule).watch, self.longest_streak, self.furthest) {
            (Watch::When { count, lasting: Wait::Fixed(0), .. }, Some((_, readings, spot)), _) => (
                format!(
                    "the condition held on at most {} in a row, at {}; the rule needs {count}",
                    counted(readings, "reading"),
                    at(spot)
                ),
                spot,
            ),
            (Watch::When { count, lasting, .. }, Some((length, readings, spot)), _) => {
                let needed = if *count > 1 {
                    format!("{} and {count} readings", Length(book.length(lasting, &self.key)))
                } else {
                    Length(book.length(lasting, &self.key)).to_string()
                };
                (
                    format!(
                        "the condition held for at most {} ({}), until {}; the rule needs {needed}",
                        Length(length),
                        counted(readings, "reading"),
                        at(spot)
                    ),
                    spot,
                )
            }
            (Watch::When { .. }, ..) => {
                let (miss, spot) = of_condition(0);
                (miss + &self.sparseness(book, rule).unwrap_or_default(), spot)
            }
            (Watch::Silence { after, .. }, ..) => match self.longest_gap {
                Some((gap, spot)) => (
                    format!(
                        "the longest silence between readings was {}, until {}; the rule needs more than {}",
                        Length(gap),
                        at(spot),
                        Length(book.length(after, &self.key))
                    ),
                    spot,
                ),
                None => (
                    format!(
                        "the recording ends less than {} after the sensor's only reading",
                        Length(book.length(after, &self.key))
                    ),
                    Spot::default(),
                ),
            },
            (Watch::Pattern(_), _, None) => {
                let (miss, spot) = of_condition(0);
                (format!("no run began. For step `{}`, {miss}", step_name(0)), spot)
            }
            (Watch::Pattern(_), _, Some(((step, readings), spot))) => {
                let reached = format!(
                    "the furthest run got to step `{}` with {}, at {}",
                    step_name(step.into()),
                    counted(readings, "reading"),
                    at(spot)
                );
                let next = self.stuck_at().map(|index| (step_name(index), of_condition(index)));
                next.map_or((reached.clone(), spot), |(name, (miss, spot))| {
                    (format!("{reached}. For step `{name}`, {miss}"), spot)
                })
            }
        }
    }
}

impl Tests {
    fn miss(&self, book: &Rulebook, rule: RuleId, parts: &[Part], zone: &TimeZone) -> (String, Spot) {
        let (_, best_spot, unmet) = self.best.unwrap_or_default();
        if let Some((Part { order: Some((comparison, left, side)), .. }, closest)) =
            self.nearest().map(|(index, closest)| (parts[index], closest))
        {
            let (most, needs) = match comparison {
                Comparison::Greater => ("largest", "more than"),
                Comparison::AtLeast => ("largest", "at least"),
                Comparison::AtMost => ("smallest", "at most"),
                _ => ("smallest", "less than"),
            };
            let (subject, time) = (subject(book, rule, left, parts.len() == 1), local(closest.spot.time, zone));
            let [value, limit] = [closest.value, closest.limit].map(|value| parts::amount(book, rule, left, value));
            let sentence = match side {
                Limit::Constant(_) => {
                    format!("the {most} {subject} was {value}, at {time}; the rule needs {needs} {limit}")
                }
                Limit::Computed(id, _) => format!(
                    "`{}` came nearest to `{}` at {time}: it was {value}, and the rule needs {needs} {limit}",
                    parts::text(book, left),
                    parts::text(book, id)
                ),
            };
            return (sentence, closest.spot);
        }
        let sentence = match (self.parts.iter().position(|record| !record.was_met), parts.get(unmet)) {
            (Some(never), _) if parts[never].order.is_some() => {
                format!("`{}` never had the values to compare", parts[never].text(book))
            }
            (Some(never), _) => format!("`{}` never held", parts[never].text(book)),
            (None, Some(part)) if self.best.is_some_and(|best| best.0 < parts.len()) => {
                format!(
                    "each part held at some time, but never all at once; at best, at {}, `{}` did not",
                    local(best_spot.time, zone),
                    part.text(book)
                )
            }
            _ => "readings met the condition, but `until` kept them from being taken".into(),
        };
        (sentence, best_spot)
    }
}

/// What to call the thing measured. Alone in its condition, a rise is just that.
fn subject(book: &Rulebook, rule: RuleId, id: u16, is_alone: bool) -> String {
    let program = book.program();
    let function = match parts::expr(book, id) {
        Expr::Tracker(index) if is_alone => {
            Some(program.rules[usize::from(rule)].trackers.of(program.trackers)[usize::from(index)].function)
        }
        _ => None,
    };
    match function {
        Some(Function::Window(Statistic::Rise, _)) => "rise".into(),
        Some(Function::Window(Statistic::Fall, _)) => "fall".into(),
        _ => format!("`{}`", parts::text(book, id)),
    }
}
