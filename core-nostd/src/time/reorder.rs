//! Readings that wait out a lateness.
//!
//! Each stage has a queue for each sensor, in the order of that sensor's timeline. A tournament merges the
//! queues by the site's clock.

use bytemuck::{Pod, Zeroable};

use super::{Micros, NEVER, Placed};
use crate::program::{Program, Stage};
use crate::state::{Arena, ItemId, List, NONE, Pool, Quota, tournament};
use crate::{PackedValues, Values};

/// Room for a reading's numbers, beside one text value of the greatest length.
const MAX_VALUE_BYTES: usize = 512;
/// A packed field's id, tag, number and text length.
const FIELD_BYTES: usize = 14;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    reading: Placed,
    /// What its queue is sorted by.
    order: Micros,
    bytes: u64,
}

pub(crate) struct ReorderBuffer<'m> {
    pub quota: Quota,
    entries: Pool<'m, Entry>,
    bytes: &'m mut [u8],
    bytes_each: usize,
    /// One for each stage and key. Empty if nothing ever waits.
    queues: &'m mut [List],
    /// The tournaments for the queue that is next, and for the longest.
    turns: &'m mut [u64],
    lengths: &'m mut [u64],
}

impl<'m> ReorderBuffer<'m> {
    pub fn allocate(program: &Program<'_>, arena: &mut Arena<'m>) -> Self {
        let waits = program.stages.iter().any(|&stage| stage != Stage::Arrival);
        let capacity = if waits { program.limits.held } else { 0 };
        let queues = if waits { program.stages.len() * program.limits.keys as usize } else { 0 };
        let text_bytes = usize::from(program.limits.text_bytes);
        let field_bytes =
            program.columns.iter().map(|column| FIELD_BYTES + usize::from(column.holds_text) * text_bytes);
        let bytes_each = field_bytes.sum::<usize>().min(MAX_VALUE_BYTES + text_bytes);
        ReorderBuffer {
            quota: Quota::new(1, capacity),
            entries: arena.pool(capacity.into()),
            bytes: arena.take(u64::from(capacity) * bytes_each as u64),
            bytes_each,
            queues: arena.take(queues as u64),
            turns: arena.take(tournament::words(queues) as u64),
            lengths: arena.take(tournament::words(queues) as u64),
        }
    }

    /// When the next reading is due, on the site's clock.
    #[inline]
    pub fn earliest(&self) -> Micros {
        if self.quota.used == 0 { NEVER } else { tournament::earliest(self.turns) >> 1 }
    }

    pub fn next_queue(&self) -> Option<usize> {
        tournament::winner(self.turns)
    }

    pub fn longest_queue(&self) -> Option<usize> {
        tournament::winner(self.lengths)
    }

    /// Says when a queue's first reading is due. Of those of one instant, the ones that `go_first` do.
    pub fn schedule(&mut self, queue: usize, due: Option<Micros>, goes_first: bool) {
        tournament::set_deadline(self.turns, queue, due.map_or(NEVER, |due| 2 * due + Micros::from(!goes_first)));
    }

    /// A queue's first reading, and what it is sorted by.
    #[inline]
    pub fn first(&self, queue: usize) -> Option<(&Placed, Micros)> {
        let entry = &self.entries[self.queues.get(queue).filter(|list| list.len > 0)?.head];
        Some((&entry.reading, entry.order))
    }

    pub fn of_queue(&self, queue: usize) -> impl Iterator<Item = (&Placed, PackedValues<'_>)> {
        let list = self.queues.get(queue).copied().unwrap_or(List::zeroed());
        self.entries.ids(list).map(|id| (&self.entries[id].reading, self.values(id)))
    }

    fn values(&self, id: ItemId) -> PackedValues<'_> {
        PackedValues(&self.bytes[(id as usize - 1) * self.bytes_each..][..self.entries[id].bytes as usize])
    }

    /// Puts a reading in its place. Returns false if there is no room for it.
    pub fn insert<'a>(&mut self, queue: usize, mut reading: Placed, order: Micros, values: impl Values<'a>) -> bool {
        let Some(id) = self.quota.allocate(self.entries.links) else { return false };
        let (room, mut bytes) = (&mut self.bytes[(id as usize - 1) * self.bytes_each..][..self.bytes_each], 0);
        for pair in values {
            let Ok(written) = postcard::to_slice(&pair, &mut room[bytes..]) else {
                self.quota.release(self.entries.links, id);
                return false;
            };
            bytes += written.len();
        }
        let list = &mut self.queues[queue];
        let (mut previous, mut next) = (list.tail, NONE);
        while previous != NONE && self.entries[previous].order > order {
            // It must not keep a later one waiting.
            let later = &self.entries[previous].reading;
            if later.input == reading.input {
                reading.turn = reading.turn.min(later.turn);
            }
            (previous, next) = (self.entries.previous(previous), previous);
        }
        self.entries[id] = Entry { reading, order, bytes: bytes as u64 };
        list.insert(self.entries.links, id, next);
        tournament::set(self.lengths, queue, list.len.into());
        true
    }

    /// Takes out a queue's first reading. Its values stay readable until the next is put in.
    pub fn pop(&mut self, queue: usize) -> Option<(Placed, PackedValues<'_>)> {
        let list = self.queues.get_mut(queue).filter(|list| list.len > 0)?;
        let id = list.head;
        self.entries.remove(&mut self.quota, list, id);
        tournament::set(self.lengths, queue, list.len.into());
        Some((self.entries[id].reading, self.values(id)))
    }
}
