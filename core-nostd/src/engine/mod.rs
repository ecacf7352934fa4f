//! The front door: readings and time go in, events come out.

mod displacement;
mod inspect;
mod review;
mod routing;
mod sensors;
mod set_back;

use embassy_time::Instant;

pub use self::inspect::{LatestValue, RuleUsage, Usage};
pub use self::review::Review;
use crate::program::{Invalid, Program};
use crate::rules::{Prefilter, Rules};
use crate::state::{Arena, Footprint, tournament};
use crate::time::{self, ClockFault, HORIZON, NEVER, Placed, ReorderBuffer};
use crate::{InputId, Loss, LossKind, Micros, Reading, SECOND, Sink, SiteTime, Timestamp, Values};

/// The most memory that an engine can address: 2 GiB.
pub const MAX_FOOTPRINT: Footprint = Footprint { words: 1 << 28 };

/// Held readings wait this long for a source that has gone. One of them may be the alarm.
const LONGEST_HOLD_IN_OUTAGE: Micros = 60 * SECOND;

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
    pub(crate) buffer: ReorderBuffer<'m>,
    /// Late readings that may be from a clock set back, by key. It is `None` while it is being read.
    suspects: Option<ReorderBuffer<'m>>,
    has_suspects: bool,
    /// The tournament for the key that is next to be forgotten, unless it has spoken since.
    forgetting: &'m mut [u64],
    /// The keys that the rules name have been admitted.
    has_named_keys: bool,
    /// They are watched, from the first moment at which the source could be heard.
    has_begun: bool,
    has_ended: bool,
    /// The latest reading [`Reading::is_followed`].
    is_mid_message: bool,
}

impl<'m> Engine<'m> {
    fn allocate(program: Program<'m>, arena: &mut Arena<'m>) -> Self {
        Engine {
            rules: Rules::allocate(program, arena),
            buffer: ReorderBuffer::allocate(&program, program.stages.len(), program.limits.held, arena),
            suspects: Some(ReorderBuffer::allocate(
                &program,
                1,
                program.limits.held.min(2 * program.limits.keys),
                arena,
            )),
            has_suspects: false,
            forgetting: arena.take(tournament::words(program.limits.keys as usize) as u64),
            has_named_keys: false,
            has_begun: false,
            has_ended: false,
            is_mid_message: false,
        }
    }

    /// The memory that a program needs.
    pub fn footprint(program: &Program<'_>) -> Result<Footprint, SetupError> {
        program.verify().map_err(SetupError::Invalid)?;
        let mut arena = Arena::new(&mut []);
        Engine::allocate(*program, &mut arena);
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
        let mut engine = Engine::allocate(program, &mut Arena::new(memory));
        engine.rules.prepare();
        Ok(engine)
    }

