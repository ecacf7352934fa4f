//! Writes what a report has gathered as HTML.

use std::io::{self, Write};

use edgecep_core::program::Origin;
use jiff::tz::TimeZone;

use super::{ALERTS_LISTED, KINDS, Report, Sensor, Subject, column_of};
use crate::compile::{Rulebook, comparison_symbol};
use crate::tools::insight::chart::{Chart, Escaped, Mark};
use crate::tools::insight::local;
use crate::tools::insight::parts::{self, Limit};
use crate::tools::insight::series::Series;
use crate::tools::replay::Summary;
use crate::units::{Rounded, counted};

const MAX_SENSORS: usize = 2000;

impl<O> Report<O> {
    fn thresholds(&self, book: &Rulebook, key: &str, subject: Subject) -> Vec<(f64, String)> {
        let watching = (0..).zip(&book.config.rules).filter(|&(id, _)| book.watches(id, key));
        let mut found: Vec<(f64, String)> = Vec::new();
        for (id, rule) in watching {
            let orders = self.comparisons[usize::from(id)]
                .iter()
                .filter(|(own, _)| *own == subject)
                .filter_map(|(_, part)| part.order);
            for (comparison, _, limit) in orders {
                let setting = |expr| match column_of(book, expr)?.origin {
                    Origin::Setting(table) => table.get(&book.program(), key)?.number(),
                    _ => None,
                };
                let limit = match limit {
                    Limit::Constant(limit) => Some(limit),
                    Limit::Computed(expr, _) => setting(expr),
                };
                let unlisted = limit.filter(|limit| found.iter().all(|(known, _)| known != limit));
                found.extend(unlisted.map(|limit| {
                    (limit, format!("{} {} {}", rule.name.value, comparison_symbol(comparison), Rounded(limit)))
                }));
            }
        }
        found.sort_by(|a, b| a.0.total_cmp(&b.0));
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
        let (title, style) = (Escaped(title), concat!(include_str!("../../../style.css"), include_str!("page.css")));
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
        sensors.sort_by_key(|(key, sensor)| (sensor.marks.is_empty(), key.len(), *key));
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
                    rule.sees_all || book.columns_of(rule).any(|column| column.field == field)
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
