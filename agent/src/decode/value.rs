//! What a payload's values mean.

use std::fmt::Write;

use edgecep_core::Value;

use crate::config::input::Cleaning;

/// A value as its format gives it.
#[derive(Clone, Copy, Debug)]
pub enum Raw<'a> {
    /// Text, or a number that is still spelt out.
    Text(&'a str),
    Number(f64),
    Bool(bool),
    Null,
}

/// Room for the longest number that is written without an exponent.
pub type Spelling = heapless::String<330>;

const NO_VALUE: [&str; 7] = ["null", "nan", "-nan", "unavailable", "inf", "-inf", "infinity"];
/// Devices send these for a failed read, but they are also the names of real states.
const PERHAPS_NO_VALUE: [&str; 4] = ["none", "unknown", "n/a", "-"];
const SWITCHES: [(&str, f64); 4] = [("on", 1.0), ("off", 0.0), ("yes", 1.0), ("no", 0.0)];

fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// The value that some text stands for, if any.
#[inline(always)]
pub fn classify(text: &str) -> Option<Value<'_>> {
    let trimmed = text.trim_ascii();
    if matches!(trimmed.as_bytes().first()?, b'0'..=b'9' | b'-' | b'+' | b'.')
        && let Ok(number) = fast_float2::parse::<f64, _>(trimmed)
    {
        // An id such as 007, or one of more digits than a number holds, keeps its spelling.
        let is_id = (trimmed.len() > 15 || (trimmed.len() > 1 && trimmed.starts_with('0'))) && !trimmed.contains('.');
        return match (number.is_finite(), is_id) {
            (true, false) => Some(Value::Number(number)),
            (true, true) => Some(Value::Spelled(trimmed, number)),
            (false, _) if trimmed.ends_with(|c: char| c.is_ascii_digit()) => Some(Value::Text(trimmed)),
            (false, _) => None,
        };
    }
    classify_word(text, trimmed)
}

#[inline(never)]
fn classify_word<'a>(text: &'a str, trimmed: &'a str) -> Option<Value<'a>> {
    if is_one_of(trimmed, &["true", "false"]) {
        return Some(Value::Bool(trimmed.eq_ignore_ascii_case("true")));
    }
    let switch = SWITCHES.iter().find(|(word, _)| word.eq_ignore_ascii_case(trimmed));
    (!is_one_of(trimmed, &NO_VALUE))
        .then(|| switch.map_or(Value::Text(text), |&(_, number)| Value::Spelled(trimmed, number)))
}

impl<'a> Raw<'a> {
    /// `as_text` says that a rule compares the field with words.
    #[inline(always)]
    pub fn value(self, as_text: bool) -> Option<Value<'a>> {
        match self {
            Raw::Text(text) => match classify(text)? {
                Value::Text(text) if !as_text && is_one_of(text.trim(), &PERHAPS_NO_VALUE) => None,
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
            Raw::Text(text) => Some(text).filter(|text| !text.is_empty()),
            Raw::Number(number) => write!(scratch, "{number}").ok().map(|()| scratch.as_str()),
            Raw::Bool(flag) => Some(if flag { "true" } else { "false" }),
            Raw::Null => None,
        }
    }
}

impl Cleaning {
    #[inline(never)]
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
    fn text_is_read_for_what_it_stands_for() {
        assert_eq!(classify(" 62.50 "), Some(Value::Number(62.5)));
        assert_eq!(classify("007"), Some(Value::Spelled("007", 7.0)));
        assert_eq!(classify("12345678901234567891").and_then(Value::text), Some("12345678901234567891"));
        assert_eq!(classify("ON"), Some(Value::Spelled("ON", 1.0)));
        assert_eq!(classify("True"), Some(Value::Bool(true)));
        assert!(["", "NaN", "-inf", "unavailable", "null"].iter().all(|word| classify(word).is_none()));
    }

    #[test]
    fn scaling_lands_on_the_written_decimal() {
        let tenths_of_kelvin = Cleaning { scale: 0.1, offset: -273.15, ..Cleaning::NONE };
        for (raw, celsius) in [(2981.0, 24.95), (2732.0, 0.05), (0.0, -273.15)] {
            assert_eq!(tenths_of_kelvin.apply(Value::Number(raw)), Some(Value::Number(celsius)));
        }
    }
}
