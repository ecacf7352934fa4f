//! The frame around everything stored, by which a damaged record costs only itself.
//!
//! Two bytes of magic, the format version, the body's length (`u32`, little-endian), a check byte
//! over those, a CRC-32 of the body, then the body in postcard.

use std::io::{self, ErrorKind};

use serde::Serialize;

use super::{Disk, Handle};
use crate::durable::format::FORMAT_VERSION;

/// `0xC1` is never part of UTF-8, so no text in a record can pass for a frame.
const MAGIC: [u8; 2] = [0xC1, 0xEC];
const HEADER_BYTES: usize = 12;
const READ_BYTES: usize = 16 << 10;
const WRITE_BYTES: usize = 64 << 10;

/// Why stored state must not be taken up. To go on without it would overwrite it, and forget its alarms.
#[derive(Debug)]
pub enum OpenError {
    Unreadable { file: String, cause: io::Error },
    Newer { file: String, version: u8 },
}

impl std::fmt::Display for OpenError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            OpenError::Unreadable { file, cause } => {
                write!(
                    f,
                    "`{file}` cannot be read ({cause}); mend that, or move it away to start without what it holds"
                )
            }
            OpenError::Newer { file, version } => write!(
                f,
                "`{file}` has format version {version}, and this edgecep reads up to version {FORMAT_VERSION}; \
                 run a newer edgecep, or move the directory away to start without what it holds"
            ),
        }
    }
}

impl std::error::Error for OpenError {}

/// Nothing is there, and nothing can be lost, if the file or its directory does not exist.
pub fn unless_absent<T>(name: &str, result: io::Result<T>) -> Result<Option<T>, OpenError> {
    result.map(Some).or_else(|cause| match cause.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(None),
        _ => Err(OpenError::Unreadable { file: name.into(), cause }),
    })
}

/// Opens a file at the start. A bad sector in it is damage, but some of it must be readable.
pub fn open(disk: &dyn Disk, name: &str) -> Result<Option<Handle>, OpenError> {
    let readable = disk.open(name).and_then(|file| {
        let mut reads = (0..file.size()?.max(1)).step_by(READ_BYTES).map(|offset| file.read(&mut [0], offset));
        let first = reads.next().transpose();
        if !reads.any(|read| read.is_ok()) {
            first?;
        }
        Ok(file)
    });
    unless_absent(name, readable)
}

/// Begins a frame at the end of `buffer`, and returns where. Its body is whatever is appended until [`end`].
pub fn begin(buffer: &mut Vec<u8>) -> usize {
    buffer.extend([0; HEADER_BYTES]);
    buffer.len() - HEADER_BYTES
}

#[inline]
pub fn push(buffer: &mut Vec<u8>, value: &impl Serialize) {
    // Appending to a vector cannot fail.
    let _ = postcard::to_io(value, buffer);
}

