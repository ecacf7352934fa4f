//! Maps the stamps of one sensor and input onto the site's clock and the sensor's timeline.
//!
//! No reading comes before it is taken, so the quickest so far says what time the sensor's clock is known
//! to show. Stamps are believed up to that: the sensor may fall behind and catch up. One jump beyond it
//! is a step, and is taken out. Stamps that go on racing ahead are an upload, and are believed again.

use bytemuck::{Pod, Zeroable};

use super::{HORIZON, LONG_AGO, Micros, SECOND, SiteClock, TOLERANCE, Timestamp, bounded};
use crate::InputId;
use crate::program::MAX_DURATION;
use crate::state::Flag;

/// 2000-01-01. A sensor that claims an earlier time has not set its clock.
const EARLIEST_STAMP: Micros = 946_684_800 * SECOND;
/// This many readings in a row that are behind, and yet keep pace, show a clock that was set back.
pub(crate) const SET_BACK_READINGS: u8 = 3;
/// Two do, if they are this far apart: to keep pace over so long is no accident.
const TELLING_INTERVAL: Micros = 2 * TOLERANCE;
/// Readings that come this close together were sent in one go.
const BURST: Micros = SECOND;
/// No upload leaps further than this from one reading to the next.
const LONGEST_LEAP: Micros = 30 * 86_400 * SECOND;
/// Any sensor may say nothing for this long.
const LEAST_LEAP: Micros = 60 * SECOND;
/// A slow clock is followed by up to one part in this many, far more than a crystal drifts.
const DRIFT: Micros = 1024;

/// Whether a stamp can be right, for a reading that arrives when the gateway's clock shows `arrival`.
#[inline]
pub fn is_believable(stamp: Timestamp, arrival: Timestamp) -> bool {
    (EARLIEST_STAMP..=arrival.0.saturating_add(TOLERANCE)).contains(&stamp.0)
}

fn believes(clock: &SiteClock, stamp: Micros) -> bool {
    // A gateway that does not know the time cannot say what is in the future.
    is_believable(Timestamp(stamp), Timestamp(if clock.wall_is_set { clock.wall_at(clock.now) } else { HORIZON }))
}

/// What all inputs of one sensor share.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SensorClock {
    /// The sensor's timeline, less the site's clock, while it is not behind.
    pub gain: Micros,
    /// All that steps have cut from its timeline. They may have been real time, so what needs a short time adds it.
    pub stretch: Micros,
    /// The `shift` of its latest stamped reading, or 0.
    pub shift: Micros,
}

/// A reading's place in time.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Placed {
    /// On the sensor's timeline.
    pub time: Micros,
    /// On the site's clock: when it was taken, or the latest that it can have been.
    pub at: Micros,
    /// On the site's clock: its turn in the order.
    pub turn: Micros,
    /// These are as in a [`Moment`](super::Moment).
    pub wall: Micros,
    pub hour: Micros,
    pub uncertainty: Micros,
    pub stretch: Micros,
    /// If it `is_matched_again`, that is for the rules that had come further than this on the timeline.
    pub late_after: Micros,
    /// Of its message, if that was retained.
    pub digest: u32,
    /// The [`Outage::number`](super::Outage::number) when it came.
    pub outage: u32,
    pub input: InputId,
    /// `time` follows from its stamp, so all earlier deadlines of the sensor have passed.
    pub is_stamped: Flag,
    /// `wall` is by the sensor's clock.
    pub has_own_wall: Flag,
    /// A newer one of its sensor and input came before it.
    pub is_overtaken: Flag,
    pub is_retained: Flag,
    pub is_degraded: Flag,
    /// It only repeats the message before, stamp and all, or it is a retained copy of one that has come.
    pub is_repeat: Flag,
    /// It shows that the readings just before it were not late, but from a clock that was set back.
    pub is_set_back: Flag,
    /// Its message has other readings of the same time.
    pub is_part: Flag,
    /// It was taken for late before.
    pub is_matched_again: Flag,
    _padding: [u8; 6],
}

impl Placed {
    /// Places a reading by its arrival. One from a backlog may be from any time in what is left of the outage.
    #[inline]
    pub fn on_arrival(sensor: &SensorClock, clock: &SiteClock) -> Placed {
        let (now, wall) = (clock.now, clock.wall_at(clock.now));
        Placed {
            time: now + sensor.gain,
            at: now,
            turn: clock.arrival(),
            wall,
            hour: wall,
            uncertainty: now - clock.limit(),
            stretch: sensor.stretch,
            outage: clock.outage.number,
            is_degraded: clock.is_cut_off().into(),
            ..Placed::zeroed()
        }
    }
}

