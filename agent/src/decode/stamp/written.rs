//! A date and time that is spelt out, in any of the usual ways.

use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::config::input::DateOrder;
use crate::words::WEEKDAYS;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// The parts of a date and time.
#[derive(Default)]
pub struct Written {
    /// The date's numbers, each with its count of digits.
    numbers: heapless::Vec<(i32, usize), 3>,
    month: Option<i32>,
    /// Dates with dots are day-first wherever they are used.
    dotted: bool,
    clock: Option<[i32; 4]>,
    pub offset: Option<Offset>,
}

fn take<'a>(rest: &mut &'a str, wanted: fn(&u8) -> bool) -> &'a str {
    let (run, after) = rest.split_at(rest.bytes().take_while(wanted).count());
    *rest = after;
    run
}

fn eat(rest: &mut &str, marks: &[char]) -> bool {
    rest.strip_prefix(marks).map(|after| *rest = after).is_some()
}

impl Written {
    pub fn parse(mut rest: &str) -> Option<Written> {
        let mut written = Written::default();
        while let Some(first) = rest.chars().next() {
            match first {
                '0'..='9' => written.number(&mut rest)?,
                'a'..='z' | 'A'..='Z' => written.word(take(&mut rest, u8::is_ascii_alphabetic))?,
                '+' | '-'
                    if written.clock.is_some() && written.numbers.len() + usize::from(written.month.is_some()) == 3 =>
                {
                    written.zone(&mut rest)?
                }
                ' ' | '-' | '/' | '.' | ',' | '_' | '\u{a0}' | '\u{202f}' => {
                    written.dotted |= first == '.' && written.numbers.len() == 1;
                    rest = &rest[first.len_utf8()..];
                }
                _ => return None,
            }
        }
        Some(written)
    }

    fn number(&mut self, rest: &mut &str) -> Option<()> {
        let digits = take(rest, u8::is_ascii_digit);
        let part = |range: std::ops::Range<usize>| digits.get(range)?.parse::<i32>().ok();
        if self.numbers.is_empty() && matches!(digits.len(), 8 | 14) {
            self.numbers.extend([(part(0..4)?, 4), (part(4..6)?, 2), (part(6..8)?, 2)]);
            self.clock = part(8..10).and_then(|hour| Some([hour, part(10..12)?, part(12..14)?, 0]));
        } else if self.clock.is_none() && (rest.starts_with(':') || (self.numbers.is_full() && digits.len() == 6)) {
            let mut clock = if digits.len() == 6 {
                [part(0..2)?, part(2..4)?, part(4..6)?, 0]
            } else {
                [digits.parse().ok()?, 0, 0, 0]
            };
            for place in &mut clock[1..3] {
                if eat(rest, &[':']) {
                    *place = take(rest, u8::is_ascii_digit).parse().ok()?;
                }
            }
            if rest.as_bytes().get(1).is_some_and(u8::is_ascii_digit) && eat(rest, &['.', ',']) {
                let fraction = take(rest, u8::is_ascii_digit);
                let kept = &fraction[..fraction.len().min(9)];
                clock[3] = kept.parse::<i32>().ok()? * 10i32.pow(9 - kept.len() as u32);
            }
            self.clock = Some(clock);
        } else {
            self.numbers.push((digits.parse().ok()?, digits.len())).ok()?;
        }
        Some(())
    }

    fn word(&mut self, word: &str) -> Option<()> {
        let is = |known: &str| word.eq_ignore_ascii_case(known);
        let begins = |name: &&str| word.len() >= 3 && name.get(..word.len()).is_some_and(is);
        if ["z", "utc", "gmt"].into_iter().any(is) {
            self.offset = Some(Offset::UTC);
        } else if is("am") || is("pm") {
            let hour = &mut self.clock.as_mut().filter(|clock| clock[0] <= 12)?[0];
            *hour = *hour % 12 + if is("pm") { 12 } else { 0 };
        } else if let Some(month) = MONTHS.iter().position(begins) {
            self.month = Some(month as i32 + 1);
        } else if !["t", "at", "st", "nd", "rd", "th"].into_iter().any(is) && !WEEKDAYS.iter().any(begins) {
            return None;
        }
        Some(())
    }

    fn zone(&mut self, rest: &mut &str) -> Option<()> {
        let sign = if rest.starts_with('-') { -1 } else { 1 };
        eat(rest, &['+', '-']);
        let digits = take(rest, u8::is_ascii_digit);
        let (hours, minutes) = if eat(rest, &[':']) {
            (digits, take(rest, u8::is_ascii_digit))
        } else {
            digits.split_at(digits.len().min(2))
        };
        let minutes = if minutes.is_empty() { 0 } else { minutes.parse::<u8>().ok()? };
        self.offset = Some(
            Offset::from_seconds(sign * (i32::from(hours.parse::<u8>().ok()?) * 3600 + i32::from(minutes) * 60))
                .ok()?,
        );
        Some(())
    }

    pub fn in_order(&self, order: DateOrder) -> Option<DateTime> {
        let ((year, year_digits), month, day) = match (&self.numbers[..], self.month) {
            (&[year @ (_, 4), (day, _)] | &[(day, _), year], Some(month)) => (year, month, day),
            (&[year @ (_, 4), (month, _), (day, _)], None) => (year, month, day),
            (&[(day, _), (month, _), year], None) if self.dotted || order == DateOrder::DayFirst => (year, month, day),
            (&[(month, _), (day, _), year], None) => (year, month, day),
            _ => return None,
        };
        let year = match year_digits {
            2 => year + if year < 70 { 2000 } else { 1900 },
            4 => year,
            _ => return None,
        };
        let [hour, minute, second, nanosecond] = self.clock.unwrap_or_default();
        let small = |part: i32| i8::try_from(part).ok();
        DateTime::new(
            year as i16,
            small(month)?,
            small(day)?,
            small(hour)?,
            small(minute)?,
            small(if second == 60 { 59 } else { second })?,
            nanosecond,
        )
        .ok()
    }
}
