//! Alerts that upstream has not yet acknowledged, in order, in a row of files.
//!
//! Alerts are numbered, and a file is named for its first. The newest also stay in memory, so an
//! agent that keeps up reads nothing back, and one whose disk has failed goes on alerting.

mod overflow;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use super::{Disk, Handle, OpenError, frame};
use crate::alert::Rank;
use crate::durable::format::{JournalPosition, OutboxEntry, OutboxProgress};

const PREFIX: &str = "outbox-";
/// No outbox counts this far, so a greater number is damage, and would soon wrap.
const MAX_NUMBER: u64 = 1 << 62;
const MAX_FILE_BYTES: u64 = 256 << 10;
/// How much is kept in memory of what is on disk, and of what could not be written.
const CACHED_BYTES: usize = 64 << 10;
const UNWRITTEN_BYTES: usize = 1 << 20;

impl OutboxEntry {
    fn bytes(&self) -> usize {
        self.topic.len() + self.payload.len() + size_of::<OutboxEntry>()
    }
}

struct Segment {
    first: u64,
    bytes: u64,
    /// Once the outbox has been full: how many alerts it has, and their lowest rank.
    census: Option<(u64, Rank)>,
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
    newest: VecDeque<(JournalPosition, Rc<OutboxEntry>)>,
    newest_bytes: usize,
    next_number: u64,
    /// Alerts before this number are on disk, or were given up.
    written: u64,
    progress: OutboxProgress,
    stored_progress: OutboxProgress,
    /// A reader, the segment that it is in, and the number after the alert that it last gave.
    cursor: Option<(frame::Reader, u64, u64)>,
    unsynced: BTreeSet<String>,
    /// What has been added since the last commit.
    fresh_bytes: usize,
    pub has_new_names: bool,
    pub met_damage: bool,
}

impl Outbox {
    pub fn recover(disk: Arc<dyn Disk>, limit: u64) -> Result<Outbox, OpenError> {
        let names = frame::unless_absent(".", disk.list())?.unwrap_or_default();
        let mut firsts: Vec<u64> =
            names.iter().filter_map(|name| u64::from_str_radix(name.strip_prefix(PREFIX)?, 16).ok()).collect();
        firsts.retain(|&first| first < MAX_NUMBER);
        firsts.sort();
        let (mut segments, mut unsynced) = (VecDeque::new(), BTreeSet::new());
        for (index, &first) in firsts.iter().enumerate() {
            let file = frame::open(&*disk, &file_name(first))?;
            segments.push_back(Segment {
                first,
                bytes: file.as_ref().and_then(|file| file.size().ok()).unwrap_or(0),
                census: None,
            });
            // What a killed agent wrote may still be only in memory.
            unsynced.extend((firsts.len() - index <= 8).then(|| file_name(first)));
        }
        let (mut progress, mut next_number, mut met_damage) = (None, firsts.last().copied().unwrap_or(0), false);
        for name in firsts.iter().rev().map(|&first| file_name(first)) {
            let Some(file) = frame::open(&*disk, &name)? else { continue };
            let mut reader = frame::Reader::new(file);
            while let Some((stored, entry)) = next_frame(&mut reader) {
                progress = Some(stored);
                next_number = next_number.max(stored.done).max(entry.map_or(0, |entry| entry.number + 1));
            }
            reader.check_version(&name)?;
            met_damage |= reader.met_damage();
            if progress.is_some() {
                break;
            }
        }
        let progress = progress
            .unwrap_or(OutboxProgress { done: firsts.first().copied().unwrap_or(0), ..OutboxProgress::default() });
        Ok(Outbox {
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
            fresh_bytes: 0,
            has_new_names: true,
            met_damage,
        })
    }

    pub fn position(&self) -> JournalPosition {
        self.progress.position
    }

