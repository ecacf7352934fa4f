//! Alerts that upstream has not yet acknowledged, in order, in a row of files.
//!
//! Alerts are numbered, and a file is named for its first. The newest also stay in memory, so an
//! agent that keeps up reads nothing back, and one whose disk has failed goes on alerting.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Disk, Handle, frame};
use crate::sorting;

const PREFIX: &str = "outbox-";
/// No outbox counts this far, so a greater number is damage, and would soon wrap.
const MAX_NUMBER: u64 = 1 << 62;
const MAX_FILE_BYTES: u64 = 256 << 10;
/// How much is kept in memory of what is on disk, and of what could not be written.
const CACHED_BYTES: usize = 64 << 10;
const UNWRITTEN_BYTES: usize = 1 << 20;

/// Where in the journal an alert arose: the frame, and how many of that frame's alerts it makes.
/// A replay gives the same alerts again, and this says which are already here.
pub type Origin = (u64, u32);

#[derive(Debug, Serialize, Deserialize)]
pub struct Letter {
    pub number: u64,
    pub topic: String,
    pub payload: String,
}

impl Letter {
    fn bytes(&self) -> usize {
        self.topic.len() + self.payload.len() + size_of::<Letter>()
    }
}

/// Every frame carries this, so the last sound one says where things stand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Progress {
    /// The origin of the newest alert so far.
    origin: Origin,
    /// Alerts before this number need no more sending.
    done: u64,
    /// Alerts given up, which upstream has not been told of.
    lost: u64,
}

struct Segment {
    first: u64,
    bytes: u64,
}

fn file_name(first: u64) -> String {
    format!("{PREFIX}{first:016x}")
}

pub struct Outbox {
    disk: Arc<dyn Disk>,
    pub limit: u64,
    segments: VecDeque<Segment>,
    /// The last segment, once it has been opened to write.
    tail: Option<Handle>,
    /// The last segment is damaged, so the next write begins another.
    tail_is_closed: bool,
    newest: VecDeque<(Origin, Rc<Letter>)>,
    newest_bytes: usize,
    next_number: u64,
    /// Alerts before this number are on disk, or were given up.
    written: u64,
    progress: Progress,
    stored_progress: Progress,
    /// A reader, the segment that it is in, and the number after the alert that it last gave.
    cursor: Option<(frame::Reader, u64, u64)>,
    unsynced: Vec<Handle>,
    pub has_new_names: bool,
    pub met_damage: bool,
}

impl Outbox {
    pub fn recover(disk: Arc<dyn Disk>, limit: u64) -> Outbox {
        let names = disk.list().unwrap_or_default();
        let mut firsts: Vec<u64> =
            names.iter().filter_map(|name| u64::from_str_radix(name.strip_prefix(PREFIX)?, 16).ok()).collect();
        firsts.retain(|&first| first < MAX_NUMBER);
        sorting::sort_by(&mut firsts, Ord::cmp);
        let size = |first| disk.open(&file_name(first)).and_then(|file| file.size()).unwrap_or(0);
        let segments = firsts.iter().map(|&first| Segment { first, bytes: size(first) }).collect();
        let (mut progress, mut next_number, mut met_damage) = (None, firsts.last().copied().unwrap_or(0), false);
        // What a killed agent wrote may still be only in memory.
        let unsynced =
            firsts.iter().rev().take(8).rev().filter_map(|&first| disk.open(&file_name(first)).ok()).collect();
        for file in firsts.iter().rev().filter_map(|&first| disk.open(&file_name(first)).ok()) {
            let mut reader = frame::Reader::new(file);
            while let Some((stored, letter)) = next_frame(&mut reader) {
                progress = Some(stored);
                next_number = next_number.max(stored.done).max(letter.map_or(0, |letter| letter.number + 1));
            }
            met_damage |= reader.met_damage();
            if progress.is_some() {
                break;
            }
        }
        let progress =
            progress.unwrap_or(Progress { done: firsts.first().copied().unwrap_or(0), ..Progress::default() });
        Outbox {
            disk,
            limit,
            segments,
            tail: None,
            tail_is_closed: met_damage,
            newest: VecDeque::new(),
            newest_bytes: 0,
            next_number,
            written: next_number,
            progress,
            stored_progress: progress,
            cursor: None,
            unsynced,
            has_new_names: true,
            met_damage,
        }
    }

    pub fn origin(&self) -> Origin {
        self.progress.origin
    }

    /// The number of the first alert that upstream has not acknowledged.
    pub fn first_waiting(&self) -> u64 {
        self.progress.done
    }

    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    pub fn has_unwritten(&self) -> bool {
        self.written < self.next_number
    }

    pub fn is_swollen(&self) -> bool {
        self.has_unwritten() && self.newest_bytes > 2 * CACHED_BYTES
    }

    pub fn has_unwritten_progress(&self) -> bool {
        self.progress != self.stored_progress
    }

    /// Adds an alert. Notices have no origin, since a replay does not give them again.
    pub fn push(&mut self, origin: Option<Origin>, topic: String, payload: String) {
        self.progress.origin = origin.unwrap_or(self.progress.origin);
        let letter = Letter { number: self.next_number, topic, payload };
        (self.next_number, self.newest_bytes) = (self.next_number + 1, self.newest_bytes + letter.bytes());
        self.newest.push_back((self.progress.origin, Rc::new(letter)));
    }

