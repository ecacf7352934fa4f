//! The second pass of an explanation: step by step, what one rule did for one sensor.

use std::io::{self, Seek, Write};

use edgecep_core::program::{RuleId, RuleKind};
use edgecep_core::{Loss, Timestamp, Trace, TraceEvent};
use jiff::tz::TimeZone;
use tempfile::SpooledTempFile;

use super::local;
use super::parts::{self, Part};
use super::survey::Entries;
use crate::alert::{self, Published};
use crate::compile::Rulebook;
use crate::decode::Decoded;
use crate::pipeline::Output;
use crate::tools::replay::Observer;
use crate::units::{Length, Plain, Printable, counted};

/// How many entries are shown before and after each one of interest.
const BEFORE: u64 = 6;
const AFTER: u64 = 2;
/// One reading can touch a thousand runs.
const LINES_PER_ENTRY: usize = 24;

#[derive(Clone)]
pub enum Extent {
    All,
    /// The surroundings of these entries.
    Around(Vec<u64>),
}

pub struct Account {
    rule: RuleId,
    key: String,
    extent: Extent,
    zone: TimeZone,
    conditions: Vec<Vec<Part>>,
    entries: Entries,
    last_shown: u64,
    lines_in_entry: usize,
    is_raised: bool,
    text: io::BufWriter<SpooledTempFile>,
    result: io::Result<()>,
}

/// Why a branch of a run ends or waits.
pub fn ending(book: &Rulebook, trace: &Trace<'_>) -> Option<String> {
    Some(match trace.event {
        TraceEvent::Guarded(guard) => {
            format!("a branch ends, because a reading satisfies `{}`", parts::text(book, guard))
        }
        TraceEvent::Misses(step) => format!(
            "a branch ends, because the very next reading had to be `{}`",
            book.compiled.rule_infos[usize::from(trace.rule)].step_names[usize::from(step)]
        ),
        TraceEvent::Expires => "a branch runs out of time".into(),
        TraceEvent::Waits => "a match waits its turn, as `after_match` says".into(),
        TraceEvent::Skipped => "it is discarded by a match, as `after_match` says".into(),
        _ => return None,
    })
}

impl Account {
    pub fn new(book: &Rulebook, rule: RuleId, key: &str, extent: Extent, zone: TimeZone) -> Account {
        let (conditions, text) = (parts::conditions(book, rule), io::BufWriter::new(SpooledTempFile::new(1 << 20)));
        Account {
            rule,
            key: key.into(),
            extent,
            zone,
            conditions,
            entries: Entries::default(),
            last_shown: 0,
            lines_in_entry: 0,
            is_raised: false,
            text,
            result: Ok(()),
        }
    }

    pub fn write_to(mut self, output: &mut impl Write) -> io::Result<()> {
        self.note_gap(self.entries.count + 1);
        self.result?;
        let mut text = self.text.into_inner()?;
        text.rewind()?;
        io::copy(&mut text, output).map(drop)
    }

    fn write(&mut self, line: &str) {
        if self.result.is_ok() {
            self.result = writeln!(self.text, "{line}");
        }
    }

    fn note_gap(&mut self, entry: u64) {
        if let hidden @ 1.. = entry - std::mem::replace(&mut self.last_shown, entry) - 1 {
            self.write(&format!(
                "\n… {} not shown (--all shows them, and --at those around a time)",
                counted(hidden, "step")
            ));
        }
    }

    fn is_shown(&self) -> bool {
        let entry = self.entries.count;
        match &self.extent {
            Extent::All => true,
            Extent::Around(entries) => entries.iter().any(|&focus| entry + BEFORE >= focus && entry <= focus + AFTER),
        }
    }

    /// Counts a event, and begins an entry if it does. Returns whether it is shown.
    fn enter(&mut self, time: Timestamp, event: Option<TraceEvent>, title: impl FnOnce() -> String) -> bool {
        if self.entries.note(time, event) && self.is_shown() {
            self.note_gap(self.entries.count);
            self.lines_in_entry = 0;
            self.write(&format!("\n{}  {}", local(time, &self.zone), title()));
        }
        self.is_shown()
    }

    fn detail(&mut self, line: &str) {
        self.lines_in_entry += 1;
        match self.lines_in_entry {
            ..=LINES_PER_ENTRY => self.write(&format!("    {line}")),
            _ if matches!(self.extent, Extent::All) => self.write(&format!("    {line}")),
            count if count == LINES_PER_ENTRY + 1 => self.write("    … and more (--all shows it)"),
            _ => {}
        }
    }

