//! Turns records back into an engine's state.

use bytemuck::Zeroable;

use super::{Content, Record};
use crate::keys::Key;
use crate::pattern::{self, RunState};
use crate::program::{Pattern, RuleKind};
use crate::slot::SlotState;
use crate::storage::{ItemId, NONE};
use crate::visit::Visit;
use crate::window::{self, Moments};
use crate::{Cause, Engine, FieldId, InputId, Loss, LossKind, Sink, row};

impl Engine<'_> {
    /// Takes up a snapshot, in an engine that has handled nothing yet.
    ///
    /// State for which there is no rule is passed over, and what no longer fits is reported as a
    /// loss. `fields` is scratch space with one entry for each field of the engine that wrote it.
    pub fn restore<'a>(
        &mut self,
        records: impl Iterator<Item = Record<'a>>,
        fields: &mut [Option<FieldId>],
        sink: &mut dyn Sink,
    ) {
        let program = self.rules.program;
        let find_input =
            |name| program.inputs.iter().position(|input| program.str(input.name) == name).map(|at| at as InputId);
        let mut records = records.map(|record| record.0).peekable();
        let (mut key, mut field_count, mut last_rule) = (None, 0, 0);
        // Rules usually keep their order, so each search starts where the last one ended.
        let mut find_rule = |fingerprint| {
            let mut candidates = (last_rule..program.rules.len()).chain(0..last_rule);
            last_rule = candidates.find(|&rule| program.rules[rule].fingerprint == fingerprint)?;
            Some(last_rule)
        };
        while let Some(content) = records.next() {
            match (content, key) {
                (Content::Gateway(gateway, turnover), _) => {
                    (self.rules.gateway, self.rules.keys.turnover) = (gateway, turnover)
                }
                (Content::Field(name), _) => {
                    fields.get_mut(field_count).into_iter().for_each(|field| *field = program.field_id(name));
                    field_count += 1;
                }
                (Content::Shared { fingerprint, label, field, value }, _) => {
                    let Some(rule) = find_rule(fingerprint) else { continue };
                    let Some(field) = program.rules[rule].fields.of(program.rule_fields).get(usize::from(field)) else {
                        continue;
                    };
                    let row = &mut self.rules.store.words[self.rules.store.rooms[rule].shared()..];
                    row[0] = label as u64;
                    if row::store(row, field.cell, value, program.limits.text_bytes.into()).is_err() {
                        sink.loss(Loss { key: "", kind: LossKind::TextTooLong(field.field) });
                    }
                }
                (Content::Key(name, record), _) => key = self.restore_key(name, record, sink),
                (Content::Lane { input, lane }, Some(key)) => {
                    let Some(input) = find_input(input) else { continue };
                    let (place, clock) = self.rules.keys.lane_mut(key, input);
                    *place = lane;
                    clock.allow_for(&program.inputs[usize::from(input)]);
                }
                (Content::Held { input, mut reading, values }, Some(key)) => {
                    let Some(input) = find_input(input) else { continue };
                    reading.input = input;
                    let known = &fields[..field_count.min(fields.len())];
                    let values = values.filter_map(|(field, value)| Some(((*known.get(usize::from(field))?)?, value)));
                    self.hold(key, reading, values, sink);
                }
                (Content::Slot { fingerprint, state }, Some(key)) => {
                    let Some(rule) = find_rule(fingerprint) else { continue };
                    let present = self.rules.keys[key].clock.present(&self.rules.gateway);
                    self.rules.visit((rule, key), (present, Cause::Deadline), sink, |visit| {
                        let of_slot = |content: &Content<'_>| {
                            !matches!(content, Content::Key(..) | Content::Slot { .. } | Content::Held { .. })
                        };
                        restore_slot(visit, state, core::iter::from_fn(|| records.next_if(of_slot)));
                    });
                }
                _ => {}
            }
        }
        self.schedule_all();
    }

    fn restore_key(&mut self, name: &str, record: Key, sink: &mut dyn Sink) -> Option<usize> {
        let keys = &mut self.rules.keys;
        if keys.is_full() || name.len() > keys.name_bytes {
            if !record.is_vacant() {
                sink.loss(Loss { key: name, kind: LossKind::KeyDisplaced });
            }
            return None;
        }
        keys.put(keys.len, name, record);
        Some(keys.len - 1)
    }
}