/// What is wrong with a sensor's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClockFault {
    Wrong,
    SetBack,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SourceClock {
    /// The site's clock less the stamp, for a reading that comes at once.
    pub offset: Micros,
    /// The sensor's timeline, less the stamp.
    pub shift: Micros,
    pub newest: Micros,
    pub last_stamp: Micros,
    /// When the first reading with that stamp came.
    pub last_arrival: Micros,
    /// From the stamp before to that one.
    pub interval: Micros,
    /// How far stamps have raced beyond what the clock was known to show, since they last kept pace.
    pub raced: Micros,
    /// Of the last message, and when that first came.
    pub digest: u32,
    /// Readings in a row that are behind and keep pace.
    pub strikes: u8,
    /// The sensor has come through this input.
    pub is_used: Flag,
    pub has_stamps: Flag,
    /// `offset` has been seen live. Otherwise the clock is taken to be right, or it is a guess.
    pub is_learnt: Flag,
    pub digest_since: Micros,
    /// `offset` is only an upper bound, from a backlog.
    pub is_guessed: Flag,
    pub is_stuck: Flag,
    /// A reading has taken a little longer than the input's lateness, so the clock may be slow.
    pub is_slow: Flag,
    /// The newest stamp was believable.
    pub was_believed: Flag,
    /// The broker would not have kept the latest reading, or has lost its session since.
    pub is_lossy: Flag,
    /// The latest reading was placed by its arrival.
    pub is_unstamped: Flag,
    /// It was slow, and may have been put right in this outage.
    pub is_suspect: Flag,
    _padding: u8,
}

/// A stamp, beside what was known before it.
struct Observation {
    stamp: Micros,
    is_believed: bool,
    /// It is the time of day at which it has come.
    is_timely: bool,
    lateness: Micros,
}

impl Observation {
    fn tolerance(&self) -> Micros {
        TOLERANCE + self.lateness
    }
}

impl SourceClock {
    /// A retained message may be of any age, so it says nothing of the clock.
    pub fn place_retained(
        &self,
        sensor: &SensorClock,
        clock: &SiteClock,
        stamp: Option<Timestamp>,
        digest: u32,
    ) -> Placed {
        let mut placed =
            Placed { is_retained: Flag::ON, digest, uncertainty: MAX_DURATION, ..Placed::on_arrival(sensor, clock) };
        if let Some(Timestamp(stamp)) = stamp.filter(|stamp| believes(clock, stamp.0)) {
            placed.uncertainty = (placed.wall - stamp).abs().min(MAX_DURATION);
            placed.wall = stamp;
            placed.is_overtaken = (self.was_believed.is_on() && stamp < self.newest).into();
        }
        placed
    }

    /// `digest` is that of the whole message, or 0. It `is_joining` if it is the first through this input of a sensor
    /// that has come through another. In a backlog, this moves the site's clock on.
    pub fn place(
        &mut self,
        sensor: &mut SensorClock,
        clock: &mut SiteClock,
        (stamp, digest): (Micros, u32),
        lateness: Micros,
        is_joining: bool,
    ) -> (Placed, Option<ClockFault>) {
        let stamp = bounded(stamp);
        let is_timely = clock.wall_is_set && (stamp - clock.wall_at(clock.now)).abs() <= TOLERANCE + lateness;
        let seen = Observation { stamp, is_believed: believes(clock, stamp), is_timely, lateness };
        let is_same_message = digest != 0 && digest == self.digest;
        if !is_same_message {
            (self.digest, self.digest_since) = (digest, clock.now);
        }
        if !self.has_stamps.is_on() {
            self.adopt(sensor, clock, &seen, is_joining);
        }
        let is_stale = stamp == self.last_stamp
            && (self.is_stuck.is_on() || (!clock.is_cut_off() && clock.now - self.last_arrival > seen.tolerance()));
        let (mut placed, fault) = if is_stale {
            self.is_stuck = (self.is_stuck.is_on() || !is_same_message).into();
            (Placed::on_arrival(sensor, clock), Some(ClockFault::Wrong))
        } else {
            self.follow(sensor, clock, &seen)
        };
        let came_before = is_same_message && self.digest_since < clock.now;
        placed.is_repeat = (came_before && seen.is_believed && !self.is_stuck.is_on()).into();
        (placed, fault)
    }

