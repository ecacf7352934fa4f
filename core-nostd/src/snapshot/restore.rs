//! Turns records back into an engine's state.

use bytemuck::Zeroable;

use super::{self as stored, Bounded, Record};
use crate::program::{Origin, Program, Stage};
use crate::state::{Key, Stamp};
use crate::time::{Outage, Placed, SensorClock, SiteClock, Timeline};
use crate::{Cause, Engine, FieldId, InputId, Loss, LossKind, Micros, Sink};

/// The delay that stands for a stored one: the greatest lateness that the inputs now have, up to that.
pub(super) fn delay(program: &Program<'_>, stored: Bounded) -> Micros {
    let latenesses = program.inputs.iter().map(|input| input.lateness);
    latenesses.filter(|&lateness| lateness <= stored.0).max().unwrap_or(0)
}

impl Engine<'_> {
    /// Takes up a snapshot, in an engine that has handled nothing yet.
    ///
    /// State for which there is no rule is passed over, and what no longer fits is reported as a
    /// loss. `fields` is scratch space with one entry for each field of the engine that wrote it.
    /// If that engine had its rules in other stages, it must first [`release_held`](Engine::release_held).
    pub fn restore<'a>(
        &mut self,
        records: impl Iterator<Item = Record<'a>>,
        fields: &mut [Option<FieldId>],
        sink: &mut dyn Sink,
    ) {
        let program = self.rules.program;
        let find_input =
            |name| program.inputs.iter().position(|input| program.str(input.name) == name).map(|at| at as InputId);
        let mut records = records.peekable();
        let (mut key, mut has_keys, mut field_count, mut last_rule) = (None, false, 0, 0);
        // Rules usually keep their order, so each search starts where the last one ended.
        let mut find_rule = |fingerprint| {
            let mut candidates = (last_rule..program.rules.len()).chain(0..last_rule);
            last_rule = candidates.find(|&rule| program.rules[rule].fingerprint == fingerprint)?;
            Some(last_rule)
        };
        while let Some(record) = records.next() {
            match (record, key) {
                (Record::Clock(clock), _) => self.restore_clock(&clock),
                (Record::StageDelay(stage, stored), _)
                    if program.stages.get(usize::from(stage)) == Some(&Stage::Site) =>
                {
                    let state = &mut self.rules.stages[usize::from(stage)];
                    state.delay = state.delay.max(delay(&program, stored));
                }
                (Record::Field(name), _) => {
                    if let Some(field) = fields.get_mut(field_count) {
                        (*field, field_count) = (program.field_id(name), field_count + 1);
                    }
                }
                (Record::Key(record), _) => (key, has_keys) = (self.restore_key(&record, sink), true),
                (Record::Latest(latest), _) if key.is_some() || !has_keys => self.restore_latest(key, &latest, sink),
                (Record::Source(source), Some(key)) => {
                    if let Some(input) = find_input(source.input) {
                        self.restore_source(key, input, &source);
                    }
                }
                (Record::Timeline(first, timeline), Some(key)) => self.restore_timelines(key, first.into(), &timeline),
                (Record::Held(held), Some(key)) if usize::from(held.stage) < program.stages.len() => {
                    let Some(input) = find_input(held.input) else { continue };
                    let known = &fields[..field_count];
                    let values =
                        held.values.filter_map(|(field, value)| Some(((*known.get(usize::from(field))?)?, value)));
                    self.hold(held.stage.into(), key, &placed(&held, input), values, sink);
                }
                (Record::Slot(slot), Some(key)) => {
                    let is_of_slot =
                        |record: &Record<'_>| !matches!(record, Record::Key(_) | Record::Slot(_) | Record::Held(_));
                    let parts = core::iter::from_fn(|| records.next_if(is_of_slot));
                    match find_rule(slot.fingerprint)
                        .filter(|&rule| !self.rules.store.slot(rule, key).is_opened.is_on())
                    {
                        Some(rule) => {
                            self.rules.visit_now((rule, key), Cause::Deadline, sink, |cx| cx.restore(&slot, parts))
                        }
                        None => parts.for_each(drop),
                    }
                }
                _ => {}
            }
        }
        self.admit_named_keys(sink);
        self.rules.recount();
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
    }

    /// Returns its index, unless there is no room for it or it is vacant.
    fn restore_key(&mut self, stored: &stored::Key<'_>, sink: &mut dyn Sink) -> Option<usize> {
        let (mut record, keys) = (Key::zeroed(), &self.rules.keys);
        (record.last_heard, record.one_off) = (stored.last_heard.0, stored.one_off);
        record.clock = SensorClock { gain: stored.gain.0, stretch: stored.stretch.0, shift: stored.shift.0 };
        let (key, fits) = (keys.len, !keys.is_full() && stored.name.len() <= keys.name_bytes);
        if fits {
            self.put_key(key, stored.name, record, sink);
        } else if !record.is_vacant() {
            sink.loss(Loss { key: stored.name, kind: LossKind::KeyDisplaced });
        }
        (fits && !record.is_vacant()).then_some(key)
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
            if let (Err(misfit), true) = (values.set(index, place, stored.value), is_its_own) {
                sink.loss(Loss { key: key.map_or("", |key| self.rules.keys.name(key)), kind: misfit.of(column.field) });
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
