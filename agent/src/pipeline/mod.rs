//! Readings and time in, alerts out. It has no I/O and no clock, and `run`, `replay`, `test` and
//! `explain` all use it, so they cannot disagree.

mod alert_sink;
mod recent;
mod reload;
mod saved;
mod shelves;
mod unheard;

use std::sync::Arc;

use anyhow::Context;
use edgecep_core::program::{Limits, Program};
use edgecep_core::{Engine, Loss, Micros, Reading, Timestamp, Trace};
use embassy_time::Instant;
use memmap2::MmapMut;
use self_cell::MutBorrow;

pub use self::alert_sink::RuleCounts;
use self::alert_sink::{AlertSink, State};
pub use self::recent::Recent;
pub use self::reload::Spool;
pub use self::saved::TakePiece;
pub use self::shelves::{Shelf, Shelves};
use crate::alert::{Notice, Notices, Published};
use crate::compile::Rulebook;
use crate::config::rule::{Audience, Rule};
use crate::decode::Decoded;
use crate::units::Size;

/// How many values of inputs' `unique` fields are remembered.
const UNIQUE_VALUES: usize = 16_384;

/// Where a pipeline's results go.
pub trait Output {
    fn publish(&mut self, book: &Rulebook, published: &Published<'_>);

    fn loss(&mut self, _: &Rulebook, _: Loss<'_>) {}

    fn trace(&mut self, _: &Rulebook, _: &Trace<'_>) {}
}

/// What a pipeline must remember besides its engine's state.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub shelves: Shelves,
    pub unique: Recent<UNIQUE_VALUES>,
}

self_cell::self_cell!(
    /// An engine, with the rules and the memory that it borrows.
    struct Matcher {
        owner: (Arc<Rulebook>, MutBorrow<MmapMut>),
        #[covariant]
        dependent: Engine,
    }
);

/// Fresh pages cost nothing until they are used, and go back to the system on a reload.
fn reserve(bytes: u64) -> anyhow::Result<MmapMut> {
    let memory = usize::try_from(bytes).ok().and_then(|bytes| MmapMut::map_anon(bytes).ok());
    memory.with_context(|| format!("the system has no {} for these rules: lower `memory` under [limits]", Size(bytes)))
}

impl Matcher {
    fn build(book: Arc<Rulebook>) -> anyhow::Result<Matcher> {
        Matcher::with_program(reserve(book.memory.engine_bytes)?, book, Rulebook::program)
    }

    /// One with no rules, which stands in while one engine's memory is given back and the next one's taken.
    fn idle(book: Arc<Rulebook>) -> anyhow::Result<Matcher> {
        let limits = Limits { keys: 1, held: 0, ..Limits::DEFAULT };
        Matcher::with_program(reserve(4096)?, book, |_| Program { limits, ..Program::EMPTY })
    }

    fn with_program(
        memory: MmapMut,
        book: Arc<Rulebook>,
        program: impl Fn(&Rulebook) -> Program<'_>,
    ) -> anyhow::Result<Matcher> {
        Matcher::try_new((book, MutBorrow::new(memory)), |(book, memory)| {
            Engine::in_zeroed(program(book), bytemuck::cast_slice_mut(memory.borrow_mut()))
                .map_err(|error| anyhow::anyhow!("{error:?}"))
        })
    }
}

pub struct Pipeline {
    matcher: Matcher,
    state: State,
}

fn instant(time: Micros) -> Instant {
    Instant::from_micros(time.max(0) as u64)
}

impl Pipeline {
    pub fn new(book: Arc<Rulebook>) -> anyhow::Result<Pipeline> {
        let state = State { rule_counts: vec![RuleCounts::default(); book.config.rules.len()], ..State::default() };
        Ok(Pipeline { matcher: Matcher::build(book)?, state })
    }

    #[inline]
    pub fn book(&self) -> &Arc<Rulebook> {
        &self.matcher.borrow_owner().0
    }

    #[inline]
    pub fn engine(&self) -> &Engine<'_> {
        self.matcher.borrow_dependent()
    }

    #[inline]
    pub fn now(&self) -> Micros {
        self.engine().now().as_micros() as Micros
    }

    /// The calendar time that goes with a time of the engine's clock.
    #[inline]
    pub fn wall_at(&self, now: Micros) -> Timestamp {
        Timestamp(self.engine().wall_clock().0 + now - self.now())
    }

    #[inline]
    pub fn notices(&mut self) -> &mut Notices {
        &mut self.state.notices
    }

    pub fn troubles(&self) -> std::collections::BTreeMap<&'static str, u64> {
        self.state.notices.totals()
    }

    pub fn shelves(&self) -> &Shelves {
        &self.state.memory.shelves
    }

    pub fn clock_is_set(&self) -> bool {
        self.engine().wall_clock_is_set()
    }

    pub fn rule_counts(&self) -> impl Iterator<Item = RuleCounts> {
        let counts = self.state.rule_counts.iter().zip(self.engine().rule_usage());
        counts.map(|(counts, usage)| RuleCounts {
            seen: counts.seen + usage.seen,
            late: counts.late + usage.late,
            ..*counts
        })
    }

    /// Starts all counts again, after a replay of what was counted before.
    pub fn forget_counts(&mut self) {
        self.state.notices = Notices::default();
        self.state.rule_counts.fill(RuleCounts::default());
        self.matcher.with_dependent_mut(|_, engine| engine.reset_counts());
    }

