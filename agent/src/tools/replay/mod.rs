//! Runs the pipeline over a recording: a table of history, or a capture of traffic.

pub mod capture;
mod cells;
mod columns;
mod lines;
mod numbers;
mod player;
mod progress;
mod sample;
mod sorter;
mod summary;
mod table;

use std::fs::File;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, mpsc};

use anyhow::{Context, bail};
use edgecep_core::Timestamp;
use jiff::tz::TimeZone;

pub use self::lines::Lines;
pub use self::numbers::DecimalMark;
pub use self::player::Player;
use self::progress::Progress;
use self::sorter::Sorter;
pub use self::summary::Summary;
use self::table::{Interruption, Table};
use crate::compile::Rulebook;
use crate::config::input::DateOrder;
use crate::decode::{Batch, Decoded, Decoder, Problem};
use crate::pipeline::Output;
use crate::units::excerpt;

/// How to read a table, where its headers and the configuration do not say.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Tables")]
pub struct TableOptions {
    /// The column with the time, or a date's and a time's, joined by a comma
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub time: Vec<String>,
    /// The column that names the sensor, or several, joined by commas
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub key: Vec<String>,
    /// All rows are of one sensor
    #[arg(long, conflicts_with = "key")]
    pub one_sensor: bool,
    /// The input that the rows count as coming through
    #[arg(long, value_name = "NAME")]
    pub input: Option<String>,
    /// The zone of times that have none, such as Europe/Berlin or UTC
    #[arg(long, value_name = "ZONE", value_parser = crate::config::time_zone)]
    pub time_zone: Option<TimeZone>,
    /// How to read a date such as 03/04/2025
    #[arg(long = "dates", value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// How to read a number such as 1,234
    #[arg(long = "decimal", value_name = "MARK")]
    pub decimal_mark: Option<DecimalMark>,
}

/// Receives what a replay finds.
pub trait Observer: Output {
    fn wants_trace(&self) -> bool {
        false
    }

    /// A reading is about to be handled.
    #[inline]
    fn reading(&mut self, _: &Rulebook, _: &Decoded<'_>, _arrival: Timestamp) {}

    /// The recording has nothing more for now. Returns whether to go on.
    fn pause(&mut self) -> bool {
        true
    }
}

/// Whether what an observer is told will stand. A table that proves to be out of order is begun again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Final,
    Provisional,
}

pub enum Recording {
    /// It can be read more than once.
    File(File),
    /// A capture that is still arriving.
    Stream(Lines),
}

impl Recording {
    /// `-` is standard input. With `reusable`, even a capture from a pipe is first read to its end.
    pub fn open(path: &Path, reusable: bool) -> anyhow::Result<Recording> {
        let mut lines = if path == Path::new("-") {
            Lines::new(std::io::stdin())
        } else {
            let file = File::open(path)?;
            if file.metadata()?.is_file() {
                return Ok(Recording::File(file));
            }
            Lines::new(file)
        };
        if !reusable && lines.peek()?.lines().next().is_some_and(capture::resembles) {
            return Ok(Recording::Stream(lines));
        }
        let mut spool = tempfile::tempfile().context("cannot make a temporary file")?;
        lines.copy_to(&mut spool)?;
        Ok(Recording::File(spool))
    }

    pub fn try_clone(&self) -> anyhow::Result<Recording> {
        let Recording::File(file) = self else { bail!("a stream can be read only once") };
        Ok(Recording::File(file.try_clone()?))
    }

    pub fn replay<O: Observer>(
        self,
        book: &Arc<Rulebook>,
        options: &TableOptions,
        drain: bool,
        observer: impl Fn(Standing) -> O,
    ) -> anyhow::Result<(O, Summary)> {
        let (lines, progress) = match self {
            Recording::Stream(lines) => (lines, Progress::default()),
            Recording::File(file) => {
                let (opening, progress) =
                    (Lines::of_file(&file)?.opening()?, Progress::through(file.metadata()?.len()));
                if !opening.is_empty() && !opening.iter().any(|line| capture::resembles(line)) {
                    let (player, summary) = replay_table(book, file, options, &progress, observer)?;
                    return Ok(player.finish(drain, summary));
                }
                (Lines::of_file(&file)?, progress)
            }
        };
        let mut player = Player::new(book, observer(Standing::Final), false)?;
        let summary = replay_capture(&mut player, lines, &progress)?;
        Ok(player.finish(drain, summary))
    }
}

