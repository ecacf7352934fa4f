//! Matches and timeouts, and what a match discards.

use super::{RunState, lineage};
use crate::evidence::Basis;
use crate::program::{AfterMatch, Pattern};
use crate::storage::{Flag, ItemId, NONE};
use crate::visit::Visit;
use crate::{Cause, Happening, Kind, Micros};

/// The run that ends in `take` is a match. If it has to wait its turn, it is listed before `next`.
pub(super) fn finish(visit: &mut Visit<'_, '_>, pattern: &Pattern, take: ItemId, run: RunState, next: ItemId) {
    if core::mem::replace(&mut visit.store.takes[take].matched, Flag::ON).is_on() {
        return;
    }
    if pattern.after_match == AfterMatch::NoSkip {
        publish(visit, Kind::Match, pattern.alert_on_match, take, run.first_time);
    } else {
        visit.trace(Happening::Waits, take);
        // A deadline comes between two readings.
        let finished = 2 * visit.state().sequence + u64::from(visit.cause == Cause::Deadline);
        visit.add_run(pattern, take, RunState { waiting: 0, finished, ..run }, next);
    }
}

pub(super) fn time_out(visit: &mut Visit<'_, '_>, pattern: &Pattern, take: ItemId, began: Micros) {
    if !core::mem::replace(&mut visit.store.takes[take].timed_out, Flag::ON).is_on() {
        publish(visit, Kind::Timeout, pattern.alert_on_timeout, take, began);
    }
}

#[inline]
fn publish(visit: &mut Visit<'_, '_>, kind: Kind, wanted: bool, take: ItemId, began: Micros) {
    if wanted && visit.count_alert() {
        visit.emit(kind, Basis::Run(take), began);
    }
}

/// Publishes the matches that no earlier run holds back.
pub(super) fn publish_waiting(visit: &mut Visit<'_, '_>, pattern: &Pattern) {
    if pattern.after_match == AfterMatch::NoSkip {
        return;
    }
    while let Some(id) = next_to_publish(visit) {
        let run = visit.store.runs[id];
        publish(visit, Kind::Match, pattern.alert_on_match, run.take, run.state.first_time);
        let takes = &visit.store.takes;
        let taken_by = |step| lineage(takes, run.take).map(|id| &takes[id]).filter(move |take| take.step == step);
        let resume_at = match pattern.after_match {
            AfterMatch::NoSkip => 0,
            AfterMatch::SkipToNext => run.state.first_sequence + 1,
            AfterMatch::SkipPastLast => takes[run.take].sequence + 1,
            AfterMatch::SkipToFirst(step) => taken_by(step).last().map_or(0, |take| take.sequence),
            AfterMatch::SkipToLast(step) => taken_by(step).next().map_or(0, |take| take.sequence),
        };
        visit.remove_run(id);
        loop {
            let oldest = visit.slot().runs.head;
            if oldest == NONE || visit.store.runs[oldest].state.first_sequence >= resume_at {
                break;
            }
            visit.trace(Happening::Skipped, visit.store.runs[oldest].take);
            visit.remove_run(oldest);
        }
    }
}

/// Of the matches that began with the oldest run: the first to finish, and of those the longest.
fn next_to_publish(visit: &Visit<'_, '_>) -> Option<ItemId> {
    let (runs, list) = (&visit.store.runs, visit.store.slots[visit.slot_index].runs);
    runs.ids(list)
        .take_while(|&id| runs[id].state.first_sequence == runs[list.head].state.first_sequence)
        .filter(|&id| runs[id].state.waiting == 0)
        .min_by_key(|&id| (runs[id].state.finished, core::cmp::Reverse(visit.store.takes[runs[id].take].length)))
}
