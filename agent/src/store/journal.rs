//! Everything that has decided an alert since the last checkpoint, in two files that take turns.
//!
//! Each commit is one numbered frame. A file is overwritten in place once a checkpoint covers it,
//! which spares the card the bookkeeping of a growing file. What is left of its earlier use has
//! lower numbers, and is passed over.

use std::io;
use std::sync::Arc;

use edgecep_core::Micros;
use serde::{Deserialize, Serialize};

use super::{Disk, Handle, frame};
use crate::config::Sources;
use crate::decode::Birth;
use crate::pipeline::Entry;
use crate::sorting;

const FILES: [&str; 2] = ["journal-a", "journal-b"];
/// Follows the last frame, so that a torn write can be told from the end.
const END_MARK: [u8; 2] = [0; 2];
/// If checkpoints keep failing, a file may grow to this many times its usual size.
const MAX_OVERRUN: u64 = 16;

/// Their order and fields are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record<'a> {
    Entry(#[serde(borrow)] Entry<'a>),
    /// The readings before it came in this delivery, which the broker may repeat.
    Delivery(u64),
    /// The source broker has kept no session, so it will repeat nothing.
    NewSession,
    Subscribed(Vec<String>),
    Birth(Birth),
    /// The configuration from here on. It has a frame to itself.
    Rules(Sources),
    Boot(Boot),
}

/// How the engine's clock relates to the uptime of one start of the system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    pub id: String,
    pub offset: Micros,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Header {
    pub number: u64,
    /// The engine's clock, for all records of the frame.
    pub now: Micros,
    /// A hash of the names behind the numbers in its readings, so that other rules never misread them.
    pub numbering: u16,
}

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
    Frame(Header, Records<'a>),
    /// Some frames are lost here.
    Gap,
}

pub struct Records<'a>(&'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let (record, rest) = postcard::take_from_bytes(self.0).ok()?;
        self.0 = rest;
        Some(record)
    }
}

/// Hands over a file's frames from number `from` on, for as long as `take` wants more. Returns where the last taken ends.
fn read_frames(file: &Handle, mut from: u64, mut take: impl FnMut(Header, Records<'_>) -> bool) -> u64 {
    let (mut reader, mut end) = (frame::Reader::new(file.clone()), 0);
    while let Some(body) = reader.next_body() {
        let Some((header, records)) =
            postcard::take_from_bytes::<Header>(body).ok().filter(|(header, _)| header.number >= from)
        else {
            continue;
        };
        if !take(header, Records(records)) {
            break;
        }
        (from, end) = (header.number + 1, reader.offset());
    }
    end
}

impl Journal {
    /// Replays the frames from number `from` on, and is ready to go on after the last.
    pub fn recover(disk: Arc<dyn Disk>, from: u64, mut replay: impl FnMut(Replayed<'_>)) -> Journal {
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
        let first_number = |file: &Handle| {
            let mut first = None;
            read_frames(file, from, |header, _| first.replace(header.number).is_some());
            first
        };
        let files = FILES.iter().enumerate().filter_map(|(index, name)| Some((index, journal.disk.open(name).ok()?)));
        let mut files: Vec<_> = files.filter_map(|(index, file)| Some((first_number(&file)?, index, file))).collect();
        sorting::sort_by_key(&mut files, |(first, ..)| *first);
        for (_, index, file) in files {
            let end = read_frames(&file, journal.next_number, |header, records| {
                if header.number > journal.next_number {
                    replay(Replayed::Gap);
                }
                replay(Replayed::Frame(header, records));
                (journal.last[index], journal.next_number) = (header.number, header.number + 1);
                true
            });
            if end > 0 {
                // What a killed agent wrote may still be only in memory.
                (journal.current, journal.offset, journal.unsynced[index]) = (index, end, true);
                let mut after = END_MARK;
                if file.read(&mut after, end).is_err() || after != END_MARK {
                    replay(Replayed::Gap);
                }
            }
        }
        journal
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