fn restore_slot<'a>(visit: &mut Visit<'_, '_>, state: SlotState, records: impl Iterator<Item = Content<'a>>) {
    *visit.state() = state;
    let (room, trackers) = (*visit.room(), visit.rule.trackers.of(visit.program.trackers));
    let (record, first_track) = (room.record_range(visit.key), room.tracks(visit.rule, visit.key).start);
    let (mut row, mut track, mut path) = (None, None, NONE);
    for content in records {
        match (content, &visit.rule.kind) {
            (Content::Row { index, label }, _) => {
                let offset = u32::from(index) * room.row_words;
                row = (offset < room.medians_offset).then(|| begin_row(visit, record.start + offset as usize, label));
            }
            (Content::Value { field, value }, _) => {
                let (Some(row), Some(field)) = (row, visit.fields().get(usize::from(field))) else { continue };
                if row::store(&mut visit.store.words[row..], field.cell, value, visit.program.limits.text_bytes.into())
                    .is_err()
                {
                    visit.sink.loss(Loss { key: visit.keys.name(visit.key), kind: LossKind::TextTooLong(field.field) });
                }
            }
            (Content::MedianValue { index, value }, _) => {
                let place =
                    visit.store.words[record.clone()].get_mut(room.medians_offset as usize + usize::from(index));
                place.into_iter().for_each(|word| *word = value.to_bits());
            }
            (Content::Track { index, state, back }, _) => {
                track = trackers.get(usize::from(index)).map(|tracker| (first_track + usize::from(index), tracker));
                let Some((index, tracker)) = track else { continue };
                visit.store.tracks[index].state = state;
                // A window adds up its back part again from its points.
                if !tracker.function.keeps_moments() {
                    visit.store.tracks[index].back = back;
                }
            }
            (Content::Point { point, moments, begins_back }, _) => {
                let Some((index, tracker)) = track else { continue };
                let before = window::extra_points(&visit.store.tracks[index]);
                let in_back = begins_back || visit.store.tracks[index].first_of_back != NONE;
                let mut queue = window::queue(visit.store, visit.rule_index, index, tracker);
                queue.append(point, moments.unwrap_or(Moments::zeroed()), in_back);
                window::settle(visit, index, before);
            }
            (Content::Take { length, step, time, sequence, label, matched, timed_out }, RuleKind::Pattern(pattern)) => {
                path = cut(visit, path, length.saturating_sub(1));
                let follows = visit.store.takes[path].length + 1 == length && u32::from(step) < pattern.steps.len;
                row = None;
                if let Some(take) = follows.then(|| visit.add_take(path, step, time, sequence)).flatten() {
                    visit.release_take(core::mem::replace(&mut path, take));
                    (visit.store.takes[take].matched, visit.store.takes[take].timed_out) = (matched, timed_out);
                    row = Some(begin_row(visit, room.take_row(take), label));
                }
            }
            (Content::Run { length, state }, RuleKind::Pattern(pattern)) => {
                path = cut(visit, path, length);
                restore_run(
                    visit,
                    pattern,
                    Some(path).filter(|&take| take != NONE && visit.store.takes[take].length == length),
                    state,
                );
            }
            _ => {}
        }
    }
    visit.release_take(path);
    if let RuleKind::Pattern(pattern) = &visit.rule.kind {
        pattern::tidy(visit, pattern);
    }
}

fn begin_row(visit: &mut Visit<'_, '_>, start: usize, label: i64) -> usize {
    let words = visit.room().row_words as usize;
    visit.store.words[start..][..words].fill(0);
    visit.store.words[start] = label as u64;
    start
}

/// Shortens the held path to at most `length` takes.
fn cut(visit: &mut Visit<'_, '_>, path: ItemId, length: u32) -> ItemId {
    let shorter = pattern::ancestor(&visit.store.takes, path, length);
    visit.hold_take(shorter);
    visit.release_take(path);
    shorter
}

/// `take` is `None` if there was no room for the run's readings.
fn restore_run(visit: &mut Visit<'_, '_>, pattern: &Pattern, take: Option<ItemId>, state: RunState) {
    let is_known = |&take: &ItemId| {
        let waits = pattern::waits_after(visit.program, pattern, visit.store.takes[take].step);
        pattern::bits(state.waiting).all(|index| index < waits.len())
    };
    match take.filter(is_known) {
        Some(take) => visit.add_run(pattern, take, state, NONE),
        None => visit.report_dropped_run(),
    }
}
