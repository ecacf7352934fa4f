//! Turns an engine's state into records.

use super::{self as stored, Bounded as B, Record, Times};
use crate::program::Origin;
use crate::rules::window::{Moments, Sample};
use crate::rules::{Rules, pattern};
use crate::site::{CountChanges, Edge};
use crate::state::{ItemId, NONE};
use crate::time::{SourceClock, Time};
use crate::{Engine, InputId};

type Write<'a> = &'a mut dyn FnMut(Record<'_>);

fn times(time: Time) -> Times {
    (B(time.sensor), B(time.site))
}

impl Engine<'_> {
    /// Lends every record of the engine's state, in order.
    pub fn snapshot(&self, mut write: impl FnMut(Record<'_>)) {
        let (rules, program) = (&self.rules, &self.rules.program);
        let input_name = |input: InputId| program.str(program.inputs[usize::from(input)].name);
        write(Record::Clock(rules.stored_clock()));
        (0..).zip(&*rules.stages).for_each(|(index, stage)| write(Record::StageDelay(index, B(stage.delay))));
        if self.buffer.quota.used > 0 {
            program.fields.iter().for_each(|&name| write(Record::Field(program.str(name))));
        }
        rules.write_latest(None, &mut write);
        // There are none until a record has been used twice.
        if rules.keys.admitted > rules.keys.len as u64 {
            rules.keys.ghosts.iter().for_each(|ghost| write(Record::Ghost(ghost)));
        }
        for key in 0..rules.keys.len {
            let record = &rules.keys[key];
            write(Record::Key(stored::Key {
                name: rules.keys.name(key),
                last_heard: B(record.last_heard),
                longest_pause: B(record.longest_pause),
                one_off: record.one_off,
                gain: B(record.clock.gain),
                stretch: B(record.clock.stretch),
                shift: B(record.clock.shift),
            }));
            if record.is_vacant() {
                continue;
            }
            for (input, source) in
                (0..program.inputs.len() as InputId).map(|input| (input, rules.keys.source(key, input)))
            {
                if source.is_used.is_on() {
                    write(Record::Source(stored_source(input_name(input), source)));
                }
            }
            for stage in 0..program.stages.len() {
                let timeline = &rules.timelines[rules.timeline_index(stage, key)];
                let timeline = stored::Timeline {
                    skew: B(timeline.skew),
                    scheduled_skew: B(timeline.scheduled_skew),
                    lag: B(timeline.lag),
                    wall_shift: B(timeline.wall_shift),
                    stretch: B(timeline.stretch),
                    delay: B(timeline.delay),
                    has_own_wall: timeline.has_own_wall.is_on(),
                };
                write(Record::Timeline(stage as u8, timeline));
            }
            rules.write_latest(Some(key), &mut write);
            (0..program.rules.len()).for_each(|rule| rules.write_slot(rule, key, &mut write));
            for stage in 0..program.stages.len() {
                for (reading, values) in self.buffer.of_queue(rules.timeline_index(stage, key)) {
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

fn stored_sample(Sample { value, wall, earliest }: Sample) -> stored::Sample {
    stored::Sample { value, wall: B(wall), earliest: B(earliest) }
}

fn stored_moments(moments: Moments) -> stored::Moments {
    let Moments { count, sum, spread, origin, mean_time, time_spread, joint_spread } = moments;
    stored::Moments { count, sum, spread, origin: B(origin), mean_time, time_spread, joint_spread }
}

impl Rules<'_> {
    fn stored_clock(&self) -> stored::Clock {
        let clock = &self.clock;
        stored::Clock {
            now: B(clock.now),
            watermark: B(clock.watermark),
            lead: B(clock.lead),
            wall_offset: B(clock.wall_offset),
            wall_is_set: clock.wall_is_set,
            reference: clock.reference.map(B),
            may_be_behind: clock.may_be_behind,
            knows_a_right_clock: clock.knows_a_right_clock,
            outage_number: clock.outage.number,
            outage_since: B(clock.outage.since),
            outage_until: B::unless_never(clock.outage.until),
            read_up_to: B(clock.outage.read_up_to),
            is_unordered: clock.outage.is_unordered,
            active_at: B(clock.outage.active_at),
            deaf_for: B(clock.deaf_for),
            keys_admitted: self.keys.admitted,
            key_probe: self.keys.probe,
            keys_contested: self.keys.ghosts.contested,
        }
    }

    /// The values that came from readings: a key's own, or with none, those that rules read through `of`.
    fn write_latest(&self, key: Option<usize>, write: Write<'_>) {
        for (index, column) in self.program.columns.iter().enumerate() {
            let key = match (column.origin, key) {
                (Origin::Readings(_), Some(key)) => key,
                (Origin::Sensor(_), None) => 0,
                _ => continue,
            };
            let Some(value) = self.values.latest_in(index, key).value() else { continue };
            let (stamp, (wall, previous)) = (self.values.stamp(index, key), self.values.previous_in(index, key));
            write(Record::Latest(stored::Latest {
                fingerprint: column.fingerprint,
                stage: column.stage,
                holds_text: column.holds_text,
                time: B(stamp.time),
                wall: B(stamp.wall),
                retained_digest: stamp.retained as u32,
                value,
                previous: previous.value().map(|value| (B(wall), value)),
                is_awaited: self.values.columns[index].is_awaited.is_on(),
            }));
        }
    }

    fn write_slot(&self, rule: usize, key: usize, write: Write<'_>) {
        let (store, layout, slot) = (&self.store, &self.store.layouts[rule], self.store.slot(rule, key));
        if !slot.is_watched.is_on() {
            return;
        }
        write(Record::Slot(stored::Slot {
            fingerprint: self.program.rules[rule].fingerprint,
            time: B(slot.time),
            wall: B(slot.wall),
            sequence: slot.sequence,
            changes: slot.changes,
            delay: B(slot.delay),
            streak: slot.streak,
            unsent: slot.unsent,
            serial: slot.serial,
            since: (slot.since != Time::NEVER).then(|| times(slot.since)),
            changed_at: B(slot.changed_at),
            last_alert: times(slot.last_alert),
            degraded_until: B::unless_never(slot.degraded_until),
            withheld_until: B::unless_never(slot.withheld_until),
            is_heard: slot.is_heard.is_on(),
            is_active: slot.is_active.is_on(),
            is_announced: slot.is_announced.is_on(),
            is_stale: slot.is_stale.is_on(),
        }));
        for index in 0..layout.trail_rows.min(slot.streak) {
            let row = layout.trail_row(key, index);
            write(Record::Trail(index as u8, B(store.words[row] as i64)));
            self.write_values(rule, row, write);
        }
        for (index, &bits) in (0..).zip(&store.words[layout.medians(key)]) {
            write(Record::MedianValue(index, f64::from_bits(bits)));
        }
        if let Some(edge) = store.site_part::<Edge>(rule, key) {
            write(Record::Edge(stored::Edge { time: times(edge.time), hour: B(edge.hour), judged: B(edge.judged) }));
        } else if let Some(changes) = store.site_part::<CountChanges>(rule, key) {
            changes.times().iter().for_each(|&site| write(Record::CountChange(B(site))));
        }
        self.write_tracks(rule, key, write);
        self.write_runs(rule, key, write);
    }

    fn write_values(&self, rule: usize, row: usize, write: Write<'_>) {
        for (place, field) in (0..).zip(self.program.rules[rule].fields.range()) {
            if let Some(value) = self.in_row(row, field).value() {
                write(Record::Value(place, value));
            }
        }
    }

    fn write_tracks(&self, rule: usize, key: usize, write: Write<'_>) {
        let (store, trackers) = (&self.store, self.program.rules[rule].trackers.of(self.program.trackers));
        for ((index, track), tracker) in (0..).zip(self.tracks(rule, key)).zip(trackers) {
            let state = &track.state;
            let record = stored::Track {
                output: (state.output.value, state.output.error),
                count: B(state.count),
                latest: stored_sample(state.latest),
                latest_time: B(state.latest_time),
                previous: stored_sample(state.previous),
                witness: state.witness().map(|(wall, value)| (B(wall.0), value)),
                thinned_until: B(state.thinned_until),
                is_blurred: state.blurred.is_on(),
                hold: state.hold.is_on(),
                back: stored_moments(track.back),
            };
            write(Record::Track(index, record));
            for (id, point) in store.points.ids(track.points).map(|id| (id, store.points[id])) {
                let moments = tracker.function.keeps_moments().then(|| store.moments[store.layouts[rule].moments(id)]);
                write(Record::Point(stored::Point {
                    value: point.value,
                    wall: B(point.wall),
                    until: B(point.until),
                    thinned: (point.samples > 1).then_some((point.samples, B(point.first_until), point.change)),
                    moments: moments.map(stored_moments),
                    begins_back: id == track.first_of_back,
                }));
            }
        }
    }

    /// Writes so many events of a path, up to `last`. They are linked backwards, so the path is halved until it is short.
    fn write_events(&self, rule: usize, last: ItemId, count: u32, write: Write<'_>) {
        let (store, event) = (&self.store, &self.store.events[last]);
        if count > 1 {
            let middle = pattern::ancestor(&store.events, last, event.length - count / 2);
            self.write_events(rule, middle, count - count / 2, write);
            self.write_events(rule, last, count / 2, write);
        } else if count == 1 {
            let row = store.layouts[rule].event_row(last);
            write(Record::Event(stored::Event {
                length: event.length,
                step: event.step,
                time: times(event.time),
                earliest: B(event.earliest),
                sequence: event.sequence,
                wall: B(store.words[row] as i64),
                is_matched: event.is_matched.is_on(),
                is_timed_out: event.is_timed_out.is_on(),
                is_overlong: event.is_overlong.is_on(),
            }));
            self.write_values(rule, row, write);
        }
    }

    fn write_runs(&self, rule: usize, key: usize, write: Write<'_>) {
        let (store, events, mut path) = (&self.store, &self.store.events, NONE);
        let ancestor = |id: ItemId, length: u32| pattern::ancestor(events, id, length);
        for run in store.runs.ids(store.slot(rule, key).runs).map(|id| &store.runs[id]) {
            let length = events[run.event].length;
            let mut shared = length.min(events[path].length);
            let (mut own, mut other) = (ancestor(run.event, shared), ancestor(path, shared));
            while own != other {
                (own, other, shared) = (events[own].parent, events[other].parent, shared - 1);
            }
            self.write_events(rule, run.event, length - shared, write);
            write(Record::Run(stored::Run {
                length,
                waiting: run.waiting,
                finished: run.finished,
                counts: run.counts,
                let_go: run.let_go,
            }));
            path = run.event;
        }
    }
}
