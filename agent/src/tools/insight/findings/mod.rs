//! One sensor's alerts under one rule, or how near it came to one.

mod verdict;

use std::collections::BTreeMap;

use edgecep_core::program::{Comparison, RuleId, RuleKind};
use edgecep_core::{Micros, Timestamp, Trace, TraceEvent};
use jiff::tz::TimeZone;

use super::parts::{Limit, Part};
use super::survey::Entries;
use crate::alert::Published;
use crate::compile::Rulebook;
use crate::config::rule::{Wait, Watch};
use crate::units::Printable;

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
    key: String,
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

    fn spot(&mut self, time: Timestamp, event: Option<TraceEvent>) -> Spot {
        self.entries.note(time, event);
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
        if trace.event == TraceEvent::Moves {
            return self.tests[0].note(&conditions[0], trace, Spot { entry: self.entries.count, time: trace.time });
        }
        let spot = self.spot(trace.time, Some(trace.event));
        if self.key.is_empty() {
            self.key = trace.key.into();
        }
        let is_when = matches!(book.program().rules[usize::from(trace.rule)].kind, RuleKind::When(_));
        match trace.event {
            TraceEvent::Sees | TraceEvent::Reconsiders => {
                self.readings += u64::from(trace.event == TraceEvent::Sees);
                let before = if trace.event == TraceEvent::Sees { self.last_seen.replace(trace.time) } else { None };
                let gap = before.map(|before| (trace.time.0 - before.0, spot));
                self.longest_gap = [gap, self.longest_gap].into_iter().flatten().max_by_key(|gap| gap.0);
                if is_when {
                    self.tests[0].note(&conditions[0], trace, spot);
                }
            }
            TraceEvent::Tests(step) => self.tests[usize::from(step)].note(&conditions[usize::from(step)], trace, spot),
            TraceEvent::Holds(readings) | TraceEvent::Lapses(readings) => {
                let streak = (trace.time.0 - self.streak_began.get_or_insert(trace.time).0, readings, spot);
                let by_count = matches!(book.rule(trace.rule).watch, Watch::When { lasting: Wait::Fixed(0), .. });
                self.longest_streak = [Some(streak), self.longest_streak]
                    .into_iter()
                    .flatten()
                    .max_by_key(|streak| (streak.1 * u32::from(by_count), streak.0));
                self.streak_began.take_if(|_| matches!(trace.event, TraceEvent::Lapses(_)));
            }
            TraceEvent::Takes => {
                let mut reach = (0, 0);
                trace.evidence.for_each(|reading| reach = (reach.0.max(reading.step.unwrap_or(0)), reach.1 + 1));
                self.runs += u64::from(reach.1 == 1);
                self.furthest =
                    [Some((reach, spot)), self.furthest].into_iter().flatten().max_by_key(|furthest| furthest.0);
            }
            TraceEvent::HeldBack => self.held_back += 1,
            TraceEvent::Guarded(_) | TraceEvent::Misses(_) | TraceEvent::Expires | TraceEvent::Waits => {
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
}

impl Tests {
    fn note(&mut self, parts: &[Part], trace: &Trace<'_>, spot: Spot) {
        let (mut met, mut first_unmet) = (0, None);
        for (index, (part, record)) in parts.iter().zip(&mut self.parts).enumerate() {
            let is_met = part.is_met(trace);
            (record.was_met, met, first_unmet) =
                (record.was_met | is_met, met + usize::from(is_met), first_unmet.or((!is_met).then_some(index)));
            let closest = part.order.and_then(|(comparison, left, side)| {
                let (value, limit) = (trace.value(left)?.number()?, side.value(trace)?);
                let short = if matches!(comparison, Comparison::Greater | Comparison::AtLeast) {
                    limit - value
                } else {
                    value - limit
                };
                let shortfall = match side {
                    Limit::Constant(_) => short / limit.abs().max(1e-9),
                    // Two sides that are equal only because nothing has happened yet are no near miss.
                    Limit::Computed(_, has_history) if short == 0.0 && (value == 0.0 || has_history) => f64::MAX,
                    Limit::Computed(..) => short / limit.abs().max(value.abs()),
                };
                Some(Closest { shortfall, value, limit, spot })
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
}
