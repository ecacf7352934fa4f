//! Reads a table's rows into batches of readings.

use std::fs::File;
use std::ops::ControlFlow;

use anyhow::{Context, bail};
use edgecep_core::{Micros, Timestamp};

use super::cells::{self, AmbiguousNumber, DecimalMark, Row, Splitter};
use super::columns;
use super::lines::Lines;
use super::sample::{Sample, Shape};
use super::{Summary, TableOptions};
use crate::compile::Rulebook;
use crate::config::input::{DateOrder, Format};
use crate::decode::stamp::{self, StampError};
use crate::decode::{Batch, Drafting, FormatState, Message, Path, Plan, Problem, Raw, Target, Workspace};
use crate::units::{MINUTE, counted, excerpt};

const BATCH_ROWS: usize = 4096;
/// In the hour that a zone repeats, a row is taken to be near this far on from the last. So one that
/// goes more than five minutes against the table's order is in the other pass through that hour.
const LEAD: Micros = 25 * MINUTE;
const COMMA_DOUBT: &str = "could mark decimals or thousands; settle it with --decimal comma or --decimal point";

pub struct Table<'a> {
    book: &'a Rulebook,
    file: File,
    shape: Shape,
    headers: Vec<String>,
    plan: Plan,
    /// What to do with each column, and whether it may hold a number written in a local way.
    columns: Vec<(Option<Path>, bool)>,
    time: (usize, Option<usize>),
    decimal_mark: Option<DecimalMark>,
    /// The whole table has been searched for a date or number that settles how to read the others.
    is_searched: bool,
    remarks: Vec<String>,
}

/// Why a pass over a table ended before its last row.
pub enum Interruption {
    /// The receiver wants no more.
    Unwanted,
    /// This cell can be read in two ways.
    Ambiguous(String),
}

impl<'a> Table<'a> {
    pub fn open(book: &'a Rulebook, file: File, options: &TableOptions) -> anyhow::Result<Table<'a>> {
        let sample = Sample::take(&|| Lines::of_file(&file), &|header| columns::is_known(book, options, header))?;
        let fitted = columns::fit(book, &sample, options)?;
        let mut plan = Plan::new(book, fitted.index, fitted.input);
        plan.fold_case(&sample.columns);
        let is_number = |target: &Target| matches!(target, Target::Field { .. } | Target::TagValue | Target::Time);
        let paths = sample.columns.iter().map(|header| plan.path(header).filter(|path| !path.targets.is_empty()));
        let columns: Vec<_> =
            paths.map(|path| (path.cloned(), path.is_some_and(|path| path.targets.iter().all(is_number)))).collect();
        let mut used = foldhash::HashSet::default();
        let repeated =
            sample.columns.iter().zip(&columns).find(|(header, (path, _))| path.is_some() && !used.insert(*header));
        if let Some((header, _)) = repeated {
            bail!("two columns are called `{}`, so it is not clear which is meant", excerpt(header));
        }
        let marks: Vec<_> =
            sample.values.iter().flatten().filter_map(|cell| DecimalMark::shown_by(cell)).take(100).collect();
        let decimal_mark =
            options.decimal_mark.or(marks.first().copied().filter(|first| marks.iter().all(|mark| mark == first)));
        Ok(Table {
            book,
            file,
            shape: sample.shape,
            headers: sample.columns,
            plan,
            columns,
            time: fitted.time,
            decimal_mark,
            is_searched: false,
            remarks: fitted.remarks,
        })
    }

    /// Searches the whole table for what settles an ambiguous cell, or else fails with `doubt`.
    pub fn settle(&mut self, doubt: String) -> anyhow::Result<()> {
        if std::mem::replace(&mut self.is_searched, true) {
            bail!(doubt);
        }
        let (mut orders, mut mark) = (Vec::new(), None);
        let mut lines = Lines::of_file(&self.file)?;
        let mut note_date =
            |cell: &str| orders.extend(stamp::order_shown_by(cell).filter(|order| !orders.contains(order)));
        match self.shape {
            Shape::Csv { delimiter, .. } => {
                let mut splitter = Splitter::new(delimiter);
                let mut search = |row: Row<'_>| {
                    row.cells().nth(self.time.0).into_iter().for_each(&mut note_date);
                    mark = mark.or_else(|| {
                        row.cells()
                            .zip(&self.columns)
                            .filter(|(_, column)| column.1)
                            .find_map(|(cell, _)| DecimalMark::shown_by(cell))
                    });
                };
                while splitter.next_row(&mut lines, &mut search)?.is_some() {}
            }
            Shape::JsonLines => {
                while let Some(line) = lines.next_line()? {
                    line.split('"').for_each(&mut note_date);
                }
            }
        }
        let only_order: Option<DateOrder> = if let [order] = orders[..] { Some(order) } else { None };
        (self.plan.stamps.order, self.decimal_mark) =
            (self.plan.stamps.order.or(only_order), self.decimal_mark.or(mark));
        Ok(())
    }

