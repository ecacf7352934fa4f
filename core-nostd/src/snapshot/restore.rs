//! Turns records back into an engine's state.

use bytemuck::Zeroable;

use super::restore_slot::SlotProgress;
use super::{self as stored, Bounded, Record};
use crate::program::{Origin, Program, Stage};
use crate::state::NotANumber;
use crate::state::{Key, Stamp};
use crate::time::{Outage, Placed, SensorClock, SiteClock, Timeline};
use crate::{Cause, Engine, FieldId, InputId, Loss, LossKind, Micros, Sink};

/// The delay that stands for a stored one: the greatest lateness that the inputs now have, up to that.
pub(super) fn delay(program: &Program<'_>, stored: Bounded) -> Micros {
    let latenesses = program.inputs.iter().map(|input| input.lateness);
    latenesses.filter(|&lateness| lateness <= stored.0).max().unwrap_or(0)
}

/// How far an engine has come in taking up a snapshot.
pub struct Restoring<'f> {
    fields: &'f mut [Option<FieldId>],
    field_count: usize,
    has_keys: bool,
    key: Option<usize>,
    slot: Option<SlotProgress>,
    last_rule: usize,
}

impl<'f> Restoring<'f> {
    /// `fields` is scratch space with one entry for each field of the engine that wrote the snapshot.
    pub fn new(fields: &'f mut [Option<FieldId>]) -> Self {
        Restoring { fields, field_count: 0, has_keys: false, key: None, slot: None, last_rule: 0 }
    }

    /// Rules usually keep their order, so each search starts where the last one ended.
    fn find_rule(&mut self, program: &Program<'_>, fingerprint: u64) -> Option<usize> {
        let mut candidates = (self.last_rule..program.rules.len()).chain(0..self.last_rule);
        self.last_rule = candidates.find(|&rule| program.rules[rule].fingerprint == fingerprint)?;
        Some(self.last_rule)
    }
}

