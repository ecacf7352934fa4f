//! `edgecep replay`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};

use super::printer::{Look, Printer};
use crate::compile::Rulebook;
use crate::config::rule::Audience;
use crate::replay::{Observer, Recording, Standing, Summary, TableOptions};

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
    Ok(Rulebook::compile(book.narrowed_to(book.find_rule(name)?))?)
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { playback, rule, json } = arguments;
    let book = narrow(Rulebook::load(&playback.config)?, rule.as_deref())?;
    let look = Look::for_stdout(json);
    let (mut printer, summary) =
        playback.play(playback.open(false)?, &book, |standing| Printer::new(look.clone(), standing))?;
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
