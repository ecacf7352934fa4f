//! Decoded readings, side by side in reusable buffers.

use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Range;

use edgecep_core::{FieldId, InputId, PackedValues, Timestamp, Value};

/// A reading, as the pipeline takes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decoded<'a> {
    pub input: InputId,
    pub key: &'a str,
    pub stamp: Option<Timestamp>,
    pub retained: bool,
    /// A hash of its input's `unique` field.
    pub unique: Option<NonZeroU64>,
    /// These are of its message: see [`Reading`](edgecep_core::Reading).
    pub lossy: bool,
    pub digest: u32,
    pub is_followed: bool,
    pub values: PackedValues<'a>,
}

/// A stretch of one of a batch's buffers. Items pass between threads by the million, so they are kept small.
#[derive(Clone, Copy, Default)]
pub struct Place(u32, u32);

impl Place {
    #[inline]
    pub fn new(range: Range<usize>) -> Place {
        Place(range.start as u32, range.end as u32)
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

#[derive(Clone, Copy)]
pub struct Item {
    pub input: InputId,
    pub retained: bool,
    pub stamp: Option<Timestamp>,
    pub unique: Option<NonZeroU64>,
    pub key: Place,
    pub values: Place,
    /// In a format with one field to a record, a hash of that field's name.
    pub tag: Option<NonZeroU32>,
}

#[derive(Default)]
pub struct Batch {
    pub items: Vec<Item>,
    pub keys: String,
    pub values: Vec<u8>,
    /// While a message is tidied: the tags that each of its readings has.
    tags: foldhash::HashSet<(usize, NonZeroU32)>,
}

/// How much a batch holds.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub items: usize,
    keys: usize,
    pub values: usize,
}

#[inline]
pub fn pack(packed: &mut Vec<u8>, field: FieldId, value: Value<'_>) {
    match PackedValues::shortcut(field, value) {
        Some(bytes) => packed.extend_from_slice(&bytes),
        // Appending to a vector cannot fail.
        None => _ = postcard::to_io(&(field, value), packed),
    }
}

impl Batch {
    pub fn clear(&mut self) {
        self.truncate(Extent::default());
    }

    #[inline]
    pub fn extent(&self) -> Extent {
        Extent { items: self.items.len(), keys: self.keys.len(), values: self.values.len() }
    }

    #[inline]
    pub fn truncate(&mut self, extent: Extent) {
        self.items.truncate(extent.items);
        self.keys.truncate(extent.keys);
        self.values.truncate(extent.values);
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.items[..]) + self.keys.len() + self.values.len()
    }

    pub fn push(&mut self, Decoded { input, key, stamp, retained, unique, values, .. }: Decoded<'_>) {
        let before = self.extent();
        self.keys.push_str(key);
        self.values.extend_from_slice(values.0);
        let (key, values) = (Place::new(before.keys..self.keys.len()), Place::new(before.values..self.values.len()));
        self.items.push(Item { input, retained, stamp, unique, key, values, tag: None });
    }

    #[inline]
    pub fn readings(&self) -> impl Iterator<Item = Decoded<'_>> + Clone {
        self.items.iter().map(|item| Decoded {
            input: item.input,
            key: &self.keys[item.key.range()],
            stamp: item.stamp,
            retained: item.retained,
            unique: item.unique,
            lossy: false,
            digest: 0,
            is_followed: false,
            values: PackedValues(&self.values[item.values.range()]),
        })
    }

    /// The readings of a batch that is one message.
    pub fn of_message(&self, lossy: bool, digest: u32) -> impl Iterator<Item = Decoded<'_>> + Clone {
        self.readings().zip(1..).map(move |(reading, next)| {
            let is_followed = self.items.get(next).is_some_and(|next: &Item| next.stamp == reading.stamp);
            Decoded { lossy, digest, is_followed, ..reading }
        })
    }

    /// Readings of one time keep their order.
    pub fn sort_by_time(&mut self) {
        self.items.sort_by_key(|item| item.stamp);
    }

    /// Sorts the readings from `first` on that are side by side and of one time. Those of one rank keep their order.
    pub fn rank_ties<R: Ord>(&mut self, first: usize, rank: impl Fn(&str, PackedValues<'_>) -> R) {
        for ties in self.items[first..].chunk_by_mut(|a, b| a.stamp == b.stamp) {
            ties.sort_unstable_by_key(|Item { key, values, .. }| {
                (rank(&self.keys[key.range()], PackedValues(&self.values[values.range()])), values.0, values.1)
            });
        }
    }

    /// Puts one message's readings, from `first` on, in time order. Tags that one sensor sent for
    /// one time become one reading, so that no rule sees half of an update.
    pub fn tidy(&mut self, first: usize) {
        let Batch { items, keys, values, tags } = self;
        let group = |item: &Item| (item.stamp, item.tag.map(|_| &keys[item.key.range()]));
        // A stable sort would allocate. Values lie in the order of their items, which settles ties.
        items[first..].sort_unstable_by_key(|item| (group(item), item.values.0, item.values.1));
        if items[first..].iter().all(|item| item.tag.is_none()) {
            return;
        }
        tags.clear();
        let mut end = first;
        for index in first..items.len() {
            let (item, start) = (items[index], values.len());
            values.extend_from_within(item.values.range());
            let mut is_new_to = |reading: usize| item.tag.is_some_and(|tag| tags.insert((reading, tag)));
            if end > first && group(&items[end - 1]) == group(&item) && is_new_to(end - 1) {
                items[end - 1].values.1 = values.len() as u32;
            } else {
                is_new_to(end);
                items[end] = Item { values: Place::new(start..values.len()), ..item };
                end += 1;
            }
        }
        items.truncate(end);
    }
}