fn replay_capture<O: Observer>(player: &mut Player<O>, lines: Lines, progress: &Progress) -> anyhow::Result<Summary> {
    let book = player.pipeline.book().clone();
    let (mut decoder, mut summary) = (Decoder::new(&book), Summary::default());
    capture::read(lines, &mut summary, |message, arrival, lines, summary| {
        let outcome = player.play_message(&mut decoder, message, arrival);
        match (outcome.problem, outcome.readings == 0) {
            (Some(problem), false) => summary.complain(lines.number, &problem.to_string()),
            (Some(problem @ Problem::Oversized { .. }), true) => {
                summary.skip(lines.number, "too large", &problem.to_string())
            }
            (Some(problem), true) => summary.skip(lines.number, "unreadable", &problem.to_string()),
            (None, true) if outcome.is_wanted => summary.without_values += 1,
            (None, true) => {
                summary.unwanted += 1;
                summary.first_unwanted_topic.get_or_insert_with(|| excerpt(message.topic));
            }
            (None, false) => {}
        }
        !lines.is_drained() || {
            progress.set_position(lines.bytes_read);
            player.observer.pause()
        }
    })?;
    summary.unseen = decoder.workspace.survey.findings(&book);
    Ok(summary)
}

/// Most tables are in time order, and stream through in fixed memory while another thread decodes
/// them. The rest are sorted.
fn replay_table<O: Observer>(
    book: &Arc<Rulebook>,
    file: File,
    options: &TableOptions,
    progress: &Progress,
    observer: impl Fn(Standing) -> O,
) -> anyhow::Result<(Player<O>, Summary)> {
    let book = &without_lateness(book)?;
    let mut table = Table::open(book, file, options)?;
    let mut is_in_order = true;
    loop {
        let mut player =
            Player::new(book, observer(if is_in_order { Standing::Provisional } else { Standing::Final }), true)?;
        let pass = if is_in_order {
            stream(&table, &mut player, progress)?
        } else {
            sort_and_play(&table, &mut player, progress)?
        };
        match pass {
            Ok(summary) => return Ok((player, summary)),
            Err(Interruption::Unwanted) => is_in_order = false,
            Err(Interruption::Ambiguous(doubt)) => table.settle(doubt)?,
        }
    }
}

/// Sorted rows have nothing to wait for.
fn without_lateness(book: &Arc<Rulebook>) -> anyhow::Result<Arc<Rulebook>> {
    if book.config.inputs.iter().all(|input| input.lateness == 0) {
        return Ok(book.clone());
    }
    Ok(book.amended(|config| config.inputs.iter_mut().for_each(|input| input.lateness = 0))?)
}

type Pass = anyhow::Result<Result<Summary, Interruption>>;

fn stream<O: Observer>(table: &Table<'_>, player: &mut Player<O>, progress: &Progress) -> Pass {
    let (send_full, full) = mpsc::sync_channel::<Batch>(8);
    let (send_spare, spare) = mpsc::channel::<Batch>();
    std::thread::scope(|scope| {
        let decoding = scope.spawn(move || {
            let mut latest = None;
            table.read(&mut |batch, bytes| {
                if !std::iter::once(latest).chain(batch.items.iter().map(|item| item.stamp)).is_sorted() {
                    return ControlFlow::Break(());
                }
                latest = batch.items.last().map_or(latest, |item| item.stamp);
                progress.set_position(bytes);
                let full = std::mem::replace(batch, spare.try_recv().unwrap_or_default());
                send_full.send(full).map_or(ControlFlow::Break(()), ControlFlow::Continue)
            })
        });
        for mut batch in full {
            player.play_rows(&batch);
            batch.clear();
            // The decoder may have finished, and need no more.
            let _ = send_spare.send(batch);
        }
        decoding.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn sort_and_play<O: Observer>(table: &Table<'_>, player: &mut Player<O>, progress: &Progress) -> Pass {
    let (mut sorter, mut sorted) =
        (Sorter::new().context("this table is out of order, and there is no memory to sort it")?, Ok(()));
    let pass = table.read(&mut |batch, bytes| {
        progress.set_position(bytes);
        sorted = sorter.add(batch);
        batch.clear();
        if sorted.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    if pass.is_ok() {
        sorted = sorter.finish(|batch| player.play_rows(batch));
    }
    sorted.with_context(|| {
        let folder = std::env::temp_dir();
        format!(
            "this table is out of order, and cannot be sorted in {} (set TMPDIR, or sort it by time first)",
            folder.display()
        )
    })?;
    Ok(pass)
}
