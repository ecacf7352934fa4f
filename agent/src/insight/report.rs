//! A replay as one self-contained page: each sensor's series, with thresholds and alerts.

use std::collections::BTreeMap;
use std::io::{self, Write};

use edgecep_core::program::{Expr, ExprId, RuleId, RuleKind};
use edgecep_core::{FieldId, Happening, Micros, Timestamp, Trace, glob};
use jiff::tz::TimeZone;

use super::chart::{Chart, Escaped, Mark};
use super::local;
use super::parts::{self, Limit, Part};
use super::series::Series;
use crate::alert::Published;
use crate::compile::{FieldOrigin, Rulebook, comparison_symbol};
use crate::decode::Decoded;
use crate::pipeline::Output;
use crate::replay::{Observer, Summary};
use crate::sorting;
use crate::units::{Rounded, counted};

/// All series share this many buckets, so the page stays small however many sensors there are.
const ALL_BUCKETS: usize = 120_000;
const BUCKETS_PER_SERIES: std::ops::RangeInclusive<usize> = 16..=2000;
const MAX_SENSORS: usize = 2000;
const ALERTS_LISTED: usize = 20;
const KINDS: [&str; 4] = ["raised", "cleared", "match", "timeout"];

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

fn field_of(book: &Rulebook, rule: RuleId, id: ExprId) -> Option<FieldId> {
    let (program, Expr::Field(_, cell)) = (book.program(), parts::expr(book, id)) else { return None };
    program.rules[usize::from(rule)]
        .fields
        .of(program.rule_fields)
        .iter()
        .find(|used| used.cell == cell)
        .map(|used| used.field)
}

