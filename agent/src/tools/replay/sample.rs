//! A first look at a table: how it is laid out, what its columns are called, and what they hold.

use anyhow::bail;
use edgecep_core::Timestamp;

use super::cells::Splitter;
use super::lines::Lines;
use crate::config::input::Format;
use crate::decode::{Collector, FormatState, Interest, Message, Raw, Spelling};

const SAMPLE_ROWS: usize = 2000;
const MAX_COLUMNS: usize = 10_000;
/// The header is among this many first lines.
const HEADER_SEARCH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The rows come after line `header_line`.
    Csv {
        delimiter: u8,
        header_line: u64,
    },
    JsonLines,
}

pub struct Sample {
    pub shape: Shape,
    pub columns: Vec<String>,
    /// For each column, its first values that are not empty.
    pub values: Vec<Vec<String>>,
}

impl Sample {
    /// `is_known` says whether a header is one that the configuration or custom suggests.
    pub fn take(open: &dyn Fn() -> std::io::Result<Lines>, is_known: &dyn Fn(&str) -> bool) -> anyhow::Result<Sample> {
        let opening = open()?.opening()?;
        match opening.concat().as_bytes() {
            [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => {
                bail!("this is one JSON array; write one reading on each line, as `jq -c '.[]'` does")
            }
            _ if opening.iter().any(|line| line.starts_with('{')) => Sample::of_json_lines(open()?),
            [b'P', b'K', 3, 4, ..] => bail!("this is a spreadsheet or an archive; save it as CSV"),
            text if text.contains(&0) => {
                bail!("it has NUL bytes, so it is not text, or is UTF-16 with no byte order mark")
            }
            _ => Sample::of_csv(open, is_known),
        }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let name_in_lower_case = name.to_lowercase();
        self.columns
            .iter()
            .position(|column| column == name)
            .or_else(|| self.columns.iter().position(|column| column.to_lowercase() == name_in_lower_case))
    }

    fn of_csv(open: &dyn Fn() -> std::io::Result<Lines>, is_known: &dyn Fn(&str) -> bool) -> anyhow::Result<Sample> {
        let mut best: Option<(_, u8, u64, Vec<String>)> = None;
        for delimiter in [b',', b';', b'\t', b'|'] {
            let rows = read_rows(open()?, delimiter, 0, HEADER_SEARCH);
            for (index, (line, cells)) in
                rows.iter().enumerate().take_while(|(_, (_, cells))| cells.len() <= MAX_COLUMNS)
            {
                let has_digit_first =
                    |cell: &String| cell.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit());
                let named = cells.iter().filter(|cell| !cell.is_empty() && !has_digit_first(cell)).count();
                let precedes_data = rows
                    .get(index + 1)
                    .is_some_and(|(_, next)| next.len() == cells.len() && next.iter().any(has_digit_first));
                let known = if named >= 2 { cells.iter().filter(|cell| is_known(cell)).count() } else { 0 };
                let score = (known.min(2), precedes_data && !cells.iter().any(has_digit_first), named);
                if best.as_ref().is_none_or(|(best_score, ..)| score > *best_score) {
                    best = Some((score, delimiter, *line, cells.clone()));
                }
            }
        }
        let Some(((_, _, 1..), delimiter, header_line, columns)) = best else {
            bail!("found no header row that names at most {MAX_COLUMNS} columns")
        };
        let mut values = vec![Vec::new(); columns.len()];
        for (_, cells) in read_rows(open()?, delimiter, header_line, SAMPLE_ROWS.min(200_000 / columns.len())) {
            cells
                .into_iter()
                .zip(&mut values)
                .filter(|(cell, _)| !cell.is_empty())
                .for_each(|(cell, column)| column.push(cell));
        }
        Ok(Sample { shape: Shape::Csv { delimiter, header_line }, columns, values })
    }

    fn of_json_lines(mut lines: Lines) -> anyhow::Result<Sample> {
        let mut sampler = Sampler {
            sample: Sample { shape: Shape::JsonLines, columns: Vec::new(), values: Vec::new() },
            indexes: Default::default(),
        };
        let mut formats = FormatState::default();
        while lines.number < SAMPLE_ROWS as u64
            && lines.bytes_read < 4 << 20
            && let Some(line) = lines.next_line()?
        {
            // Bad lines are reported when the table is read in earnest.
            let message = Message { topic: "", payload: line.as_bytes(), retained: false };
            let _ = formats.read(Format::Json, message, Timestamp(0), &mut sampler, |_| {});
        }
        Ok(sampler.sample)
    }
}

/// Rows that are not empty, from after line `after`. One that cannot be read ends them.
fn read_rows(mut lines: Lines, delimiter: u8, after: u64, count: usize) -> Vec<(u64, Vec<String>)> {
    let mut splitter = Splitter::new(delimiter);
    let next = || {
        splitter.next_row(&mut lines, |row| {
            (row.line > after && !row.is_empty()).then(|| (row.line, row.cells().map(str::to_owned).collect()))
        })
    };
    std::iter::repeat_with(next).map_while(|row| row.ok()?).flatten().take(count).collect()
}

struct Sampler {
    sample: Sample,
    indexes: foldhash::HashMap<String, usize>,
}

impl Collector for Sampler {
    fn interest(&self, _: &str) -> Interest {
        Interest::Descend
    }

    fn field(&mut self, path: &str, raw: Raw<'_>) {
        let Sample { columns, values, .. } = &mut self.sample;
        if columns.len() < MAX_COLUMNS && !self.indexes.contains_key(path) {
            self.indexes.insert(path.into(), columns.len());
            columns.push(path.into());
            values.push(Vec::new());
        }
        if let Some(&index) = self.indexes.get(path) {
            values[index].extend(raw.spelling(&mut Spelling::new()).map(String::from));
        }
    }

    fn bare(&mut self, _: Raw<'_>) {}

    fn tag(&mut self, _: &str, _: Raw<'_>) {}

    fn label(&mut self, _: &str, _: &str) {}

    fn own_key(&mut self, _: &str) {}

    fn stamp(&mut self, _: Timestamp) {}

    fn begin_record(&mut self) -> Result<(), String> {
        Ok(())
    }

    fn end_record(&mut self) {}
}
