//! One pass over a table: makes a reading of each row, and accounts for those that give none.

use edgecep_core::{Micros, Timestamp};

use super::Table;
use crate::config::input::Format;
use crate::decode::stamp::StampError;
use crate::decode::{Batch, Drafting, FormatState, Message, Path, Problem, Raw, Workspace};
use crate::tools::replay::Summary;
use crate::tools::replay::cells::Row;
use crate::tools::replay::numbers::{self, AmbiguousNumber};
use crate::tools::replay::sample::Shape;
use crate::units::{MINUTE, counted};

/// In the hour that a zone repeats, a row is taken to be near this far on from the last. So one that
/// goes more than five minutes against the table's order is in the other pass through that hour.
const LEAD: Micros = 25 * MINUTE;
const COMMA_DOUBT: &str = "could mark decimals or thousands; settle it with --decimal comma or --decimal point";

pub(super) struct Pass<'a> {
    table: &'a Table<'a>,
    pub workspace: Workspace,
    pub batch: Batch,
    pub summary: Summary,
    last_stamp: Option<Timestamp>,
    /// Rows that were later than the one before, less those that were earlier.
    trend: i64,
    /// Where the next row's time is looked for.
    near: Timestamp,
    pub ambiguity: Option<String>,
    pub has_undecodable: bool,
}

impl<'a> Pass<'a> {
    pub fn new(table: &'a Table<'a>) -> Pass<'a> {
        Pass {
            table,
            workspace: Workspace::new(table.book),
            batch: Batch::default(),
            summary: Summary { remarks: table.remarks.clone(), ..Summary::default() },
            last_stamp: None,
            trend: 0,
            near: Timestamp(0),
            ambiguity: None,
            has_undecodable: false,
        }
    }

    #[inline]
    pub fn csv_row(&mut self, row: &Row<'_>) {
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
                Some(path) if *is_number && numbers::is_unusual(cell, may_be_local, *decimal_mark) => {
                    match numbers::local_number(cell, *decimal_mark) {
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

    pub fn json_line(&mut self, number: u64, line: &str, formats: &mut FormatState) {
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
                self.trend += self.last_stamp.replace(stamp).map_or(0, |last| stamp.cmp(&last) as i64);
                self.near = Timestamp(stamp.0.saturating_add(if self.trend < 0 { -LEAD } else { LEAD }));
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
