//! Durations, sizes, numbers and times, as people write and read them.

use std::fmt::{self, Display};

use edgecep_core::program::MAX_DURATION;
use edgecep_core::{Micros, SECOND, Timestamp, Value};

pub const MILLISECOND: Micros = 1000;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;

const TIME_UNITS: [(&str, Micros); 5] = [("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", MILLISECOND)];
const SIZE_UNITS: [(&str, u64); 7] = [
    ("b", 1),
    ("kb", 1000),
    ("kib", 1 << 10),
    ("mb", 1_000_000),
    ("mib", 1 << 20),
    ("gb", 1_000_000_000),
    ("gib", 1 << 30),
];

/// Splits `1.5h30m` into 1.5, `h` and `30m`.
fn split_quantity(text: &str) -> Option<(f64, &str, &str)> {
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
    Some((number.parse().ok()?, unit, rest.trim_start()))
}

/// Reads `500ms`, `1.5s` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Micros, String> {
    let (mut rest, mut total) = (text.trim(), 0.0);
    loop {
        let part = split_quantity(rest).and_then(|(number, unit, after)| {
            Some((number * TIME_UNITS.iter().find(|(name, _)| *name == unit)?.1 as f64, after))
        });
        let (length, after) =
            part.ok_or_else(|| format!("`{text}` is not a duration such as 500ms, 2s, 5m, 1h or 1d"))?;
        (total, rest) = (total + length, after);
        if total > MAX_DURATION as f64 {
            return Err(format!("`{text}` is longer than the limit of ten years"));
        } else if rest.is_empty() {
            return Ok(total.round() as Micros);
        }
    }
}

pub fn parse_positive_duration(text: &str) -> Result<Micros, String> {
    Some(parse_duration(text)?).filter(|&length| length > 0).ok_or_else(|| "it must be longer than 0s".into())
}

/// Reads `64MiB` or `500kB`.
pub fn parse_size(text: &str) -> Option<u64> {
    let (number, unit, "") = split_quantity(text.trim())? else { return None };
    Some((number * SIZE_UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?.1 as f64) as u64)
}

/// A duration as `1.8s` or `1h30m`.
pub struct Length(pub Micros);

impl Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.max(0);
        if (1..SECOND).contains(&rest) {
            return write!(f, "{}ms", Rounded(rest as f64 / MILLISECOND as f64));
        }
        for (name, unit) in &TIME_UNITS[..3] {
            if rest >= *unit {
                write!(f, "{}{name}", rest / unit)?;
                rest %= unit;
            }
        }
        if rest >= MILLISECOND || self.0 <= 0 { write!(f, "{}s", (rest / MILLISECOND) as f64 / 1000.0) } else { Ok(()) }
    }
}

/// A number of bytes as `1.5 MiB`.
pub struct Size(pub u64);

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..1024 => write!(f, "{} B", self.0),
            1024..1_048_576 => write!(f, "{:.1} KiB", self.0 as f64 / 1024.0),
            _ => write!(f, "{:.1} MiB", self.0 as f64 / 1_048_576.0),
        }
    }
}

/// A computed number without its rounding noise: 23.5, not 23.499999999999996.
pub struct Rounded(pub f64);

impl Display for Rounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = (3.0 - libm::log10(self.0.abs()).floor()).clamp(3.0, 12.0) as i32;
        let scale = 10f64.powi(decimals);
        (if self.0.abs() < 1e12 { (self.0 * scale).round() / scale + 0.0 } else { self.0 }).fmt(f)
    }
}

/// A computed number, which may be one of seconds.
pub struct Amount {
    pub value: f64,
    pub is_time: bool,
}

impl Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_time && self.value >= 0.0 {
            Length((self.value * 1000.0).round().min(1e15) as Micros * MILLISECOND).fmt(f)
        } else {
            Rounded(self.value).fmt(f)
        }
    }
}

/// A value as it reads in a sentence.
pub struct Plain<'a>(pub Value<'a>);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Number(number) if number.abs() >= 1e16 || (number != 0.0 && number.abs() < 1e-7) => {
                write!(f, "{number:e}")
            }
            Value::Number(number) => number.fmt(f),
            Value::Bool(flag) => flag.fmt(f),
            Value::Text(text) | Value::Spelled(text, _) => f.write_str(text),
            Value::Cut(start, _) => write!(f, "{start}…"),
            Value::Unset => f.write_str("?"),
        }
    }
}

/// Text from outside, made safe for a log or a terminal: control characters are spelt out.
pub struct Printable<'a>(pub &'a str);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.contains(char::is_control) {
            return f.pad(self.0);
        }
        let spelt = self.0.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() });
        f.pad(&spelt.collect::<String>())
    }
}

/// The start of some text from outside, for a message about it.
pub fn excerpt(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(80)];
    format!("{}{}", Printable(start), if start.len() < text.len() { "…" } else { "" })
}

/// `3 readings`, or `1 reading`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn calendar_time(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(time.0).unwrap_or(if time.0 < 0 {
        jiff::Timestamp::MIN
    } else {
        jiff::Timestamp::MAX
    })
}

/// A time in RFC 3339, in UTC, to the millisecond.
pub struct Rfc3339(pub Timestamp);

impl Display for Rfc3339 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", calendar_time(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_back_as_written() {
        for text in ["0s", "500ms", "1.8s", "5m", "1h30m", "2d3h4m5.5s"] {
            assert_eq!(Length(parse_duration(text).unwrap()).to_string(), text);
        }
        for text in ["", "5", "5 minutes", "-1s", "4000d", "s"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn computed_numbers_lose_their_noise() {
        let shown = [32.2 - 12.2, 28477.9 - 28477.6, 0.000_012_345_6, -0.0].map(|number| Rounded(number).to_string());
        assert_eq!(shown, ["20", "0.3", "0.00001235", "0"]);
    }
}
