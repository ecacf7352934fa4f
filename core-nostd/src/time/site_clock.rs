//! The one clock by which all is put in order.
//!
//! While the source is heard, it is the gateway's monotonic clock. In an outage it stands still, in the
//! backlog it follows the stamps, and then it catches up. So a backlog is judged as it would have been live.

use super::{LONG_AGO, Micros, NEVER, TOLERANCE, bounded};

#[derive(Clone, Copy, Debug)]
pub(crate) struct SiteClock {
    /// The gateway's present: its monotonic clock, plus `lead`.
    pub now: Micros,
    /// All up to here has been handled. In an outage it is far behind `now`.
    pub watermark: Micros,
    /// Time that passed while the gateway was off, and that it learnt of only afterwards.
    pub lead: Micros,
    /// The wall clock, less `now`.
    pub wall_offset: Micros,
    pub wall_is_set: bool,
    /// `wall_offset` as it was when the wall clock was last set: the offset of a clock that is right.
    pub reference: Option<Micros>,
    /// The gateway came up with no calendar time, so more time may have passed than `now` shows.
    pub may_be_behind: bool,
    /// Some sensor's clock has been seen to be right.
    pub knows_a_right_clock: bool,
    pub outage: Outage,
    /// The length of all past outages.
    pub deaf_for: Micros,
}

/// The present outage, or else the latest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outage {
    /// It grows whenever readings may have been lost, which tells those that came before from those after.
    pub number: u32,
    pub since: Micros,
    /// [`NEVER`] while it lasts.
    pub until: Micros,
    /// The backlog has been read up to here, so unless it is unordered, all that is still to come is later.
    pub read_up_to: Micros,
    /// Sensors' readings are not in order with each other, so they are held and sorted.
    pub is_unordered: bool,
    /// When it was noticed, or the latest reading came.
    pub active_at: Micros,
}

impl SiteClock {
    pub const START: SiteClock = SiteClock {
        now: 0,
        watermark: 0,
        lead: 0,
        wall_offset: 0,
        wall_is_set: false,
        reference: None,
        may_be_behind: false,
        knows_a_right_clock: false,
        outage: Outage {
            number: 0,
            since: LONG_AGO,
            until: LONG_AGO,
            read_up_to: LONG_AGO,
            is_unordered: false,
            active_at: LONG_AGO,
        },
        deaf_for: 0,
    };

    /// A monotonic clock that goes back counts as no time passing.
    #[inline]
    pub fn tick(&mut self, monotonic: Micros) {
        self.now = self.now.max(monotonic + self.lead);
    }

    #[inline]
    pub fn wall_at(&self, time: Micros) -> Micros {
        time + self.wall_offset
    }

    pub fn set_wall(&mut self, monotonic: Micros, wall: Micros, is_set: bool) {
        (self.wall_offset, self.wall_is_set) = (bounded(wall) - (monotonic + self.lead), is_set);
        if !is_set {
            self.may_be_behind |= self.is_cut_off() && self.reference.is_some();
            return self.improve_guess();
        }
        if let Some(reference) = self.reference.filter(|_| self.may_be_behind) {
            self.catch_up(self.wall_offset - reference, NEVER);
        }
        (self.reference, self.may_be_behind) = (Some(self.wall_offset), false);
    }

    /// It cannot be earlier than it was when the wall clock was last set, plus the time since.
    fn improve_guess(&mut self) {
        if let Some(reference) = self.reference.filter(|_| !self.wall_is_set) {
            self.wall_offset = self.wall_offset.max(reference);
        }
    }

    /// The gateway was off for so much longer than it knew. In an outage that is believed up to `most`. After
    /// it, a jump would cut short the timers that live readings have set.
    pub fn catch_up(&mut self, length: Micros, most: Micros) {
        if !(1..=if self.is_cut_off() { most } else { TOLERANCE }).contains(&length) {
            return;
        }
        let length = bounded(self.lead + length) - self.lead;
        (self.lead, self.now, self.wall_offset) = (self.lead + length, self.now + length, self.wall_offset - length);
        self.outage.active_at += length;
        self.improve_guess();
        if !self.is_cut_off() {
            (self.deaf_for, self.outage.until) = (self.deaf_for + length, self.outage.until + length);
        }
    }

    #[inline]
    pub fn is_cut_off(&self) -> bool {
        self.outage.until == NEVER
    }

    pub fn cut_off(&mut self, since: Micros) {
        if !self.is_cut_off() {
            let since = since.max(self.outage.until).min(self.now);
            self.outage = Outage { since, until: NEVER, read_up_to: since, ..self.outage };
        }
        self.outage.active_at = self.now;
    }

    pub fn reconnect(&mut self) {
        self.deaf_for = self.now - self.listened();
        (self.outage.until, self.outage.is_unordered) = (self.now, false);
    }

    /// When the reading that is being taken in would have come, as far as is known.
    #[inline]
    pub fn arrival(&self) -> Micros {
        if self.is_cut_off() { self.outage.read_up_to } else { self.now }
    }

    /// How far the watermark may go.
    #[inline]
    pub fn limit(&self) -> Micros {
        if self.outage.is_unordered { self.watermark.max(self.outage.since) } else { self.arrival() }
    }

    /// When the latest outage ended, and how long it was. One that lasts is taken to end just ahead.
    pub fn outage_end(&self) -> (Micros, Micros) {
        let end = self.outage.until.min(self.now + 1);
        (end, end - self.outage.since)
    }

    /// A clock that runs only while the source can be heard.
    #[inline]
    pub fn listened(&self) -> Micros {
        (if self.is_cut_off() { self.outage.since } else { self.now }) - self.deaf_for
    }

    /// The soonest that [`SiteClock::listened`] can reach `listened`.
    #[inline]
    pub fn when_listened(&self, listened: Micros) -> Micros {
        if self.is_cut_off() && listened > self.listened() {
            self.now + listened - self.listened()
        } else {
            listened + self.deaf_for
        }
    }
}
