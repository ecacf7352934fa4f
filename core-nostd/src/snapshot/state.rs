//! An engine's state as records: the whole, or one part at a time for a host that changes the rules.

use super::write::Write;
use super::{self as stored, Bounded as B, Record};
use crate::program::{Origin, StageId};
use crate::state::bits;
use crate::time::SourceClock;
use crate::{Engine, InputId};

/// All that an engine keeps of one key, as records.
#[derive(Clone, Copy)]
pub struct KeyState<'a> {
    engine: &'a Engine<'a>,
    key: usize,
}

impl Engine<'_> {
    /// Lends every record of the engine's state, in order.
    pub fn snapshot(&self, mut write: impl FnMut(Record<'_>)) {
        let program = &self.rules.program;
        let columns = || program.columns.iter().enumerate();
        self.snapshot_site(&mut write);
        columns().filter_map(|(column, _)| self.shared_latest(column)).for_each(|latest| write(Record::Latest(latest)));
        for state in self.key_states() {
            write(Record::Key(state.record()));
            if state.is_vacant() {
                continue;
            }
            state.sources().for_each(|(_, source)| write(Record::Source(source)));
            (0..self.rules.stages.len() as StageId)
                .for_each(|stage| write(Record::Timeline(stage, state.timeline(stage))));
            let own = columns().filter(|(_, column)| !column.origin.is_site_wide());
            own.filter_map(|(column, _)| state.latest(column)).for_each(|latest| write(Record::Latest(latest)));
            for rule in 0..program.rules.len() {
                if let Some(slot) = state.slot(rule) {
                    write(Record::Slot(slot));
                    state.slot_parts(rule, &mut write);
                }
            }
            state.held(&mut write);
        }
    }

    /// The records that a snapshot begins with, up to the shared values.
    pub fn snapshot_site(&self, write: Write<'_>) {
        let (rules, program) = (&self.rules, &self.rules.program);
        write(Record::Clock(rules.stored_clock()));
        (0..).zip(&*rules.stages).for_each(|(index, stage)| write(Record::StageDelay(index, B(stage.delay))));
        if self.buffer.quota.used > 0 {
            program.fields.iter().for_each(|&name| write(Record::Field(program.str(name))));
        }
        // There are none until a record has been used twice.
        if rules.keys.admitted > rules.keys.len as u64 {
            rules.keys.ghosts.iter().for_each(|ghost| write(Record::Ghost(ghost)));
        }
    }

    /// The value of a column that rules read through `of`.
    pub fn shared_latest(&self, column: usize) -> Option<stored::Latest<'_>> {
        matches!(self.rules.program.columns[column].origin, Origin::Sensor(_))
            .then(|| self.rules.stored_latest(column, 0))?
    }

    /// Each key in its order, with the vacant records between them.
    pub fn key_states(&self) -> impl Iterator<Item = KeyState<'_>> {
        (0..self.rules.keys.len).map(|key| self.key_state_at(key))
    }

    /// The key of this name, if it is known.
    pub fn key_state(&self, name: &str) -> Option<KeyState<'_>> {
        self.rules.keys.find(name).map(|key| self.key_state_at(key))
    }

    pub(crate) fn key_state_at(&self, key: usize) -> KeyState<'_> {
        KeyState { engine: self, key }
    }
}