    /// Reads every row, in the file's order. `receive` is given each full batch, with the bytes read so far.
    pub fn read(
        &self,
        receive: &mut dyn FnMut(&mut Batch, u64) -> ControlFlow<()>,
    ) -> anyhow::Result<Result<Summary, Interruption>> {
        let mut pass = Pass {
            table: self,
            workspace: Workspace::new(self.book),
            batch: Batch::default(),
            summary: Summary::default(),
            first_stamp: None,
            near: Timestamp(0),
            ambiguity: None,
            has_undecodable: false,
        };
        pass.summary.remarks.clone_from(&self.remarks);
        let mut lines = Lines::of_file(&self.file)?;
        let mut formats = FormatState::default();
        let mut splitter = None;
        if let Shape::Csv { delimiter, header_line } = self.shape {
            let splitter = splitter.insert(Splitter::new(delimiter));
            while lines.number < header_line && splitter.next_row(&mut lines, |_| ())?.is_some() {}
            self.headers.iter().for_each(|header| pass.workspace.survey.note_name(header));
        }
        loop {
            lines.fill().context("cannot read on")?;
            pass.has_undecodable = lines.has_undecodable;
            let (number, mut has_more) = (lines.number + 1, true);
            match &mut splitter {
                Some(splitter) => {
                    has_more =
                        splitter.next_row(&mut lines, |row| pass.csv_row(&row)).context("cannot read on")?.is_some()
                }
                None => lines
                    .next_line()?
                    .map_or_else(|| has_more = false, |line| pass.json_line(number, line, &mut formats)),
            }
            if let Some(doubt) = pass.ambiguity.take() {
                return Ok(Err(Interruption::Ambiguous(doubt)));
            }
            if (!has_more || pass.batch.items.len() >= BATCH_ROWS)
                && receive(&mut pass.batch, lines.bytes_read).is_break()
            {
                return Ok(Err(Interruption::Unwanted));
            }
            if !has_more {
                pass.summary.unseen = pass.workspace.survey.findings(self.book);
                return Ok(Ok(pass.summary));
            }
        }
    }
}

struct Pass<'a> {
    table: &'a Table<'a>,
    workspace: Workspace,
    batch: Batch,
    summary: Summary,
    first_stamp: Option<Timestamp>,
    /// Where the next row's time is looked for.
    near: Timestamp,
    ambiguity: Option<String>,
    has_undecodable: bool,
}

