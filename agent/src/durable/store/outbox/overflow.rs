//! What a full outbox gives up: the alerts of the lowest rank, and of those the oldest.

use std::io;

use super::{Outbox, UNWRITTEN_BYTES, file_name, next_frame};
use crate::alert::Rank;
use crate::durable::format::{OutboxEntry, OutboxProgress};
use crate::durable::store::frame;

const DRAFT: &str = "outbox.new";

impl Outbox {
    pub(super) fn give_up_excess(&mut self) {
        if self.newest_bytes > UNWRITTEN_BYTES {
            self.give_up_unwritten();
        }
        while self.segments.len() > 1 && self.bytes() > self.limit {
            // The last file is still being written.
            let closed = 0..self.segments.len() - 1;
            let Some((lowest, index)) = closed.map(|index| (self.census(index).1, index)).min() else { return };
            self.thin(index, lowest);
        }
    }

    /// The disk has failed. An eighth goes at once, so that this is seldom needed.
    fn give_up_unwritten(&mut self) {
        let mut order: Vec<_> =
            self.newest.iter().map(|(_, entry)| (Rank::of(&entry.payload), entry.number, entry.bytes())).collect();
        order.sort();
        let mut gone = foldhash::HashSet::default();
        for (_, number, bytes) in order {
            if self.newest_bytes > UNWRITTEN_BYTES / 8 * 7 && gone.insert(number) {
                self.newest_bytes -= bytes;
            }
        }
        self.progress.lost += gone.len() as u64;
        self.newest.retain(|(_, entry)| !gone.contains(&entry.number));
    }

    /// The alerts of a file that still wait.
    fn entries(&self, index: usize) -> Vec<OutboxEntry> {
        let Ok(file) = self.disk.open(&file_name(self.segments[index].first)) else { return Vec::new() };
        let (mut reader, numbers) = (frame::Reader::new(file), self.progress.done..self.segments[index + 1].first);
        let entries = std::iter::from_fn(|| next_frame(&mut reader)).filter_map(|(_, entry)| entry);
        entries.filter(|entry| numbers.contains(&entry.number)).collect()
    }

    fn census(&mut self, index: usize) -> (u64, Rank) {
        let census = self.segments[index].census.unwrap_or_else(|| census(&self.entries(index)));
        *self.segments[index].census.insert(census)
    }

    /// Gives up a file's alerts of one rank. What is left joins the file before, if that has room.
    fn thin(&mut self, index: usize, lowest: Rank) {
        let (given_up, mut kept): (Vec<_>, Vec<_>) =
            self.entries(index).into_iter().partition(|entry| Rank::of(&entry.payload) <= lowest);
        let (own, end) = (kept.len() as u64, self.segments[index + 1].first);
        let bytes: usize = kept.iter().map(OutboxEntry::bytes).sum();
        let joins = index > 0 && own > 0 && self.segments[index - 1].bytes + bytes as u64 <= self.file_bytes();
        if joins {
            kept.splice(..0, self.entries(index - 1));
        }
        // With no room on the disk for that, all of the file goes.
        let is_rewritten = own > 0 && self.rewrite(index - usize::from(joins), &kept).is_ok();
        self.progress.lost += given_up.len() as u64 + if is_rewritten { 0 } else { own };
        if joins || !is_rewritten {
            self.remove_segment(index);
            self.progress.done = self.progress.done.max(self.segments[0].first.min(end));
        }
        self.cursor = None;
        while let Some((_, stale)) = self.newest.pop_front_if(|(_, entry)| entry.number < end) {
            self.newest_bytes -= stale.bytes();
        }
    }

    /// The alerts in it were safe from a power cut, and must stay so. This one sync is worth the wait.
    fn rewrite(&mut self, index: usize, entries: &[OutboxEntry]) -> io::Result<()> {
        let file = self.disk.create(DRAFT)?;
        let mut writer = frame::Writer::new(file.clone());
        // If the later files are lost, a replay must give their alerts again.
        let progress = OutboxProgress { position: (0, 0), ..self.stored_progress };
        entries.iter().try_for_each(|entry| writer.append(&(progress, Some(entry))))?;
        writer.flush()?;
        file.truncate(writer.written)?;
        file.sync()?;
        self.disk.rename(DRAFT, &file_name(self.segments[index].first))?;
        (self.segments[index].bytes, self.segments[index].census) = (writer.written, Some(census(entries)));
        self.has_new_names = true;
        Ok(())
    }
}

fn census(entries: &[OutboxEntry]) -> (u64, Rank) {
    (entries.len() as u64, entries.iter().map(|entry| Rank::of(&entry.payload)).min().unwrap_or(Rank::Dispensable))
}
