//! One series as SVG, with its thresholds and alerts. The drawing stretches to the page; its labels are HTML and do not.

use std::fmt::{self, Write};

use edgecep_core::{Micros, Timestamp};
use jiff::tz::TimeZone;

use super::local;
use super::series::Series;
use crate::units::{Printable, Rounded, counted};

const WIDTH: f64 = 2000.0;
const HEIGHT: f64 = 400.0;

/// Text that stays text in HTML.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(self.0)
            .to_string()
            .chars()
            .try_for_each(|c| if "<>&\"'".contains(c) { write!(f, "&#{};", u32::from(c)) } else { f.write_char(c) })
    }
}

pub struct Mark {
    pub time: Timestamp,
    pub kind: &'static str,
    pub rule: u16,
    /// Only a sensor's first alerts keep theirs.
    pub message: Option<String>,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub series: &'a Series,
    /// Each with its label.
    pub thresholds: Vec<(f64, String)>,
    pub marks: Vec<&'a Mark>,
    pub span: (Micros, Micros),
    pub zone: &'a TimeZone,
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |values: &mut dyn Iterator<Item = f64>| {
            values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
        };
        let (least, most) = range(&mut self.series.samples().map(|sample| sample.1));
        let (low, high) = range(
            &mut self
                .thresholds
                .iter()
                .map(|threshold| threshold.0)
                .chain([least, most].into_iter().filter(|_| self.series.count > 0)),
        );
        let x = |time: Micros| {
            8.0 + (WIDTH - 16.0) * (time - self.span.0) as f64 / (self.span.1 - self.span.0).max(1) as f64
        };
        let y =
            |value: f64| if high > low { HEIGHT * (0.94 - 0.8 * (value - low) / (high - low)) } else { HEIGHT / 2.0 };
        let percent = |value: f64| 100.0 * y(value) / HEIGHT;

        write!(f, "<figure><figcaption>{} <span class=faint>", Escaped(self.title))?;
        if self.series.count > 0 {
            write!(f, "{}, from {} to {}", counted(self.series.count, "value"), Rounded(least), Rounded(most))?;
        }
        write!(
            f,
            "</span></figcaption><div class=plot><svg viewBox='0 0 {WIDTH} {HEIGHT}' preserveAspectRatio=none role=img aria-label='{}'>",
            Escaped(self.title)
        )?;
        let mut drawn = foldhash::HashSet::default();
        for mark in self.marks.iter().filter(|mark| drawn.insert(((x(mark.time.0) / 4.0) as u32, mark.kind))) {
            write!(f, "<path class='mark {}' d='M{:.0} 0V{HEIGHT}'>", mark.kind, x(mark.time.0))?;
            mark.message.iter().try_for_each(|message| {
                write!(f, "<title>{} {}: {}</title>", local(mark.time, self.zone), mark.kind, Escaped(message))
            })?;
            f.write_str("</path>")?;
        }
        self.thresholds
            .iter()
            .try_for_each(|(limit, _)| write!(f, "<path class=limit d='M0 {:.0}H{WIDTH}'/>", y(*limit)))?;
        f.write_str("<polyline points='")?;
        // The first point twice, so that a series of one is still a dot.
        self.series
            .samples()
            .take(1)
            .chain(self.series.samples())
            .try_for_each(|(time, value)| write!(f, "{:.0},{:.0} ", x(time), y(value)))?;
        f.write_str("'/></svg>")?;
        for value in [least, most]
            .into_iter()
            .filter(|_| self.series.count > 0)
            .take(1 + usize::from(percent(least) - percent(most) > 10.0))
        {
            write!(f, "<span class=scale style='top:{:.1}%'>{}</span>", percent(value), Rounded(value))?;
        }
        for (index, (limit, label)) in self.thresholds.iter().enumerate() {
            write!(
                f,
                "<span class=threshold style='top:{:.1}%;{}:4px'>{}</span>",
                percent(*limit),
                if index % 2 == 0 { "left" } else { "right" },
                Escaped(label)
            )?;
        }
        let [start, end] = [self.span.0, self.span.1].map(|time| local(Timestamp(time), self.zone));
        write!(f, "</div><div class='times faint'><span>{start}</span><span>{end}</span></div></figure>")
    }
}
