//! Readings that wait out a lateness, or for the rest of a backlog that is in no order.
//!
//! Each stage has a queue for each sensor, in the order of that sensor's timeline. A tournament merges the
//! queues by the site's clock.

use bytemuck::{Pod, Zeroable};

use super::{Micros, NEVER, Placed};
use crate::program::{Filter, MAX_TEXT_BYTES, Program};
use crate::state::{Arena, Flag, ItemId, List, NONE, Pool, Quota, tournament};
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
    /// One for each stage and key. Empty if there is no room at all.
    queues: &'m mut [List],
    /// The tournaments for the queue that is next, and for the longest.
    turns: &'m mut [u64],
    lengths: &'m mut [u64],
}

impl<'m> ReorderBuffer<'m> {
    pub fn allocate(program: &Program<'_>, stages: usize, capacity: u32, arena: &mut Arena<'m>) -> Self {
        let queues = if capacity > 0 { stages * program.limits.keys as usize } else { 0 };
        let text_bytes = usize::from(program.limits.text_bytes);
        let field_bytes =
            program.columns.iter().map(|column| FIELD_BYTES + usize::from(column.holds_text) * text_bytes);
        // A glob needs the whole of a text.
        let has_globs = program.columns.iter().any(|column| matches!(column.filter, Filter::Like(_)));
        let bytes_each = field_bytes.sum::<usize>().min(MAX_VALUE_BYTES + text_bytes)
            + usize::from(has_globs) * usize::from(MAX_TEXT_BYTES);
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

    /// Whether one more reading fits, in each of so many stages.
    pub fn has_room(&self, stages: usize) -> bool {
        self.quota.used as usize + stages <= self.quota.capacity as usize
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

    /// A queue's first reading, as in [`ReorderBuffer::before`].
    #[inline]
    pub fn first(&self, queue: usize) -> Option<(ItemId, &Placed, Micros)> {
        self.before(queue, NEVER).next()
    }

    pub fn of_queue(&self, queue: usize) -> impl Iterator<Item = (&Placed, PackedValues<'_>)> {
        let list = self.queues.get(queue).copied().unwrap_or(List::zeroed());
        self.entries.ids(list).map(|id| (&self.entries[id].reading, self.values(id)))
    }

    /// A queue's readings that are sorted before `order`, each with its id and what it is sorted by.
    pub fn before(&self, queue: usize, order: Micros) -> impl Iterator<Item = (ItemId, &Placed, Micros)> {
        let list = self.queues.get(queue).copied().unwrap_or(List::zeroed());
        let entries = self.entries.ids(list).map(|id| (id, &self.entries[id].reading, self.entries[id].order));
        entries.take_while(move |&(.., its)| its < order)
    }

    pub fn values(&self, id: ItemId) -> PackedValues<'_> {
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

    pub fn degrade_first(&mut self, queue: usize) {
        self.entries[self.queues[queue].head].reading.is_degraded = Flag::ON;
    }

    /// Takes out one of a queue's readings. Its values stay readable until the next is put in.
    pub fn remove(&mut self, queue: usize, id: ItemId) -> (Placed, PackedValues<'_>) {
        let list = &mut self.queues[queue];
        self.entries.remove(&mut self.quota, list, id);
        tournament::set(self.lengths, queue, list.len.into());
        (self.entries[id].reading, self.values(id))
    }
}
