//! Everything that has decided an alert since the last checkpoint, in two files that take turns.
//!
//! Each commit is one numbered frame. A file is overwritten in place once a checkpoint covers it,
//! which spares the card the bookkeeping of a growing file. What is left of its earlier use has
//! lower numbers, and is passed over.

use std::io;
use std::sync::Arc;

use edgecep_core::Micros;

use super::{Disk, Handle, OpenError, frame};
use crate::durable::format::{Header, Record, migrate};

const FILES: [&str; 2] = ["journal-a", "journal-b"];
/// Follows the last frame, so that a torn write can be told from the end.
const END_MARK: [u8; 2] = [0; 2];
/// If checkpoints keep failing, a file may grow to this many times its usual size.
const MAX_OVERRUN: u64 = 16;

pub struct Journal {
    disk: Arc<dyn Disk>,
    files: [Option<Handle>; 2],
    /// The number of the last frame in each file.
    last: [u64; 2],
    current: usize,
    offset: u64,
    unsynced: [bool; 2],
    /// The frame being built.
    buffer: Vec<u8>,
    pub next_number: u64,
}

/// What a replay meets.
pub enum Replayed<'a> {
    /// With its format version.
    Frame(u8, Header, Vec<Record<'a>>),
    /// Some frames are lost here.
    Gap,
}

fn records(version: u8, header: Header, mut body: &[u8]) -> Vec<Record<'_>> {
    if version == 1 {
        return migrate::records(body, header.now);
    }
    let next = || {
        let (record, rest) = postcard::take_from_bytes(body).ok()?;
        body = rest;
        Some(record)
    };
    std::iter::from_fn(next).collect()
}

/// Hands over a file's frames from number `from` on, for as long as `take` wants more. Returns where the last taken ends.
fn read_frames(
    (name, file): (&str, &Handle),
    mut from: u64,
    mut take: impl FnMut(u8, Header, &[u8]) -> bool,
) -> Result<u64, OpenError> {
    let (mut reader, mut end) = (frame::Reader::new(file.clone()), 0);
    while let Some((version, body)) = reader.next_body() {
        let Some((header, records)) =
            postcard::take_from_bytes::<Header>(body).ok().filter(|(header, _)| header.number >= from)
        else {
            continue;
        };
        if !take(version, header, records) {
            break;
        }
        (from, end) = (header.number + 1, reader.offset());
    }
    reader.check_version(name).map(|()| end)
}

impl Journal {
    /// Replays the frames from number `from` on, and is ready to go on after the last.
    pub fn recover(disk: Arc<dyn Disk>, from: u64, mut replay: impl FnMut(Replayed<'_>)) -> Result<Journal, OpenError> {
        let mut journal = Journal {
            disk,
            files: [None, None],
            last: [0; 2],
            current: 0,
            offset: 0,
            unsynced: [false; 2],
            buffer: Vec::new(),
            next_number: from,
        };
        let mut files = Vec::new();
        for (index, name) in FILES.into_iter().enumerate() {
            let (Some(file), mut first) = (frame::open(&*journal.disk, name)?, None) else { continue };
            read_frames((name, &file), from, |_, header, _| first.replace(header.number).is_some())?;
            files.extend(first.map(|first| (first, index, file)));
        }
        files.sort_by_key(|(first, ..)| *first);
        for (_, index, file) in files {
            let end = read_frames((FILES[index], &file), journal.next_number, |version, header, body| {
                if header.number > journal.next_number {
                    replay(Replayed::Gap);
                }
                replay(Replayed::Frame(version, header, records(version, header, body)));
                (journal.last[index], journal.next_number) = (header.number, header.number + 1);
                true
            })?;
            if end > 0 {
                // What a killed agent wrote may still be only in memory.
                (journal.current, journal.offset, journal.unsynced[index]) = (index, end, true);
                let mut after = END_MARK;
                if file.read(&mut after, end).is_err() || after != END_MARK {
                    replay(Replayed::Gap);
                }
            }
        }
        Ok(journal)
    }

    /// Adds a record to the frame being built.
    #[inline]
    pub fn push(&mut self, now: Micros, numbering: u16, record: &Record<'_>) {
        if self.buffer.is_empty() {
            frame::begin(&mut self.buffer);
            frame::push(&mut self.buffer, &Header { number: self.next_number, now, numbering });
        }
        frame::push(&mut self.buffer, record);
    }

    pub fn pending_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Writes the frame being built. If that fails, the frame is lost.
    pub fn commit(&mut self, usual_size: u64) -> io::Result<()> {
        frame::end(&mut self.buffer, 0);
        let length = self.buffer.len() as u64;
        self.buffer.extend(END_MARK);
        self.next_number += 1;
        let written = match self.offset > MAX_OVERRUN * usual_size {
            true => Err(io::Error::other("the journal is full, since no checkpoint could be written")),
            false => self.file(self.current).and_then(|file| file.write(&self.buffer, self.offset)),
        };
        self.buffer.clear();
        self.buffer.shrink_to(64 << 10);
        written.inspect_err(|_| self.files[self.current] = None)?;
        (self.last[self.current], self.unsynced[self.current]) = (self.next_number - 1, true);
        self.offset += length;
        Ok(())
    }

    fn file(&mut self, index: usize) -> io::Result<Handle> {
        match &self.files[index] {
            Some(file) => Ok(file.clone()),
            None => Ok(self.files[index].insert(self.disk.create(FILES[index])?).clone()),
        }
    }

    /// Makes both files, so that their names can be synced once and for all.
    pub fn create_files(&mut self) -> io::Result<()> {
        (0..FILES.len()).try_for_each(|index| self.file(index).map(drop))
    }

    /// The size of the file in use.
    pub fn size(&self) -> u64 {
        self.offset
    }

    /// Turns to the other file, if a durable checkpoint covers all frames before number `covered`.
    pub fn turn_over(&mut self, covered: u64) {
        if self.last[1 - self.current] < covered {
            (self.current, self.offset) = (1 - self.current, 0);
        }
    }

    /// The files that have been written since they were last taken, the older first.
    pub fn take_unsynced(&mut self) -> Vec<Handle> {
        let order = [1 - self.current, self.current];
        order
            .into_iter()
            .filter_map(|index| std::mem::take(&mut self.unsynced[index]).then(|| self.file(index).ok()).flatten())
            .collect()
    }
}
