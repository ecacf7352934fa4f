//! The sums from which a window's mean, spread and slope follow.
//!
//! Summaries are only ever merged, never subtracted from, so they do not drift.

use bytemuck::{Pod, Zeroable};

use crate::rules::number::{Number, ROUNDING};
use crate::{Micros, time};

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
        Moments { count: 1.0, sum: value, origin: time, ..Moments::zeroed() }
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

    fn deviation(self) -> f64 {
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
