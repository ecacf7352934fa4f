//! `edgecep replay`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use jiff::tz::TimeZone;

use super::printer::{Look, Printer};
use crate::alert::Published;
use crate::compile::Rulebook;
use crate::config::rule::Audience;
use crate::tools::insight::{self, Collected, Report};
use crate::tools::replay::{Observer, Recording, Standing, Summary, TableOptions};

/// What every command that reads a recording takes.
#[derive(clap::Args)]
pub struct Playback {
    /// The configuration, in TOML or JSON
    pub config: PathBuf,
    /// A table (CSV or JSON Lines) or a capture; - is standard input
    pub file: PathBuf,
    /// At the end, let the pending deadlines of patterns run out
    #[arg(long)]
    pub drain: bool,
    #[command(flatten)]
    pub table: TableOptions,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Run only this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Print JSON Lines, even on a terminal
    #[arg(long)]
    json: bool,
    /// Also write a page with each sensor's series, thresholds and alerts
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print only the alerts gained and lost since this older configuration
    #[arg(long, value_name = "OLD", conflicts_with = "report")]
    against: Option<PathBuf>,
    #[command(flatten)]
    playback: Playback,
}

impl Playback {
    pub fn open(&self, reusable: bool) -> anyhow::Result<Recording> {
        Recording::open(&self.file, reusable).with_context(|| format!("cannot read {}", self.file.display()))
    }

    pub fn play<O: Observer>(
        &self,
        recording: Recording,
        book: &Arc<Rulebook>,
        observer: impl Fn(Standing) -> O,
    ) -> anyhow::Result<(O, Summary)> {
        recording.replay(book, &self.table, self.drain, observer).with_context(|| self.file.display().to_string())
    }

    /// Tells the user what was read. A recording of which nothing could be read is a failure.
    pub fn account(&self, summary: &Summary) -> anyhow::Result<()> {
        summary.remarks.iter().for_each(|remark| eprintln!("note: {remark}"));
        summary.warnings().iter().for_each(|warning| eprintln!("warning: {}: {warning}", self.file.display()));
        eprintln!("{summary}");
        if summary.readings == 0 && !summary.skipped.is_empty() {
            bail!("no reading could be read from {}", self.file.display());
        }
        Ok(())
    }
}

/// The same configuration with only one rule, if one is named.
pub fn narrow(book: Arc<Rulebook>, rule: Option<&str>) -> anyhow::Result<Arc<Rulebook>> {
    let Some(name) = rule else { return Ok(book) };
    Ok(book.narrowed_to(book.find_rule(name)?)?)
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { playback, rule, json, report, against } = arguments;
    let load = |path| narrow(Rulebook::load(path)?, rule.as_deref());
    let (book, look) = (load(&playback.config)?, Look::for_stdout(json));
    if let Some(old) = &against {
        return compare(&playback, &load(old)?, &book, &look);
    }
    let printer = |standing| Printer::new(look.clone(), standing);
    let (mut printer, summary) = match &report {
        None => playback.play(playback.open(false)?, &book, printer)?,
        Some(path) => {
            let (mut report, summary) =
                playback.play(playback.open(false)?, &book, |standing| Report::new(&book, printer(standing)))?;
            let zone = playback.table.time_zone.clone().unwrap_or_else(TimeZone::system);
            let title = playback.file.file_name().unwrap_or_default().to_string_lossy();
            File::create(path)
                .and_then(|page| report.write(&mut BufWriter::new(page), &book, &title, &summary, &zone))
                .with_context(|| format!("cannot write {}", path.display()))?;
            (report.inner, summary)
        }
    };
    printer.finish()?;
    playback.account(&summary)?;
    for rule in book.config.rules.iter().filter(|rule| rule.audience != Audience::Rules) {
        let kinds = printer
            .counts
            .get(rule.name.as_str())
            .map(|kinds| kinds.iter().rev().map(|(kind, count)| format!("{count} {kind}")).collect::<Vec<_>>());
        eprintln!("  {}: {}", rule.name.value, kinds.map_or("no alerts".into(), |kinds| kinds.join(", ")));
    }
    Ok(())
}

fn compare(playback: &Playback, old: &Arc<Rulebook>, new: &Arc<Rulebook>, look: &Look) -> anyhow::Result<()> {
    let recording = playback.open(true)?;
    let collect = |_| Collected::new(|line: &mut Vec<u8>, alert: &Published<'_>| look.write(line, alert));
    let (before, _) = playback.play(recording.try_clone()?, old, collect)?;
    let (after, summary) = playback.play(recording, new, collect)?;
    let (changes, same) = insight::difference(before, after);
    let mut stdout = BufWriter::new(std::io::stdout().lock());
    for change in &changes {
        let word = if change.is_gain { "gained" } else { "lost" };
        match look {
            Look::Json => {
                write!(stdout, "{{\"change\":\"{word}\",").and_then(|()| stdout.write_all(&change.line[1..]))?
            }
            Look::Readable { .. } => write!(stdout, "{word:7}").and_then(|()| stdout.write_all(&change.line))?,
        }
    }
    stdout.flush()?;
    playback.account(&summary)?;
    let gained = changes.iter().filter(|change| change.is_gain).count();
    eprintln!("{gained} gained, {} lost, {same} the same", changes.len() - gained);
    Ok(())
}