impl<'a> KeyState<'a> {
    /// The key.
    pub fn name(self) -> &'a str {
        self.engine.rules.keys.name(self.key)
    }

    /// It was forgotten, and only keeps its place.
    pub fn is_vacant(self) -> bool {
        self.engine.rules.keys[self.key].is_vacant()
    }

    /// Its first record.
    pub fn record(self) -> stored::Key<'a> {
        let record = &self.engine.rules.keys[self.key];
        stored::Key {
            name: self.name(),
            last_heard: B(record.last_heard),
            longest_pause: B(record.longest_pause),
            one_off: record.one_off,
            gain: B(record.clock.gain),
            stretch: B(record.clock.stretch),
            shift: B(record.clock.shift),
        }
    }

    fn input_name(self, input: InputId) -> &'a str {
        let program = &self.engine.rules.program;
        program.str(program.inputs[usize::from(input)].name)
    }

    /// The set of inputs that it has come through.
    pub fn inputs(self) -> u64 {
        self.engine.rules.inputs_of(self.key)
    }

    /// Its clock on each of those.
    pub fn sources(self) -> impl Iterator<Item = (InputId, stored::Source<'a>)> {
        let inputs = bits(self.inputs()).map(|input| input as InputId);
        inputs.map(move |input| {
            (input, stored_source(self.input_name(input), self.engine.rules.keys.source(self.key, input)))
        })
    }

    /// How its time runs in a stage.
    pub fn timeline(self, stage: StageId) -> stored::Timeline {
        let rules = &self.engine.rules;
        let timeline = &rules.timelines[rules.timeline_index(stage.into(), self.key)];
        stored::Timeline {
            skew: B(timeline.skew),
            scheduled_skew: B(timeline.scheduled_skew),
            lag: B(timeline.lag),
            wall_shift: B(timeline.wall_shift),
            stretch: B(timeline.stretch),
            delay: B(timeline.delay),
            has_own_wall: timeline.has_own_wall.is_on(),
        }
    }

    /// What it last said, if a column has that.
    pub fn latest(self, column: usize) -> Option<stored::Latest<'a>> {
        let rules = &self.engine.rules;
        match rules.program.columns[column].origin {
            Origin::Readings(_) => rules.stored_latest(column, self.key),
            Origin::Sensor(name) if rules.program.str(name) == self.name() => rules.stored_latest(column, 0),
            _ => None,
        }
    }

    /// Its state in a rule, if that watches it.
    pub fn slot(self, rule: usize) -> Option<stored::Slot> {
        self.engine.rules.stored_slot(rule, self.key)
    }

    /// The records that follow that one.
    pub fn slot_parts(self, rule: usize, write: Write<'_>) {
        self.engine.rules.write_slot_parts(rule, self.key, write);
    }

    /// Its readings that wait out a lateness.
    pub fn held(self, write: Write<'_>) {
        let (rules, input_name) = (&self.engine.rules, |input| self.input_name(input));
        for stage in 0..rules.stages.len() {
            for (reading, values) in self.engine.buffer.of_queue(rules.timeline_index(stage, self.key)) {
                write(Record::Held(stored::Held {
                    stage: stage as u8,
                    input: input_name(reading.input),
                    time: B(reading.time),
                    at: B(reading.at),
                    turn: B(reading.turn),
                    wall: B(reading.wall),
                    hour: B(reading.hour),
                    uncertainty: B(reading.uncertainty),
                    stretch: B(reading.stretch),
                    digest: reading.digest,
                    outage: reading.outage,
                    is_stamped: reading.is_stamped.is_on(),
                    has_own_wall: reading.has_own_wall.is_on(),
                    is_overtaken: reading.is_overtaken.is_on(),
                    is_set_back: reading.is_set_back.is_on(),
                    is_repeat: reading.is_repeat.is_on(),
                    is_part: reading.is_part.is_on(),
                    late_after: reading.is_matched_again.is_on().then_some(B(reading.late_after)),
                    is_retained: reading.is_retained.is_on(),
                    is_degraded: reading.is_degraded.is_on(),
                    values,
                }));
            }
        }
    }
}

fn stored_source<'a>(input: &'a str, source: &SourceClock) -> stored::Source<'a> {
    let stamps = source.has_stamps.is_on().then_some(stored::Stamps {
        offset: B(source.offset),
        shift: B(source.shift),
        newest: B(source.newest),
        last_stamp: B(source.last_stamp),
        last_arrival: B(source.last_arrival),
        interval: B(source.interval),
        raced: B(source.raced),
        digest: source.digest,
        digest_since: B(source.digest_since),
        strikes: source.strikes,
        is_learnt: source.is_learnt.is_on(),
        is_guessed: source.is_guessed.is_on(),
        is_suspect: source.is_suspect.is_on(),
        is_stuck: source.is_stuck.is_on(),
        is_slow: source.is_slow.is_on(),
        was_believed: source.was_believed.is_on(),
    });
    stored::Source { input, is_lossy: source.is_lossy.is_on(), is_unstamped: source.is_unstamped.is_on(), stamps }
}
