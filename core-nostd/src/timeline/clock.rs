//! The gateway's clocks, and how a key's timeline moves with them.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::Moment;
use crate::program::{Input, MAX_DURATION};
use crate::storage::Flag;
use crate::time::{LONG_AGO, NEVER, are_sound, bounded, unless_never};
use crate::{Micros, SECOND};

/// Clocks that differ by no more than this agree.
pub(super) const CLOCK_TOLERANCE: Micros = 5 * SECOND;

/// What the engine has been told about the gateway's time and its source.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Gateway {
    /// The monotonic clock.
    pub now: Micros,
    /// Where the monotonic clock is being moved to, one deadline at a time.
    pub target: Micros,
    /// The wall clock, less the monotonic one.
    pub wall_offset: Micros,
    cut_off_since: Micros,
    /// The length of all past outages.
    deaf_for: Micros,
    /// [`Gateway::listened`] during the latest past outage.
    listened_at_outage: Micros,
    /// No held reading is released before this, so that a backlog has time to overtake it.
    pub hold_until: Micros,
}

impl Gateway {
    pub const START: Gateway = Gateway {
        now: 0,
        target: 0,
        wall_offset: 0,
        cut_off_since: NEVER,
        deaf_for: 0,
        listened_at_outage: LONG_AGO,
        hold_until: LONG_AGO,
    };

    pub fn is_sound(&self) -> bool {
        are_sound(&[self.now, self.wall_offset, unless_never(self.cut_off_since), self.deaf_for, self.hold_until])
    }

    #[inline]
    pub fn wall(&self) -> Micros {
        self.now + self.wall_offset
    }

    #[inline]
    pub fn is_cut_off(&self) -> bool {
        self.cut_off_since != NEVER
    }

    pub fn cut_off(&mut self, since: Micros) {
        self.cut_off_since = self.cut_off_since.min(since).min(self.now);
        self.hold_until = self.now + CLOCK_TOLERANCE;
    }

    pub fn reconnect(&mut self) {
        self.listened_at_outage = self.listened();
        self.deaf_for = self.now - self.listened();
        (self.cut_off_since, self.hold_until) = (NEVER, LONG_AGO);
    }

    /// A clock that runs only while the source can be heard.
    #[inline]
    pub fn listened(&self) -> Micros {
        self.now.min(self.cut_off_since) - self.deaf_for
    }

    /// When, by the monotonic clock, [`Gateway::listened`] will reach `listened` if nothing cuts it off.
    #[inline]
    pub fn when_listened(&self, listened: Micros) -> Micros {
        listened.saturating_add(self.deaf_for)
    }

    pub fn was_cut_off_since(&self, listened: Micros) -> bool {
        self.is_cut_off() || listened <= self.listened_at_outage
    }
}

/// A key's timeline. Readings set it, and between them it runs with the gateway's monotonic clock.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct KeyClock {
    /// The timeline's present, less the monotonic clock.
    pub offset: Micros,
    /// The same for readings without a stamp. A stale stamp does not pull it back, or they would pile up at one instant.
    arrival_offset: Micros,
    /// The timeline, less the stamps of the latest reading's input.
    pub(super) stamp_shift: Micros,
    /// An alert that rests on this time or an earlier one spans an outage or a late reading.
    pub doubt_until: Micros,
    /// The greatest lateness and patience of the inputs that the key has come through.
    #[serde(skip)]
    pub lateness: Micros,
    #[serde(skip)]
    patience: Micros,
    /// The greatest `forget_after` of those inputs, or 0 if there are none.
    #[serde(skip)]
    pub forget_after: Micros,
    /// The latest reading had a stamp, so deadlines are labelled by that clock.
    pub(super) stamped: Flag,
    /// The latest stamps kept pace with the gateway, so `offset` is no relic of a backlog.
    pub(super) steady: Flag,
    #[serde(skip)]
    _padding: [u8; 6],
}

impl KeyClock {
    pub fn new() -> KeyClock {
        KeyClock { doubt_until: LONG_AGO, ..KeyClock::zeroed() }
    }

    pub fn is_sound(&self) -> bool {
        are_sound(&[self.offset, self.arrival_offset, self.stamp_shift, self.doubt_until])
    }

    #[inline]
    pub fn allow_for(&mut self, input: &Input) {
        self.lateness = self.lateness.max(input.lateness);
        self.patience = self.patience.max(input.patience).max(input.lateness);
        self.forget_after = self.forget_after.max(if input.forget_after == 0 { NEVER } else { input.forget_after });
    }

    /// The timeline, less the calendar time that alerts show.
    pub(super) fn label_shift(&self, gateway: &Gateway) -> Micros {
        if self.stamped.is_on() { self.stamp_shift } else { self.offset - gateway.wall_offset }
    }

    pub fn at(&self, time: Micros, gateway: &Gateway) -> Moment {
        Moment::new(time, time - self.label_shift(gateway))
    }

    pub fn present(&self, gateway: &Gateway) -> Moment {
        self.at(gateway.now + self.offset, gateway)
    }

    /// When a change elsewhere takes effect for this key: no later than its readings can still be.
    pub fn moment_of_change(&self, gateway: &Gateway, label: Micros) -> Moment {
        let in_backlog = gateway.is_cut_off() && self.stamped.is_on();
        let mut moment =
            Moment::new(if in_backlog { LONG_AGO } else { gateway.now + self.offset - self.patience }, label);
        moment.queued = gateway.is_cut_off().into();
        moment
    }

    /// Where the timeline will be when the gateway's clock has reached its target.
    pub fn horizon(&self, gateway: &Gateway) -> Micros {
        gateway.target + self.offset
    }

    /// When, by the monotonic clock, a deadline has passed and waited out the lateness.
    #[inline]
    pub fn due(&self, deadline: Micros) -> Micros {
        if deadline == NEVER { NEVER } else { deadline - self.offset + self.patience }
    }

    /// Places a reading by its arrival.
    #[inline]
    pub fn arrive(&mut self, gateway: &Gateway, retained: bool) -> Moment {
        if self.offset > self.arrival_offset || self.steady.is_on() {
            self.arrival_offset = self.offset;
        }
        (self.offset, self.stamped) = (self.arrival_offset, Flag::OFF);
        let mut moment = Moment::new(bounded(gateway.now + self.offset), gateway.wall());
        if gateway.is_cut_off() {
            moment.earliest -= gateway.now - gateway.cut_off_since;
            moment.queued = Flag::ON;
        }
        if retained {
            moment.earliest -= MAX_DURATION;
        }
        moment
    }
}
