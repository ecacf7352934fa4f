//! One sensor's alerts under one rule, or how near it came to one.

use std::collections::BTreeMap;

use edgecep_core::program::{Comparison, Expr, Extent, Function, RuleId, RuleKind, Statistic};
use edgecep_core::{Happening, Micros, Timestamp, Trace};
use jiff::tz::TimeZone;

use super::local;
use super::parts::{self, Part};
use super::survey::Entries;
use crate::alert::Published;
use crate::compile::Rulebook;
use crate::config::rule::Watch;
use crate::units::{Length, Printable, Rounded, counted};

/// The account shows what led to this many alerts.
const ALERTS_SHOWN: usize = 3;

/// An entry of the account, and its time.
#[derive(Clone, Copy, Default)]
struct Spot {
    entry: u64,
    time: Timestamp,
}

#[derive(Clone, Copy)]
struct Closest {
    /// How far short of its limit it fell, as a share of that limit.
    shortfall: f64,
    value: f64,
    limit: f64,
    spot: Spot,
}

#[derive(Clone, Default)]
struct PartRecord {
    was_met: bool,
    closest: Option<Closest>,
}

/// How one condition has fared.
#[derive(Clone, Default)]
struct Tests {
    parts: Vec<PartRecord>,
    /// The most parts that were met at once, where, and the first that was not.
    best: Option<(usize, Spot, usize)>,
}

#[derive(Default)]
pub struct Findings {
    entries: Entries,
    readings: u64,
    alerts: u64,
    first_alerts: Vec<(Spot, String)>,
    held_back: u64,
    tests: Vec<Tests>,
    last_seen: Option<Timestamp>,
    longest_gap: Option<(Micros, Spot)>,
    streak_began: Option<Timestamp>,
    /// How long the condition held, on how many readings, and where that ended.
    longest_streak: Option<(Micros, u32, Spot)>,
    runs: u64,
    /// The latest step that any run reached, with how many readings.
    furthest: Option<((u8, usize), Spot)>,
    endings: BTreeMap<String, u64>,
    /// The time that the user asked about, and the entry nearest to it.
    asked: Option<(Timestamp, Spot)>,
}

impl Findings {
    pub fn new(conditions: &[Vec<Part>], at: Option<Timestamp>) -> Findings {
        let tests = conditions
            .iter()
            .map(|parts| Tests { parts: vec![PartRecord::default(); parts.len()], best: None })
            .collect();
        Findings { tests, asked: at.map(|time| (time, Spot::default())), ..Findings::default() }
    }

    fn spot(&mut self, time: Timestamp, happening: Option<Happening>) -> Spot {
        self.entries.note(time, happening);
        let spot = Spot { entry: self.entries.count, time };
        if let Some((_, nearest)) = self
            .asked
            .as_mut()
            .filter(|(at, nearest)| nearest.entry == 0 || at.0.abs_diff(time.0) < at.0.abs_diff(nearest.time.0))
        {
            *nearest = spot;
        }
        spot
    }

    pub fn note_alert(&mut self, alert: &Published<'_>) {
        let spot = self.spot(alert.time, None);
        self.alerts += 1;
        if self.first_alerts.len() < ALERTS_SHOWN {
            self.first_alerts.push((spot, format!("{}: {}", alert.kind, Printable(alert.message))));
        }
    }

    pub fn note(&mut self, book: &Rulebook, conditions: &[Vec<Part>], trace: &Trace<'_>) {
        let spot = self.spot(trace.time, Some(trace.happening));
        let is_when = matches!(book.program().rules[usize::from(trace.rule)].kind, RuleKind::When(_));
        match trace.happening {
            Happening::Sees | Happening::Reconsiders => {
                self.readings += u64::from(trace.happening == Happening::Sees);
                let gap = self.last_seen.replace(trace.time).map(|before| (trace.time.0 - before.0, spot));
                self.longest_gap = [gap, self.longest_gap].into_iter().flatten().max_by_key(|gap| gap.0);
                if is_when {
                    self.tests[0].note(&conditions[0], trace, spot);
                }
            }
            Happening::Tests(step) => self.tests[usize::from(step)].note(&conditions[usize::from(step)], trace, spot),
            Happening::Holds(readings) | Happening::Lapses(readings) => {
                let streak = (trace.time.0 - self.streak_began.get_or_insert(trace.time).0, readings, spot);
                let by_count = matches!(book.rule(trace.rule).watch, Watch::When { lasting: 0, .. });
                self.longest_streak = [Some(streak), self.longest_streak]
                    .into_iter()
                    .flatten()
                    .max_by_key(|streak| (streak.1 * u32::from(by_count), streak.0));
                self.streak_began.take_if(|_| matches!(trace.happening, Happening::Lapses(_)));
            }
            Happening::Takes => {
                let mut reach = (0, 0);
                trace.evidence.for_each(|reading| reach = (reach.0.max(reading.step.unwrap_or(0)), reach.1 + 1));
                self.runs += u64::from(reach.1 == 1);
                self.furthest =
                    [Some((reach, spot)), self.furthest].into_iter().flatten().max_by_key(|furthest| furthest.0);
            }
            Happening::HeldBack => self.held_back += 1,
            Happening::Guarded(_) | Happening::Misses(_) | Happening::Expires | Happening::Waits => {
                *self.endings.entry(super::account::ending(book, trace).unwrap_or_default()).or_default() += 1;
            }
            _ => {}
        }
    }

