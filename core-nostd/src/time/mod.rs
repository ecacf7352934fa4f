//! Time: the site's clock, the sensors' clocks, readings that wait to be overtaken, and timers.
//!
//! All that happens is handled in the order of one clock, the [`SiteClock`]. A [`SourceClock`] maps a
//! sensor's stamps onto it, and onto that sensor's own timeline, from which steps of its clock have
//! been taken out. A [`Time`] has both, and a length of time has passed once either shows it.
//!
//! Times are whole microseconds, whatever the caller's tick rate.

mod reorder;
mod site_clock;
mod source_clock;
mod timeline;
mod timers;

use core::ops::Add;

use bytemuck::{Pod, Zeroable};
use embassy_time::{Duration, Instant};
use serde::{Deserialize, Serialize};

pub(crate) use self::reorder::ReorderBuffer;
pub(crate) use self::site_clock::{Outage, SiteClock};
pub use self::source_clock::is_believable;
pub(crate) use self::source_clock::{ClockFault, Placed, SET_BACK_READINGS, SensorClock, SourceClock};
pub(crate) use self::timeline::Timeline;
pub(crate) use self::timers::Timers;

/// A length of time, or a point on one of the engine's clocks, in microseconds.
pub type Micros = i64;

/// One second.
pub const SECOND: Micros = 1_000_000;

/// Clocks that differ by no more than this agree.
pub(crate) const TOLERANCE: Micros = 5 * SECOND;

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

/// A time on the site's clock, which nothing steps: see [`Engine::site_time`](crate::Engine::site_time).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct SiteTime(pub Micros);

/// A time by both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Time {
    /// On the sensor's timeline.
    pub sensor: Micros,
    pub site: Micros,
}

impl Time {
    pub const LONG_AGO: Time = Time::both(LONG_AGO);
    pub const NEVER: Time = Time::both(NEVER);

    pub const fn both(time: Micros) -> Time {
        Time { sensor: time, site: time }
    }
}

impl Add<Micros> for Time {
    type Output = Time;

    #[inline]
    fn add(self, length: Micros) -> Time {
        Time { sensor: self.sensor + length, site: self.site + length }
    }
}

/// When a reading, a deadline or a change is, for one sensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub time: Time,
    /// The calendar time that its alerts bear.
    pub wall: Micros,
    /// The calendar time by which opening hours judge it. A sensor whose clock is wrong has no say in this.
    pub hour: Micros,
    /// How much earlier it may really have been.
    pub uncertainty: Micros,
    /// See [`SensorClock::stretch`].
    pub stretch: Micros,
    /// An outage may have changed what it sets off.
    pub is_degraded: bool,
}

impl Moment {
    /// The latest that it can have been, for what needs a short time.
    #[inline]
    pub fn latest(&self) -> Micros {
        self.time.sensor + self.stretch
    }

    /// The earliest, on the same scale.
    #[inline]
    pub fn earliest(&self) -> Micros {
        self.latest() - self.uncertainty
    }

    pub fn later_by(self, length: Micros) -> Moment {
        Moment { time: self.time + length, wall: self.wall + length, hour: self.hour + length, ..self }
    }
}

pub(crate) fn bounded(time: Micros) -> Micros {
    time.clamp(-HORIZON, HORIZON)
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
