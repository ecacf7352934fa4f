//! Judges the rules on readings, deadlines and changes whose turn has come.
//!
//! One event can set off several rules, and through their alarms others. Those are marked, and then judged
//! in the program's order, in which a rule comes after all that it counts. So each is judged once, on
//! values that are settled.

mod alarm;
mod audience;
mod condition;
mod context;
mod deadline;
mod dispatch;
mod evidence;
mod expression;
pub(crate) mod number;
mod outlook;
pub(crate) mod pattern;
mod prefilter;
mod proof;
pub(crate) mod silence;
mod trace;
pub(crate) mod window;

use bytemuck::{Pod, Zeroable};

pub(crate) use self::audience::RuleHashes;
pub(crate) use self::context::Context;
pub(crate) use self::dispatch::Waited;
pub use self::evidence::{Evidence, EvidenceItem, Measure};
pub(crate) use self::prefilter::Prefilter;
pub use self::trace::{Trace, TraceEvent};
use self::window::Track;
use crate::program::{Program, Stage};
use crate::site::Changes;
use crate::state::{Arena, Cell, Keys, LatestValues, RuleStore};
use crate::time::{Moment, NEVER, SiteClock, Time, Timeline, Timers};
use crate::{Cause, InputId, Micros, Sink};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct StageState {
    /// In a [`Stage::Site`], how long its readings and timers wait.
    pub delay: Micros,
    /// Once a recording has ended, its timers go no further than this.
    pub horizon: Micros,
}

/// The part of the engine that comes after reordering.
pub(crate) struct Rules<'m> {
    pub program: Program<'m>,
    pub clock: SiteClock,
    pub keys: Keys<'m>,
    pub values: LatestValues<'m>,
    pub store: RuleStore<'m>,
    pub timers: Timers<'m>,
    pub stages: &'m mut [StageState],
    /// One for each stage and key: see [`Rules::timeline_index`].
    pub timelines: &'m mut [Timeline],
    pub changes: Changes<'m>,
    /// The set of rules that the current reading has something for.
    triggered: &'m mut [u64],
    /// For each stage, the set of its rules that see every reading.
    seeing_all: &'m mut [u64],
    pub is_tracing: bool,
    /// A recording has ended, and only patterns run out.
    pub is_draining: bool,
}

impl<'m> Rules<'m> {
    pub fn allocate(program: Program<'m>, arena: &mut Arena<'m>) -> Self {
        let (stages, set_words) = (program.stages.len() as u64, program.rules.len().div_ceil(64) as u64);
        Rules {
            program,
            clock: SiteClock::START,
            keys: Keys::allocate(&program, arena),
            values: LatestValues::allocate(&program, arena),
            store: RuleStore::allocate(&program, arena),
            timers: Timers::allocate(&program, arena),
            stages: arena.take(stages),
            timelines: arena.take(stages * u64::from(program.limits.keys)),
            changes: Changes::new(arena.take(set_words)),
            triggered: arena.take(set_words),
            seeing_all: arena.take(stages * set_words),
            is_tracing: false,
            is_draining: false,
        }
    }

    /// Fills in what follows from the program.
    pub fn prepare(&mut self) {
        let program = self.program;
        self.values.link(&program);
        for (index, rule) in program.rules.iter().enumerate().filter(|(_, rule)| rule.sees_all) {
            self.seeing_all[usize::from(rule.stage) * self.triggered.len() + index / 64] |= 1 << (index % 64);
        }
        let least_lateness = program.inputs.iter().map(|input| input.lateness).min().unwrap_or(0);
        for (state, &stage) in self.stages.iter_mut().zip(program.stages) {
            *state = StageState { delay: if stage == Stage::Site { least_lateness } else { 0 }, horizon: NEVER };
        }
        self.prepare_site_values();
    }

    #[inline]
    pub fn timeline_index(&self, stage: usize, key: usize) -> usize {
        stage * self.store.keys + key
    }

    /// How long a reading waits in a stage on account of its own input.
    #[inline]
    pub fn own_delay(&self, stage: usize, input: InputId) -> Micros {
        if self.program.stages[stage] == Stage::Input { self.program.inputs[usize::from(input)].lateness } else { 0 }
    }

    pub fn longest_own_delay(&self, stage: usize) -> Micros {
        (0..self.program.inputs.len()).map(|input| self.own_delay(stage, input as InputId)).max().unwrap_or(0)
    }

    /// How long all of a key's readings and timers wait in a stage.
    #[inline]
    pub fn shared_delay(&self, stage: usize, key: usize) -> Micros {
        self.stages[stage].delay + self.timelines[self.timeline_index(stage, key)].delay
    }

    /// How far a stage has come for a key.
    pub fn present(&self, stage: usize, key: usize) -> Moment {
        let (timeline, site) = (&self.timelines[self.timeline_index(stage, key)], self.clock.watermark);
        let site = site - self.shared_delay(stage, key);
        let moment = timeline.at(Time { sensor: site + timeline.skew, site }, &self.clock);
        Moment { wall: self.clock.wall_at(site), ..moment }
    }

    /// Lets `work` act on one rule's state for a key, and schedules its next timer.
    #[inline]
    pub fn visit<T>(
        &mut self,
        (rule, key): (usize, usize),
        (moment, cause): (Moment, Cause),
        sink: &mut dyn Sink,
        work: impl FnOnce(&mut Context<'_, 'm>) -> T,
    ) -> T {
        let mut cx = Context::new(self, (rule, key), (moment, cause), sink);
        let result = work(&mut cx);
        self.schedule(rule, key);
        result
    }

    /// The same, at the present of the rule's stage.
    pub fn visit_now(
        &mut self,
        (rule, key): (usize, usize),
        cause: Cause,
        sink: &mut dyn Sink,
        work: impl FnOnce(&mut Context<'_, 'm>),
    ) {
        let moment = self.present(self.program.rules[rule].stage.into(), key);
        self.visit((rule, key), (moment, cause), sink, work);
    }

    #[inline]
    pub fn tracks(&self, rule: usize, key: usize) -> &[Track] {
        &self.store.tracks[self.store.layouts[rule].tracks(&self.program.rules[rule], key)]
    }

    /// A field of one of a rule's copies of a reading, which begins at the word `row`.
    #[inline]
    pub fn in_row(&self, row: usize, field: usize) -> Cell<'_> {
        let binding = &self.values.bindings[field];
        if binding.is_site_wide() { Cell::MISSING } else { Cell(&self.store.words[binding.row_range(row)]) }
    }
}