    /// A backlog says nothing of how two clocks differ, so there they are taken to agree if they can.
    fn adopt(&mut self, sensor: &mut SensorClock, clock: &SiteClock, seen: &Observation, is_joining: bool) {
        let right = clock.reference.map(|reference| -reference);
        // On a timeline that is under way, it can go neither back before the outage nor ahead of the backlog.
        let fits = |right: &Micros| !is_joining || seen.stamp + right >= clock.outage.since - seen.tolerance();
        let assumed = right.filter(|right| clock.is_cut_off() && seen.is_believed && fits(right));
        let arrival = if is_joining { clock.limit() } else { clock.now };
        self.offset = assumed.unwrap_or(arrival - seen.stamp);
        sensor.stretch = bounded(sensor.stretch + if assumed.is_none() { clock.now - arrival } else { 0 });
        // Clocks that agree are one clock, so that their stamps compare exactly.
        let own = self.offset + sensor.gain;
        let known = [Some(sensor.shift), right.map(|right| right + sensor.gain)].into_iter().flatten();
        self.shift = { known }.find(|shift| (shift - own).abs() <= seen.tolerance()).unwrap_or(own);
        (self.newest, self.last_stamp, self.last_arrival) =
            (LONG_AGO, seen.stamp, (seen.stamp + self.offset).min(clock.now));
        self.has_stamps = Flag::ON;
        self.is_guessed = (clock.is_cut_off() && assumed.is_none()).into();
    }

    /// How far the clock is behind the right time, if the gateway has ever known that.
    fn error(&self, clock: &SiteClock) -> Option<Micros> {
        clock.reference.map(|reference| self.offset + reference)
    }

    fn follow(
        &mut self,
        sensor: &mut SensorClock,
        clock: &mut SiteClock,
        seen: &Observation,
    ) -> (Placed, Option<ClockFault>) {
        let stamp = seen.stamp;
        let is_right = seen.is_believed && self.error(clock).is_some_and(|error| error.abs() <= seen.tolerance());
        if clock.may_be_behind && is_right {
            // A leap out of its rhythm is more likely a step of this clock than time that the gateway has missed.
            let leap = LEAST_LEAP.max(2 * self.interval).min(LONGEST_LEAP);
            clock.catch_up(stamp + self.offset - self.error(clock).unwrap_or(0).max(0) - clock.now, leap);
        }
        clock.knows_a_right_clock |= is_right && !clock.is_cut_off();

        let (is_upload, fault) = self.adjust(sensor, clock, seen);
        if (self.shift - self.offset - sensor.gain).abs() > seen.tolerance() {
            sensor.gain = self.shift - self.offset;
        }
        sensor.shift = self.shift;

        // An old stamp that comes just when a slow sensor's next reading was due may well be that reading.
        let may_be_set_back = stamp < self.newest - seen.tolerance()
            && self.interval >= LEAST_LEAP
            && (clock.arrival() - self.last_arrival - self.interval).abs() <= TOLERANCE;
        let is_doubtful = clock.is_cut_off() && (self.is_guessed.is_on() || self.is_suspect.is_on());
        let taken = stamp + self.offset;
        let mut placed = Placed {
            time: stamp + self.shift,
            uncertainty: 0,
            is_stamped: Flag::ON,
            has_own_wall: seen.is_believed.into(),
            is_overtaken: (stamp < self.newest).into(),
            is_set_back: (fault == Some(ClockFault::SetBack)).into(),
            is_degraded: (is_doubtful || may_be_set_back).into(),
            ..Placed::on_arrival(sensor, clock)
        };
        // What is further behind than this is an upload, or from a clock set back: its turn is when it comes.
        let is_on_time = taken >= clock.limit() - seen.tolerance() && !(clock.is_cut_off() && self.is_guessed.is_on());
        if is_on_time {
            placed.at = self.site_time(clock, seen);
            placed.turn = placed.at;
            if clock.is_cut_off() {
                self.read_backlog(clock, placed.at);
            }
        }
        placed.wall = if seen.is_believed {
            stamp
        } else {
            clock.wall_at(if clock.is_cut_off() { placed.at } else { clock.now })
        };
        placed.hour = if seen.is_believed && (is_right || is_upload) { stamp } else { clock.wall_at(taken) };

        if stamp != self.last_stamp {
            self.last_arrival = if self.is_guessed.is_on() { clock.now } else { clock.arrival() };
            (self.interval, self.last_stamp, self.is_stuck) = (stamp - self.last_stamp, stamp, Flag::OFF);
        }
        if stamp >= self.newest {
            (self.newest, self.was_believed) = (stamp, seen.is_believed.into());
        }
        (placed, if seen.is_believed { fault } else { Some(ClockFault::Wrong) })
    }