pub fn end(buffer: &mut [u8], start: usize) {
    let (header, body) = buffer[start..].split_at_mut(HEADER_BYTES);
    header[..2].copy_from_slice(&MAGIC);
    header[2] = FORMAT_VERSION;
    header[3..7].copy_from_slice(&(body.len() as u32).to_le_bytes());
    header[7] = crc32fast::hash(&header[..7]) as u8;
    header[8..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
}

pub fn append(buffer: &mut Vec<u8>, value: &impl Serialize) {
    let start = begin(buffer);
    push(buffer, value);
    end(buffer, start);
}

/// Writes frames to a file from its start, a buffer's worth at a time.
pub struct Writer {
    file: Handle,
    buffer: Vec<u8>,
    pub written: u64,
}

impl Writer {
    pub fn new(file: Handle) -> Writer {
        Writer { file, buffer: Vec::new(), written: 0 }
    }

    pub fn append(&mut self, value: &impl Serialize) -> io::Result<()> {
        append(&mut self.buffer, value);
        if self.buffer.len() < WRITE_BYTES { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write(&self.buffer, self.written)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}

/// Reads a file's sound frames, and passes over all else.
pub struct Reader {
    file: Handle,
    buffer: Vec<u8>,
    /// Where in the file the buffer begins, and where in the buffer the next frame is looked for.
    base: u64,
    at: usize,
    /// Bytes passed over so far.
    pub skipped: u64,
    /// The version of a sound frame that a later release wrote.
    newer: Option<u8>,
}

impl Reader {
    pub fn new(file: Handle) -> Reader {
        Reader { file, buffer: Vec::new(), base: 0, at: 0, skipped: 0, newer: None }
    }

    /// Where the frame last given ends.
    pub fn offset(&self) -> u64 {
        self.base + self.at as u64
    }

    /// Returns whether `count` bytes are at hand. A sector that cannot be read counts as zeros.
    fn fill(&mut self, count: usize) -> bool {
        if self.buffer.len() - self.at >= count {
            return true;
        }
        self.buffer.drain(..self.at);
        (self.base, self.at) = (self.offset(), 0);
        let available = self.file.size().unwrap_or(0).saturating_sub(self.base);
        while (self.buffer.len() < count) && (count as u64 <= available) {
            let start = self.buffer.len();
            self.buffer.resize((start + READ_BYTES).min(usize::try_from(available).unwrap_or(usize::MAX)), 0);
            match self.file.read(&mut self.buffer[start..], self.base + start as u64) {
                Ok(read @ 1..) => self.buffer.truncate(start + read),
                _ => self.buffer.truncate(start + 512),
            }
        }
        self.buffer.len() >= count
    }

    fn sound_body_length(&mut self) -> Option<usize> {
        let header: [u8; HEADER_BYTES] = *self.buffer[self.at..].first_chunk()?;
        let word = |at: usize| u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
        let length = word(3) as usize;
        let is_sound = header[..2] == MAGIC
            && header[7] == crc32fast::hash(&header[..7]) as u8
            && self.fill(HEADER_BYTES.checked_add(length)?)
            && crc32fast::hash(&self.buffer[self.at + HEADER_BYTES..][..length]) == word(8);
        is_sound.then_some(length)
    }

    /// The version and body of the next sound frame that this release can read.
    pub fn next_body(&mut self) -> Option<(u8, &[u8])> {
        while self.fill(HEADER_BYTES) {
            if let Some(length) = self.sound_body_length() {
                let version = self.buffer[self.at + 2];
                self.at += HEADER_BYTES + length;
                if version <= FORMAT_VERSION {
                    return Some((version, &self.buffer[self.at - length..self.at]));
                }
                self.newer = Some(version);
                continue;
            }
            let rest = &self.buffer[self.at + 1..];
            let step = 1 + memchr::memchr(MAGIC[0], rest).unwrap_or(rest.len());
            (self.at, self.skipped) = (self.at + step, self.skipped + step as u64);
        }
        None
    }

    /// Hands over the body of each frame that ends by `end`, and nothing where something else was passed over.
    pub fn read_up_to(mut self, end: u64, mut take: impl FnMut(Option<&[u8]>)) {
        while self.offset() < end {
            let Some(length) = self.next_body().map(|(_, body)| body.len()).filter(|_| self.offset() <= end) else {
                return take(None);
            };
            if std::mem::take(&mut self.skipped) > 0 {
                take(None);
            }
            take(Some(&self.buffer[self.at - length..self.at]));
        }
    }

    /// Fails if a later release has written to the file, as far as it has been read.
    pub fn check_version(&self, name: &str) -> Result<(), OpenError> {
        self.newer.map_or(Ok(()), |version| Err(OpenError::Newer { file: name.into(), version }))
    }

    /// After the last frame: whether the file had anything but sound frames.
    pub fn met_damage(&self) -> bool {
        self.skipped > 0 || self.file.size().is_ok_and(|size| size != self.offset())
    }
}