    /// The raised alarms that are published, as rule and key.
    pub fn alarms(&self) -> impl Iterator<Item = (&Rule, &str)> {
        self.engine()
            .alarms()
            .map(|(rule, key)| (self.book().rule(rule), key))
            .filter(|(rule, _)| rule.audience == Audience::Everyone)
    }

    /// From now on, tells the output of each thing that a rule does.
    pub fn trace(&mut self) {
        self.matcher.with_dependent_mut(|_, engine| engine.trace());
    }

    #[inline]
    fn with_engine<T>(
        &mut self,
        output: &mut dyn Output,
        work: impl FnOnce(&mut Engine<'_>, &mut AlertSink<'_>) -> T,
    ) -> T {
        self.matcher.with_dependent_mut(|(book, _), engine| {
            let wall = engine.wall_clock();
            work(engine, &mut AlertSink { book, state: &mut self.state, output, wall })
        })
    }

    /// When time alone next changes something.
    pub fn next_deadline(&self) -> Option<Micros> {
        let (engine, shelf) = (self.engine(), self.shelves().next_end());
        let deadlines = [engine.next_deadline(), shelf.map(|end| engine.instant_of(end))];
        deadlines.into_iter().flatten().min().map(|deadline| deadline.as_micros() as Micros)
    }

    /// Lets time pass until `now`, then takes in a reading.
    #[inline]
    pub fn read(&mut self, now: Micros, reading: Decoded<'_>, output: &mut dyn Output) {
        let Decoded { input, key, stamp, retained, unique, lossy, digest, is_followed, values } = reading;
        if unique.is_some_and(|hash| !self.state.memory.unique.insert(hash.get())) {
            if !is_followed {
                self.advance(now, output);
            }
            return;
        }
        let reading = Reading { input, key, stamp, retained, lossy, digest, is_followed, values };
        self.with_engine(output, |engine, sink| engine.handle(instant(now), reading, sink));
    }

    pub fn advance(&mut self, now: Micros, output: &mut dyn Output) {
        self.end_shelves(now, output);
        self.with_engine(output, |engine, sink| engine.advance(instant(now), sink));
    }

    /// It lets no time pass: the source may have fallen silent.
    pub fn set_wall_clock(&mut self, now: Micros, wall: Timestamp, is_set: bool) {
        self.matcher.with_dependent_mut(|_, engine| match is_set {
            true => engine.set_wall_clock(instant(now), wall),
            false => engine.guess_wall_clock(instant(now), wall),
        });
    }

    pub fn source_lost(&mut self, since: Micros, now: Micros) {
        self.matcher.with_dependent_mut(|_, engine| engine.source_lost(instant(since), instant(now)));
    }

    pub fn backlog_unordered(&mut self) {
        self.matcher.with_dependent_mut(|_, engine| engine.backlog_unordered());
    }

    pub fn backlog_lost(&mut self) {
        self.matcher.with_dependent_mut(|_, engine| engine.backlog_lost());
    }

    pub fn source_restored(&mut self, now: Micros, output: &mut dyn Output) {
        self.with_engine(output, |engine, sink| engine.source_restored(instant(now), sink));
    }

    /// Shelves the alarms of some rules and keys for `length`, or with 0 ends that.
    pub fn shelve(
        &mut self,
        now: Micros,
        (rule, key): (String, String),
        length: Micros,
        reason: String,
        output: &mut dyn Output,
    ) {
        let shelf =
            Shelf { rule, key, until: self.engine().site_time(instant(now + length)), reason, has_ended: false };
        if length > 0 {
            self.announce(now, &shelf.beginning(length, self.wall_at(now + length)), output);
        }
        self.state.memory.shelves.put(shelf);
        self.matcher.with_dependent_mut(|_, engine| engine.review_shelves(instant(now)));
        self.advance(now, output);
    }

    #[inline]
    fn end_shelves(&mut self, now: Micros, output: &mut dyn Output) {
        if self.shelves().list.is_empty() {
            return;
        }
        let longest_delay = self.book().config.inputs.iter().map(|input| input.lateness).max().unwrap_or(0);
        let (present, settled) = (self.engine().site_time(instant(now)), self.engine().watermark().0 - longest_delay);
        for notice in self.state.memory.shelves.end(present, edgecep_core::SiteTime(settled)) {
            self.announce(now, &notice, output);
        }
    }

    /// Sends a notice at once.
    pub fn announce(&mut self, now: Micros, notice: &Notice, output: &mut dyn Output) {
        let (book, time) = (self.book().clone(), self.wall_at(now));
        output.publish(&book, &self.state.renderer.notice(&book.config.gateway, notice, time, now as u64));
    }

    /// Sends the notices of troubles whose turn has come.
    #[inline]
    pub fn send_notices(&mut self, now: Micros, output: &mut dyn Output) {
        if self.state.notices.next_due().is_some_and(|due| due <= now) {
            self.state.notices.take_due(now).iter().for_each(|notice| self.announce(now, notice, output));
        }
    }

    /// Sends the notices of all troubles not yet told of.
    pub fn flush_notices(&mut self, now: Micros, output: &mut dyn Output) {
        self.state.notices.take_due(Micros::MAX).iter().for_each(|notice| self.announce(now, notice, output));
    }

    /// Ends a recording. With `drain`, pending deadlines of patterns run out.
    pub fn finish(&mut self, drain: bool, output: &mut dyn Output) {
        let end = self.now();
        // A silence that has lasted exactly its time is due just after it.
        self.advance(end + 1, output);
        self.with_engine(output, |engine, sink| engine.finish(sink));
        if drain {
            self.with_engine(output, |engine, sink| engine.drain(sink));
        }
        self.flush_notices(end, output);
    }
}
