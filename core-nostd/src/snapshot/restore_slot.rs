//! Turns records back into one rule's state for one key.

use bytemuck::Zeroable;

use super::{self as stored, Bounded, Record, Times, restore};
use crate::Value;
use crate::program::{Pattern, RuleKind, Stage};
use crate::rules::Context;
use crate::rules::number::Number;
use crate::rules::pattern::{self, Run};
use crate::rules::window::{self, Moments, Point, Sample};
use crate::site::{CountChanges, Edge};
use crate::state::{Cell, ItemId, NONE, NotANumber, Slot, bits};
use crate::time::Time;

fn time((sensor, site): Times) -> Time {
    Time { sensor: sensor.0, site: site.0 }
}

fn sample(stored::Sample { value, wall, earliest }: stored::Sample) -> Sample {
    Sample { value, wall: wall.0, earliest: earliest.0 }
}

fn moments(stored: stored::Moments) -> Moments {
    let stored::Moments { count, sum, spread, origin, mean_time, time_spread, joint_spread } = stored;
    Moments { count, sum, spread, origin: origin.0, mean_time, time_spread, joint_spread }
}

/// What the next records of a slot belong to.
#[derive(Clone, Copy)]
pub(super) struct SlotProgress {
    /// Its rule and key.
    pub place: (usize, usize),
    row: Option<usize>,
    /// With whether its points have come to the back part.
    track: Option<(usize, bool)>,
    /// A reference is held to it.
    path: ItemId,
}

