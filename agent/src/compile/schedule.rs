//! Weekly opening hours, as `during` takes them, and time zones as the core does.

use edgecep_core::program::{Period, ZoneOffset};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::words::WEEKDAYS;

const DAY_MINUTES: i64 = 24 * 60;
/// The year 2200, in minutes. A zone's changes of offset are listed from 1970 until then.
const LAST_MINUTE: i32 = 120_968_640;

/// Reads periods such as `Mon-Fri 07:00-22:00; Sat,Sun 09:00-12:00, 14:00-18:00`.
pub fn periods(text: &str) -> Result<Vec<Period>, String> {
    let text = text.replace('–', "-").replace(" -", "-").replace("- ", "-");
    let mut periods = Vec::new();
    let (mut days, mut hours) = (Vec::new(), Vec::new());
    let mut close = |days: &mut Vec<i64>, hours: &mut Vec<(i64, i64)>| {
        let days = if days.is_empty() { (0..7).collect() } else { std::mem::take(days) };
        let hours = if hours.is_empty() { vec![(0, DAY_MINUTES)] } else { std::mem::take(hours) };
        periods.extend(days.iter().flat_map(|day| {
            hours.iter().map(move |&(start, length)| Period {
                start: (day * DAY_MINUTES + start) as u16,
                length: length as u16,
            })
        }));
    };
    for part in text.split(';').filter(|part| !part.trim().is_empty()) {
        for word in part.split([' ', ',']).filter(|word| !word.is_empty()) {
            if word.starts_with(|c: char| c.is_ascii_digit()) {
                hours.push(
                    read_hours(word).ok_or_else(|| format!("`{word}` is not a range of times such as 07:00-22:00"))?,
                );
                continue;
            } else if !hours.is_empty() {
                close(&mut days, &mut hours);
            }
            days.extend(
                read_days(word).ok_or_else(|| format!("`{word}` is not a day or a range of days such as Mon-Sat"))?,
            );
        }
        close(&mut days, &mut hours);
    }
    if periods.is_empty() {
        Err("expected days, times or both, such as 'Mon-Sat 07:00-22:00'".into())
    } else {
        Ok(periods)
    }
}

pub fn offsets(zone: &TimeZone) -> impl Iterator<Item = ZoneOffset> {
    let first = ZoneOffset { from_minute: 0, seconds: zone.to_offset(Timestamp::UNIX_EPOCH).seconds() };
    let changes = zone.following(Timestamp::UNIX_EPOCH).map(|change| ZoneOffset {
        from_minute: (change.timestamp().as_second() / 60) as i32,
        seconds: change.offset().seconds(),
    });
    std::iter::once(first).chain(changes).take_while(|offset| offset.from_minute < LAST_MINUTE)
}

/// A range that ends at or before its start runs past midnight.
fn read_hours(word: &str) -> Option<(i64, i64)> {
    let minute = |time: &str| {
        let (hour, minute) = time.split_once(':')?;
        let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
        Some(i64::from(hour) * 60 + i64::from(minute)).filter(|&total| minute < 60 && total <= DAY_MINUTES)
    };
    let (start, end) = word.split_once('-')?;
    let (start, end) = (minute(start)?, minute(end)?);
    Some((start, (end - start - 1).rem_euclid(DAY_MINUTES) + 1))
}

fn read_days(word: &str) -> Option<impl Iterator<Item = i64>> {
    let day = |name: &str| {
        (0..)
            .zip(WEEKDAYS)
            .find(|(_, day)| name.len() >= 2 && day.starts_with(&name.to_lowercase()))
            .map(|(index, _)| index)
    };
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    let (first, last): (i64, i64) = (day(first)?, day(last)?);
    Some((0..=(last - first).rem_euclid(7)).map(move |offset| (first + offset) % 7))
}

#[cfg(test)]
mod tests {
    use edgecep_core::program::{Calendar, Program};

    use super::*;
    use crate::compile::span_from;

    fn at(schedule: &str, time: &str) -> (bool, String) {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let (periods, zone_offsets) = (&periods(schedule).unwrap(), &offsets(&zone).collect::<Vec<_>>());
        let calendar = Calendar { periods: span_from(0, periods), zone: span_from(0, zone_offsets), when_unsure: true };
        let time = edgecep_core::Timestamp(time.parse::<Timestamp>().unwrap().as_microsecond());
        let (is_within, next) = calendar.at(&Program { periods, zone_offsets, ..Program::EMPTY }, time);
        (is_within, crate::units::calendar_time(next).to_string())
    }

    #[test]
    fn edges_follow_the_clock_on_the_wall() {
        assert_eq!(at("Mon-Sat 07:00-22:00", "2025-03-29T20:59:30Z"), (true, "2025-03-29T21:00:00Z".into()));
        assert_eq!(at("Mon-Sat 07:00-22:00", "2025-03-29T21:00:00Z"), (false, "2025-03-30T01:00:00Z".into()));
        assert_eq!(at("Mon-Sat 07:00-22:00", "2025-03-30T01:00:00Z"), (false, "2025-03-31T05:00:00Z".into()));
        // 02:30 never comes on this day: the period begins when the clock jumps into it.
        assert_eq!(at("02:30-04:00", "2025-03-30T01:00:00Z"), (true, "2025-03-30T02:00:00Z".into()));
    }

    #[test]
    fn a_night_belongs_to_the_day_on_which_it_begins() {
        assert!(at("Sun 22:00-06:00", "2025-01-06T04:00:00Z").0);
        assert!(!at("Mon 22:00-06:00; Sat,Sun", "2025-01-06T04:00:00Z").0);
        assert!(at("fri-mon", "2025-01-06T04:00:00Z").0);
    }
}
