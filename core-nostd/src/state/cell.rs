//! One value in memory: a word for its number, and if it can hold text, a word for the length and then the bytes.

use crate::Value;

/// Numbers are stored XORed with this NaN, which frees the smallest words to serve as tags.
const NAN_BITS: u64 = 0x7ff8 << 48;
const MISSING: u64 = 0;
const FALSE: u64 = 1;
const TRUE: u64 = 2;
const NO_NUMBER: u64 = 3;

/// Why a value does not go into its cell.
#[derive(Clone, Copy)]
pub(crate) enum Misfit {
    TextTooLong,
    NotANumber,
}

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

    pub fn text(self) -> Option<&'a [u8]> {
        let [(1..), length, bytes @ ..] = self.0 else { return None };
        bytemuck::cast_slice(bytes).get(..length.checked_sub(1)? as usize)
    }

    /// Whether both have the same value, by the rule of `==`.
    pub fn is_same(self, other: Cell<'_>) -> bool {
        match (self.text(), other.text()) {
            (Some(a), Some(b)) => a == b,
            _ => self.number() == other.number(),
        }
    }

    pub fn value(self) -> Option<Value<'a>> {
        let text = self.text().and_then(|bytes| core::str::from_utf8(bytes).ok());
        match (self.0[0], text) {
            (MISSING, _) => None,
            (FALSE, _) => Some(Value::Bool(false)),
            (TRUE, _) => Some(Value::Bool(true)),
            (NO_NUMBER, text) => text.map(Value::Text),
            (_, Some(text)) => Some(Value::Spelled(text, self.number())),
            (_, None) => Some(Value::Number(self.number())),
        }
    }

    /// A value that does not fit leaves the cell as it was.
    #[inline]
    pub fn store(words: &mut [u64], value: Value<'_>, text_bytes: u16) -> Result<(), Misfit> {
        let word = match value {
            Value::Number(number) | Value::Spelled(_, number) if number.is_finite() => number.to_bits() ^ NAN_BITS,
            Value::Bool(flag) => FALSE + u64::from(flag),
            Value::Text(_) if words.len() > 1 => NO_NUMBER,
            _ => return Err(Misfit::NotANumber),
        };
        if let [_, length, bytes @ ..] = words {
            *length = value.text().map_or(Ok(0), |text| store_text(bytes, text, text_bytes))?;
        }
        words[0] = word;
        Ok(())
    }
}

/// Returns one more than its length.
fn store_text(words: &mut [u64], text: &str, text_bytes: u16) -> Result<u64, Misfit> {
    let room = bytemuck::cast_slice_mut::<u64, u8>(words).get_mut(..text.len());
    room.filter(|_| text.len() <= text_bytes.into()).ok_or(Misfit::TextTooLong)?.copy_from_slice(text.as_bytes());
    Ok(text.len() as u64 + 1)
}
