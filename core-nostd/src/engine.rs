//! The front door: readings and time go in, events come out.

use embassy_time::Instant;

use crate::calm::Calm;
use crate::program::{Invalid, Limits, Program, RuleId, RuleKind};
use crate::rules::Rules;
use crate::storage::{Arena, Footprint, tournament};
use crate::time::{self, HORIZON, NEVER};
use crate::timeline::{Held, HeldReadings, Moment, Novelty, Placement};
use crate::{Cause, InputId, Loss, LossKind, Micros, Reading, Rejudge, Sink, Timestamp, Values, alarm, silence};

/// The most memory that an engine can address: 2 GiB.
pub const MAX_FOOTPRINT: Footprint = Footprint { words: 1 << 28 };

/// Why an engine could not be built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum SetupError {
    /// The program fails [`Program::verify`].
    Invalid(Invalid),
    /// The program needs this much memory, which is more than was given or than [`MAX_FOOTPRINT`].
    Needs(Footprint),
}

/// Runs a [`Program`] in memory that the caller supplies.
///
/// Every `now` is the gateway's monotonic clock. One that goes back counts as no time passing.
pub struct Engine<'m> {
    pub(crate) rules: Rules<'m>,
    pub(crate) held: HeldReadings<'m>,
    /// The tournament for the key that next has something due, by the monotonic clock.
    wakeups: &'m mut [u64],
    /// Expected keys are watched from the first moment at which the source can be heard.
    expecting: bool,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// A recording has ended, so deadlines no longer fall due.
    Stopped,
    /// A recording has ended, and patterns run out.
    Draining,
}

impl<'m> Engine<'m> {
    fn carve(program: Program<'m>, arena: &mut Arena<'m>) -> Self {
        Engine {
            rules: Rules::carve(program, arena),
            held: HeldReadings::carve(&program, arena),
            wakeups: arena.take(tournament::words(program.limits.keys as usize) as u64),
            expecting: false,
            phase: Phase::Running,
        }
    }

    /// The memory that a program needs.
    pub fn footprint(program: &Program<'_>) -> Result<Footprint, SetupError> {
        program.verify().map_err(SetupError::Invalid)?;
        let mut arena = Arena::new(&mut []);
        Engine::carve(*program, &mut arena);
        let footprint = Footprint { words: arena.words_asked };
        if footprint.words <= MAX_FOOTPRINT.words { Ok(footprint) } else { Err(SetupError::Needs(footprint)) }
    }

    /// Builds an engine with no sensors known, at time 0. `memory` may hold anything.
    pub fn new(program: Program<'m>, memory: &'m mut [u64]) -> Result<Self, SetupError> {
        memory.fill(0);
        Engine::in_zeroed(program, memory)
    }

    /// The same, in memory that must be all zeros. Fresh pages from an operating system stay untouched
    /// until the engine has a use for them.
    pub fn in_zeroed(program: Program<'m>, memory: &'m mut [u64]) -> Result<Self, SetupError> {
        let footprint = Engine::footprint(&program)?;
        let memory = memory.get_mut(..footprint.words as usize).ok_or(SetupError::Needs(footprint))?;
        let mut engine = Engine::carve(program, &mut Arena::new(memory));
        engine.rules.dispatch.index(&program);
        Ok(engine)
    }

