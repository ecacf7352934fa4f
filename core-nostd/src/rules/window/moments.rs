//! The sums from which a window's mean, spread and slope follow.
//!
//! Summaries that are kept are only ever merged, never subtracted from, so they do not drift.

use bytemuck::{Pod, Zeroable};

use crate::rules::number::{Number, ROUNDING};
use crate::{Micros, time};

/// A larger value counts as this one, so that squares stay finite.
const LARGEST: f64 = 1e140;

/// A summary of some consecutive samples. Zeroed, it is that of none.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Moments {
    pub count: f64,
    pub sum: f64,
    /// The sum of squared differences from the mean.
    pub spread: f64,
    /// The time of the first sample. Other times count seconds from it, to keep their precision.
    pub origin: Micros,
    pub mean_time: f64,
    pub time_spread: f64,
    /// The sum of products of differences from the mean value and the mean time.
    pub joint_spread: f64,
}

impl Moments {
    pub fn of(value: f64, time: Micros) -> Moments {
        Moments { count: 1.0, sum: value.clamp(-LARGEST, LARGEST), origin: time, ..Moments::zeroed() }
    }

    /// Each microsecond of the value counts as a sample. Such a summary has no slope.
    pub fn lasting(value: f64, length: Micros) -> Moments {
        Moments { count: length as f64, sum: value.clamp(-LARGEST, LARGEST) * length as f64, ..Moments::zeroed() }
    }

    /// The last `share` of what has lasted. As in [`Moments::without_first`], the mean follows the `change` from the first
    /// value to the last, as far as that explains the spread.
    pub fn part(self, share: f64, change: f64) -> Moments {
        let ramp_spread = self.count * change * change / 12.0;
        let explained =
            if self.spread > 0.0 { (ramp_spread / self.spread).min(self.spread / ramp_spread) } else { 0.0 };
        let count = self.count * share;
        let spread = self.spread * share * (explained * share * share + 1.0 - explained);
        Moments { count, sum: self.sum * share + count * explained * change * (1.0 - share) / 2.0, spread, ..self }
    }

    pub fn then(self, later: Moments) -> Moments {
        if self.count == 0.0 || later.count == 0.0 {
            return if self.count == 0.0 { later } else { self };
        }
        let count = self.count + later.count;
        let share = later.count / count;
        let weight = self.count * share;
        let step = later.sum / later.count - self.sum / self.count;
        let time_step = time::seconds(later.origin - self.origin) + later.mean_time - self.mean_time;
        Moments {
            count,
            sum: self.sum + later.sum,
            spread: self.spread + later.spread + step * step * weight,
            origin: self.origin,
            mean_time: self.mean_time + time_step * share,
            time_spread: self.time_spread + later.time_spread + time_step * time_step * weight,
            joint_spread: self.joint_spread + later.joint_spread + step * time_step * weight,
        }
    }

    /// The reverse of [`Moments::then`].
    pub fn without_end(self, later: Moments) -> Moments {
        let (count, sum) = (self.count - later.count, self.sum - later.sum);
        if count < 1.0 || later.count == 0.0 {
            return if count < 1.0 { Moments::zeroed() } else { self };
        }
        let later_time = time::seconds(later.origin - self.origin) + later.mean_time;
        let mean_time = (self.mean_time * self.count - later_time * later.count) / count;
        let weight = count * later.count / self.count;
        let (step, time_step) = (later.sum / later.count - sum / count, later_time - mean_time);
        Moments {
            count,
            sum,
            spread: (self.spread - later.spread - step * step * weight).max(0.0),
            origin: self.origin,
            mean_time,
            time_spread: (self.time_spread - later.time_spread - time_step * time_step * weight).max(0.0),
            joint_spread: self.joint_spread - later.joint_spread - step * time_step * weight,
        }
    }

    /// An estimate of what is left without the earliest samples. `ends` are the first and last values.
    ///
    /// The mean follows the samples' trend, as far as that explains their spread: fully on a ramp, hardly in noise.
    pub fn without_first(self, samples: u32, ends: (f64, f64)) -> Moments {
        let (all, count) = (self.count, self.count - f64::from(samples));
        if count < 1.0 {
            return Moments::zeroed();
        }
        let slope = if self.time_spread > 0.0 { self.joint_spread / self.time_spread } else { 0.0 };
        let explained = if self.spread > 0.0 { (slope * self.joint_spread / self.spread).min(1.0) } else { 0.0 };
        // Of n samples a spacing d apart, the times' spread is d² n (n² - 1) / 12.
        let evenly = |count: f64| count * (count * count - 1.0);
        let (shift, narrowing) =
            (libm::sqrt(12.0 * self.time_spread / evenly(all)) * (all - count) / 2.0, evenly(count) / evenly(all));
        let mean = self.sum / all;
        let (low, high) = (mean.min(ends.0).min(ends.1), mean.max(ends.0).max(ends.1));
        Moments {
            count,
            sum: (mean + explained * slope * shift).max(low).min(high) * count,
            spread: self.spread * (explained * narrowing + (1.0 - explained) * count / all),
            origin: self.origin,
            mean_time: self.mean_time + shift,
            time_spread: self.time_spread * narrowing,
            joint_spread: self.joint_spread * narrowing,
        }
    }

    pub fn deviation(self) -> f64 {
        libm::sqrt(self.spread / self.count)
    }

    /// A bound on the rounding in the mean: one rounding per sample, at the samples' typical size.
    fn mean_error(self) -> f64 {
        (self.count + 3.0) * ROUNDING * ((self.sum / self.count).abs() + self.deviation())
    }

    pub fn sum(self) -> Number {
        Number::with_error(self.sum, if self.count == 0.0 { 0.0 } else { self.count * self.mean_error() })
    }

    pub fn mean(self) -> Number {
        Number::with_error(self.sum / self.count, self.mean_error())
    }

    pub fn stddev(self) -> Number {
        Number::with_error(self.deviation(), 2.0 * self.mean_error())
    }

    /// There is none until two samples differ in time.
    pub fn slope(self) -> Number {
        let error = 4.0 * self.mean_error() / libm::sqrt(self.time_spread / self.count);
        Number::with_error(self.joint_spread / self.time_spread, error)
    }
}
