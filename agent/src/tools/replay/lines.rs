//! A recording as numbered lines of text.

use std::fs::File;
use std::io::{self, Read, Seek};

use crate::units::Size;

const CHUNK_BYTES: usize = 128 << 10;
const MAX_LINE_BYTES: usize = 64 << 20;

pub struct Lines {
    source: Box<dyn Read + Send>,
    /// Whole lines, and after them in `partial` the start of the next.
    text: String,
    partial: Vec<u8>,
    at: usize,
    /// The number of the line last given.
    pub number: u64,
    pub bytes_read: u64,
    /// Some of the text so far stands for bytes that are not UTF-8.
    pub has_undecodable: bool,
}

impl Lines {
    /// A byte order mark says whether the source is UTF-16.
    pub fn new(source: impl Read + Send + 'static) -> Lines {
        let source =
            Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source));
        Lines {
            source,
            text: String::new(),
            partial: Vec::new(),
            at: 0,
            number: 0,
            bytes_read: 0,
            has_undecodable: false,
        }
    }

    /// From the start of a file. Its handles share a position, so only the latest can be read on.
    pub fn of_file(file: &File) -> io::Result<Lines> {
        let mut file = file.try_clone()?;
        file.rewind()?;
        Ok(Lines::new(file))
    }

    /// Whether the next line would have to be waited for.
    pub fn is_drained(&self) -> bool {
        self.at == self.text.len()
    }

    /// Returns whether there is another line.
    #[inline]
    pub fn fill(&mut self) -> io::Result<bool> {
        if self.is_drained() {
            self.read_chunk()?;
        }
        Ok(!self.is_drained())
    }

    fn read_chunk(&mut self) -> io::Result<()> {
        let whole = loop {
            let start = self.partial.len();
            if start > MAX_LINE_BYTES {
                return Err(io::Error::other(format!(
                    "line {} is longer than the limit of {}",
                    self.number + 1,
                    Size(MAX_LINE_BYTES as u64)
                )));
            }
            self.partial.resize(start + CHUNK_BYTES, 0);
            let count = self.source.read(&mut self.partial[start..])?;
            self.partial.truncate(start + count);
            self.bytes_read += count as u64;
            // A carriage return at the very end may be half of a line break.
            let fresh = &self.partial[start..];
            match memchr::memrchr2(b'\n', b'\r', fresh.strip_suffix(b"\r").unwrap_or(fresh)) {
                _ if count == 0 => break start,
                Some(last) => break start + last + 1,
                None => {}
            }
        };
        self.text.clear();
        let (text, has_errors) = encoding_rs::UTF_8.decode_without_bom_handling(&self.partial[..whole]);
        self.text.push_str(&text);
        self.has_undecodable |= has_errors;
        self.partial.drain(..whole);
        self.at = 0;
        Ok(())
    }

    /// The text from the next line on, as far as it has been read.
    #[inline]
    pub fn ahead(&self) -> &str {
        &self.text[self.at..]
    }

    /// Passes over the next line, which has this length without its line break.
    #[inline]
    pub fn consume(&mut self, length: usize) {
        let line_break = if self.text.as_bytes()[self.at + length..].starts_with(b"\r\n") { 2 } else { 1 };
        self.at = (self.at + length + line_break).min(self.text.len());
        self.number += 1;
    }

    #[inline]
    pub fn next_line(&mut self) -> io::Result<Option<&str>> {
        if !self.fill()? {
            return Ok(None);
        }
        let (start, ahead) = (self.at, self.ahead().as_bytes());
        let length = memchr::memchr2(b'\n', b'\r', ahead).unwrap_or(ahead.len());
        self.consume(length);
        Ok(Some(&self.text[start..start + length]))
    }

    /// Passes over blank lines, and returns the text from the first other on.
    pub fn peek(&mut self) -> io::Result<&str> {
        while self.fill()? && self.ahead().trim_start_matches([' ', '\t']).starts_with(['\n', '\r']) {
            self.next_line()?;
        }
        Ok(self.ahead())
    }

    /// The first few lines that are not blank, which show what kind of file this is.
    pub fn opening(mut self) -> io::Result<Vec<String>> {
        let lines =
            std::iter::from_fn(|| self.next_line().map(|line| line.map(|line| line.trim().to_owned())).transpose());
        lines.filter(|line| !line.as_ref().is_ok_and(String::is_empty)).take(4).collect()
    }

    /// Writes out all that is left, with the lines passed over as blank ones.
    pub fn copy_to(mut self, sink: &mut impl io::Write) -> io::Result<()> {
        io::copy(&mut io::repeat(b'\n').take(self.number), sink)?;
        sink.write_all(self.ahead().as_bytes())?;
        sink.write_all(&self.partial)?;
        io::copy(&mut self.source, sink).map(drop)
    }
}
