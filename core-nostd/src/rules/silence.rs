//! `silent_for` rules. They go by arrival, and by the time in which the source could be heard.

use super::deadline::{Purpose, Timer};
use super::evidence::Basis;
use super::{Context, alarm};
use crate::state::{NONE, Slot};
use crate::time::{Moment, Placed, SiteClock, Time};
use crate::{Micros, TraceEvent};

/// A reading exactly at the end of the allowed time is in time, so the deadline is just after.
pub(super) const GRACE: Micros = 1;

/// A silence has no use for the sensor's clock.
pub(super) fn moment(clock: &SiteClock, site: Micros) -> Moment {
    let wall = clock.wall_at(site);
    Moment { time: Time::both(site), wall, hour: wall, uncertainty: 0, stretch: 0, is_degraded: false }
}

pub(super) fn see(cx: &mut Context<'_, '_>, reading: &Placed) {
    cx.moment = moment(&cx.rules.clock, cx.moment.time.site.min(cx.rules.clock.now));
    cx.trace(TraceEvent::Sees, NONE);
    if reading.is_retained.is_on() || reading.is_repeat.is_on() {
        return presume(cx);
    }
    cx.count_reading(reading.wall);
    restart(cx);
    alarm::end(cx, cx.moment.time.site);
}

/// Starts watching a key that is known to exist but has shown no sign of life.
pub(crate) fn presume(cx: &mut Context<'_, '_>) {
    if cx.slot().since == Time::NEVER && !cx.slot().is_active.is_on() {
        cx.check_settings();
        restart(cx);
    }
}

#[inline]
fn restart(cx: &mut Context<'_, '_>) {
    cx.slot().since = Time { sensor: cx.rules.clock.listened(), site: cx.moment.time.site };
}

#[inline]
pub(super) fn timer(clock: &SiteClock, slot: &Slot, after: Micros) -> Option<Timer> {
    let end = || clock.when_listened(slot.since.sensor + after + GRACE);
    (slot.since != Time::NEVER && after > 0).then(|| Timer::at(Purpose::Lapse, Time::both(end())))
}

pub(super) fn expire(cx: &mut Context<'_, '_>) {
    cx.moment = cx.moment.later_by(-GRACE);
    let began = cx.slot().since.site;
    alarm::begin(cx, Basis::LATEST, began);
}
