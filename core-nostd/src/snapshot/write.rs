//! Turns an engine's state into records.

use super::{Content, Record};
use crate::row::Row;
use crate::storage::{ItemId, NONE};
use crate::{Engine, InputId, pattern};

impl Engine<'_> {
    /// Lends every record of the engine's state, in order.
    pub fn snapshot(&self, mut write: impl FnMut(Record<'_>)) {
        let (program, keys) = (&self.rules.program, &self.rules.keys);
        let write = &mut |content: Content<'_>| write(Record(content));
        write(Content::Gateway(self.rules.gateway, keys.turnover));
        if self.held.share.used > 0 {
            program.fields.iter().for_each(|&name| write(Content::Field(program.str(name))));
        }
        for (rule, room) in program.rules.iter().zip(self.rules.store.rooms.iter()) {
            let row = Row(&self.rules.store.words[room.shared()..]);
            for (field, kept) in (0..).zip(rule.fields.of(program.rule_fields)) {
                let Some(value) = row.value(kept.cell) else { continue };
                write(Content::Shared { fingerprint: rule.fingerprint, label: row.label().0, field, value });
            }
        }
        for key in 0..keys.len {
            write(Content::Key(keys.name(key), keys[key]));
            for (index, input) in program.inputs.iter().enumerate() {
                let lane = *keys.lane(key, index as InputId);
                if lane.used.is_on() {
                    write(Content::Lane { input: program.str(input.name), lane });
                }
            }
            (0..program.rules.len()).for_each(|rule| self.snapshot_slot(rule, key, write));
            for (&reading, values) in self.held.of_key(key) {
                write(Content::Held {
                    input: program.str(program.inputs[usize::from(reading.input)].name),
                    reading,
                    values,
                });
            }
        }
    }

    fn snapshot_slot(&self, rule_index: usize, key: usize, write: &mut dyn FnMut(Content<'_>)) {
        let (program, store) = (&self.rules.program, &self.rules.store);
        let (rule, room) = (&program.rules[rule_index], &store.rooms[rule_index]);
        let slot = &store.slots[store.slot_index(rule_index, key)];
        if !slot.state.watched.is_on() {
            return;
        }
        let write_values = |write: &mut dyn FnMut(Content<'_>), row: Row<'_>| {
            for (field, kept) in (0..).zip(rule.fields.of(program.rule_fields)) {
                row.value(kept.cell).into_iter().for_each(|value| write(Content::Value { field, value }));
            }
        };
        write(Content::Slot { fingerprint: rule.fingerprint, state: slot.state });
        let (rows, medians) = store.words[room.record_range(key)].split_at(room.medians_offset as usize);
        for (index, row) in (0..).zip(rows.chunks(room.row_words as usize).map(Row)) {
            write(Content::Row { index, label: row.label().0 });
            write_values(write, row);
        }
        (0..)
            .zip(medians)
            .for_each(|(index, &bits)| write(Content::MedianValue { index, value: f64::from_bits(bits) }));

        for ((index, track), tracker) in
            (0..).zip(&store.tracks[room.tracks(rule, key)]).zip(rule.trackers.of(program.trackers))
        {
            write(Content::Track { index, state: track.state, back: track.back });
            for id in store.points.ids(track.points) {
                let moments = tracker.function.keeps_moments().then(|| store.moments[room.moments(id)]);
                write(Content::Point { point: store.points[id], moments, begins_back: id == track.first_of_back });
            }
        }

        let (takes, mut path) = (&store.takes, NONE);
        let ancestor = |id: ItemId, length: u32| pattern::ancestor(takes, id, length);
        for run in store.runs.ids(slot.runs).map(|id| &store.runs[id]) {
            let length = takes[run.take].length;
            let mut shared = length.min(takes[path].length);
            let (mut own, mut other) = (ancestor(run.take, shared), ancestor(path, shared));
            while own != other {
                (own, other, shared) = (takes[own].parent, takes[other].parent, shared - 1);
            }
            for id in (shared + 1..=length).map(|length| ancestor(run.take, length)) {
                let pattern::Take { length, step, time, sequence, matched, timed_out, .. } = takes[id];
                let row = Row(&store.words[room.take_row(id)..]);
                write(Content::Take { length, step, time, sequence, label: row.label().0, matched, timed_out });
                write_values(write, row);
            }
            write(Content::Run { length, state: run.state });
            path = run.take;
        }
    }
}