    /// Writes new alerts, and how far upstream has got.
    pub fn commit(&mut self) -> io::Result<()> {
        let result = self.write_unwritten().inspect_err(|_| self.tail = None);
        while let Some((_, oldest)) = self.newest.front() {
            let is_needless = oldest.number < self.progress.done;
            if !is_needless
                && self.newest_bytes <= if oldest.number < self.written { CACHED_BYTES } else { UNWRITTEN_BYTES }
            {
                break;
            }
            self.progress.lost += u64::from(!is_needless && oldest.number >= self.written);
            (self.written, self.newest_bytes) =
                (self.written.max(oldest.number + 1), self.newest_bytes - oldest.bytes());
            self.newest.pop_front();
        }
        self.remove_old_segments();
        result
    }

    fn write_unwritten(&mut self) -> io::Result<()> {
        let file_bytes = (self.limit / 16).min(MAX_FILE_BYTES);
        while self.has_unwritten() || self.has_unwritten_progress() {
            let is_full =
                |last: &Segment| (last.bytes >= file_bytes || self.tail_is_closed) && last.first < self.written;
            if self.segments.back().is_none_or(is_full) {
                self.tail = Some(self.disk.create(&file_name(self.written))?);
                self.segments.push_back(Segment { first: self.written, bytes: 0 });
                (self.has_new_names, self.tail_is_closed) = (true, false);
            }
            let Some(last) = self.segments.back_mut() else { break };
            let (mut bytes, mut written, mut progress) = (Vec::new(), self.written, self.progress);
            for (origin, letter) in
                self.newest.iter().skip(self.newest.partition_point(|(_, letter)| letter.number < self.written))
            {
                (progress.origin, written) = (*origin, letter.number + 1);
                frame::append(&mut bytes, &(progress, Some(&**letter)));
                if last.bytes + bytes.len() as u64 >= file_bytes {
                    break;
                }
            }
            if bytes.is_empty() {
                frame::append(&mut bytes, &(progress, None::<Letter>));
            }
            let tail = match &self.tail {
                Some(tail) => tail,
                None => self.tail.insert(self.disk.create(&file_name(last.first))?),
            };
            // Half a frame would later read as damage.
            tail.write(&bytes, last.bytes).inspect_err(|_| _ = tail.truncate(last.bytes))?;
            if !self.unsynced.last().is_some_and(|file| Arc::ptr_eq(file, tail)) {
                self.unsynced.push(tail.clone());
            }
            last.bytes += bytes.len() as u64;
            (self.written, self.stored_progress) = (written, progress);
        }
        Ok(())
    }

    /// Removes the files that are done with, and the oldest of the others if they are over the limit.
    fn remove_old_segments(&mut self) {
        while let Some(end) = self.segments.get(1).map(|next| next.first) {
            if end > self.progress.done && self.bytes() <= self.limit {
                break;
            }
            self.progress.lost += end.saturating_sub(self.progress.done);
            self.progress.done = self.progress.done.max(end);
            // A file that cannot be removed now is found again at the next start.
            self.segments.pop_front().iter().for_each(|oldest| _ = self.disk.remove(&file_name(oldest.first)));
        }
    }

    /// The first alert from this number on. Those that cannot be read are passed over.
    pub fn letter_from(&mut self, number: u64) -> Option<Rc<Letter>> {
        let number = number.max(self.progress.done);
        let first_in_memory = self.newest.front().map_or(self.next_number, |(_, letter)| letter.number);
        if number < first_in_memory {
            let stored = self.read_from(number).filter(|letter| letter.number < first_in_memory);
            if stored.is_some() {
                return stored.map(Rc::new);
            }
        }
        self.cursor = None;
        self.newest.get(usize::try_from(number.saturating_sub(first_in_memory)).ok()?).map(|(_, letter)| letter.clone())
    }

    fn read_from(&mut self, number: u64) -> Option<Letter> {
        let start = self.segments.partition_point(|segment| segment.first <= number).saturating_sub(1);
        for first in self.segments.iter().skip(start).map(|segment| segment.first) {
            let resumed = self
                .cursor
                .take()
                .filter(|&(_, segment, next)| segment == first && next <= number)
                .map(|(reader, ..)| reader);
            let Some(mut reader) = resumed.or_else(|| self.disk.open(&file_name(first)).ok().map(frame::Reader::new))
            else {
                self.met_damage = true;
                continue;
            };
            while let Some((_, letter)) = next_frame(&mut reader) {
                if let Some(letter) = letter.filter(|letter| letter.number >= number) {
                    self.met_damage |= std::mem::take(&mut reader.skipped) > 0 && letter.number > number;
                    self.cursor = Some((reader, first, letter.number + 1));
                    return Some(letter);
                }
            }
            self.met_damage |= reader.met_damage();
        }
        None
    }

    /// Upstream has acknowledged every alert before this number.
    pub fn acknowledge(&mut self, number: u64) {
        self.progress.done = self.progress.done.max(number);
    }

    /// How many alerts were given up since this was last called.
    pub fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.progress.lost)
    }

    pub fn lost(&self) -> u64 {
        self.progress.lost
    }

    /// Has another file synced along with the outbox's own.
    pub fn sync_with(&mut self, file: Handle) {
        self.unsynced.push(file);
        self.has_new_names = true;
    }

    /// The files that have been written since they were last taken, the older first.
    pub fn take_unsynced(&mut self) -> Vec<Handle> {
        std::mem::take(&mut self.unsynced)
    }
}

fn next_frame(reader: &mut frame::Reader) -> Option<(Progress, Option<Letter>)> {
    loop {
        match postcard::from_bytes::<(Progress, Option<Letter>)>(reader.next_body()?) {
            Ok((progress, letter))
                if letter.as_ref().map_or(0, |letter| letter.number).max(progress.done) < MAX_NUMBER =>
            {
                return Some((progress, letter));
            }
            _ => reader.skipped += 1,
        }
    }
}
