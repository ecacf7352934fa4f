//! Text of any length in fixed room, and when two spellings are the same value.

use core::fmt::Write;

use crate::{Value, glob};

/// A digest leaves room in its word for a length.
pub(crate) const DIGEST_BITS: u32 = 48;

/// FNV-1a. It is never 0.
fn digest(bytes: &[u8]) -> u64 {
    let hash = bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    (hash ^ hash >> DIGEST_BITS) & ((1 << DIGEST_BITS) - 1) | 1
}

/// Whether digits are a name and not an amount: they begin with 0, as `007`, or are more than a number holds.
pub fn is_identifier(digits: &[u8]) -> bool {
    matches!(digits, [b'0', _, ..] | [_, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, ..]) && !digits.contains(&b'.')
}

impl<'a> Value<'a> {
    /// The same value with at most so many bytes of text. A number loses its spelling, and other text is [`Value::Cut`].
    #[inline]
    pub fn cut_to(self, bytes: usize) -> Value<'a> {
        let start = |text: &'a str| &text[..text.floor_char_boundary(bytes)];
        match self {
            Value::Text(text) if text.len() > bytes => Value::Cut(start(text), digest(text.as_bytes())),
            Value::Cut(text, digest) => Value::Cut(start(text), digest),
            Value::Spelled(text, number) if text.len() > bytes => Value::Number(number),
            other => other,
        }
    }

    /// Whether it fits a glob. A whole number does so by its digits.
    pub(crate) fn is_like(self, pattern: &str) -> bool {
        let mut digits = heapless::String::<20>::new();
        match self {
            Value::Number(number) if number as i64 as f64 == number => {
                write!(digits, "{}", number as i64).is_ok() && glob::matches(pattern, &digits)
            }
            Value::Bool(flag) => glob::matches(pattern, if flag { "true" } else { "false" }),
            _ => self.text().is_some_and(|text| glob::matches(pattern, text)),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub bytes: &'a [u8],
    /// That of the whole, if `bytes` is only its start. Otherwise 0.
    pub digest: u64,
}

impl<'a> Text<'a> {
    #[inline]
    pub fn equals(self, other: Text<'_>) -> bool {
        match (self.digest, other.digest) {
            (0, 0) => self.bytes == other.bytes,
            (0, cut) => digest(self.bytes) == cut,
            (cut, 0) => digest(other.bytes) == cut,
            (own, other) => own == other,
        }
    }

    /// Whether it is only one of the ways to write a number, if it is a number at all.
    pub fn is_amount(self) -> bool {
        matches!(self.bytes, [b'0'..=b'9' | b'-' | b'+' | b'.', ..]) && !is_identifier(self.bytes)
    }

    /// The bits of a whole number, which may have more of them than an `f64`.
    pub fn word(self) -> Option<u64> {
        let digits = core::str::from_utf8(self.bytes).ok()?;
        digits.parse().ok().or_else(|| Some(digits.parse::<i64>().ok()? as u64))
    }

    pub fn value(self) -> Option<Value<'a>> {
        let text = core::str::from_utf8(self.bytes).ok()?;
        Some(if self.digest == 0 { Value::Text(text) } else { Value::Cut(text, self.digest) })
    }
}
