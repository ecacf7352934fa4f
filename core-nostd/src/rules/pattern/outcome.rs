//! Matches and timeouts, and what a match discards.

use core::cmp::Ordering;

use super::{Run, first_of, lineage};
use crate::program::{AfterMatch, Pattern};
use crate::rules::Context;
use crate::rules::evidence::Basis;
use crate::state::{Flag, ItemId, NONE};
use crate::{Cause, Kind, TraceEvent};

/// The run that ends in `event` is a match. If it has to wait its turn, it is listed as a run.
pub(super) fn finish(cx: &mut Context<'_, '_>, pattern: &Pattern, event: ItemId) {
    let last = &mut cx.rules.store.events[event];
    if core::mem::replace(&mut last.is_matched, Flag::ON).is_on() || last.is_overlong.is_on() {
        return;
    }
    if pattern.after_match == AfterMatch::NoSkip {
        publish(cx, Kind::Match, pattern.alert_on_match, event);
    } else {
        cx.trace(TraceEvent::Waits, event);
        let mut run = Run::on(event);
        // A deadline comes between two readings.
        run.finished = 2 * cx.slot().sequence + u64::from(cx.cause == Cause::Deadline);
        cx.add_run(pattern, run);
    }
}

pub(super) fn time_out(cx: &mut Context<'_, '_>, pattern: &Pattern, event: ItemId) {
    if !core::mem::replace(&mut cx.rules.store.events[event].is_timed_out, Flag::ON).is_on() {
        publish(cx, Kind::Timeout, pattern.alert_on_timeout, event);
    }
}

#[inline]
fn publish(cx: &mut Context<'_, '_>, kind: Kind, is_wanted: bool, event: ItemId) {
    if is_wanted && cx.count_alert() {
        cx.emit(kind, Basis::Run(event), first_of(&cx.rules.store.events, event).time.site);
    }
}

#[inline]
fn first_sequence(cx: &Context<'_, '_>, run: ItemId) -> u64 {
    first_of(&cx.rules.store.events, cx.rules.store.runs[run].event).sequence
}

/// Publishes the matches that no earlier run holds back.
pub(super) fn publish_waiting(cx: &mut Context<'_, '_>, pattern: &Pattern) {
    if pattern.after_match == AfterMatch::NoSkip {
        return;
    }
    while let Some(id) = next_to_publish(cx) {
        let run = cx.rules.store.runs[id];
        publish(cx, Kind::Match, pattern.alert_on_match, run.event);
        let events = &cx.rules.store.events;
        let taken_by = |step| lineage(events, run.event).map(|id| &events[id]).filter(move |event| event.step == step);
        let resume_at = match pattern.after_match {
            AfterMatch::NoSkip => 0,
            AfterMatch::SkipToNext => first_sequence(cx, id) + 1,
            AfterMatch::SkipPastLast => events[run.event].sequence + 1,
            AfterMatch::SkipToFirst(step) => taken_by(step).last().map_or(0, |event| event.sequence),
            AfterMatch::SkipToLast(step) => taken_by(step).next().map_or(0, |event| event.sequence),
        };
        cx.remove_run(id);
        loop {
            let oldest = cx.slot().runs.head;
            if oldest == NONE || first_sequence(cx, oldest) >= resume_at {
                break;
            }
            cx.trace(TraceEvent::Skipped, cx.rules.store.runs[oldest].event);
            cx.remove_run(oldest);
        }
    }
}

/// Of the matches that began with the oldest run: the first to finish, of those the longest, and of
/// those the one with the earliest readings.
fn next_to_publish(cx: &Context<'_, '_>) -> Option<ItemId> {
    let (runs, list) = (&cx.rules.store.runs, cx.rules.store.slots[cx.slot_index].runs);
    let events = &cx.rules.store.events;
    let merit = |run: &Run| (run.finished, core::cmp::Reverse(events[run.event].length));
    let by_readings = |a: ItemId, b: ItemId| {
        let pairs = lineage(events, a).zip(lineage(events, b)).take_while(|(a, b)| a != b);
        pairs.fold(Ordering::Equal, |later, (a, b)| events[a].sequence.cmp(&events[b].sequence).then(later))
    };
    runs.ids(list)
        .take_while(|&id| first_sequence(cx, id) == first_sequence(cx, list.head))
        .filter(|&id| runs[id].waiting == 0)
        .min_by(|&a, &b| merit(&runs[a]).cmp(&merit(&runs[b])).then_with(|| by_readings(runs[a].event, runs[b].event)))
}
