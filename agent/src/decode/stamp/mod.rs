//! Time stamps as devices and spreadsheets write them.

mod written;

use edgecep_core::{Micros, Timestamp};
use jiff::tz::TimeZone;

use self::written::Written;
use crate::config::input::DateOrder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StampError {
    Unreadable,
    /// It could be day-first or month-first.
    Ambiguous,
}

#[derive(Clone, Debug)]
pub struct StampReader {
    pub zone: TimeZone,
    pub order: Option<DateOrder>,
}

/// Seconds, milliseconds, microseconds or nanoseconds since 1970, told apart by their size.
fn from_epoch(count: f64) -> Option<Timestamp> {
    let micros = match count.abs() {
        ..1e11 => count * 1e6,
        ..1e14 => count * 1e3,
        ..1e17 => count,
        _ => count / 1e3,
    };
    (micros.abs() < 2.5e17).then(|| Timestamp(micros.round() as Micros))
}

#[inline]
pub fn from_whole_epoch(count: i64) -> Timestamp {
    Timestamp(match count.unsigned_abs() {
        ..100_000_000_000 => count * 1_000_000,
        100_000_000_000..100_000_000_000_000 => count * 1000,
        100_000_000_000_000..100_000_000_000_000_000 => count,
        _ => count / 1000,
    })
}

/// Fourteen digits that begin like this would be milliseconds in the 27th century.
#[inline]
fn is_compact_date(text: &str) -> bool {
    text.len() == 14 && text.starts_with("20") && !text.contains('.')
}

/// The commonest stamp: a whole number since 1970.
#[inline]
pub fn from_digits(text: &str) -> Option<Timestamp> {
    atoi_simd::parse::<i64, false, false>(text.as_bytes()).ok().filter(|_| !is_compact_date(text)).map(from_whole_epoch)
}

impl StampReader {
    /// In the hour that a zone repeats each autumn, the reading nearer to `near` is taken.
    pub fn read(&self, text: &str, near: Timestamp) -> Result<Timestamp, StampError> {
        let text = text.trim_ascii();
        if let Some(stamp) = from_digits(text) {
            return Ok(stamp);
        } else if let (Ok(count), false) = (fast_float2::parse::<f64, _>(text), is_compact_date(text)) {
            return from_epoch(count).ok_or(StampError::Unreadable);
        }
        let written = Written::parse(text).ok_or(StampError::Unreadable)?;
        let local = match (written.in_order(DateOrder::DayFirst), written.in_order(DateOrder::MonthFirst), self.order) {
            (day_first, month_first, _) if day_first == month_first => day_first,
            (day_first, _, Some(DateOrder::DayFirst)) | (day_first, None, None) => day_first,
            (_, month_first, Some(DateOrder::MonthFirst)) | (None, month_first, None) => month_first,
            (Some(_), Some(_), None) => return Err(StampError::Ambiguous),
        };
        let local = local.ok_or(StampError::Unreadable)?;
        let readings = match written.offset {
            Some(offset) => [offset.to_timestamp(local), offset.to_timestamp(local)],
            None => match self.zone.to_ambiguous_timestamp(local) {
                twice if matches!(twice.offset(), jiff::tz::AmbiguousOffset::Fold { .. }) => {
                    [twice.earlier(), twice.later()]
                }
                once => [once.compatible(), once.compatible()],
            },
        };
        let stamps = readings.into_iter().flatten().map(|time| Timestamp(time.as_microsecond()));
        stamps.min_by_key(|stamp| stamp.0.abs_diff(near.0)).ok_or(StampError::Unreadable)
    }
}

/// The order of day and month, if this date can be read in only one.
pub fn order_shown_by(text: &str) -> Option<DateOrder> {
    let written = Written::parse(text.trim())?;
    match (written.in_order(DateOrder::DayFirst), written.in_order(DateOrder::MonthFirst)) {
        (Some(_), None) => Some(DateOrder::DayFirst),
        (None, Some(_)) => Some(DateOrder::MonthFirst),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALF_PAST_NINE: Timestamp = Timestamp(1_741_771_800_000_000);

    fn berlin() -> StampReader {
        StampReader { zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(), order: None }
    }

    #[test]
    fn ordinary_spellings_agree() {
        let spellings = "1741771800 | 1741771800.0 | 1741771800000 | 1741771800000000 | 1741771800000000000 | 1.7417718E+09
            | 2025-03-12T09:30:00Z | 2025-03-12T10:30:00.000+01:00 | 2025-03-12T04:00:00-0530 | 2025-03-12T09:30:00.000000Z+0000
            | 2025-03-12 10:30 | 2025/03/12 10:30:00 | 12.03.2025 10:30:00 | 12.3.25 10:30 | 12 Mar 2025 09:30:00 UTC | 12-Mar-25 10:30
            | March 12, 2025 at 10:30 AM | Wed, 12 Mar 2025 09:30:00 +0000 | Wed Mar 12 10:30:00 2025 | 20250312T093000Z | 20250312103000";
        for text in spellings.split('|') {
            assert_eq!(berlin().read(text, Timestamp(0)), Ok(HALF_PAST_NINE), "{text}");
        }
        for text in ["", "soon", "10:30", "2025-13-01", "2025-03-12 10:30 CST", "nan"] {
            assert_eq!(berlin().read(text, Timestamp(0)), Err(StampError::Unreadable), "{text}");
        }
    }

    #[test]
    fn day_and_month_are_never_guessed() {
        assert_eq!(berlin().read("12/03/2025 10:30", Timestamp(0)), Err(StampError::Ambiguous));
        let day_first = StampReader { order: Some(DateOrder::DayFirst), ..berlin() };
        assert_eq!(day_first.read("12/03/2025 10:30", Timestamp(0)), Ok(HALF_PAST_NINE));
        assert_eq!(order_shown_by("03/13/2025 1:30 pm"), Some(DateOrder::MonthFirst));
    }

    #[test]
    fn the_repeated_hour_is_read_by_its_neighbours() {
        let (first, second) = (Timestamp(1_761_438_600_000_000), Timestamp(1_761_442_200_000_000));
        assert_eq!([first, second].map(|near| berlin().read("2025-10-26 02:30", near)), [Ok(first), Ok(second)]);
    }
}
