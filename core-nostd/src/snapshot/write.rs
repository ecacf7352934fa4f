//! Turns the clock, values and slots into records.

use super::{self as stored, Bounded as B, Record, Times};
use crate::rules::window::{Moments, Sample};
use crate::rules::{Rules, pattern};
use crate::site::{CountChanges, Edge};
use crate::state::{ItemId, NONE};
use crate::time::Time;

pub(super) type Write<'a> = &'a mut dyn FnMut(Record<'_>);

fn times(time: Time) -> Times {
    (B(time.sensor), B(time.site))
}

fn stored_sample(Sample { value, wall, earliest }: Sample) -> stored::Sample {
    stored::Sample { value, wall: B(wall), earliest: B(earliest) }
}

fn stored_moments(moments: Moments) -> stored::Moments {
    let Moments { count, sum, spread, origin, mean_time, time_spread, joint_spread } = moments;
    stored::Moments { count, sum, spread, origin: B(origin), mean_time, time_spread, joint_spread }
}

impl Rules<'_> {
    pub(super) fn stored_clock(&self) -> stored::Clock {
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

    pub(super) fn stored_latest(&self, index: usize, key: usize) -> Option<stored::Latest<'_>> {
        let (column, stamp) = (&self.program.columns[index], self.values.stamp(index, key));
        let (wall, previous) = self.values.previous_in(index, key);
        Some(stored::Latest {
            fingerprint: column.fingerprint,
            stage: column.stage,
            holds_text: column.holds_text,
            time: B(stamp.time),
            wall: B(stamp.wall),
            retained_digest: stamp.retained as u32,
            value: self.values.latest_in(index, key).value()?,
            previous: previous.value().map(|value| (B(wall), value)),
            is_awaited: self.values.columns[index].is_awaited.is_on(),
        })
    }

    pub(super) fn stored_slot(&self, rule: usize, key: usize) -> Option<stored::Slot> {
        let slot = self.store.slot(rule, key);
        slot.is_watched.is_on().then(|| stored::Slot {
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
            windows_full_at: slot.is_unproven.is_on().then_some(B(slot.windows_full_at)),
            turn: B::unless_never(slot.turn),
        })
    }

    pub(super) fn write_slot_parts(&self, rule: usize, key: usize, write: Write<'_>) {
        let (store, layout, slot) = (&self.store, &self.store.layouts[rule], self.store.slot(rule, key));
        for index in 0..layout.trail_rows.min(slot.streak) {
            let row = layout.trail_row(key, index);
            write(Record::Trail(index as u8, B(store.words[row] as i64)));
            self.write_values(rule, row, write);
        }
        for (index, &word) in (0..).zip(&store.words[layout.medians(key)]) {
            write(Record::MedianValue(index, f64::from_bits(word)));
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
                present: B(state.present),
                is_lasting: state.is_lasting.is_on(),
            };
            write(Record::Track(index, record));
            for (id, point) in store.points.ids(track.points).map(|id| (id, store.points[id])) {
                let moments = tracker.function.keeps_moments().then(|| store.moments[store.layouts[rule].moments(id)]);
                write(Record::Point(stored::Point {
                    value: point.value,
                    wall: B(point.wall),
                    until: B(point.until),
                    thinned: (point.samples > 1 || point.first_until != point.until).then_some((
                        point.samples,
                        B(point.first_until),
                        point.change,
                    )),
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
