//! What goes into the engine.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// An index into [`Program::fields`](crate::program::Program::fields).
pub type FieldId = u16;

/// An index into [`Program::inputs`](crate::program::Program::inputs).
pub type InputId = u8;

/// The value of a field. A missing value is left out of its reading.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Value<'a> {
    /// A number. One that is not finite counts as missing.
    Number(f64),
    /// Counts as 1 or 0.
    Bool(bool),
    /// Text, which is compared whole.
    Text(&'a str),
    /// Text that also stands for a number, such as `ON` or `007`.
    Spelled(&'a str, f64),
    /// No value, as if the field were left out.
    Unset,
    /// The start of a text that was too long to keep, and a digest of the whole: see [`Value::cut_to`].
    Cut(&'a str, u64),
}

impl<'a> Value<'a> {
    /// The number that this value stands for.
    pub fn number(self) -> Option<f64> {
        match self {
            Value::Number(number) | Value::Spelled(_, number) => Some(number),
            Value::Bool(flag) => Some(f64::from(u8::from(flag))),
            Value::Text(_) | Value::Cut(..) | Value::Unset => None,
        }
    }

    /// The spelling of a text value.
    pub fn text(self) -> Option<&'a str> {
        match self {
            Value::Text(text) | Value::Spelled(text, _) | Value::Cut(text, _) => Some(text),
            Value::Number(_) | Value::Bool(_) | Value::Unset => None,
        }
    }
}

/// What one sensor said at one time.
#[derive(Clone, Copy, Debug)]
pub struct Reading<'a, Values> {
    /// The input that it came through.
    pub input: InputId,
    /// Which sensor it is from.
    pub key: &'a str,
    /// The sensor's own time stamp. Without one, the reading counts from its arrival.
    pub stamp: Option<Timestamp>,
    /// It is a broker's stored copy of an older message.
    pub retained: bool,
    /// Its source would not have kept it through an outage, as at QoS 0.
    pub lossy: bool,
    /// A hash of the message that it came in, by which a repeat is known. 0 if there is none.
    pub digest: u32,
    /// The next reading is of the same message and time. They are one event, which is settled with the last.
    pub is_followed: bool,
    /// An iterator of `(FieldId, Value)`.
    pub values: Values,
}

impl<'a, Values> Reading<'a, Values> {
    /// A live reading with no stamp.
    pub fn new(input: InputId, key: &'a str, values: Values) -> Self {
        Reading { input, key, stamp: None, retained: false, lossy: false, digest: 0, is_followed: false, values }
    }
}

/// Any cheaply cloned iterator over a reading's fields.
pub trait Values<'a>: Iterator<Item = (FieldId, Value<'a>)> + Clone {}

impl<'a, I: Iterator<Item = (FieldId, Value<'a>)> + Clone> Values<'a> for I {}

/// Fields stored one after another as postcard `(FieldId, Value)` pairs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PackedValues<'a>(pub &'a [u8]);

impl PackedValues<'_> {
    /// The bytes of the commonest pair, a number in one of the first 128 fields, without the cost of serde.
    #[inline]
    pub fn shortcut(field: FieldId, value: Value<'_>) -> Option<[u8; 10]> {
        let (field @ ..0x80, Value::Number(number)) = (field, value) else { return None };
        let mut bytes = [field as u8, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        bytes[2..].copy_from_slice(&number.to_le_bytes());
        Some(bytes)
    }
}

impl<'a> Iterator for PackedValues<'a> {
    type Item = (FieldId, Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if let Some((&[field @ ..0x80, 0, ref number @ ..], rest)) = self.0.split_first_chunk::<10>() {
            self.0 = rest;
            return Some((field.into(), Value::Number(f64::from_le_bytes(*number))));
        }
        if self.0.is_empty() { None } else { self.decode() }
    }
}

impl<'a> PackedValues<'a> {
    fn decode(&mut self) -> Option<(FieldId, Value<'a>)> {
        let (pair, rest) = postcard::take_from_bytes(self.0).ok()?;
        self.0 = rest;
        Some(pair)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcut_is_postcard() {
        let pair = (127, Value::Number(-60.1));
        let bytes = PackedValues::shortcut(pair.0, pair.1).unwrap();
        assert_eq!(postcard::to_slice(&pair, &mut [0; 16]).unwrap(), bytes);
        assert!(PackedValues(&bytes).eq([pair]));
    }
}
