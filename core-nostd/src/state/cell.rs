//! One value in memory: a word for its number, and if it can hold text, a word for the length and digest, and the bytes.

use crate::Value;
use crate::text::{DIGEST_BITS, Text};

/// Numbers are stored XORed with this NaN, which frees the smallest words to serve as tags.
const NAN_BITS: u64 = 0x7ff8 << 48;
const MISSING: u64 = 0;
const FALSE: u64 = 1;
const TRUE: u64 = 2;
const NO_NUMBER: u64 = 3;

const LENGTH_BITS: u32 = 64 - DIGEST_BITS;

/// A value does not go into its cell.
#[derive(Clone, Copy)]
pub(crate) struct NotANumber;

/// The words of a cell. Zeroed, it has no value.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a>(pub &'a [u64]);

impl<'a> Cell<'a> {
    pub const MISSING: Cell<'static> = Cell(&[MISSING]);

    pub fn words(holds_text: bool, text_bytes: u16) -> u32 {
        if holds_text { 2 + u32::from(text_bytes.div_ceil(8)) } else { 1 }
    }

    #[inline]
    pub fn has_value(self) -> bool {
        self.0[0] != MISSING
    }

    /// NaN if there is none.
    #[inline]
    pub fn number(self) -> f64 {
        Cell::number_in(self.0[0])
    }

    /// The same, from a cell's first word.
    #[inline]
    pub fn number_in(word: u64) -> f64 {
        match word {
            FALSE => 0.0,
            TRUE => 1.0,
            word => f64::from_bits(word ^ NAN_BITS),
        }
    }

    pub fn text(self) -> Option<Text<'a>> {
        let [(1..), head, bytes @ ..] = self.0 else { return None };
        let bytes = bytemuck::cast_slice(bytes).get(..usize::from(*head as u16).checked_sub(1)?)?;
        Some(Text { bytes, digest: head >> LENGTH_BITS })
    }

    /// Whether both have the same value, by the rule of `==`.
    pub fn is_same(self, other: Cell<'_>) -> bool {
        match (self.text(), other.text()) {
            (Some(a), Some(b)) => a.equals(b) || ((a.is_amount() || b.is_amount()) && self.number() == other.number()),
            _ => self.number() == other.number(),
        }
    }

    pub fn value(self) -> Option<Value<'a>> {
        match (self.0[0], self.text().and_then(Text::value)) {
            (MISSING, _) => None,
            (FALSE, _) => Some(Value::Bool(false)),
            (TRUE, _) => Some(Value::Bool(true)),
            (NO_NUMBER, text) => text,
            (_, Some(Value::Text(text))) => Some(Value::Spelled(text, self.number())),
            _ => Some(Value::Number(self.number())),
        }
    }

    /// A value that does not fit leaves the cell as it was.
    #[inline]
    pub fn store(words: &mut [u64], value: Value<'_>, text_bytes: u16) -> Result<(), NotANumber> {
        let word = match value {
            Value::Number(number) | Value::Spelled(_, number) if number.is_finite() => number.to_bits() ^ NAN_BITS,
            Value::Bool(flag) => FALSE + u64::from(flag),
            Value::Text(_) | Value::Cut(..) if words.len() > 1 => NO_NUMBER,
            _ => return Err(NotANumber),
        };
        if let [_, head, bytes @ ..] = words {
            *head = store_text(bytes, value.cut_to(text_bytes.into()));
        }
        words[0] = word;
        Ok(())
    }
}

/// Returns any digest, above one more than the length. Without text it is 0.
fn store_text(words: &mut [u64], value: Value<'_>) -> u64 {
    let Some(text) = value.text() else { return 0 };
    bytemuck::cast_slice_mut::<u64, u8>(words)[..text.len()].copy_from_slice(text.as_bytes());
    (text.len() as u64 + 1) | if let Value::Cut(_, digest) = value { digest << LENGTH_BITS } else { 0 }
}
