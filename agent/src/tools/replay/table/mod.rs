//! Reads a table's rows into batches of readings.

mod pass;

use std::fs::File;
use std::ops::ControlFlow;

use anyhow::{Context, bail};

use self::pass::Pass;
use super::cells::{Row, Splitter};
use super::columns;
use super::lines::Lines;
use super::numbers::DecimalMark;
use super::sample::{Sample, Shape};
use super::{Summary, TableOptions};
use crate::compile::Rulebook;
use crate::config::input::DateOrder;
use crate::decode::{Batch, FormatState, Path, Plan, Target, stamp};
use crate::units::excerpt;

const BATCH_ROWS: usize = 4096;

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
                    if let Some(cell) = row.cells().nth(self.time.0) {
                        note_date(cell);
                    }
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
        let mut pass = Pass::new(self);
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
