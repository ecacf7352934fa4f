//! What text stands for, in a payload, a table or a configuration alike.

use edgecep_core::{Value, is_identifier};

pub const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const NO_VALUE: [&str; 7] = ["null", "nan", "-nan", "unavailable", "inf", "-inf", "infinity"];
const SWITCHES: [(&str, f64); 4] = [("on", 1.0), ("off", 0.0), ("yes", 1.0), ("no", 0.0)];

/// In any letter case.
pub fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// The value that some text stands for, if any.
#[inline(always)]
pub fn classify(text: &str) -> Option<Value<'_>> {
    let trimmed = text.trim_ascii();
    if matches!(trimmed.as_bytes().first()?, b'0'..=b'9' | b'-' | b'+' | b'.')
        && let Ok(number) = fast_float2::parse::<f64, _>(trimmed)
    {
        return match (number.is_finite(), is_identifier(trimmed.as_bytes())) {
            (true, false) => Some(Value::Number(number)),
            (true, true) => Some(Value::Spelled(trimmed, number)),
            (false, _) if trimmed.ends_with(|c: char| c.is_ascii_digit()) => Some(Value::Text(trimmed)),
            (false, _) => None,
        };
    }
    classify_word(text, trimmed)
}

/// The same, but a number keeps its spelling.
pub fn classify_spelt(text: &str) -> Option<Value<'_>> {
    classify(text)
        .map(|value| if let Value::Number(number) = value { Value::Spelled(text.trim_ascii(), number) } else { value })
}

fn classify_word<'a>(text: &'a str, trimmed: &'a str) -> Option<Value<'a>> {
    if is_one_of(trimmed, &["true", "false"]) {
        return Some(Value::Bool(trimmed.eq_ignore_ascii_case("true")));
    }
    let switch = SWITCHES.iter().find(|(word, _)| word.eq_ignore_ascii_case(trimmed));
    (!is_one_of(trimmed, &NO_VALUE))
        .then(|| switch.map_or(Value::Text(text), |&(_, number)| Value::Spelled(trimmed, number)))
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
}
