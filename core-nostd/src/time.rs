//! Time as the engine stores it: whole microseconds, whatever the caller's tick rate.

use embassy_time::{Duration, Instant};
use serde::{Deserialize, Serialize};

/// A length of time, or a point on a key's timeline, in microseconds.
pub type Micros = i64;

/// One second.
pub const SECOND: Micros = 1_000_000;

/// The deadline of something that has none.
pub(crate) const NEVER: Micros = Micros::MAX;

/// Times are clamped to this (9,000 years), so sums of a few of them cannot overflow.
pub const HORIZON: Micros = 1 << 58;

/// Earlier than any time, yet safe to add a duration to.
pub(crate) const LONG_AGO: Micros = -4 * HORIZON;

/// A calendar time, in microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Timestamp(pub Micros);

pub(crate) fn bounded(time: Micros) -> Micros {
    time.clamp(-HORIZON, HORIZON)
}

/// Whether an engine can have stored these times. Others could wrap in a sum, and make a deadline due for ever.
pub(crate) fn are_sound(times: &[Micros]) -> bool {
    times.iter().all(|time| (LONG_AGO - HORIZON..=2 * HORIZON).contains(time))
}

/// A time that may be [`NEVER`], for [`are_sound`].
pub(crate) fn unless_never(time: Micros) -> Micros {
    if time == NEVER { 0 } else { time }
}

pub(crate) fn micros(instant: Instant) -> Micros {
    const LAST: Instant = match Instant::try_from_secs((HORIZON / SECOND) as u64) {
        Some(last) => last,
        None => Instant::MAX,
    };
    instant.min(LAST).as_micros() as Micros
}

/// Rounds up to a whole tick, so a caller that sleeps until then finds the deadline due.
pub(crate) fn instant(time: Micros) -> Instant {
    Duration::try_from_micros(time.max(0) as u64).map_or(Instant::MAX, |since| Instant::from_ticks(since.as_ticks()))
}

pub(crate) fn duration(length: Micros) -> Duration {
    Duration::from_ticks(instant(length).as_ticks())
}

pub(crate) fn seconds(length: Micros) -> f64 {
    length as f64 / SECOND as f64
}