impl Context<'_, '_> {
    pub(super) fn restore_parts<'a>(&mut self, at: &mut SlotProgress, parts: impl Iterator<Item = Record<'a>>) {
        let (rule, key, layout) = (self.rule_index, self.key, *self.layout());
        let SlotProgress { row, track, path, .. } = at;
        for part in parts {
            match (part, &self.rule.kind) {
                (Record::Trail(index, wall), _) => {
                    let fits = u32::from(index) < layout.trail_rows;
                    *row = fits.then(|| self.begin_row(layout.trail_row(key, index.into()), wall));
                }
                (Record::Value(field, value), _) => self.restore_value(*row, field, value),
                (Record::MedianValue(index, value), _) => {
                    if let Some(word) = self.rules.store.words[layout.medians(key)].get_mut(usize::from(index)) {
                        *word = value.to_bits();
                    }
                }
                (Record::Edge(stored), _) => {
                    if let Some(edge) = self.rules.store.site_part_mut(rule, key) {
                        *edge = Edge { time: time(stored.time), hour: stored.hour.0, judged: stored.judged.0 };
                    }
                }
                (Record::CountChange(site), _) => {
                    if let Some(changes) = self.rules.store.site_part_mut::<CountChanges>(rule, key) {
                        changes.push(site.0);
                    }
                }
                (Record::Track(index, stored), _) => {
                    *track = self.restore_track(index.into(), &stored).map(|index| (index, false))
                }
                (Record::Point(point), _) => self.restore_point(track, &point),
                (Record::Event(event), RuleKind::Pattern(pattern)) => *row = self.restore_event(pattern, path, &event),
                (Record::Run(run), RuleKind::Pattern(pattern)) => self.restore_run(pattern, path, &run),
                _ => {}
            }
        }
    }

    pub(super) fn end_restore(&mut self, at: SlotProgress) {
        self.release_event(at.path);
        if let RuleKind::Pattern(pattern) = &self.rule.kind {
            pattern::tidy(self, pattern);
        }
    }

    pub(super) fn restore_slot(&mut self, stored: &stored::Slot) -> SlotProgress {
        let (program, mut slot) = (self.rules.program, Slot::new(true));
        (slot.time, slot.wall, slot.sequence, slot.changes) =
            (stored.time.0, stored.wall.0, stored.sequence, stored.changes);
        (slot.streak, slot.unsent, slot.serial) = (stored.streak, stored.unsent, stored.serial);
        (slot.since, slot.last_alert) = (stored.since.map_or(Time::NEVER, time), time(stored.last_alert));
        slot.changed_at = stored.changed_at.0;
        slot.turn = Bounded::or_never(stored.turn.filter(|_| self.rule.trackers.len > 0));
        slot.degraded_until = Bounded::or_never(stored.degraded_until);
        slot.withheld_until = Bounded::or_never(stored.withheld_until);
        (slot.is_heard, slot.is_active) = (stored.is_heard.into(), stored.is_active.into());
        (slot.is_announced, slot.is_stale) = (stored.is_announced.into(), stored.is_stale.into());
        (slot.is_unproven, slot.windows_full_at) =
            (stored.windows_full_at.is_some().into(), stored.windows_full_at.map_or(0, |time| time.0));
        if program.stages[usize::from(self.rule.stage)] == Stage::Input {
            slot.delay = restore::delay(&program, stored.delay);
        }
        // No engine writes these, and their timers would never end.
        match self.rule.kind {
            RuleKind::When(_) if stored.since.is_none() => slot.streak = 0,
            RuleKind::Silence(_) if stored.is_active => slot.since = Time::NEVER,
            _ => {}
        }
        *self.slot() = slot;
        if stored.is_heard {
            self.rules.doubt_edge(self.rule_index, self.key, self.rules.clock.watermark);
        }
        SlotProgress { place: (self.rule_index, self.key), row: None, track: None, path: NONE }
    }

    fn begin_row(&mut self, start: usize, wall: Bounded) -> usize {
        let words = self.layout().row_words as usize;
        self.rules.store.words[start..][..words].fill(0);
        self.rules.store.words[start] = wall.0 as u64;
        start
    }

    fn restore_value(&mut self, row: Option<usize>, field: u16, value: Value<'_>) {
        let rules = &mut *self.rules;
        let binding = self.rule.fields.of(rules.values.bindings).get(usize::from(field));
        let (Some(row), Some(binding)) = (row, binding.filter(|binding| !binding.is_site_wide())) else { return };
        if let Err(NotANumber) =
            Cell::store(&mut rules.store.words[binding.row_range(row)], value, rules.program.limits.text_bytes)
        {
            rules.report_misfit(self.key, rules.program.columns[binding.column as usize].field, self.sink);
        }
    }

    /// Returns the tracker's index, if the rule has it.
    fn restore_track(&mut self, index: usize, stored: &stored::Track) -> Option<usize> {
        let tracker = self.rule.trackers.of(self.rules.program.trackers).get(index)?;
        let place = self.layout().tracks(self.rule, self.key).start + index;
        let track = &mut self.rules.store.tracks[place];
        let state = &mut track.state;
        (state.output, state.count) = (Number { value: stored.output.0, error: stored.output.1 }, stored.count.0);
        (state.latest, state.previous) = (sample(stored.latest), sample(stored.previous));
        (state.latest_time, state.thinned_until) = (stored.latest_time.0, stored.thinned_until.0);
        (state.witness_wall, state.witness_value) = stored.witness.map_or((0, 0.0), |(wall, value)| (wall.0, value));
        state.has_witness = stored.witness.is_some().into();
        (state.blurred, state.hold) = (stored.is_blurred.into(), stored.hold.into());
        (state.present, state.is_lasting) = (stored.present.0, stored.is_lasting.into());
        // A window adds up its back part again from its points.
        if !tracker.function.keeps_moments() {
            track.back = moments(stored.back);
        }
        Some(index)
    }

    fn restore_point(&mut self, track: &mut Option<(usize, bool)>, stored: &stored::Point) {
        let Some((index, in_back)) = track else { return };
        *in_back |= stored.begins_back;
        let (index, in_back) = (*index, *in_back);
        let tracker = &self.rule.trackers.of(self.rules.program.trackers)[index];
        let place = self.layout().tracks(self.rule, self.key).start + index;
        let store = &mut self.rules.store;
        let before = window::extra_points(&store.tracks[place]);
        let mut point = Point::new(stored.value, stored.wall.0, stored.until.0);
        if let Some((samples, first_until, change)) = stored.thinned {
            (point.samples, point.first_until, point.change) = (samples, first_until.0, change);
        }
        let summary = stored.moments.map_or(Moments::zeroed(), moments);
        window::queue(store, self.rule_index, place, tracker).append(point, summary, in_back);
        window::settle(self, place, before);
    }

    /// Shortens the held path to at most `length` events.
    fn cut(&mut self, path: &mut ItemId, length: u32) {
        let shorter = pattern::ancestor(&self.rules.store.events, *path, length);
        self.hold_event(shorter);
        self.release_event(core::mem::replace(path, shorter));
    }

    /// Returns the event's row, if there is room for it.
    fn restore_event(&mut self, pattern: &Pattern, path: &mut ItemId, stored: &stored::Event) -> Option<usize> {
        self.cut(path, stored.length.saturating_sub(1));
        if self.rules.store.events[*path].length + 1 != stored.length || u32::from(stored.step) >= pattern.steps.len {
            return None;
        }
        let id = self.add_event(*path, stored.step, (time(stored.time), stored.earliest.0), stored.sequence)?;
        self.release_event(core::mem::replace(path, id));
        let event = &mut self.rules.store.events[id];
        (event.is_matched, event.is_timed_out) = (stored.is_matched.into(), stored.is_timed_out.into());
        event.is_overlong = stored.is_overlong.into();
        Some(self.begin_row(self.layout().event_row(id), stored.wall))
    }

    fn restore_run(&mut self, pattern: &Pattern, path: &mut ItemId, stored: &stored::Run) {
        self.cut(path, stored.length);
        let last = &self.rules.store.events[*path];
        let is_known = |index| index < pattern::transitions_after(&self.rules.program, pattern, last.step).len();
        if *path == NONE || last.length != stored.length || !bits(stored.waiting).all(is_known) {
            return self.report_dropped_run();
        }
        let mut run = Run::on(*path);
        (run.waiting, run.finished, run.counts) = (stored.waiting, stored.finished, stored.counts);
        run.let_go = stored.let_go;
        self.add_run(pattern, run);
    }
}
