//! The cells of a CSV row.

use std::io;
use std::ops::Range;

use csv_core::{ReadRecordResult, ReaderBuilder};

use super::lines::Lines;

/// A quoted cell that spans more lines than this has lost its closing quote.
const MAX_ROW_LINES: usize = 100;

/// Splits rows, reusing its buffers.
pub struct Splitter {
    delimiter: u8,
    reader: Box<csv_core::Reader>,
    unquoted: Vec<u8>,
    ends: Vec<usize>,
    cells: Vec<Range<usize>>,
}

pub struct Row<'a> {
    pub line: u64,
    text: &'a str,
    cells: &'a [Range<usize>],
    /// Some cell was in quotes, and so may hold the delimiter.
    pub has_quotes: bool,
}

impl<'a> Row<'a> {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    #[inline]
    pub fn cell(&self, index: usize) -> &'a str {
        self.cells.get(index).map_or("", |cell| &self.text[cell.clone()])
    }

    pub fn cells(&self) -> impl Iterator<Item = &'a str> + Clone {
        (0..self.len()).map(|index| self.cell(index))
    }

    pub fn is_remark(&self) -> bool {
        self.is_empty() || self.cell(0).starts_with('#')
    }

    pub fn is_empty(&self) -> bool {
        self.cells().all(str::is_empty)
    }
}

/// Sets the top bit of each of the first eight bytes that is the delimiter, or is no greater than a
/// quote, as line breaks are.
#[inline]
fn marks(bytes: &[u8], delimiter: u8) -> u64 {
    const EACH: u64 = u64::MAX / 255;
    let padded = || std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(u8::MAX));
    let word = u64::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(padded));
    let at_most =
        |word: u64, limit: u8| !(((word & (0x7f * EACH)) + u64::from(0x7f - limit) * EACH) | word) & (0x80 * EACH);
    at_most(word, b'"') | at_most(word ^ (u64::from(delimiter) * EACH), 0)
}

fn trim(cells: &mut [Range<usize>], text: &str) {
    for cell in cells {
        cell.start = cell.end - text[cell.clone()].trim_ascii_start().len();
        cell.end = cell.start + text[cell.clone()].trim_ascii_end().len();
    }
}

impl Splitter {
    pub fn new(delimiter: u8) -> Splitter {
        let reader = ReaderBuilder::new().delimiter(delimiter).build().into();
        Splitter { delimiter, reader, unquoted: Vec::new(), ends: Vec::new(), cells: Vec::new() }
    }

    /// Hands the next row to `take`, or returns `None` at the end.
    #[inline]
    pub fn next_row<T>(&mut self, lines: &mut Lines, take: impl FnOnce(Row<'_>) -> T) -> io::Result<Option<T>> {
        if !lines.fill()? {
            return Ok(None);
        }
        let (line, text) = (lines.number + 1, lines.ahead());
        let (mut start, mut length, mut quoted, mut has_spaces) = (0, text.len(), false, false);
        self.cells.clear();
        // Most rows have no quotes, and are split in place as their end is looked for.
        'row: for base in (0..text.len()).step_by(8) {
            let mut marks = marks(&text.as_bytes()[base..], self.delimiter);
            while marks != 0 {
                let at = base + marks.trailing_zeros() as usize / 8;
                marks &= marks - 1;
                match text.as_bytes()[at] {
                    byte if byte == self.delimiter => self.cells.push(std::mem::replace(&mut start, at + 1)..at),
                    b'"' => {
                        quoted = true;
                        break 'row;
                    }
                    b'\n' | b'\r' => {
                        length = at;
                        break 'row;
                    }
                    _ => has_spaces = true,
                }
            }
        }
        self.cells.push(start..length);
        if has_spaces {
            trim(&mut self.cells, text);
        }
        let result = take(if quoted {
            self.quoted_row(lines)?
        } else {
            Row { line, text, cells: &self.cells, has_quotes: false }
        });
        if !quoted {
            lines.consume(length);
        }
        Ok(Some(result))
    }

    fn quoted_row<'a>(&'a mut self, lines: &mut Lines) -> io::Result<Row<'a>> {
        let (line, mut written, mut count) = (lines.number + 1, 0, 0);
        let (delimiter, spaced) =
            (char::from(self.delimiter), [self.delimiter, b' ', b'"'].map(char::from).iter().collect::<String>());
        self.reader.reset();
        for _ in 0..MAX_ROW_LINES {
            let Some(text) = lines.next_line()? else { break };
            let text = text.replace(&spaced, &format!("{delimiter}\"")) + "\n";
            self.unquoted.resize(written + text.len(), 0);
            self.ends.resize(count + text.len() + 1, 0);
            let (result, _, bytes, ends) =
                self.reader.read_record(text.as_bytes(), &mut self.unquoted[written..], &mut self.ends[count..]);
            (written, count) = (written + bytes, count + ends);
            if result == ReadRecordResult::Record {
                self.cells.clear();
                self.cells
                    .extend(self.ends[..count].iter().scan(0, |start, &end| Some(std::mem::replace(start, end)..end)));
                let text = str::from_utf8(&self.unquoted[..written]).map_err(io::Error::other)?;
                trim(&mut self.cells, text);
                return Ok(Row { line, text, cells: &self.cells, has_quotes: true });
            }
        }
        Err(io::Error::other(format!("line {line}: a quote is never closed")))
    }
}