    /// Learns from a stamp, and takes a step out of the timeline. Returns whether it is part of an upload.
    fn adjust(
        &mut self,
        sensor: &mut SensorClock,
        clock: &SiteClock,
        seen: &Observation,
    ) -> (bool, Option<ClockFault>) {
        let (delay, advance) = (clock.now - seen.stamp, seen.stamp - self.last_stamp);
        let (ahead, is_fast) = (self.offset - delay, advance > 2 * (clock.now - self.last_arrival));
        // One stamp alone says little of a clock. If more from the past follow in a burst, it was not of the present.
        let is_first_burst = (self.interval, self.was_believed, self.is_stuck) == (0, Flag::ON, Flag::OFF)
            && clock.wall_is_set
            && !clock.is_cut_off()
            && seen.is_believed
            && !seen.is_timely
            && clock.now - self.last_arrival <= BURST
            && advance > seen.tolerance();
        let is_upload = (is_fast || advance == 0)
            && (self.raced > seen.tolerance() || is_first_burst)
            && seen.stamp >= EARLIEST_STAMP
            && advance <= LONGEST_LEAP
            && (self.shift - delay).abs() <= HORIZON;
        if !is_upload && (self.shift - self.offset - sensor.gain).abs() > seen.tolerance() {
            // Another of the sensor's inputs has moved its timeline.
            self.shift = self.offset + sensor.gain;
        }
        let is_jump = ahead > seen.tolerance();
        if advance != 0 {
            // A clock that has come to the time of day has nothing left to upload.
            self.raced = if (is_fast || is_jump) && !seen.is_timely { bounded(self.raced + ahead.max(0)) } else { 0 };
        }
        let (offset, was_stuck, was_believed) = (self.offset, self.is_stuck.is_on(), self.was_believed.is_on());
        let is_set_back = self.is_set_back(seen, clock);
        let is_step = is_set_back || (is_jump && !is_upload);
        // A step leaves unknown for good when in an outage the readings before it were taken.
        let unknown = if is_step && self.is_guessed.is_on() { clock.outage_end().1 } else { 0 };
        let cut = match clock.is_cut_off() {
            false => self.learn(clock, seen, is_step),
            true => self.guess(clock, seen, is_step),
        };
        sensor.stretch = bounded(sensor.stretch + cut.max(unknown).clamp(0, MAX_DURATION));
        let has_gone_back = is_set_back && self.offset > offset && was_believed && !was_stuck;
        (is_upload, has_gone_back.then_some(ClockFault::SetBack))
    }

    /// Follows a live reading. Returns how much real time a step may have cut from the timeline.
    fn learn(&mut self, clock: &SiteClock, seen: &Observation, is_step: bool) -> Micros {
        let (delay, mut cut) = (clock.now - seen.stamp, 0);
        if is_step {
            cut = self.step_to(delay, seen);
        } else if seen.stamp < self.newest || (self.is_learnt.is_on() && self.strikes <= 1) {
            let waited = if seen.stamp == self.last_stamp { 0 } else { clock.now - self.last_arrival };
            self.offset = delay.min(self.offset + waited / DRIFT);
        } else {
            // It has fallen behind for good, or was never on time. The timeline has already gone with it.
            (self.offset, self.strikes) = (delay, 0);
        }
        if seen.stamp >= self.newest {
            (self.is_learnt, self.is_guessed, self.is_suspect) = (Flag::ON, Flag::OFF, Flag::OFF);
        }
        let beyond_lateness = clock.reference.map(|reference| delay + reference - seen.lateness);
        if beyond_lateness.is_some_and(|beyond| (1..=TOLERANCE).contains(&beyond)) {
            self.is_slow = Flag::ON;
        }
        cut
    }

