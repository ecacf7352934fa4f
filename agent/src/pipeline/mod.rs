//! Readings and time in, alerts out. It has no I/O and no clock, and `run`, `replay`, `test` and
//! `explain` all use it, so they cannot disagree.

mod counts;
mod recent;
mod relay;
mod saved;
mod shelves;
mod site;
mod unheard;

use std::sync::Arc;

use anyhow::Context;
use edgecep_core::{Engine, HORIZON, Loss, Micros, Reading, Rejudge, SECOND, Timestamp, Trace, is_believable};
use embassy_time::Instant;
use memmap2::MmapMut;
use self_cell::MutBorrow;
use serde::{Deserialize, Serialize};

use self::recent::Recent;
pub use self::relay::RuleCounts;
use self::relay::{Periphery, Relay};
pub use self::shelves::{Shelf, Shelves};
use crate::alert::{Notice, Notices, Published};
use crate::compile::Rulebook;
use crate::config::rule::{Audience, Rule};
use crate::decode::Decoded;

/// How many values of inputs' `unique` fields are remembered.
const UNIQUE_VALUES: usize = 16_384;

/// Everything that can decide an alert. The journal stores these, so their order and fields are a format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry<'a> {
    Reading(#[serde(borrow)] Decoded<'a>),
    /// Only time passes.
    Advance,
    WallClock {
        time: Timestamp,
        is_set: bool,
    },
    /// The pipeline is new, and its wall clock has been set.
    Begin,
    SourceLost {
        since: Micros,
    },
    SourceRestored,
    Shelve(Shelf),
}

