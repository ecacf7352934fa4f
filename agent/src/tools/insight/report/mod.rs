//! A replay as one self-contained page: each sensor's series, with thresholds and alerts.

mod page;

use std::collections::BTreeMap;

use edgecep_core::program::{Column, Expr, ExprId, RuleId, RuleKind};
use edgecep_core::{FieldId, Micros, Timestamp, Trace, TraceEvent};

use super::chart::Mark;
use super::parts::{self, Part};
use super::series::Series;
use crate::alert::Published;
use crate::compile::{FieldOrigin, Rulebook};
use crate::config::test::KINDS;
use crate::decode::Decoded;
use crate::pipeline::Output;
use crate::tools::replay::Observer;

/// All series share this many buckets, so the page stays small however many sensors there are.
const ALL_BUCKETS: usize = 120_000;
const BUCKETS_PER_SERIES: std::ops::RangeInclusive<usize> = 16..=2000;
const ALERTS_LISTED: usize = 20;

/// A field, or something that a condition computes and compares with a limit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Field(FieldId),
    Computed(RuleId, ExprId),
}

#[derive(Default)]
struct Sensor {
    series: BTreeMap<Subject, Series>,
    marks: Vec<Mark>,
}

/// Passes alerts on to `inner`, and gathers the page.
pub struct Report<O> {
    pub inner: O,
    /// For each rule, the comparisons in its conditions, and what each is about.
    comparisons: Vec<Vec<(Subject, Part)>>,
    sensors: foldhash::HashMap<String, Sensor>,
    series_count: usize,
    span: Option<(Micros, Micros)>,
}

/// The column of a node that is just a field.
fn column_of(book: &Rulebook, id: ExprId) -> Option<Column> {
    let (program, Expr::Field(_, field)) = (book.program(), parts::expr(book, id)) else { return None };
    Some(program.columns[program.rule_fields[field as usize].column as usize])
}

fn comparisons(book: &Rulebook, rule: RuleId) -> Vec<(Subject, Part)> {
    let kind = book.program().rules[usize::from(rule)].kind;
    let clear = if let RuleKind::When(when) = kind { when.clear.map(|clear| parts::of(book, clear)) } else { None };
    let subject =
        |part: Part| match part.order.map(|(_, left, _)| (left, column_of(book, left).map(|column| column.field)))? {
            (left, Some(field))
                if parts::text(book, left).replace('`', "") == book.compiled.field_infos[usize::from(field)].name =>
            {
                Some((Subject::Field(field), part))
            }
            (left, _) => matches!(kind, RuleKind::When(_)).then_some((Subject::Computed(rule, left), part)),
        };
    parts::conditions(book, rule).into_iter().chain(clear).flatten().filter_map(subject).collect()
}

impl<O> Report<O> {
    pub fn new(book: &Rulebook, inner: O) -> Self {
        let comparisons = (0..book.config.rules.len() as RuleId).map(|rule| comparisons(book, rule)).collect();
        Report { inner, comparisons, sensors: Default::default(), series_count: 0, span: None }
    }

    fn buckets_each(&self) -> usize {
        (ALL_BUCKETS / self.series_count.max(1)).clamp(*BUCKETS_PER_SERIES.start(), *BUCKETS_PER_SERIES.end())
    }

    fn sensor(&mut self, key: &str, time: Timestamp) -> &mut Sensor {
        self.span = Some(self.span.map_or((time.0, time.0), |(start, end)| (start.min(time.0), end.max(time.0))));
        if !self.sensors.contains_key(key) {
            self.sensors.insert(key.into(), Sensor::default());
        }
        self.sensors.get_mut(key).expect("it has just been put there")
    }

    fn add(&mut self, key: &str, subject: Subject, time: Timestamp, value: f64) {
        let buckets = self.buckets_each();
        let series = self.sensor(key, time).series.entry(subject).or_default();
        series.add((time.0, value), buckets);
        self.series_count += usize::from(series.count == 1);
    }
}

impl<O: Output> Output for Report<O> {
    fn publish(&mut self, book: &Rulebook, alert: &Published<'_>) {
        self.inner.publish(book, alert);
        if let (Some(kind), Some(rule)) = (KINDS.iter().find(|kind| **kind == alert.kind), alert.rule_id) {
            let marks = &mut self.sensor(alert.key, alert.time).marks;
            marks.push(Mark {
                time: alert.time,
                kind,
                rule,
                message: (marks.len() < ALERTS_LISTED).then(|| alert.message.into()),
            });
        }
    }

    fn trace(&mut self, _: &Rulebook, trace: &Trace<'_>) {
        if !matches!(trace.event, TraceEvent::Sees | TraceEvent::Reconsiders | TraceEvent::Moves) {
            return;
        }
        for index in 0..self.comparisons[usize::from(trace.rule)].len() {
            if let subject @ Subject::Computed(_, id) = self.comparisons[usize::from(trace.rule)][index].0 {
                trace
                    .value(id)
                    .and_then(|value| value.number())
                    .into_iter()
                    .for_each(|value| self.add(trace.key, subject, trace.time, value));
            }
        }
    }
}

impl<O: Observer> Observer for Report<O> {
    fn wants_trace(&self) -> bool {
        self.comparisons.iter().flatten().any(|(subject, _)| matches!(subject, Subject::Computed(..)))
    }

    fn reading(&mut self, book: &Rulebook, reading: &Decoded<'_>, arrival: Timestamp) {
        // A stamp that the engine would not believe would stretch the page's time axis to nothing.
        let time = reading.stamp.filter(|stamp| edgecep_core::is_believable(*stamp, arrival)).unwrap_or(arrival);
        self.sensor(reading.key, time);
        for (field, value) in reading
            .values
            .filter(|(field, _)| book.compiled.field_infos[usize::from(*field)].origin == FieldOrigin::Payload)
        {
            if let Some(value) = value.number() {
                self.add(reading.key, Subject::Field(field), time, value);
            }
        }
    }

    fn pause(&mut self) -> bool {
        self.inner.pause()
    }
}
