//! How a sensor's timeline lies against the other clocks, as of the latest reading that one stage has handled.

use bytemuck::{Pod, Zeroable};

use super::{Micros, Moment, NEVER, Placed, SECOND, SiteClock, TOLERANCE, Time};
use crate::state::Flag;

/// Two clocks that differ by less than this are taken for one, and the rest is put down to the network.
const SAME_CLOCK: Micros = SECOND;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Timeline {
    /// The timeline, less the site's clock.
    pub skew: Micros,
    /// The skew by which its timers were scheduled. It follows only changes beyond the tolerance.
    pub scheduled_skew: Micros,
    /// How much longer than the sensor's quickest the reading took to come, which `skew` includes.
    pub lag: Micros,
    /// The timeline less the calendar time, if `has_own_wall`.
    pub wall_shift: Micros,
    pub stretch: Micros,
    /// In a [`Stage::Sensor`](crate::program::Stage::Sensor), how long its readings and timers wait.
    pub delay: Micros,
    pub has_own_wall: Flag,
    _padding: [u8; 7],
}

impl Timeline {
    /// Follows a reading that is handled at `site`. Returns whether the timers must be scheduled anew.
    #[inline]
    pub fn follow(&mut self, reading: &Placed, site: Micros) -> bool {
        (self.skew, self.lag, self.stretch) = (reading.time - site, site - reading.at, reading.stretch);
        (self.wall_shift, self.has_own_wall) = (reading.time - reading.wall, reading.has_own_wall);
        let has_moved = (self.skew - self.scheduled_skew).abs() > TOLERANCE;
        if has_moved {
            self.scheduled_skew = self.skew;
        }
        has_moved
    }

    pub fn at(&self, time: Time, clock: &SiteClock) -> Moment {
        let wall = if self.has_own_wall.is_on() {
            time.sensor - self.wall_shift
        } else {
            clock.wall_at((time.sensor - self.skew).min(if clock.is_cut_off() { clock.now } else { NEVER }))
        };
        let hour = clock.wall_at(time.site);
        Moment { time, wall, hour, uncertainty: 0, stretch: self.stretch, is_degraded: false }
    }

    /// When on the site's clock a time of this timeline would be, had the network not held its reading up.
    pub fn without_lag(&self, time: Time) -> Micros {
        let site = time.sensor - self.skew - self.lag;
        if (time.site - TOLERANCE..=time.site).contains(&site) { site } else { time.site }
    }

    /// Something elsewhere that `happened` at one time of the site's clock, became known at `site`, and bears
    /// the calendar time `wall`.
    pub fn at_site_time(&self, (happened, site): (Micros, Micros), wall: Micros, clock: &SiteClock) -> Moment {
        let mut moment = self.at(Time { sensor: happened + self.skew + self.lag, site }, clock);
        if (wall - moment.wall).abs() < SAME_CLOCK {
            moment.time.sensor += wall - moment.wall;
        }
        let hour = if (wall - moment.hour).abs() < SAME_CLOCK { wall } else { moment.hour };
        Moment { wall, hour, ..moment }
    }

    /// When on the site's clock a deadline is first to be looked at. Stamps that have caught up bring it
    /// forward, but those that fall behind do not put it off.
    #[inline]
    pub fn schedule(&self, deadline: Time) -> Micros {
        let by_stamps = deadline.sensor - self.scheduled_skew;
        if by_stamps < deadline.site - TOLERANCE { by_stamps } else { deadline.site }
    }

    /// When it has passed. Where both clocks agree, it waits for the later.
    pub fn due(&self, deadline: Time) -> Micros {
        let (scheduled, by_stamps) = (self.schedule(deadline), deadline.sensor - self.skew);
        if by_stamps <= scheduled + TOLERANCE { scheduled.max(by_stamps) } else { scheduled }
    }
}
