//! A rule's copy of a reading: one word for its time, then a cell for each field.
//!
//! A cell is one word for a number. A text cell adds a word for the length, then the bytes. Zeroed
//! memory is a row with every value missing.

use crate::program::Cell;
use crate::{Timestamp, Value};

/// Numbers are stored XORed with this NaN, which frees the smallest words to serve as tags.
const NAN_BITS: u64 = 0x7ff8 << 48;
const MISSING: u64 = 0;
const FALSE: u64 = 1;
const TRUE: u64 = 2;
const NO_NUMBER: u64 = 3;

/// Why a value does not go into its cell.
pub(crate) enum Misfit {
    TextTooLong,
    NotANumber,
}

/// A row, and whatever follows it in memory.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a>(pub &'a [u64]);

impl<'a> Row<'a> {
    pub fn label(self) -> Timestamp {
        Timestamp(self.0[0] as i64)
    }

    #[inline]
    pub fn has(self, cell: Cell) -> bool {
        self.0[cell.start()] != MISSING
    }

    /// NaN if there is none.
    #[inline]
    pub fn number(self, cell: Cell) -> f64 {
        match self.0[cell.start()] {
            FALSE => 0.0,
            TRUE => 1.0,
            word => f64::from_bits(word ^ NAN_BITS),
        }
    }

    pub fn text(self, cell: Cell) -> Option<&'a [u8]> {
        if !cell.holds_text() || !self.has(cell) {
            return None;
        }
        let length = self.0[cell.start() + 1].checked_sub(1)?;
        bytemuck::cast_slice(&self.0[cell.start() + 2..cell.end()]).get(..length as usize)
    }

    /// Whether both rows have the same value in a cell, by the rule of `==`.
    pub fn same(self, other: Row<'_>, cell: Cell) -> bool {
        match (self.text(cell), other.text(cell)) {
            (Some(a), Some(b)) => a == b,
            _ => self.number(cell) == other.number(cell),
        }
    }

    pub fn value(self, cell: Cell) -> Option<Value<'a>> {
        let text = self.text(cell).and_then(|bytes| core::str::from_utf8(bytes).ok());
        match (self.0[cell.start()], text) {
            (MISSING, _) => None,
            (FALSE, _) => Some(Value::Bool(false)),
            (TRUE, _) => Some(Value::Bool(true)),
            (NO_NUMBER, text) => text.map(Value::Text),
            (_, Some(text)) => Some(Value::Spelled(text, self.number(cell))),
            (_, None) => Some(Value::Number(self.number(cell))),
        }
    }
}

/// What a cell holds for a finite number.
#[inline]
pub(crate) fn number_word(number: f64) -> u64 {
    number.to_bits() ^ NAN_BITS
}

#[inline]
pub(crate) fn clear(row: &mut [u64], cell: Cell) {
    row[cell.start()] = MISSING;
}

#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn store(row: &mut [u64], cell: Cell, value: Value<'_>, text_bytes: usize) -> Result<(), Misfit> {
    let word = match value {
        Value::Number(number) | Value::Spelled(_, number) if number.is_finite() => number_word(number),
        Value::Bool(flag) => FALSE + u64::from(flag),
        Value::Text(_) if cell.holds_text() => NO_NUMBER,
        Value::Unset => NO_NUMBER,
        _ => return Err(Misfit::NotANumber),
    };
    if cell.holds_text() {
        store_text(&mut row[cell.start() + 1..cell.end()], value.text(), text_bytes)?;
    }
    row[cell.start()] = word;
    Ok(())
}

fn store_text(words: &mut [u64], text: Option<&str>, text_bytes: usize) -> Result<(), Misfit> {
    if let Some(text) = text {
        let room = bytemuck::cast_slice_mut::<u64, u8>(&mut words[1..]).get_mut(..text.len());
        room.filter(|_| text.len() <= text_bytes).ok_or(Misfit::TextTooLong)?.copy_from_slice(text.as_bytes());
    }
    words[0] = text.map_or(0, |text| text.len() as u64 + 1);
    Ok(())
}

#[inline]
pub(crate) fn copy_cell(cell: Cell, from: Row<'_>, to: &mut [u64]) {
    to[cell.start()] = from.0[cell.start()];
    if cell.holds_text() {
        to[cell.start()..cell.end()].copy_from_slice(&from.0[cell.start()..cell.end()]);
    }
}
