//! Puts one input's stamps onto one key's timeline, and copes with clocks that are wrong.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::clock::CLOCK_TOLERANCE;
use super::{Gateway, KeyClock, Moment};
use crate::storage::Flag;
use crate::time::{LONG_AGO, are_sound, bounded};
use crate::{Micros, SECOND, Timestamp};

/// 2000-01-01. A sensor that claims an earlier time has not set its clock.
const EARLIEST_STAMP: Micros = 946_684_800 * SECOND;
/// This many late readings in a row, in order, mean that the clock was set back.
const SET_BACK_READINGS: u8 = 3;
/// A steady clock that leaps this far, to the gateway's own time, has been corrected.
const CORRECTION: Micros = 60 * SECOND;

/// Whether a stamp can be right, for a reading that arrives when the gateway's clock shows `arrival`.
#[inline]
pub fn is_believable(stamp: Timestamp, arrival: Timestamp) -> bool {
    (EARLIEST_STAMP..=arrival.0.saturating_add(CLOCK_TOLERANCE)).contains(&stamp.0)
}

/// The stamps of one key through one input.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct Lane {
    /// The timeline, less the stamps.
    shift: Micros,
    newest: Arrival,
    /// The latest of the late readings that have come in a row.
    suspect: Arrival,
    /// The time of the newest reading that has been matched.
    pub matched: Micros,
    strikes: u8,
    /// The key has come through this input.
    pub used: Flag,
    anchored: Flag,
    steady: Flag,
    #[serde(skip)]
    _padding: [u8; 4],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
struct Arrival {
    stamp: Micros,
    at: Micros,
}

impl Arrival {
    /// How much further the stamps have moved than the gateway's clock, since an earlier arrival.
    fn gain_over(self, earlier: Arrival) -> Micros {
        (self.stamp - earlier.stamp) - (self.at - earlier.at)
    }
}

/// What became of a stamp.
pub(crate) enum Placement {
    InOrder(Moment),
    /// In order, now that its clock is taken to have been set back.
    SetBack(Moment),
    /// A newer reading has been matched.
    Late(Moment),
    /// It cannot be right.
    Wrong,
}

impl Lane {
    pub fn is_sound(&self) -> bool {
        are_sound(&[self.shift, self.newest.stamp, self.newest.at, self.matched])
    }

    #[inline]
    pub fn place(&mut self, clock: &mut KeyClock, gateway: &Gateway, stamp: Micros, retained: bool) -> Placement {
        let arrival = Arrival { stamp, at: gateway.now };
        let stuck =
            self.anchored.is_on() && stamp == self.newest.stamp && arrival.at - self.newest.at > CLOCK_TOLERANCE;
        if !is_believable(Timestamp(stamp), Timestamp(gateway.wall())) || (stuck && !retained) {
            return Placement::Wrong;
        }
        let present = gateway.now + clock.offset;
        let tolerance = CLOCK_TOLERANCE + clock.lateness;
        if !self.anchored.is_on() {
            // A backlog says nothing of how two clocks differ, so there they are taken to agree.
            let shared = clock.label_shift(gateway);
            let agrees =
                (stamp + shared - present).abs() <= tolerance || (gateway.is_cut_off() && clock.stamped.is_on());
            self.shift = if agrees { shared } else { present - stamp };
            (self.anchored, self.matched) = (Flag::ON, LONG_AGO);
            return Placement::InOrder(self.lead(clock, gateway, arrival, false));
        }
        let moment = Moment::new(bounded(stamp + self.shift), stamp);
        if moment.time < self.matched {
            if retained || !self.is_set_back(arrival) {
                return Placement::Late(moment);
            }
            self.shift = present.max(self.matched) - stamp;
            return Placement::SetBack(self.lead(clock, gateway, arrival, true));
        }
        self.strikes = 0;
        if stamp <= self.newest.stamp {
            return Placement::InOrder(moment);
        }
        let gain = arrival.gain_over(self.newest);
        let steady = gain.abs() < SECOND.min((arrival.at - self.newest.at) / 2);
        let drifted = steady && clock.steady.is_on() && (moment.time - present).abs() > tolerance;
        let corrected = gain > CORRECTION && (stamp - gateway.wall()).abs() <= CLOCK_TOLERANCE;
        if self.steady.is_on() && (drifted || corrected) {
            self.shift = present - stamp;
        }
        Placement::InOrder(self.lead(clock, gateway, arrival, steady))
    }

    /// Makes this the lane's newest reading, and sets the key's present by it.
    #[inline]
    fn lead(&mut self, clock: &mut KeyClock, gateway: &Gateway, arrival: Arrival, steady: bool) -> Moment {
        let time = bounded(arrival.stamp + self.shift);
        (self.newest, self.strikes, self.steady) = (arrival, 0, steady.into());
        // What queued up during the agent's own outage is known to be old, and must not slow the timeline.
        clock.offset = if gateway.is_cut_off() { clock.offset.max(time - gateway.now) } else { time - gateway.now };
        (clock.stamp_shift, clock.stamped, clock.steady) = (self.shift, Flag::ON, self.steady);
        Moment::new(time, arrival.stamp)
    }

    /// Counts a late reading. Those that come faster than they were taken are a backlog, not a clock.
    fn is_set_back(&mut self, arrival: Arrival) -> bool {
        if self.strikes == 0 || arrival.stamp < self.suspect.stamp {
            self.strikes = 1;
        } else if arrival.gain_over(self.suspect) <= CLOCK_TOLERANCE {
            self.strikes = self.strikes.saturating_add(1);
        }
        self.suspect = arrival;
        self.strikes >= SET_BACK_READINGS
    }
}