    /// The program that it runs.
    pub fn program(&self) -> &Program<'m> {
        &self.rules.program
    }

    /// The latest time that it has been given.
    pub fn now(&self) -> Instant {
        time::instant(self.rules.gateway.now)
    }

    /// The calendar time that goes with [`Engine::now`].
    pub fn wall_clock(&self) -> Timestamp {
        Timestamp(self.rules.gateway.wall())
    }

    /// Says what the calendar time is at `now`. It labels arrivals and vets stamps, and fires no timer.
    #[inline]
    pub fn set_wall_clock(&mut self, now: Instant, wall: Timestamp) {
        self.rules.gateway.wall_offset = time::bounded(wall.0) - time::micros(now);
    }

    /// When [`Engine::advance`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        Some(tournament::earliest(self.wakeups)).filter(|&due| due != NEVER).map(time::instant)
    }

    /// Lets time pass. Deadlines fire in order across all keys.
    #[inline]
    pub fn advance(&mut self, now: Instant, sink: &mut dyn Sink) {
        self.advance_to(time::micros(now), sink);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn advance_to(&mut self, now: Micros, sink: &mut dyn Sink) {
        let now = now.max(self.rules.gateway.now);
        self.rules.gateway.target = now;
        if !self.expecting {
            self.expect_keys(sink);
        }
        while tournament::earliest(self.wakeups) <= now {
            self.rules.gateway.now = self.rules.gateway.now.max(tournament::earliest(self.wakeups));
            self.wake_next(sink);
        }
        self.rules.gateway.now = now;
    }

    /// Lets time pass until `now`, then takes in a reading that arrived at that time.
    #[inline]
    pub fn handle<'a>(&mut self, now: Instant, reading: Reading<'_, impl Values<'a>>, sink: &mut dyn Sink) {
        self.advance(now, sink);
        let Reading { input, values, retained, .. } = reading;
        let Some(settings) = self.rules.program.inputs.get(usize::from(input)) else { return };
        let key = match self.rules.keys.find(reading.key) {
            Some(key) => {
                self.rules.keys.hear(key, self.rules.gateway.listened());
                key
            }
            None if !self.rules.dispatch.wants(&self.rules.program, input, reading.key, values.clone()) => return,
            None => match self.admit(reading.key, sink) {
                Some(key) => key,
                None => return,
            },
        };

        let gateway = &self.rules.gateway;
        let (lane, clock) = self.rules.keys.lane_mut(key, input);
        let (is_new_lane, offset) = (!lane.used.is_on(), clock.offset);
        if is_new_lane {
            lane.used = true.into();
            clock.allow_for(settings);
        }
        let mut report = |kind: fn(InputId) -> LossKind| sink.loss(Loss { key: reading.key, kind: kind(input) });
        let novelty = if retained { Novelty::Retained } else { Novelty::Live };
        let mut placed = match reading.stamp.map(|stamp| lane.place(clock, gateway, stamp.0, retained)) {
            None => Held::new(input, clock.arrive(gateway, retained), false, novelty),
            Some(Placement::InOrder(moment)) => Held::new(input, moment, true, novelty),
            Some(Placement::SetBack(moment)) => {
                report(LossKind::ClockSetBack);
                Held::new(input, moment, true, novelty)
            }
            Some(Placement::Wrong) => {
                report(LossKind::WrongStamp);
                Held::new(input, clock.arrive(gateway, retained), false, novelty)
            }
            Some(Placement::Late(moment)) if retained => Held::new(input, moment, false, Novelty::Outdated),
            Some(Placement::Late(moment)) => return self.handle_late(key, input, moment, values, sink),
        };
        placed.moment.hold = settings.hold.into();
        let is_rescheduled = is_new_lane || clock.offset != offset || clock.forget_after != NEVER;
        if clock.lateness > 0 {
            placed.release = gateway.now + clock.lateness;
            self.hold(key, placed, values, sink);
        } else if !self.rules.see(key, &placed, values, sink) && !is_rescheduled {
            return;
        }
        self.schedule(key);
    }

    fn handle_late<'a>(
        &mut self,
        key: usize,
        input: InputId,
        moment: Moment,
        values: impl Values<'a>,
        sink: &mut dyn Sink,
    ) {
        let clock = &mut self.rules.keys[key].clock;
        clock.doubt_until = clock.doubt_until.max(moment.time);
        let delay = time::duration(clock.present(&self.rules.gateway).time - moment.time);
        sink.loss(Loss { key: self.rules.keys.name(key), kind: LossKind::Late(input, delay) });
        self.rules.see_late(key, input, moment, values, sink);
        self.schedule(key);
    }

    /// Holds a reading. For want of room, readings are matched sooner; none is dropped.
    pub(crate) fn hold<'a>(&mut self, key: usize, reading: Held, values: impl Values<'a>, sink: &mut dyn Sink) {
        let is_before = |first: &Held| first.moment.time <= reading.moment.time;
        if let Some(fullest) = self.held.fullest_key().filter(|_| self.held.share.is_full())
            && (fullest != key || self.held.first(key).is_some_and(is_before))
        {
            self.release_first(fullest, sink);
            self.schedule(fullest);
        }
        if !self.held.hold(key, reading, values.clone()) {
            while self.held.first(key).is_some_and(is_before) {
                self.release_first(key, sink);
            }
            self.rules.see(key, &reading, values, sink);
        }
    }

    fn release_first(&mut self, key: usize, sink: &mut dyn Sink) {
        if let Some((reading, values)) = self.held.take_first(key) {
            self.rules.see(key, &reading, values, sink);
        }
    }

    /// When a key's first held reading is due, when its first deadline is, and when it is to be forgotten.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn due_times(&self, key: usize) -> [Micros; 3] {
        let (gateway, deadline, first) = (&self.rules.gateway, self.rules.next_deadline(key), self.held.first(key));
        let release = first.map_or(NEVER, |held| held.release.max(gateway.hold_until));
        if gateway.is_cut_off() || self.phase == Phase::Stopped {
            return [release, NEVER, NEVER];
        }
        let record = &self.rules.keys[key];
        let forget = match record.clock.forget_after {
            0 | NEVER => NEVER,
            _ if record.expected.is_on() || self.phase == Phase::Draining => NEVER,
            after => gateway.when_listened(record.last_heard + after),
        };
        let waits = first.is_some_and(|held| held.moment.earliest < deadline);
        [release, if waits { NEVER } else { record.clock.due(deadline) }, forget]
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn schedule(&mut self, key: usize) {
        if self.rules.all_keys_moved {
            return self.schedule_all();
        }
        let [release, deadline, forget] = self.due_times(key);
        tournament::set_deadline(self.wakeups, key, release.min(deadline).min(forget));
    }

    #[cold]
    pub(crate) fn schedule_all(&mut self) {
        self.rules.all_keys_moved = false;
        (0..self.rules.keys.len).for_each(|key| self.schedule(key));
    }

    fn wake_next(&mut self, sink: &mut dyn Sink) {
        let Some(key) = tournament::winner(self.wakeups) else { return };
        match self.due_times(key) {
            [release, deadline, forget] if forget < release.min(deadline) => {
                self.close_key(key, Cause::Forgotten, sink);
                self.rules.keys.vacate(key);
            }
            [release, deadline, _] if release < deadline => self.release_first(key, sink),
            _ => self.rules.expire_next(key, self.rules.keys[key].clock.horizon(&self.rules.gateway), sink),
        }
        self.schedule(key);
    }

    fn admit(&mut self, name: &str, sink: &mut dyn Sink) -> Option<usize> {
        let (keys, listened) = (&mut self.rules.keys, self.rules.gateway.listened());
        let place = match name.len() > keys.name_bytes {
            true => Err(LossKind::KeyTooLong),
            false if keys.is_full() || keys.vacancies > 0 => keys.weakest(listened).ok_or(LossKind::KeyRefused),
            false => Ok(keys.len),
        };
        let key = place.map_err(|kind| sink.loss(Loss { key: name, kind })).ok()?;
        if key < self.rules.keys.len && !self.rules.keys[key].is_vacant() {
            self.displace(key, sink);
        }
        let record = self.rules.keys.newcomer(listened);
        self.rules.keys.put(key, name, record);
        Some(key)
    }

    fn displace(&mut self, key: usize, sink: &mut dyn Sink) {
        self.close_key(key, Cause::Displaced, sink);
        sink.loss(Loss { key: self.rules.keys.name(key), kind: LossKind::KeyDisplaced });
    }

    fn close_key(&mut self, key: usize, cause: Cause, sink: &mut dyn Sink) {
        while self.held.first(key).is_some() {
            self.release_first(key, sink);
        }
        (0..self.rules.program.rules.len()).for_each(|rule| self.rules.close(rule, key, cause, sink));
    }

    /// Finds a key that the program or the caller names, or admits it as a steady one.
    fn find_or_admit(&mut self, name: &str, sink: &mut dyn Sink) -> Option<usize> {
        self.rules.keys.find(name).or_else(|| {
            let key = self.admit(name, sink)?;
            self.rules.keys.hear(key, self.rules.gateway.listened());
            Some(key)
        })
    }

    #[cold]
    fn expect_keys(&mut self, sink: &mut dyn Sink) {
        if self.rules.gateway.is_cut_off() {
            return;
        }
        self.expecting = true;
        self.rules.gateway.now =
            self.rules.gateway.target.min(tournament::earliest(self.wakeups)).max(self.rules.gateway.now);
        let program = self.rules.program;
        for (index, rule) in program.rules.iter().enumerate() {
            let RuleKind::Silence(silence) = rule.kind else { continue };
            for name in silence.expect.of(program.names).iter().map(|&name| program.str(name)) {
                let Some(key) = self.find_or_admit(name, sink) else { continue };
                self.rules.keys[key].expected = true.into();
                let present = self.rules.keys[key].clock.present(&self.rules.gateway);
                self.rules.visit((index, key), (present, Cause::Deadline), sink, |visit| {
                    if visit.open() {
                        silence::presume(visit);
                    }
                });
                self.schedule(key);
            }
        }
    }

    /// Sets values that all keys share, such as whether a shop is open. See [`Role::Shared`](crate::program::Role::Shared).
    pub fn share<'a>(&mut self, values: impl Values<'a>, rejudge: Rejudge, sink: &mut dyn Sink) {
        self.rules.share(values, rejudge, sink);
        if self.rules.all_keys_moved {
            self.schedule_all();
        }
    }

    /// Sets values of one key that do not come from the sensor: they end no silence and feed no pattern.
    pub fn tell<'a>(&mut self, key: &str, values: impl Values<'a>, sink: &mut dyn Sink) {
        if let Some(key) = self.find_or_admit(key, sink) {
            self.rules.tell(key, values, sink);
            self.schedule(key);
        }
    }

    /// Sends `raised` again for an alarm, if it is raised: the caller has [withheld](Cause::Withheld) the first.
    pub fn resend(&mut self, rule: RuleId, key: &str, sink: &mut dyn Sink) {
        let Some(key) = self.rules.keys.find(key).filter(|_| usize::from(rule) < self.rules.program.rules.len()) else {
            return;
        };
        let present = self.rules.keys[key].clock.present(&self.rules.gateway);
        self.rules.visit((rule.into(), key), (present, Cause::Withheld), sink, |visit| {
            if visit.state().announced.is_on() {
                alarm::announce(visit);
            }
        });
        self.schedule(key);
    }

    /// From now on, tells the sink of each thing that a rule does.
    pub fn trace(&mut self) {
        self.rules.tracing = true;
        self.rules.store.rooms.iter_mut().for_each(|room| room.calm = Calm::NEVER);
    }

    /// Whether the source can be heard: it has not been lost, or has been restored.
    pub fn is_listening(&self) -> bool {
        !self.rules.gateway.is_cut_off()
    }

    /// The source has not been heard since `since`. Deadlines wait until [`Engine::source_restored`],
    /// and until then a reading without a stamp may be from any time after `since`.
    pub fn source_lost(&mut self, since: Instant, now: Instant) {
        let gateway = &mut self.rules.gateway;
        gateway.now = gateway.now.max(time::micros(now));
        gateway.cut_off(time::micros(since));
        self.schedule_all();
    }

    /// The source is back, and whatever it had queued has been handled. Overdue deadlines fire.
    pub fn source_restored(&mut self, now: Instant, sink: &mut dyn Sink) {
        self.advance(now, sink);
        if self.rules.gateway.is_cut_off() {
            self.rules.gateway.reconnect();
            for key in 0..self.rules.keys.len {
                let clock = &mut self.rules.keys[key].clock;
                clock.doubt_until = clock.present(&self.rules.gateway).time;
            }
            self.schedule_all();
            self.advance(now, sink);
        }
    }

    /// Ends a recording: held readings are matched, and time stops.
    pub fn finish(&mut self, sink: &mut dyn Sink) {
        self.phase = Phase::Stopped;
        self.schedule_all();
        while tournament::earliest(self.wakeups) != NEVER {
            self.wake_next(sink);
        }
    }

    /// After [`Engine::finish`], lets every pending deadline of a pattern run out.
    pub fn drain(&mut self, sink: &mut dyn Sink) {
        for (index, rule) in self.rules.program.rules.iter().enumerate() {
            if !matches!(rule.kind, RuleKind::Pattern(_)) {
                (0..self.rules.keys.len).for_each(|key| self.rules.set_deadline(index, key, NEVER));
            }
        }
        self.phase = Phase::Draining;
        self.schedule_all();
        self.advance_to(4 * HORIZON, sink);
    }

    /// Gives up the keys for which an engine with these limits would have no room, and clears their alarms.
    pub fn shrink_to(&mut self, limits: &Limits, sink: &mut dyn Sink) {
        for key in 0..self.rules.keys.len {
            let fits =
                key < limits.keys as usize && self.rules.keys.name_as_bytes(key).len() <= limits.key_bytes.into();
            if !fits && !self.rules.keys[key].is_vacant() {
                self.displace(key, sink);
                self.rules.keys.vacate(key);
                self.schedule(key);
            }
        }
    }

    /// Clears a rule's raised alarms and forgets its state, before the rule is removed or changed.
    pub fn retire(&mut self, rule: RuleId, sink: &mut dyn Sink) {
        if usize::from(rule) < self.rules.program.rules.len() {
            (0..self.rules.keys.len).for_each(|key| self.rules.close(rule.into(), key, Cause::Retired, sink));
            self.schedule_all();
        }
    }
}
