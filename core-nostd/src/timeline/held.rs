//! Readings that wait out their input's lateness, in time order for each key.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::{Moment, Novelty};
use crate::program::Program;
use crate::storage::{Arena, Flag, ItemId, List, NONE, Pool, Share, tournament};
use crate::{InputId, Micros, PackedValues, Values};

/// Room for a reading's numbers, beside one text value of the greatest length.
const MAX_VALUE_BYTES: usize = 512;
/// A packed field's id, tag, number and text length.
const FIELD_BYTES: usize = 14;

#[derive(Clone, Copy, Debug, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct Held {
    pub moment: Moment,
    /// When, by the monotonic clock, it is to be matched.
    pub release: Micros,
    #[serde(skip)]
    length: u32,
    #[serde(skip)]
    pub input: InputId,
    /// The time is the reading's own stamp, so later ones of its lane must not be older.
    pub stamped: Flag,
    retained: Flag,
    outdated: Flag,
}

impl Held {
    #[inline]
    pub fn new(input: InputId, moment: Moment, stamped: bool, novelty: Novelty) -> Held {
        let (retained, outdated) = ((novelty != Novelty::Live).into(), (novelty == Novelty::Outdated).into());
        Held { moment, release: 0, length: 0, input, stamped: stamped.into(), retained, outdated }
    }

    #[inline]
    pub fn novelty(&self) -> Novelty {
        match (self.retained.is_on(), self.outdated.is_on()) {
            (false, _) => Novelty::Live,
            (true, false) => Novelty::Retained,
            (true, true) => Novelty::Outdated,
        }
    }
}

pub(crate) struct HeldReadings<'m> {
    pub share: Share,
    pool: Pool<'m, Held>,
    bytes: &'m mut [u8],
    bytes_each: usize,
    /// For each key. Empty if no input has a lateness.
    lists: &'m mut [List],
    holdings: &'m mut [u64],
}

impl<'m> HeldReadings<'m> {
    pub fn carve(program: &Program<'_>, arena: &mut Arena<'m>) -> Self {
        let needed = u32::from(program.inputs.iter().any(|input| input.lateness > 0));
        let (capacity, keys) = (needed * program.limits.held, needed * program.limits.keys);
        let text_bytes = usize::from(program.limits.text_bytes);
        let field_bytes =
            program.rule_fields.iter().map(|field| FIELD_BYTES + usize::from(field.cell.holds_text()) * text_bytes);
        let bytes_each = field_bytes.sum::<usize>().min(MAX_VALUE_BYTES + text_bytes);
        HeldReadings {
            share: Share::new(1, capacity),
            pool: arena.pool(capacity.into()),
            bytes: arena.take(u64::from(capacity) * bytes_each as u64),
            bytes_each,
            lists: arena.take(keys.into()),
            holdings: arena.take(tournament::words(keys as usize) as u64),
        }
    }

    #[inline]
    pub fn first(&self, key: usize) -> Option<&Held> {
        self.lists.get(key).filter(|list| list.len > 0).map(|list| &self.pool[list.head])
    }

    pub fn of_key(&self, key: usize) -> impl Iterator<Item = (&Held, PackedValues<'_>)> {
        let list = self.lists.get(key).copied().unwrap_or(List::zeroed());
        self.pool.ids(list).map(|id| (&self.pool[id], self.values(id)))
    }

    fn values(&self, id: ItemId) -> PackedValues<'_> {
        PackedValues(&self.bytes[(id as usize - 1) * self.bytes_each..][..self.pool[id].length as usize])
    }

    pub fn fullest_key(&self) -> Option<usize> {
        tournament::winner(self.holdings)
    }

    /// Puts a reading in its place. Returns false if there is no room for it.
    pub fn hold<'a>(&mut self, key: usize, mut held: Held, values: impl Values<'a>) -> bool {
        let Some(id) = self.share.allocate(self.pool.links) else { return false };
        let bytes = &mut self.bytes[(id as usize - 1) * self.bytes_each..][..self.bytes_each];
        held.length = 0;
        for pair in values {
            let Ok(written) = postcard::to_slice(&pair, &mut bytes[held.length as usize..]) else {
                self.share.release(self.pool.links, id);
                return false;
            };
            held.length += written.len() as u32;
        }
        let list = &mut self.lists[key];
        let (mut previous, mut next) = (list.tail, NONE);
        while previous != NONE && self.pool[previous].moment.time > held.moment.time {
            held.release = held.release.min(self.pool[previous].release);
            (previous, next) = (self.pool.previous(previous), previous);
        }
        self.pool[id] = held;
        list.insert(self.pool.links, id, next);
        tournament::set(self.holdings, key, list.len.into());
        true
    }

    /// Takes out a key's earliest reading. Its values stay readable until the next is held.
    pub fn take_first(&mut self, key: usize) -> Option<(Held, PackedValues<'_>)> {
        let list = self.lists.get_mut(key).filter(|list| list.len > 0)?;
        let id = list.head;
        self.pool.remove(&mut self.share, list, id);
        tournament::set(self.holdings, key, list.len.into());
        Some((self.pool[id], self.values(id)))
    }
}