    /// Greater for an earlier alert, and without one for a nearer miss.
    pub fn interest(&self) -> impl PartialOrd {
        let first_alert = self.first_alerts.first().map(|(spot, _)| -spot.time.0);
        let shortfall =
            self.stuck_at().and_then(|index| self.tests[index].nearest()).map_or(0.0, |(_, closest)| closest.shortfall);
        let gap = self.longest_gap.filter(|_| self.tests.is_empty()).map(|gap| gap.0);
        (
            first_alert,
            self.furthest.map(|furthest| furthest.0),
            self.longest_streak.map(|streak| (streak.0, streak.1)),
            gap,
            -shortfall,
        )
    }

    /// The condition that kept the rule from getting further.
    fn stuck_at(&self) -> Option<usize> {
        let next = self.furthest.map_or(0, |((step, _), _)| usize::from(step) + 1);
        self.tests.get(next).is_some_and(|tests| tests.best.is_some()).then_some(next)
    }

    /// The entries that the account should show the surroundings of.
    pub fn focus(&self, book: &Rulebook, rule: RuleId) -> Vec<u64> {
        match self.asked {
            _ if self.entries.count <= 30 => (1..=30).collect(),
            Some((_, spot)) => vec![spot.entry, spot.entry + 5],
            None if self.alerts > 0 => self.first_alerts.iter().map(|(spot, _)| spot.entry).collect(),
            None => vec![self.nearest_miss(book, rule, &TimeZone::UTC).1.entry],
        }
    }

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

    fn nearest_miss(&self, book: &Rulebook, rule: RuleId, zone: &TimeZone) -> (String, Spot) {
        let (conditions, at) = (parts::conditions(book, rule), |spot: Spot| local(spot.time, zone));
        let of_condition = |index: usize| self.tests[index].miss(book, rule, &conditions[index], zone);
        let step_name = |step: usize| &book.compiled.rule_infos[usize::from(rule)].step_names[step];
        match (&book.rule(rule).watch, self.longest_streak, self.furthest) {
            (Watch::When { count, lasting: 0, .. }, Some((_, readings, spot)), _) => (
                format!(
                    "the condition held on at most {} in a row, at {}; the rule needs {count}",
                    counted(readings, "reading"),
                    at(spot)
                ),
                spot,
            ),
            (Watch::When { count, lasting, .. }, Some((length, readings, spot)), _) => {
                let needed = if *count > 1 {
                    format!("{} and {count} readings", Length(*lasting))
                } else {
                    Length(*lasting).to_string()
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
                        Length(*after)
                    ),
                    spot,
                ),
                None => (
                    format!("the recording ends less than {} after the sensor's only reading", Length(*after)),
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
    fn note(&mut self, parts: &[Part], trace: &Trace<'_>, spot: Spot) {
        let (mut met, mut first_unmet) = (0, None);
        for (index, (part, record)) in parts.iter().zip(&mut self.parts).enumerate() {
            let is_met = part.is_met(trace);
            (record.was_met, met, first_unmet) =
                (record.was_met | is_met, met + usize::from(is_met), first_unmet.or((!is_met).then_some(index)));
            let closest = part.order.and_then(|(comparison, left, limit)| {
                let (value, limit) = (trace.value(left)?.number()?, limit.value(trace)?);
                let short = if matches!(comparison, Comparison::Greater | Comparison::AtLeast) {
                    limit - value
                } else {
                    value - limit
                };
                Some(Closest { shortfall: short / limit.abs().max(1e-9), value, limit, spot })
            });
            record.closest =
                [record.closest, closest].into_iter().flatten().min_by(|a, b| a.shortfall.total_cmp(&b.shortfall));
        }
        if self.best.is_none_or(|best| met > best.0) {
            self.best = Some((met, spot, first_unmet.unwrap_or(0)));
        }
    }

    /// Of the parts that were never met, the one that came nearest.
    fn nearest(&self) -> Option<(usize, Closest)> {
        let unmet = self.parts.iter().enumerate().filter(|(_, record)| !record.was_met);
        unmet
            .filter_map(|(index, record)| Some((index, record.closest?)))
            .min_by(|a, b| a.1.shortfall.total_cmp(&b.1.shortfall))
    }

    fn miss(&self, book: &Rulebook, rule: RuleId, parts: &[Part], zone: &TimeZone) -> (String, Spot) {
        let (_, best_spot, unmet) = self.best.unwrap_or_default();
        if let Some((Part { order: Some((comparison, left, _)), .. }, closest)) =
            self.nearest().map(|(index, closest)| (parts[index], closest))
        {
            let (most, needs) = match comparison {
                Comparison::Greater => ("largest", "more than"),
                Comparison::AtLeast => ("largest", "at least"),
                Comparison::AtMost => ("smallest", "at most"),
                _ => ("smallest", "less than"),
            };
            let (subject, time) = (subject(book, rule, left, parts.len() == 1), local(closest.spot.time, zone));
            return (
                format!(
                    "the {most} {subject} was {}, at {time}; the rule needs {needs} {}",
                    Rounded(closest.value),
                    Rounded(closest.limit)
                ),
                closest.spot,
            );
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