    /// `run [a 10:00:01, b×2 10:00:03]`
    fn run_name(&self, book: &Rulebook, trace: &Trace<'_>) -> String {
        let (readings, names) =
            (alert::Readings::of(&trace.evidence).shown, &book.compiled.rule_infos[usize::from(self.rule)].step_names);
        let steps = readings.chunk_by(|a, b| a.step == b.step).map(|same| {
            let (name, time) = (&names[usize::from(same[0].step.unwrap_or(0))], local(same[0].time, &self.zone));
            let time = time.split_once(' ').map_or("", |(_, time)| time);
            if same.len() > 1 { format!("{name}×{} from {time}", same.len()) } else { format!("{name} {time}") }
        });
        format!("run [{}]", steps.collect::<Vec<_>>().join(", "))
    }

    fn describe(&self, book: &Rulebook, trace: &Trace<'_>) -> Vec<String> {
        let accounts = |parts: &[Part]| parts.iter().map(|part| part.account(book, trace)).collect::<Vec<_>>();
        match (trace.event, book.program().rules[usize::from(self.rule)].kind) {
            (TraceEvent::Sees | TraceEvent::Reconsiders, RuleKind::When(when)) => {
                match when.clear.filter(|_| self.is_raised) {
                    Some(clear) => {
                        accounts(&parts::of(book, clear)).into_iter().map(|part| format!("to clear, {part}")).collect()
                    }
                    None => accounts(&self.conditions[0]),
                }
            }
            (TraceEvent::Sees | TraceEvent::Reconsiders | TraceEvent::OldNews, _) => Vec::new(),
            (TraceEvent::Holds(count), _) => vec![format!(
                "the condition has held on {} in a row, which is not yet enough",
                counted(count, "reading")
            )],
            (TraceEvent::Lapses(count), _) => {
                vec![format!("the condition stops holding after {}, which is too soon", counted(count, "reading"))]
            }
            (TraceEvent::Clearing, _) => {
                vec!["the alarm is clearing, but that has not yet lasted for `clear_for`".into()]
            }
            (TraceEvent::HeldBack, _) => vec!["an alert is held back by the cooldown".into()],
            (TraceEvent::Tests(step), _) => {
                let (name, tests) = (
                    &book.compiled.rule_infos[usize::from(self.rule)].step_names[usize::from(step)],
                    accounts(&self.conditions[usize::from(step)]),
                );
                let who =
                    if trace.has_run() { self.run_name(book, trace) + " tries" } else { "a new run tries".into() };
                (!tests.is_empty()).then(|| format!("{who} `{name}`: {}", tests.join("; "))).into_iter().collect()
            }
            (TraceEvent::Takes, _) => vec![format!(
                "{} {}",
                self.run_name(book, trace),
                if alert::Readings::of(&trace.evidence).shown.len() == 1 { "begins" } else { "has advanced" }
            )],
            _ => ending(book, trace).map(|why| format!("{}: {why}", self.run_name(book, trace))).into_iter().collect(),
        }
    }
}

fn title(book: &Rulebook, trace: &Trace<'_>) -> String {
    let values = trace.evidence.current().values().map(|(index, value)| {
        format!("{} = {}", book.compiled.field_labels[index], Printable(&Plain(value).to_string()))
    });
    let values =
        Some(values.collect::<Vec<_>>().join(", ")).filter(|values| !values.is_empty()).unwrap_or("a reading".into());
    match trace.event {
        TraceEvent::Sees => values,
        TraceEvent::OldNews => format!("{values} (retained, and nothing new, so passed over)"),
        TraceEvent::Reconsiders => "time passes, or something else that the condition depends on changes".into(),
        _ => "a deadline".into(),
    }
}

impl Output for Account {
    fn publish(&mut self, _: &Rulebook, alert: &Published<'_>) {
        if alert.is_notice() || alert.key != self.key {
            return;
        }
        self.is_raised = alert.kind == "raised";
        if self.enter(alert.time, None, || "a deadline, or a late reading".into()) {
            self.write(&format!("    => {}: {}", alert.kind.to_uppercase(), Printable(alert.message)));
        }
    }

    fn loss(&mut self, book: &Rulebook, loss: Loss<'_>) {
        if loss.key == self.key && self.is_shown() {
            self.detail(&format!("! {}", alert::describe_loss(book, loss)));
        }
    }

    fn trace(&mut self, book: &Rulebook, trace: &Trace<'_>) {
        if trace.rule == self.rule
            && trace.event != TraceEvent::Moves
            && trace.key == self.key
            && self.enter(trace.time, Some(trace.event), || title(book, trace))
        {
            self.describe(book, trace).iter().for_each(|line| self.detail(line));
        }
    }
}

impl Observer for Account {
    fn wants_trace(&self) -> bool {
        true
    }

    fn reading(&mut self, book: &Rulebook, reading: &Decoded<'_>, arrival: Timestamp) {
        let lateness = book.input_of(reading.input).lateness;
        if let Some(stamp) = reading.stamp.filter(|_| lateness > 0 && reading.key == self.key && self.is_shown()) {
            self.write(&format!(
                "  (a reading of {} arrives at {}, and is held for up to {})",
                local(stamp, &self.zone),
                local(arrival, &self.zone),
                Length(lateness)
            ));
        }
    }
}