fn comparisons(book: &Rulebook, rule: RuleId) -> Vec<(Subject, Part)> {
    let kind = book.program().rules[usize::from(rule)].kind;
    let clear = if let RuleKind::When(when) = kind { when.clear.map(|clear| parts::of(book, clear)) } else { None };
    let subject = |part: Part| match part.order.map(|(_, left, _)| (left, field_of(book, rule, left)))? {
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

    fn thresholds(&self, book: &Rulebook, key: &str, subject: Subject) -> Vec<(f64, String)> {
        let watching = (0..)
            .zip(&book.config.rules)
            .filter(|(_, rule)| rule.keys.is_empty() || rule.keys.iter().any(|pattern| glob::matches(pattern, key)));
        let mut found: Vec<(f64, String)> = Vec::new();
        for (id, rule) in watching {
            let orders = self.comparisons[usize::from(id)]
                .iter()
                .filter(|(own, _)| *own == subject)
                .filter_map(|(_, part)| part.order);
            for (comparison, _, limit) in orders {
                let setting = |expr| {
                    book.config
                        .sensors
                        .get(key, &book.compiled.field_infos[usize::from(field_of(book, id, expr)?)].name)?
                        .number()
                };
                let limit = match limit {
                    Limit::Constant(limit) => Some(limit),
                    Limit::Computed(expr) => setting(expr),
                };
                let unlisted = limit.filter(|limit| found.iter().all(|(known, _)| known != limit));
                found.extend(unlisted.map(|limit| {
                    (limit, format!("{} {} {}", rule.name.value, comparison_symbol(comparison), Rounded(limit)))
                }));
            }
        }
        sorting::sort_by(&mut found, |a, b| a.0.total_cmp(&b.0));
        found
    }

    pub fn write(
        &mut self,
        page: &mut impl Write,
        book: &Rulebook,
        title: &str,
        summary: &Summary,
        zone: &TimeZone,
    ) -> io::Result<()> {
        let buckets = self.buckets_each();
        self.sensors
            .values_mut()
            .flat_map(|sensor| sensor.series.values_mut())
            .for_each(|series| series.coarsen(buckets));
        let (title, style) = (Escaped(title), concat!(include_str!("../style.css"), include_str!("report.css")));
        write!(
            page,
            "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width,initial-scale=1'>"
        )?;
        write!(
            page,
            "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\"><title>{title}</title><style>{style}</style>"
        )?;
        write!(
            page,
            "<h1>{title}</h1><p class=faint>{}. Times are in {}.</p>",
            Escaped(&summary.to_string()),
            Escaped(zone.iana_name().unwrap_or("local time"))
        )?;
        summary.warnings().iter().try_for_each(|warning| write!(page, "<p class=notice>{}</p>", Escaped(warning)))?;

        let mut counts = vec![[0u64; KINDS.len()]; book.config.rules.len()];
        for mark in self.sensors.values().flat_map(|sensor| &sensor.marks) {
            KINDS
                .iter()
                .zip(&mut counts[usize::from(mark.rule)])
                .for_each(|(kind, count)| *count += u64::from(*kind == mark.kind));
        }
        write!(
            page,
            "<div class=scroll><table><tr><th>Rule{}",
            KINDS.map(|kind| format!("<th class={kind}>{kind}")).concat()
        )?;
        for (name, counts) in book.config.rule_names().zip(counts) {
            write!(page, "<tr><td>{}{}", Escaped(name), counts.map(|count| format!("<td>{count}")).concat())?;
        }
        write!(page, "</table></div>")?;

        let mut sensors: Vec<_> = self.sensors.iter().collect();
        sorting::sort_by_key(&mut sensors, |(key, sensor)| (sensor.marks.is_empty(), key.len(), *key));
        sensors
            .iter()
            .take(MAX_SENSORS)
            .try_for_each(|(key, sensor)| self.write_sensor(page, book, key, sensor, zone))?;
        if sensors.len() > MAX_SENSORS {
            write!(
                page,
                "<p class=notice>{} more are not drawn. Those with alerts come first.</p>",
                counted(sensors.len() - MAX_SENSORS, "sensor")
            )?;
        }
        page.flush()
    }

    fn write_sensor(
        &self,
        page: &mut impl Write,
        book: &Rulebook,
        key: &str,
        sensor: &Sensor,
        zone: &TimeZone,
    ) -> io::Result<()> {
        let (program, span, no_series) = (book.program(), self.span.unwrap_or_default(), Series::default());
        write!(
            page,
            "<section><h2>{} <span class=faint>{}</span></h2>",
            Escaped(key),
            counted(sensor.marks.len(), "alert")
        )?;
        for (&subject, series) in &sensor.series {
            let concerns = |mark: &&Mark| match (subject, &program.rules[usize::from(mark.rule)]) {
                (Subject::Field(field), rule) => {
                    rule.sees_all || rule.fields.of(program.rule_fields).iter().any(|used| used.field == field)
                }
                (Subject::Computed(rule, _), _) => rule == mark.rule,
            };
            let title = match subject {
                Subject::Field(field) => book.compiled.field_infos[usize::from(field)].name.clone(),
                Subject::Computed(_, id) => parts::text(book, id),
            };
            write!(
                page,
                "{}",
                Chart {
                    title: &title,
                    series,
                    thresholds: self.thresholds(book, key, subject),
                    marks: sensor.marks.iter().filter(concerns).collect(),
                    span,
                    zone
                }
            )?;
        }
        if sensor.series.is_empty() {
            write!(
                page,
                "{}",
                Chart {
                    title: "alerts",
                    series: &no_series,
                    thresholds: Vec::new(),
                    marks: sensor.marks.iter().collect(),
                    span,
                    zone
                }
            )?;
        }
        write!(page, "<div class=scroll><table>")?;
        for Mark { time, kind, rule, message } in sensor.marks.iter().take(ALERTS_LISTED) {
            let (rule, message) = (Escaped(&book.rule(*rule).name), Escaped(message.as_deref().unwrap_or_default()));
            write!(page, "<tr><td>{}<td class={kind}>{kind}<td>{rule}<td>{message}", local(*time, zone))?;
        }
        let more = sensor.marks.len().checked_sub(ALERTS_LISTED).filter(|&more| more > 0);
        write!(
            page,
            "</table></div>{}</section>",
            more.map(|more| format!("<p class=faint>and {more} more, marked above</p>")).unwrap_or_default()
        )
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
        if !matches!(trace.happening, Happening::Sees | Happening::Reconsiders) {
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
            value.number().into_iter().for_each(|value| self.add(reading.key, Subject::Field(field), time, value));
        }
    }

    fn pause(&mut self) -> bool {
        self.inner.pause()
    }
}