    /// The number of the first alert that upstream has not acknowledged.
    pub fn first_waiting(&self) -> u64 {
        self.progress.done
    }

    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    /// How many alerts wait. After a restart, it counts those given up between them until the outbox is full again.
    pub fn waiting(&self) -> u64 {
        let ends = self.segments.iter().skip(1).map(|next| next.first);
        let whole = self.segments.iter().zip(ends).filter(|(segment, _)| segment.first >= self.progress.done);
        let gaps = whole.filter_map(|(segment, end)| Some((end - segment.first).saturating_sub(segment.census?.0)));
        (self.next_number - self.progress.done).saturating_sub(gaps.sum())
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    pub fn has_unwritten(&self) -> bool {
        self.written < self.next_number
    }

    pub fn is_swollen(&self) -> bool {
        self.fresh_bytes > 2 * CACHED_BYTES
    }

    pub fn has_unwritten_progress(&self) -> bool {
        self.progress != self.stored_progress
    }

    /// Adds an alert. Notices have no position, since a replay does not give them again.
    pub fn push(&mut self, position: Option<JournalPosition>, topic: String, payload: String) {
        self.progress.position = position.unwrap_or(self.progress.position);
        let entry = OutboxEntry { number: self.next_number, topic, payload };
        (self.next_number, self.newest_bytes) = (self.next_number + 1, self.newest_bytes + entry.bytes());
        self.fresh_bytes += entry.bytes();
        self.newest.push_back((self.progress.position, Rc::new(entry)));
    }

    /// Writes new alerts, and how far upstream has got.
    pub fn commit(&mut self) -> io::Result<()> {
        self.fresh_bytes = 0;
        let result = self.write_unwritten().inspect_err(|_| self.tail = None);
        while let Some((_, oldest)) = self.newest.pop_front_if(|(_, oldest)| {
            oldest.number < self.progress.done || (oldest.number < self.written && self.newest_bytes > CACHED_BYTES)
        }) {
            (self.written, self.newest_bytes) =
                (self.written.max(oldest.number + 1), self.newest_bytes - oldest.bytes());
        }
        while self.segments.get(1).is_some_and(|next| next.first <= self.progress.done) {
            self.remove_segment(0);
        }
        self.give_up_excess();
        result
    }

    fn file_bytes(&self) -> u64 {
        (self.limit / 16).min(MAX_FILE_BYTES)
    }

    fn write_unwritten(&mut self) -> io::Result<()> {
        let file_bytes = self.file_bytes();
        while self.has_unwritten() || self.has_unwritten_progress() {
            let is_full =
                |last: &Segment| (last.bytes >= file_bytes || self.tail_is_closed) && last.first < self.written;
            if self.segments.back().is_none_or(is_full) {
                self.tail = Some(self.disk.create(&file_name(self.written))?);
                self.segments.push_back(Segment { first: self.written, bytes: 0, census: None });
                (self.has_new_names, self.tail_is_closed) = (true, false);
            }
            let Some(last) = self.segments.back_mut() else { break };
            let (mut bytes, mut written, mut progress) = (Vec::new(), self.written, self.progress);
            for (position, entry) in
                self.newest.iter().skip(self.newest.partition_point(|(_, entry)| entry.number < self.written))
            {
                (progress.position, written) = (*position, entry.number + 1);
                frame::append(&mut bytes, &(progress, Some(&**entry)));
                if last.bytes + bytes.len() as u64 >= file_bytes {
                    break;
                }
            }
            if bytes.is_empty() {
                frame::append(&mut bytes, &(progress, None::<OutboxEntry>));
                written = self.next_number;
            }
            let tail = match &self.tail {
                Some(tail) => tail,
                None => self.tail.insert(self.disk.create(&file_name(last.first))?),
            };
            // Half a frame would later read as damage.
            tail.write(&bytes, last.bytes).inspect_err(|_| _ = tail.truncate(last.bytes))?;
            self.unsynced.insert(file_name(last.first));
            last.bytes += bytes.len() as u64;
            (self.written, self.stored_progress) = (written, progress);
        }
        Ok(())
    }

    fn remove_segment(&mut self, index: usize) {
        if let Some(name) = self.segments.remove(index).map(|segment| file_name(segment.first)) {
            // A file that cannot be removed now is found again at the next start.
            let _ = self.disk.remove(&name);
            self.unsynced.remove(&name);
        }
    }

    /// The first alert from this number on. Those that cannot be read are passed over.
    pub fn entry_from(&mut self, number: u64) -> Option<Rc<OutboxEntry>> {
        let number = number.max(self.progress.done);
        let first_in_memory = self.newest.front().map_or(self.next_number, |(_, entry)| entry.number);
        if number < first_in_memory {
            let stored = self.read_from(number).filter(|entry| entry.number < first_in_memory);
            if stored.is_some() {
                return stored.map(Rc::new);
            }
        }
        self.cursor = None;
        self.newest.get(self.newest.partition_point(|(_, entry)| entry.number < number)).map(|(_, entry)| entry.clone())
    }

    fn read_from(&mut self, number: u64) -> Option<OutboxEntry> {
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
            while let Some((_, entry)) = next_frame(&mut reader) {
                if let Some(entry) = entry.filter(|entry| entry.number >= number) {
                    self.met_damage |= std::mem::take(&mut reader.skipped) > 0 && entry.number > number;
                    self.cursor = Some((reader, first, entry.number + 1));
                    return Some(entry);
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

    /// Upstream has been told of so many alerts that were given up.
    pub fn forget_lost(&mut self, count: u64) {
        self.progress.lost = self.progress.lost.saturating_sub(count);
    }

    pub fn lost(&self) -> u64 {
        self.progress.lost
    }

    /// Has another file synced along with the outbox's own.
    pub fn sync_with(&mut self, name: &str) {
        self.unsynced.insert(name.into());
        self.has_new_names = true;
    }

    /// The files that have been written since they were last taken, the older first.
    pub fn take_unsynced(&mut self) -> Vec<String> {
        Vec::from_iter(std::mem::take(&mut self.unsynced))
    }
}

fn next_frame(reader: &mut frame::Reader) -> Option<(OutboxProgress, Option<OutboxEntry>)> {
    loop {
        match postcard::from_bytes::<(OutboxProgress, Option<OutboxEntry>)>(reader.next_body()?.1) {
            Ok((progress, entry)) if entry.as_ref().map_or(0, |entry| entry.number).max(progress.done) < MAX_NUMBER => {
                return Some((progress, entry));
            }
            _ => reader.skipped += 1,
        }
    }
}