impl Engine<'_> {
    /// Takes up the next records of a snapshot, in an engine that has handled nothing yet. After the last comes
    /// [`Engine::end_restore`].
    ///
    /// State for which there is no rule is passed over, and what no longer fits is reported as a loss. If the
    /// engine that wrote it had its rules in other stages, it must first [`release_held`](Engine::release_held).
    pub fn restore<'a>(
        &mut self,
        at: &mut Restoring<'_>,
        records: impl Iterator<Item = Record<'a>>,
        sink: &mut dyn Sink,
    ) {
        let mut records = records.peekable();
        loop {
            if let Some(slot) = &mut at.slot {
                let is_of_slot =
                    |record: &Record<'_>| !matches!(record, Record::Key(_) | Record::Slot(_) | Record::Held(_));
                let parts = core::iter::from_fn(|| records.next_if(is_of_slot));
                self.rules.visit_now(slot.place, Cause::Deadline, sink, |cx| cx.restore_parts(slot, parts));
            }
            let Some(record) = records.next() else { return };
            self.end_slot(at, sink);
            self.restore_record(at, record, sink);
        }
    }

    /// Some records of the snapshot are lost here. Those up to the next key will be passed over.
    pub fn restore_gap(&mut self, at: &mut Restoring<'_>, sink: &mut dyn Sink) {
        self.end_slot(at, sink);
        (at.key, at.has_keys) = (None, true);
    }

    /// The snapshot has no more records.
    pub fn end_restore(&mut self, mut at: Restoring<'_>, sink: &mut dyn Sink) {
        self.end_slot(&mut at, sink);
        self.rules.recount();
        self.admit_named_keys(sink);
    }

    fn end_slot(&mut self, at: &mut Restoring<'_>, sink: &mut dyn Sink) {
        if let Some(slot) = at.slot.take() {
            self.rules.visit_now(slot.place, Cause::Deadline, sink, |cx| cx.end_restore(slot));
        }
    }

    fn restore_record(&mut self, at: &mut Restoring<'_>, record: Record<'_>, sink: &mut dyn Sink) {
        let program = self.rules.program;
        let find_input =
            |name| program.inputs.iter().position(|input| program.str(input.name) == name).map(|at| at as InputId);
        match (record, at.key) {
            (Record::Clock(clock), _) => self.restore_clock(&clock),
            (Record::StageDelay(stage, stored), _) if program.stages.get(usize::from(stage)) == Some(&Stage::Site) => {
                let state = &mut self.rules.stages[usize::from(stage)];
                state.delay = state.delay.max(delay(&program, stored));
            }
            (Record::Field(name), _) => {
                if let Some(field) = at.fields.get_mut(at.field_count) {
                    (*field, at.field_count) = (program.field_id(name), at.field_count + 1);
                }
            }
            (Record::Ghost(ghost), _) => self.rules.keys.ghosts.put(ghost),
            (Record::Key(record), _) => (at.key, at.has_keys) = (self.restore_key(&record, sink), true),
            (Record::Latest(latest), key) if key.is_some() || !at.has_keys => self.restore_latest(key, &latest, sink),
            (Record::Source(source), Some(key)) => {
                if let Some(input) = find_input(source.input) {
                    self.restore_source(key, input, &source);
                }
            }
            (Record::Timeline(first, timeline), Some(key)) => self.restore_timelines(key, first.into(), &timeline),
            (Record::Held(held), Some(key)) if usize::from(held.stage) < program.stages.len() => {
                let (Some(input), known) = (find_input(held.input), &at.fields[..at.field_count]) else { return };
                let values = held.values.filter_map(|(field, value)| Some(((*known.get(usize::from(field))?)?, value)));
                self.hold(held.stage.into(), key, &placed(&held, input), values, sink);
            }
            (Record::Slot(slot), Some(key)) => {
                let rule = at.find_rule(&program, slot.fingerprint);
                if let Some(rule) = rule.filter(|&rule| !self.rules.store.slot(rule, key).is_opened.is_on()) {
                    self.rules
                        .visit_now((rule, key), Cause::Deadline, sink, |cx| at.slot = Some(cx.restore_slot(&slot)));
                }
            }
            _ => {}
        }
    }

    fn restore_clock(&mut self, clock: &stored::Clock) {
        self.rules.clock = SiteClock {
            now: clock.now.0,
            watermark: clock.watermark.0.min(clock.now.0),
            lead: clock.lead.0,
            wall_offset: clock.wall_offset.0,
            wall_is_set: clock.wall_is_set,
            reference: clock.reference.map(|reference| reference.0),
            may_be_behind: clock.may_be_behind,
            knows_a_right_clock: clock.knows_a_right_clock,
            outage: Outage {
                number: clock.outage_number,
                since: clock.outage_since.0,
                until: Bounded::or_never(clock.outage_until),
                read_up_to: clock.read_up_to.0,
                is_unordered: clock.is_unordered && clock.outage_until.is_none(),
                active_at: clock.active_at.0,
            },
            deaf_for: clock.deaf_for.0,
        };
        (self.rules.keys.admitted, self.rules.keys.probe) = (clock.keys_admitted, clock.key_probe);
        self.rules.keys.ghosts.contested = clock.keys_contested;
    }

    /// Returns its index, unless there is no room for it or it is vacant.
    fn restore_key(&mut self, stored: &stored::Key<'_>, sink: &mut dyn Sink) -> Option<usize> {
        let (mut record, keys) = (Key::zeroed(), &self.rules.keys);
        (record.last_heard, record.longest_pause, record.one_off) =
            (stored.last_heard.0, stored.longest_pause.0, stored.one_off);
        record.clock = SensorClock { gain: stored.gain.0, stretch: stored.stretch.0, shift: stored.shift.0 };
        // Vacant records keep their places while there is room, so that the keys' order stays.
        let key = keys.unused().or_else(|| keys.free()).filter(|_| stored.name.len() <= keys.name_bytes);
        match key {
            Some(key) => self.put_key(key, stored.name, record, sink),
            None if record.is_vacant() => {}
            None => sink.loss(Loss { key: stored.name, kind: LossKind::KeyDisplaced }),
        }
        key.filter(|_| !record.is_vacant())
    }

    fn restore_source(&mut self, key: usize, input: InputId, stored: &stored::Source<'_>) {
        self.begin_source(key, input);
        let source = self.rules.keys.source_mut(key, input).0;
        (source.is_lossy, source.is_unstamped) = (stored.is_lossy.into(), stored.is_unstamped.into());
        let Some(stamps) = stored.stamps else { return };
        (source.offset, source.shift, source.newest) = (stamps.offset.0, stamps.shift.0, stamps.newest.0);
        (source.last_stamp, source.last_arrival) = (stamps.last_stamp.0, stamps.last_arrival.0);
        (source.raced, source.strikes, source.has_stamps) = (stamps.raced.0, stamps.strikes, true.into());
        (source.digest, source.digest_since) = (stamps.digest, stamps.digest_since.0);
        (source.is_learnt, source.is_guessed) = (stamps.is_learnt.into(), stamps.is_guessed.into());
        (source.is_stuck, source.is_slow) = (stamps.is_stuck.into(), stamps.is_slow.into());
        (source.was_believed, source.is_suspect) = (stamps.was_believed.into(), stamps.is_suspect.into());
        source.interval = stamps.interval.0;
    }

    fn restore_timelines(&mut self, key: usize, first: usize, stored: &stored::Timeline) {
        let program = self.rules.program;
        for (stage, &kind) in program.stages.iter().enumerate().skip(first) {
            let mut timeline = Timeline::zeroed();
            (timeline.skew, timeline.scheduled_skew) = (stored.skew.0, stored.scheduled_skew.0);
            timeline.lag = stored.lag.0;
            (timeline.wall_shift, timeline.has_own_wall) = (stored.wall_shift.0, stored.has_own_wall.into());
            timeline.stretch = stored.stretch.0;
            timeline.delay = if kind == Stage::Sensor { delay(&program, stored.delay) } else { 0 };
            self.rules.timelines[self.rules.timeline_index(stage, key)] = timeline;
        }
    }

    fn restore_latest(&mut self, key: Option<usize>, stored: &stored::Latest<'_>, sink: &mut dyn Sink) {
        let (columns, values, place) = (self.rules.program.columns, &mut self.rules.values, key.unwrap_or(0));
        let first = columns.partition_point(|column| column.fingerprint < stored.fingerprint);
        let alike =
            columns.iter().enumerate().skip(first).take_while(|(_, column)| column.fingerprint == stored.fingerprint);
        for (index, column) in alike {
            let is_its_own = (column.stage, column.holds_text) == (stored.stage, stored.holds_text);
            let is_read = matches!((column.origin, key), (Origin::Readings(_), Some(_)) | (Origin::Sensor(_), None));
            if !is_read || (!is_its_own && values.latest_in(index, place).has_value()) {
                continue;
            }
            if let Some((wall, previous)) = stored.previous
                && values.set(index, place, previous).is_ok()
            {
                values.stamp_mut(index, place).wall = wall.0;
                values.push_down(index, place);
            }
            let retained = stored.retained_digest.into();
            *values.stamp_mut(index, place) = Stamp { time: stored.time.0, wall: stored.wall.0, retained };
            values.columns[index].is_awaited = stored.is_awaited.into();
            if let (Err(NotANumber), true) = (values.set(index, place, stored.value), is_its_own) {
                sink.loss(Loss {
                    key: key.map_or("", |key| self.rules.keys.name(key)),
                    kind: LossKind::NotANumber(column.field),
                });
            }
        }
    }
}

fn placed(held: &stored::Held<'_>, input: InputId) -> Placed {
    let mut placed = Placed::zeroed();
    (placed.time, placed.at, placed.turn, placed.input) = (held.time.0, held.at.0, held.turn.0, input);
    (placed.wall, placed.hour, placed.has_own_wall) = (held.wall.0, held.hour.0, held.has_own_wall.into());
    (placed.uncertainty, placed.stretch) = (held.uncertainty.0, held.stretch.0);
    (placed.digest, placed.outage) = (held.digest, held.outage);
    (placed.is_stamped, placed.is_overtaken) = (held.is_stamped.into(), held.is_overtaken.into());
    (placed.is_retained, placed.is_degraded) = (held.is_retained.into(), held.is_degraded.into());
    (placed.is_set_back, placed.is_repeat) = (held.is_set_back.into(), held.is_repeat.into());
    placed.is_part = held.is_part.into();
    (placed.is_matched_again, placed.late_after) =
        (held.late_after.is_some().into(), held.late_after.map_or(0, |time| time.0));
    placed
}