/// Where a pipeline's results go.
pub trait Output {
    fn publish(&mut self, book: &Rulebook, published: &Published<'_>);

    fn loss(&mut self, _: &Rulebook, _: Loss<'_>) {}

    fn trace(&mut self, _: &Rulebook, _: &Trace<'_>) {}
}

/// What a pipeline must remember besides its engine's state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    shelves: Shelves,
    unique: Recent<UNIQUE_VALUES>,
    clock_is_set: bool,
}

self_cell::self_cell!(
    /// An engine, with the rules and the memory that it borrows.
    struct Matcher {
        owner: (Arc<Rulebook>, MutBorrow<MmapMut>),
        #[covariant]
        dependent: Engine,
    }
);

impl Matcher {
    fn build(book: Arc<Rulebook>) -> anyhow::Result<Matcher> {
        // Fresh pages cost nothing until they are used, and go back to the system on a reload.
        let memory = MmapMut::map_anon(book.footprint.bytes() as usize)
            .context("there is not enough memory for these rules and limits")?;
        Matcher::try_new((book, MutBorrow::new(memory)), |(book, memory)| {
            Engine::in_zeroed(book.program(), bytemuck::cast_slice_mut(memory.borrow_mut()))
                .map_err(|error| anyhow::anyhow!("{error:?}"))
        })
    }
}

pub struct Pipeline {
    matcher: Matcher,
    periphery: Periphery,
    /// When a calendar next changes.
    next_edge: Option<Micros>,
    /// Rules depend on what the agent tells the engine, so time must pass one event at a time.
    goes_stepwise: bool,
}

fn instant(time: Micros) -> Instant {
    Instant::from_micros(time.max(0) as u64)
}

impl Pipeline {
    pub fn new(book: Arc<Rulebook>) -> anyhow::Result<Pipeline> {
        let periphery =
            Periphery { rule_counts: vec![RuleCounts::default(); book.config.rules.len()], ..Periphery::default() };
        let mut pipeline =
            Pipeline { matcher: Matcher::build(book)?, periphery, next_edge: None, goes_stepwise: false };
        pipeline.choose_pace();
        Ok(pipeline)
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
        &mut self.periphery.notices
    }

    pub fn troubles(&self) -> std::collections::BTreeMap<&'static str, u64> {
        self.periphery.notices.totals()
    }

    pub fn shelves(&self) -> &Shelves {
        &self.periphery.memory.shelves
    }

    pub fn clock_is_set(&self) -> bool {
        self.periphery.memory.clock_is_set
    }

    pub fn rule_counts(&self) -> impl Iterator<Item = RuleCounts> {
        let counts = self.periphery.rule_counts.iter().zip(self.engine().rule_usage());
        counts.map(|(counts, usage)| RuleCounts { seen: counts.seen + usage.seen, ..*counts })
    }

    /// Starts all counts again, after a replay of what was counted before.
    pub fn forget_counts(&mut self) {
        self.periphery.notices = Notices::default();
        self.periphery.rule_counts.fill(RuleCounts::default());
        self.matcher.with_dependent_mut(|_, engine| engine.reset_seen());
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
        work: impl FnOnce(&mut Engine<'_>, &mut Relay<'_>) -> T,
    ) -> T {
        self.matcher.with_dependent_mut(|(book, _), engine| {
            work(engine, &mut Relay { book, periphery: &mut self.periphery, output })
        })
    }

    fn choose_pace(&mut self) {
        let compiled = &self.book().compiled;
        self.goes_stepwise =
            !(compiled.counters.is_empty() && compiled.calendars.is_empty() && self.shelves().list.is_empty());
    }

    /// When time alone next changes something.
    pub fn next_deadline(&self) -> Option<Micros> {
        let engine = self.engine().next_deadline().map(|deadline| deadline.as_micros() as Micros);
        [engine, self.next_edge, self.shelves().next_end()].into_iter().flatten().min()
    }

    /// Lets time pass until `now`, then takes in a reading.
    #[inline]
    pub fn read(&mut self, now: Micros, reading: Decoded<'_>, output: &mut dyn Output) {
        let Decoded { input, key, stamp, retained, unique, values } = reading;
        if unique.is_some_and(|hash| !self.periphery.memory.unique.insert(hash.get())) {
            return self.advance(now, output);
        }
        let mut own_hour = None;
        if self.goes_stepwise {
            self.advance(now, output);
            // A reading of a backlog is judged by the hour of its stamp.
            own_hour = stamp
                .filter(|&stamp| !self.engine().is_listening() && !retained && is_believable(stamp, self.wall_at(now)));
            own_hour.into_iter().for_each(|stamp| self.share_calendars(stamp, Rejudge::Never, output));
        }
        self.with_engine(output, |engine, relay| {
            engine.handle(instant(now), Reading { input, key, stamp, retained, values }, relay)
        });
        if own_hour.is_some() {
            self.share_calendars(self.wall_at(now), Rejudge::Never, output);
        }
        if self.periphery.alarm_counts.has_changes() {
            self.pass_on_counts(output);
        }
    }

    pub fn apply(&mut self, now: Micros, entry: &Entry<'_>, output: &mut dyn Output) {
        match entry {
            Entry::Reading(reading) => return self.read(now, *reading, output),
            Entry::Advance => {}
            Entry::WallClock { time, is_set } => {
                self.periphery.memory.clock_is_set = *is_set;
                self.with_engine(output, |engine, _| engine.set_wall_clock(instant(now), *time));
                self.doubt_calendars();
                // Deadlines are not this entry's business: the source may have fallen silent.
                return;
            }
            Entry::Begin => {
                self.advance(now, output);
                self.prime(output);
            }
            Entry::SourceLost { since } => {
                self.with_engine(output, |engine, _| engine.source_lost(instant(*since), instant(now)))
            }
            Entry::SourceRestored => {
                self.advance(now, output);
                self.with_engine(output, |engine, relay| engine.source_restored(instant(now), relay));
                self.update_calendars(Rejudge::Always, output);
                self.pass_on_counts(output);
            }
            Entry::Shelve(shelf) => {
                let wall = self.wall_at(now);
                self.periphery
                    .memory
                    .shelves
                    .put(shelf.clone(), now, wall)
                    .iter()
                    .for_each(|notice| self.announce(now, notice, output));
                self.choose_pace();
                return self.end_shelves(now, output);
            }
        }
        self.advance(now, output);
    }

    fn advance(&mut self, now: Micros, output: &mut dyn Output) {
        // The engine's clock stops at the horizon, so a deadline beyond it would stay due for ever.
        while self.goes_stepwise
            && let Some(due) = self.next_deadline().filter(|&due| due <= now.min(HORIZON - SECOND))
        {
            self.with_engine(output, |engine, relay| engine.advance(instant(due), relay));
            if self.next_edge.is_some_and(|edge| edge <= due) {
                self.update_calendars(Rejudge::IfChanged, output);
            }
            self.pass_on_counts(output);
            self.end_shelves(due, output);
        }
        self.with_engine(output, |engine, relay| engine.advance(instant(now), relay));
    }

    fn end_shelves(&mut self, now: Micros, output: &mut dyn Output) {
        if self.shelves().next_end().is_none_or(|end| end > now) {
            return;
        }
        let (notices, alarms) = self.periphery.memory.shelves.end(now);
        notices.iter().for_each(|notice| self.announce(now, notice, output));
        for (rule, key) in alarms {
            let Ok(rule) = self.book().find_rule(&rule) else { continue };
            self.with_engine(output, |engine, relay| engine.resend(rule, &key, relay));
        }
        self.choose_pace();
    }

    /// Sends a notice at once.
    pub fn announce(&mut self, now: Micros, notice: &Notice, output: &mut dyn Output) {
        let (book, time) = (self.book().clone(), self.wall_at(now));
        output.publish(&book, &self.periphery.renderer.notice(&book.config.gateway, notice, time, now as u64));
    }

    /// Sends the notices of troubles whose turn has come.
    #[inline]
    pub fn send_notices(&mut self, now: Micros, output: &mut dyn Output) {
        if self.periphery.notices.next_due().is_some_and(|due| due <= now) {
            self.periphery.notices.take_due(now).iter().for_each(|notice| self.announce(now, notice, output));
        }
    }

    /// Sends the notices of all troubles not yet told of.
    pub fn flush_notices(&mut self, now: Micros, output: &mut dyn Output) {
        self.periphery.notices.take_due(Micros::MAX).iter().for_each(|notice| self.announce(now, notice, output));
    }

    /// Ends a recording. With `drain`, pending deadlines of patterns run out.
    pub fn finish(&mut self, drain: bool, output: &mut dyn Output) {
        let end = self.now();
        // A silence that has lasted exactly its time is due just after it.
        self.advance(end + 1, output);
        self.with_engine(output, |engine, relay| engine.finish(relay));
        self.pass_on_counts(output);
        if drain {
            self.with_engine(output, |engine, relay| engine.drain(relay));
        }
        self.flush_notices(end, output);
    }
}