impl Pass<'_> {
    #[inline(always)]
    fn csv_row(&mut self, row: &Row<'_>) {
        let Table { book, plan, columns, time, decimal_mark, shape, .. } = self.table;
        if row.len() != columns.len() && !self.odd_row_is_usable(row) {
            return;
        }
        let may_be_local = row.has_quotes || !matches!(shape, Shape::Csv { delimiter: b',', .. });
        let mut drafting = Drafting::new(book, plan, &mut self.workspace, &mut self.batch, &plan.input.name, self.near);
        for (index, (path, is_number)) in columns.iter().enumerate().take(row.len()) {
            let cell = row.cell(index);
            match path {
                Some(path)
                    if index == time.0
                        && let Some(of_day) = time.1 =>
                {
                    apply_respelt(&mut drafting, path, &format!("{cell} {}", row.cell(of_day)));
                }
                Some(path) if *is_number && is_unusual(cell, may_be_local, *decimal_mark) => {
                    match cells::local_number(cell, *decimal_mark) {
                        Ok(plain) => apply_respelt(&mut drafting, path, plain.as_deref().unwrap_or(cell)),
                        Err(AmbiguousNumber) => {
                            self.ambiguity = Some(format!("line {}: the comma in `{cell}` {COMMA_DOUBT}", row.line))
                        }
                    }
                }
                Some(path) => drafting.apply(path, Raw::Text(cell)),
                None if !drafting.has_value() && time.1 != Some(index) => drafting.pass_over(Raw::Text(cell)),
                None => {}
            }
        }
        let outcome = conclude(&mut drafting, self.has_undecodable);
        if outcome.is_err() {
            drafting.restart();
            if row.is_remark() || row.cells().eq(&self.table.headers) {
                return;
            }
        }
        self.account(row.line, outcome);
    }

    /// Spare cells that are not empty mean that the others may be in the wrong columns.
    #[cold]
    fn odd_row_is_usable(&mut self, row: &Row<'_>) -> bool {
        let expected = self.table.columns.len();
        let mismatch = format!("it has {}, and the header has {expected}", counted(row.len(), "cell"));
        if row.is_remark() {
            return false;
        } else if row.cells().skip(expected).any(|cell| !cell.is_empty()) {
            self.summary.skip(row.line, "too many cells", &mismatch);
            return false;
        } else if self.table.columns.iter().skip(row.len()).any(|(path, _)| path.is_some()) {
            self.summary.complain(row.line, &mismatch);
        }
        true
    }

    fn json_line(&mut self, number: u64, line: &str, formats: &mut FormatState) {
        let Table { book, plan, .. } = self.table;
        if line.trim().is_empty() {
            return;
        }
        self.workspace.survey.next_message();
        let mut drafting = Drafting::new(book, plan, &mut self.workspace, &mut self.batch, &plan.input.name, self.near);
        let message = Message { topic: "", payload: line.as_bytes(), retained: false };
        let read = match line.trim_start().starts_with('{') {
            true => formats.read(Format::Json, message, self.near, &mut drafting, Drafting::restart),
            false => Err("it is not a JSON object".into()),
        };
        let outcome = read.map_err(Problem::Unreadable).and_then(|_| conclude(&mut drafting, self.has_undecodable));
        if outcome.is_err() {
            drafting.restart();
        }
        self.account(number, outcome);
    }

    #[inline(always)]
    fn account(&mut self, line: u64, outcome: Result<Concluded, Problem>) {
        match outcome {
            Ok(Concluded { stamp, is_reading, stray_text }) => {
                let is_newest_first = stamp < *self.first_stamp.get_or_insert(stamp);
                self.near = Timestamp(stamp.0.saturating_add(if is_newest_first { -LEAD } else { LEAD }));
                self.summary.without_values += u64::from(!is_reading);
                if let Some(field) = stray_text {
                    self.summary.complain(
                        line,
                        &format!(
                            "`{}` is not a number, so it counts as missing",
                            self.table.book.compiled.field_infos[usize::from(field)].name
                        ),
                    );
                }
            }
            Err(Problem::Stamp(StampError::Ambiguous, text)) => {
                self.ambiguity = Some(format!(
                    "line {line}: `{text}` could be day-first or month-first; settle it with --dates day-first or --dates month-first"
                ));
            }
            Err(problem @ Problem::Stamp(..)) => {
                self.summary.skip(line, "no time", &problem.to_string().replace("`` is not a time", "it has no time"))
            }
            Err(problem @ Problem::NoKey) => self.summary.skip(line, "no key", &problem.to_string()),
            Err(problem) => self.summary.skip(line, "unreadable", &problem.to_string()),
        }
    }
}

struct Concluded {
    stamp: Timestamp,
    is_reading: bool,
    stray_text: Option<edgecep_core::FieldId>,
}

#[inline(never)]
fn apply_respelt(drafting: &mut Drafting<'_>, path: &Path, text: &str) {
    drafting.apply(path, Raw::Text(text));
}

/// Makes a reading of a row, if it has a time and a key.
#[inline(always)]
fn conclude(drafting: &mut Drafting<'_>, has_undecodable: bool) -> Result<Concluded, Problem> {
    let Some(stamp) = drafting.stamp_so_far() else {
        return Err(drafting.problem.take().unwrap_or(Problem::Stamp(StampError::Unreadable, String::new())));
    };
    drafting.near = stamp;
    drafting.finish();
    if let Some(problem) = drafting.problem.take() {
        return Err(problem);
    }
    // Names that differ only in bytes that could not be decoded would become one sensor.
    let mut keys = drafting.readings().iter().map(|item| &drafting.batch.keys[item.key.range()]);
    if has_undecodable && keys.any(|key| key.contains(char::REPLACEMENT_CHARACTER)) {
        return Err(Problem::Unreadable("the sensor's name is not UTF-8: save the file as UTF-8".into()));
    }
    Ok(Concluded { stamp, is_reading: !drafting.readings().is_empty(), stray_text: drafting.stray_text })
}

/// Whether a cell could be a number that the plain parser would miss or misread.
#[inline]
fn is_unusual(cell: &str, may_be_local: bool, mark: Option<DecimalMark>) -> bool {
    let is_odd =
        |byte: u8| matches!(byte, b',' | b' ' | b'\'' | 0x80..) || (byte == b'.' && mark == Some(DecimalMark::Comma));
    if may_be_local { cell.bytes().any(is_odd) && !cell.contains(':') } else { cell.starts_with('−') }
}