    /// The program that it runs.
    pub fn program(&self) -> &Program<'m> {
        &self.rules.program
    }

    /// The latest time that it has been given.
    pub fn now(&self) -> Instant {
        self.instant_of(SiteTime(self.rules.clock.now))
    }

    /// The site's clock is the monotonic one, plus any time that the gateway later learnt it had been off for.
    pub fn site_time(&self, instant: Instant) -> SiteTime {
        SiteTime(time::micros(instant) + self.rules.clock.lead)
    }

    /// The other way round.
    pub fn instant_of(&self, time: SiteTime) -> Instant {
        time::instant(time.0 - self.rules.clock.lead)
    }

    /// How far the site's clock has come. In an outage, that is not up to [`Engine::now`].
    pub fn watermark(&self) -> SiteTime {
        SiteTime(self.rules.clock.watermark)
    }

    /// The calendar time that goes with [`Engine::now`].
    pub fn wall_clock(&self) -> Timestamp {
        Timestamp(self.rules.clock.wall_at(self.rules.clock.now))
    }

    /// Whether that is known to be right.
    pub fn wall_clock_is_set(&self) -> bool {
        self.rules.clock.wall_is_set
    }

    /// Says what the calendar time is at `now`. It dates arrivals, vets stamps and gives the hour, and fires no timer.
    pub fn set_wall_clock(&mut self, now: Instant, wall: Timestamp) {
        self.step_wall_clock(now, wall, true);
    }

    /// The same for a clock that may be far off, as on a board that has just started with no real-time clock.
    pub fn guess_wall_clock(&mut self, now: Instant, wall: Timestamp) {
        self.step_wall_clock(now, wall, false);
    }

    fn step_wall_clock(&mut self, now: Instant, wall: Timestamp, is_set: bool) {
        self.rules.clock.set_wall(time::micros(now), wall.0, is_set);
        self.rules.doubt_edges(self.site_time(now).0);
    }

    #[inline]
    fn next_due(&self) -> Micros {
        self.rules.timers.earliest().min(self.buffer.earliest()).min(tournament::earliest(self.forgetting))
    }

    /// When [`Engine::advance`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        let due = match self.rules.clock.is_cut_off() {
            true if self.buffer.quota.used > 0 => self.rules.clock.outage.active_at + LONGEST_HOLD_IN_OUTAGE,
            true => NEVER,
            false => self.next_due(),
        };
        (due != NEVER).then(|| self.instant_of(SiteTime(due)))
    }

    /// Lets time pass. Held readings and deadlines take their turns, in one order for all keys.
    #[inline]
    pub fn advance(&mut self, now: Instant, sink: &mut dyn Sink) {
        self.rules.clock.tick(time::micros(now));
        self.is_mid_message = false;
        self.rules.settle_deferred(sink);
        self.run(self.rules.clock.limit(), sink);
        if !self.has_begun || self.rules.clock.is_cut_off() {
            self.advance_rarely(sink);
        }
    }

    #[cold]
    fn advance_rarely(&mut self, sink: &mut dyn Sink) {
        self.admit_named_keys(sink);
        let clock = &self.rules.clock;
        if !clock.is_cut_off() {
            self.has_begun = true;
            self.watch_named_keys(sink);
        } else if clock.now >= clock.outage.active_at + LONGEST_HOLD_IN_OUTAGE {
            self.release_held(sink);
        }
    }

    /// Moves the watermark on.
    #[inline]
    fn run(&mut self, target: Micros, sink: &mut dyn Sink) {
        if self.next_due() <= target {
            self.run_until(target, sink);
        }
        self.rules.clock.watermark = self.rules.clock.watermark.max(target);
    }

    fn run_until(&mut self, target: Micros, sink: &mut dyn Sink) {
        let mut instant = NEVER;
        loop {
            if self.buffer.earliest() != instant && !self.is_mid_message {
                self.rules.settle_deferred(sink);
            }
            let (due, timer) = (self.next_due(), self.rules.timers.first());
            let timer = timer.filter(|_| self.rules.timers.earliest() == due);
            if self.rules.settle_for_timer(timer.filter(|_| due == instant).map(|(rule, _)| rule), sink) {
                continue;
            } else if due > target {
                return;
            }
            (self.rules.clock.watermark, instant) = (self.rules.clock.watermark.max(due), due);
            match timer {
                Some((rule, key)) if self.release_before_timer(rule, key, sink) => {}
                Some((rule, key)) => self.rules.expire_by_site(rule, key, target, sink),
                None if self.buffer.earliest() == due => self.release_next(sink),
                None => self.forget_next(sink),
            }
        }
    }

    /// Takes in a reading that arrived at `now`, after all that was due before it was taken. So readings that
    /// a stall has bunched up come before the deadlines that they meet, if all are handled before [`Engine::advance`].
    #[inline]
    pub fn handle<'a>(&mut self, now: Instant, reading: Reading<'_, impl Values<'a>>, sink: &mut dyn Sink) {
        if (reading.stamp.is_none() || !self.has_begun) && !self.is_mid_message {
            self.advance(now, sink);
        } else {
            self.rules.clock.tick(time::micros(now));
        }
        let is_followed = reading.is_followed;
        let turn = self.take_in(reading, sink);
        self.is_mid_message = is_followed;
        if !is_followed {
            self.rules.settle_deferred(sink);
            self.run(turn.unwrap_or(time::LONG_AGO).max(self.rules.clock.watermark), sink);
        }
    }

    /// Returns its turn, unless nothing has a use for it.
    #[inline]
    fn take_in<'a>(&mut self, reading: Reading<'_, impl Values<'a>>, sink: &mut dyn Sink) -> Option<Micros> {
        let (input, values) = (reading.input, reading.values.clone());
        if usize::from(input) >= self.rules.program.inputs.len() {
            return None;
        }
        let known = self.rules.keys.find(reading.key);
        let key = match known {
            Some(key) => key,
            None if self.rules.audience(input, reading.key, values.clone()).all == 0 => return None,
            None => self.admit(reading.key, sink)?,
        };
        // Several readings in one message do not make a key steady.
        let is_same_message = self.rules.keys[key].one_off != 0
            && self.rules.keys[key].last_heard == self.rules.clock.listened()
            && (self.is_mid_message
                || (reading.digest != 0 && reading.digest == self.rules.keys.source(key, input).digest));
        let mut placed = self.place(key, &reading, sink);
        placed.is_part = (self.is_mid_message || reading.is_followed).into();
        if known.is_some() && !is_same_message && !placed.is_repeat.is_on() {
            self.rules.keys.hear(key, self.rules.clock.listened());
        }
        self.rules.clock.outage.active_at = self.rules.clock.now;
        if self.rules.clock.outage.is_unordered {
            self.make_room(sink);
        }
        let turn = placed.turn.min(self.rules.clock.limit());
        self.run(turn, sink);
        if placed.is_stamped.is_on() {
            self.watch_for_set_back(key, &placed, values.clone(), sink);
        }
        self.route(key, &placed, values, sink);
        Some(turn)
    }

    /// Gives a reading its times.
    #[inline]
    fn place<V>(&mut self, key: usize, reading: &Reading<'_, V>, sink: &mut dyn Sink) -> Placed {
        let Reading { input, stamp, retained, lossy, digest, .. } = *reading;
        let is_first = !self.rules.keys.source(key, input).is_used.is_on();
        let mut inputs = 0..self.rules.program.inputs.len() as InputId;
        let is_joining = is_first && inputs.any(|input| self.rules.keys.source(key, input).is_used.is_on());
        if is_first {
            self.begin_source(key, input);
        }
        let (clock, (source, record)) = (&mut self.rules.clock, self.rules.keys.source_mut(key, input));
        let mut placed = match stamp {
            _ if retained => {
                // If the broker has kept the sensor's readings, this one came live or is in the backlog.
                let is_repeat = clock.is_cut_off() && !(is_first || lossy || source.is_lossy.is_on());
                let mut placed = source.place_retained(&record.clock, clock, stamp, digest);
                placed.is_repeat = is_repeat.into();
                placed
            }
            None => Placed::on_arrival(&record.clock, clock),
            Some(stamp) => {
                let lateness = self.rules.program.inputs[usize::from(input)].lateness;
                let (placed, fault) = source.place(&mut record.clock, clock, (stamp.0, digest), lateness, is_joining);
                match fault {
                    Some(ClockFault::Wrong) => sink.loss(Loss { key: reading.key, kind: LossKind::WrongStamp(input) }),
                    Some(ClockFault::SetBack) => {
                        sink.loss(Loss { key: reading.key, kind: LossKind::ClockSetBack(input) })
                    }
                    None => {}
                }
                placed
            }
        };
        if !retained || is_first {
            (source.is_lossy, source.is_unstamped) = (lossy.into(), (!placed.is_stamped.is_on()).into());
        }
        placed.input = input;
        placed
    }

    /// Looks again at the alarms that shelves keep back, after one has been ended or shortened.
    pub fn review_shelves(&mut self, now: Instant) {
        let now = self.site_time(now).0;
        for rule in 0..self.rules.program.rules.len() {
            for key in 0..self.rules.keys.len {
                let slot = self.rules.store.slot(rule, key);
                if slot.is_announced.is_on() && (now..NEVER).contains(&slot.withheld_until) {
                    self.rules.store.slot_mut(rule, key).withheld_until = now;
                    self.rules.schedule(rule, key);
                }
            }
        }
    }

    /// From now on, tells the sink of each thing that a rule does.
    pub fn trace(&mut self) {
        self.rules.is_tracing = true;
        self.rules.store.layouts.iter_mut().for_each(|layout| layout.prefilter = Prefilter::NEVER);
    }

    /// Whether the source can be heard: it has not been lost, or has been restored.
    pub fn is_listening(&self) -> bool {
        !self.rules.clock.is_cut_off()
    }

    /// The source has not been heard since `since`. Until [`Engine::source_restored`], readings are taken for
    /// its backlog: time follows their stamps, and one without a stamp may be from any time in the outage.
    pub fn source_lost(&mut self, since: Instant, now: Instant) {
        self.rules.clock.tick(time::micros(now));
        self.rules.clock.cut_off(self.site_time(since).0);
        self.rules.enter_outage(false);
    }

    /// The source has kept none of the readings of the present outage.
    pub fn backlog_lost(&mut self) {
        if self.rules.clock.is_cut_off() {
            self.rules.enter_outage(true);
        }
    }

    /// The source itself has stalled. It will read its sensors in turn, so their backlogs are in no order with
    /// each other. They are held and sorted, as far as [`Limits::held`](crate::program::Limits::held) allows.
    pub fn backlog_unordered(&mut self) {
        self.rules.clock.outage.is_unordered = self.rules.clock.is_cut_off() && self.rules.program.limits.held > 0;
    }

    /// The source is back, and whatever it had queued has been handled. Time catches up.
    pub fn source_restored(&mut self, now: Instant, sink: &mut dyn Sink) {
        self.rules.clock.tick(time::micros(now));
        if self.rules.clock.is_cut_off() {
            self.rules.leave_outage();
        }
        self.advance(now, sink);
    }

    /// Ends a recording: held readings are matched, after the deadlines that come before them, and time stops.
    pub fn finish(&mut self, sink: &mut dyn Sink) {
        self.has_ended = true;
        for stage in 0..self.rules.stages.len() {
            let queues = (0..self.rules.keys.len).map(|key| self.rules.timeline_index(stage, key));
            let turns = queues.flat_map(|queue| self.buffer.of_queue(queue)).map(|(reading, _)| reading.turn);
            self.rules.stages[stage].horizon = turns.max().unwrap_or(time::LONG_AGO);
        }
        self.run_until(4 * HORIZON, sink);
    }

    /// After [`Engine::finish`], lets every pending deadline of a pattern run out.
    pub fn drain(&mut self, sink: &mut dyn Sink) {
        self.rules.is_draining = true;
        self.rules.stages.iter_mut().for_each(|stage| stage.horizon = NEVER);
        self.rules.schedule_all();
        self.run_until(4 * HORIZON, sink);
    }
}