    /// The same for a reading of a backlog, of whose arrival only the bounds are known.
    fn guess(&mut self, clock: &SiteClock, seen: &Observation, is_step: bool) -> Micros {
        let (delay, advance, tolerance) = (clock.now - seen.stamp, seen.stamp - self.last_stamp, seen.tolerance());
        let times = clock.limit() - tolerance..=clock.now + tolerance;
        let right = clock.reference.map(|reference| -reference);
        let right = right.filter(|right| seen.is_believed && times.contains(&(seen.stamp + right)));
        // A slow clock that is put right may stay within what it is known to show. Then only its rhythm tells.
        let slow_by = right.map_or(0, |right| self.offset - right);
        let could_be_put_right =
            slow_by > tolerance && advance >= slow_by - tolerance && (advance - self.interval).abs() > tolerance;
        let is_put_right =
            could_be_put_right && self.interval > 0 && (advance - self.interval - slow_by).abs() <= tolerance;
        self.is_suspect = (self.is_suspect.is_on() || (could_be_put_right && clock.knows_a_right_clock)).into();

        if !is_step && !is_put_right {
            if delay < self.offset - if self.is_guessed.is_on() { 0 } else { tolerance } {
                (self.offset, self.is_learnt, self.is_guessed) = (delay, Flag::OFF, Flag::ON);
            }
            return 0;
        }
        // Other sensors have shown the pace of a clock that was set back, and so its offset.
        let known = right.or((self.strikes > 1).then_some(clock.arrival() - seen.stamp));
        (self.is_learnt, self.is_guessed) = (Flag::OFF, known.is_none().into());
        let earliest = (self.last_stamp + self.offset).clamp(clock.limit(), clock.now);
        let cut = self.step_to(known.unwrap_or(delay), seen);
        if known.is_some() {
            return cut;
        }
        // No timer is to run out by the rest of the outage, which may not have passed.
        self.shift -= clock.now - earliest;
        cut.max(0) + clock.now - earliest
    }

    /// Returns by how much the clock has jumped. One that was never set may count anything, such as milliseconds.
    fn step_to(&mut self, offset: Micros, seen: &Observation) -> Micros {
        let jump = self.offset - offset;
        (self.shift, self.offset, self.newest) = (self.shift - jump, offset, seen.stamp);
        (self.strikes, self.is_slow, self.is_suspect) = (0, Flag::OFF, Flag::OFF);
        if seen.stamp < EARLIEST_STAMP { 0 } else { jump }
    }

    /// Counts a reading that is behind. Those that come faster than they were taken are an upload, not a clock.
    fn is_set_back(&mut self, seen: &Observation, clock: &SiteClock) -> bool {
        let (advance, waited) = (seen.stamp - self.last_stamp, clock.arrival() - self.last_arrival);
        let (is_older, was_older) = (seen.stamp < self.newest, self.last_stamp < self.newest);
        // In an unordered backlog a sensor may trail the others, so only its own stamps can put it behind them.
        let present = if seen.stamp < self.newest - seen.lateness { clock.arrival() } else { clock.limit() };
        let behind = present - (seen.stamp + self.offset);
        let was_reset = is_older
            && advance < -seen.tolerance()
            && (seen.is_believed != self.was_believed.is_on() || seen.stamp < EARLIEST_STAMP);
        // A fast clock that is put right need not go back past its last stamp.
        let is_put_right = seen.is_timely && !self.was_believed.is_on() && advance < waited - seen.tolerance();
        if behind <= if is_older { seen.lateness } else { seen.tolerance() } {
            self.strikes = 0;
            return was_reset;
        } else if advance != 0 {
            let keeps_pace = (1..=2 * waited).contains(&advance) && (advance - waited).abs() <= seen.tolerance();
            self.strikes = if keeps_pace { self.strikes.saturating_add(1) } else { 1 };
        }
        let needed = if advance >= TELLING_INTERVAL { 2 } else { SET_BACK_READINGS };
        let has_strikes = if is_older { self.strikes >= needed } else { self.strikes > 1 && was_older };
        self.is_stuck.is_on() || was_reset || is_put_right || has_strikes
    }

    /// Where a stamp is on the site's clock. Delays that the lateness allows for are not put down to the
    /// clock, so that all right clocks are in the order of their stamps.
    fn site_time(&self, clock: &SiteClock, seen: &Observation) -> Micros {
        let is_allowed =
            |error: &Micros| seen.lateness > 0 && !self.is_slow.is_on() && (-TOLERANCE..=seen.lateness).contains(error);
        match self.error(clock).filter(is_allowed) {
            Some(error) => seen.stamp + self.offset - error,
            None => (seen.stamp + self.offset).min(clock.now),
        }
    }

    /// Moves the site's clock up to a reading of the backlog. One from a clock that may have been put right
    /// must not hurry the deadlines of other sensors.
    fn read_backlog(&self, clock: &mut SiteClock, taken: Micros) {
        let doubt = self.error(clock).filter(|_| self.is_suspect.is_on()).unwrap_or(0);
        clock.outage.read_up_to = clock.arrival().max((taken - doubt).min(clock.now));
    }
}
