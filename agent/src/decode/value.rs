//! What a payload's values mean.

use std::fmt::Write;

use edgecep_core::Value;

use crate::compile::Words;
use crate::config::input::Cleaning;
use crate::words::{classify, classify_spelt, is_one_of};

/// A value as its format gives it.
#[derive(Clone, Copy, Debug)]
pub enum Raw<'a> {
    /// Text, or what may be text or a number, as a table's cell may.
    Text(&'a str),
    /// A number that is still spelt out.
    Numeral(&'a str),
    Number(f64),
    Bool(bool),
    Null,
}

/// Room for the longest number that is written without an exponent.
pub type Spelling = heapless::String<330>;

/// Devices send these for a failed read, but they are also the names of real states.
const PERHAPS_NO_VALUE: [&str; 4] = ["none", "unknown", "n/a", "-"];

impl<'a> Raw<'a> {
    #[inline(always)]
    pub fn value(self, words: Words) -> Option<Value<'a>> {
        match self {
            Raw::Text(text) if words >= Words::Spelt => classify_spelt(text),
            Raw::Text(text) | Raw::Numeral(text) => match classify(text)? {
                Value::Text(text) if words < Words::Compared && is_one_of(text.trim(), &PERHAPS_NO_VALUE) => None,
                value => Some(value),
            },
            Raw::Number(number) => number.is_finite().then_some(Value::Number(number)),
            Raw::Bool(flag) => Some(Value::Bool(flag)),
            Raw::Null => None,
        }
    }

    /// The value as it was written, for a key or a name.
    #[inline]
    pub fn spelling<'s>(self, scratch: &'s mut Spelling) -> Option<&'s str>
    where
        'a: 's,
    {
        match self {
            Raw::Text(text) | Raw::Numeral(text) => Some(text).filter(|text| !text.is_empty()),
            Raw::Number(number) => write!(scratch, "{number}").ok().map(|()| scratch.as_str()),
            Raw::Bool(flag) => Some(if flag { "true" } else { "false" }),
            Raw::Null => None,
        }
    }
}

impl Cleaning {
    pub fn apply<'a>(&self, value: Value<'a>) -> Option<Value<'a>> {
        if value.text().is_some_and(|text| self.ignored_words.iter().any(|word| word.eq_ignore_ascii_case(text.trim())))
        {
            return None;
        }
        let Some(raw) = value.number() else { return self.valid.is_none().then_some(value) };
        let is_scaled = (self.scale, self.offset) != (1.0, 0.0);
        let number = if is_scaled { decimal_sum(raw * self.scale, self.offset) } else { raw };
        let is_ignored = self.ignored_numbers.iter().any(|&ignored| ignored == raw || ignored == number);
        let is_valid = number.is_finite() && self.valid.is_none_or(|(least, most)| (least..=most).contains(&number));
        (is_valid && !is_ignored).then_some(if is_scaled { Value::Number(number) } else { value })
    }
}

/// A sum, rounded to the 15 digits that its terms can have: 634 tenths are 63.4 and not a hair more.
pub fn decimal_sum(a: f64, b: f64) -> f64 {
    let decimals = 14.0 - libm::log10(a.abs().max(b.abs())).floor();
    let unit = 10f64.powi(decimals as i32);
    if (0.0..=22.0).contains(&decimals) { ((a + b) * unit).round() / unit } else { a + b }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scaling_lands_on_the_written_decimal() {
        let tenths_of_kelvin = Cleaning { scale: 0.1, offset: -273.15, ..Cleaning::NONE };
        for (raw, celsius) in [(2981.0, 24.95), (2732.0, 0.05), (0.0, -273.15)] {
            assert_eq!(tenths_of_kelvin.apply(Value::Number(raw)), Some(Value::Number(celsius)));
        }
    }
}
