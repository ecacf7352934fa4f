//! Decoded readings, side by side in reusable buffers.

use std::ops::Range;

use edgecep_core::{FieldId, InputId, PackedValues, Timestamp, Value};
use serde::{Deserialize, Serialize};

/// A reading, as the pipeline and the journal take it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decoded<'a> {
    pub input: InputId,
    pub key: &'a str,
    pub stamp: Option<Timestamp>,
    pub retained: bool,
    /// A hash of its input's `unique` field.
    pub unique: Option<u64>,
    pub values: PackedValues<'a>,
}

#[derive(Clone)]
pub struct Item {
    pub input: InputId,
    pub retained: bool,
    pub stamp: Option<Timestamp>,
    pub unique: Option<u64>,
    pub key: Range<usize>,
    pub values: Range<usize>,
    /// In a format with one field to a record, a hash of that field's name.
    pub tag: Option<u32>,
}

#[derive(Default)]
pub struct Batch {
    pub items: Vec<Item>,
    pub keys: String,
    pub values: Vec<u8>,
}

#[inline]
pub fn pack(packed: &mut Vec<u8>, field: FieldId, value: Value<'_>) {
    // Appending to a vector cannot fail.
    let _ = postcard::to_io(&(field, value), packed);
}

impl Batch {
    pub fn clear(&mut self) {
        self.items.clear();
        self.keys.clear();
        self.values.clear();
    }

    /// Moves all of another batch to the end of this one.
    pub fn append(&mut self, other: &mut Batch) {
        let shifted = |range: &Range<usize>, by: usize| range.start + by..range.end + by;
        let moved = other.items.iter().map(|item| Item {
            key: shifted(&item.key, self.keys.len()),
            values: shifted(&item.values, self.values.len()),
            ..*item
        });
        self.items.extend(moved);
        self.keys.push_str(&other.keys);
        self.values.extend(&other.values);
        other.clear();
    }

    #[inline]
    pub fn readings(&self) -> impl Iterator<Item = Decoded<'_>> {
        self.items.iter().map(|item| Decoded {
            input: item.input,
            key: &self.keys[item.key.clone()],
            stamp: item.stamp,
            retained: item.retained,
            unique: item.unique,
            values: PackedValues(&self.values[item.values.clone()]),
        })
    }

    /// Puts one message's readings, from `first` on, in time order. Tags that one sensor sent for
    /// one time become one reading, so that no rule sees half of an update.
    pub fn tidy(&mut self, first: usize) {
        let (keys, items) = (&self.keys, &mut self.items[first..]);
        if items.iter().all(|item| item.tag.is_none()) {
            return items.sort_by_key(|item| item.stamp);
        }
        items.sort_by_key(|item| (item.stamp, &keys[item.key.clone()]));
        let mut tags = foldhash::HashSet::default();
        for mut item in self.items.split_off(first) {
            let start = self.values.len();
            self.values.extend_from_within(item.values.clone());
            item.values = start..self.values.len();
            match self.items[first..].last_mut() {
                Some(last)
                    if (last.stamp, &keys[last.key.clone()]) == (item.stamp, &keys[item.key.clone()])
                        && tags.insert(item.tag) =>
                {
                    last.values.end = item.values.end;
                }
                _ => {
                    tags.clear();
                    tags.insert(item.tag);
                    self.items.push(item);
                }
            }
        }
    }
}
