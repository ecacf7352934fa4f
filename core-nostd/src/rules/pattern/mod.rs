//! Sequence rules: offers each reading to the waiting branches, and expires those that time out.

mod outcome;
mod room;
mod runs;

pub(crate) use self::room::Ranking;
pub(crate) use self::runs::{MatchedEvent, Run, ancestor, first_of, lineage};
use super::deadline::Timer;
use super::{Context, Rules};
use crate::program::{Effect, Link, MAX_LEVELS, Pattern, Program, StepId, Target, Transition};
use crate::state::{Flag, ItemId, NONE, Slot, bits};
use crate::{Cause, TraceEvent};

type Counts = [u16; MAX_LEVELS];

/// The ways in which the runs on one event have accepted the current reading.
///
/// Nested repetitions can reach one step with different counts. Those runs share an event and lie
/// side by side, so that an assignment exists once however it came about.
type Forks = heapless::Vec<Fork, 32, u8>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fork {
    step: StepId,
    counts: Counts,
    /// See [`MatchedEvent::is_overlong`].
    is_overlong: bool,
}

/// What a reading or a change does to a branch.
enum BranchOutcome {
    Ends,
    /// It is not taken, and so fails a branch that needed the very next.
    Passes,
    /// It fits the step, but may not be taken. That ends a wait for the first that fits.
    Blocked,
    Taken,
    /// It is a change, and the branch waits for a reading.
    Unseen,
}

/// Offers the current reading, or a change elsewhere, to all runs of the key and to the first step.
#[inline]
pub(super) fn see(cx: &mut Context<'_, '_>, pattern: &Pattern) {
    let (is_change, slot) = (cx.cause == Cause::Change, cx.slot());
    let last_reading = slot.sequence.wrapping_sub(slot.changes.into());
    (slot.sequence, slot.changes) = (slot.sequence + 1, if is_change { slot.changes.saturating_add(1) } else { 0 });
    let had_runs = slot.runs.len > 0;
    cx.next_run = slot.runs.head;
    while cx.next_run != NONE {
        offer_to_runs(cx, pattern, last_reading);
    }
    let mut forks = Forks::new();
    for transition in pattern.starts.of(cx.rules.program.transitions) {
        if let (Target::Step(step, _), BranchOutcome::Taken) =
            (transition.target, judge(cx, NONE, pattern, transition, true, &mut 0))
        {
            note_fork(cx, &mut forks, Fork { step, counts: [1; MAX_LEVELS], is_overlong: false });
        }
    }
    if !forks.is_empty() {
        fork(cx, pattern, NONE, &forks);
    } else if !had_runs {
        return;
    }
    tidy(cx, pattern);
}

/// Offers the reading to the next run, and to those after it on the same event.
fn offer_to_runs(cx: &mut Context<'_, '_>, pattern: &Pattern, last_reading: u64) {
    let event = cx.rules.store.runs[cx.next_run].event;
    let transitions = transitions_after(&cx.rules.program, pattern, cx.rules.store.events[event].step);
    let is_first = cx.rules.store.events[event].sequence >= last_reading;
    let (mut forks, mut is_finished) = (Forks::new(), false);
    cx.hold_event(event);
    while cx.next_run != NONE && cx.rules.store.runs[cx.next_run].event == event {
        let Run { waiting, counts, mut let_go, .. } = cx.rules.store.runs[cx.next_run];
        let mut still_waiting = 0;
        for index in bits(waiting) {
            let transition = &transitions[index];
            let goes_on = match (judge(cx, event, pattern, transition, is_first, &mut let_go), transition.target) {
                (BranchOutcome::Ends, _) => false,
                (BranchOutcome::Unseen, _) => true,
                (BranchOutcome::Taken, Target::Step(step, link)) => {
                    let is_overlong = is_overlong(cx, pattern, event, transition);
                    note_fork(cx, &mut forks, Fork { step, counts: counts_after(transition, counts), is_overlong });
                    link == Link::FollowedByAny
                }
                (_, Target::Step(step, Link::Next)) => {
                    cx.trace(TraceEvent::Misses(step), event);
                    false
                }
                (BranchOutcome::Blocked, Target::Step(_, Link::FollowedBy)) => false,
                (_, Target::Step(..) | Target::EndAtDeadline) => true,
                (_, Target::End | Target::EndOnNext) => {
                    is_finished = true;
                    false
                }
            };
            still_waiting |= u64::from(goes_on) << index;
        }
        cx.rules.store.runs[cx.next_run].let_go = let_go;
        keep_waiting(cx, still_waiting);
    }
    if is_finished {
        outcome::finish(cx, pattern, event);
    }
    if !forks.is_empty() {
        fork(cx, pattern, event, &forks);
    }
    cx.release_event(event);
}

/// Whether the current reading may have come too late for a run that has not timed out.
fn is_overlong(cx: &Context<'_, '_>, pattern: &Pattern, event: ItemId, transition: &Transition) -> bool {
    let events = &cx.rules.store.events;
    let exceeds = |from: &MatchedEvent, limit| limit > 0 && cx.moment.latest() - from.earliest >= limit;
    exceeds(first_of(events, event), pattern.within) || exceeds(&events[event], transition.limit)
}

/// Leaves the next run with these branches, or ends it if it has just lost its last, and moves on.
#[inline]
fn keep_waiting(cx: &mut Context<'_, '_>, waiting: u64) {
    let id = cx.next_run;
    cx.next_run = cx.rules.store.runs.next(id);
    if core::mem::replace(&mut cx.rules.store.runs[id].waiting, waiting) != 0 && waiting == 0 {
        cx.remove_run(id);
    }
}

#[inline]
fn judge(
    cx: &mut Context<'_, '_>,
    event: ItemId,
    pattern: &Pattern,
    transition: &Transition,
    is_first: bool,
    let_go: &mut u32,
) -> BranchOutcome {
    let (is_change, mut is_blocked) = (cx.cause == Cause::Change, false);
    for guard in transition.guards.of(cx.rules.program.guards) {
        let scope = cx.scope(event);
        match guard.effect {
            _ if is_change && !guard.sees_changes => {}
            Effect::EndsIfFirst if !is_first => {}
            Effect::Blocks => is_blocked |= scope.holds(guard.condition),
            Effect::LetsGo(step) => *let_go |= u32::from(scope.holds(guard.condition)) << step,
            Effect::EndsIfHeld(step) if *let_go >> step & 1 == 1 => {}
            _ if scope.holds(guard.condition) => {
                cx.trace(TraceEvent::Guarded(guard.condition), event);
                return BranchOutcome::Ends;
            }
            Effect::Ends | Effect::EndsIfFirst | Effect::EndsIfHeld(_) => {}
        }
    }
    let not_taken = if is_change { BranchOutcome::Unseen } else { BranchOutcome::Passes };
    let Target::Step(id, _) = transition.target else { return not_taken };
    let step = &cx.rules.program.steps[pattern.steps.start as usize + usize::from(id)];
    if is_change && !step.takes_changes {
        return not_taken;
    }
    cx.trace(TraceEvent::Tests(id), event);
    match step.condition.is_none_or(|condition| cx.scope(event).holds(condition)) {
        true if is_blocked => BranchOutcome::Blocked,
        true => BranchOutcome::Taken,
        false => not_taken,
    }
}

fn counts_after(transition: &Transition, mut counts: Counts) -> Counts {
    let kept = usize::from(transition.kept_levels);
    counts[kept..].fill(1);
    if transition.repeats {
        counts[kept - 1] = counts[kept - 1].saturating_add(1);
    }
    counts
}

fn note_fork(cx: &mut Context<'_, '_>, forks: &mut Forks, fork: Fork) {
    let Err(place) = forks.binary_search(&fork) else { return };
    if forks.insert(place, fork).is_err() {
        cx.report_dropped_run();
    }
}

/// Makes an event of the current reading for each step in `forks`, and lists the new runs.
fn fork(cx: &mut Context<'_, '_>, pattern: &Pattern, parent: ItemId, forks: &Forks) {
    for same_step in forks.chunk_by(|a, b| a.step == b.step) {
        let (step, sequence) = (same_step[0].step, cx.slot().sequence);
        // Adding a run always leaves one event free, so this fails only after a drop that was reported.
        let Some(event) = cx.add_event(parent, step, (cx.moment.time, cx.moment.earliest()), sequence) else { return };
        if same_step.iter().all(|fork| fork.is_overlong) {
            cx.rules.store.events[event].is_overlong = Flag::ON;
        }
        cx.copy_to_row(cx.layout().event_row(event), cx.cause != Cause::Change);
        cx.trace(TraceEvent::Takes, event);

        for fork in same_step {
            let mut run = Run::on(event);
            run.counts = fork.counts;
            for (index, transition) in transitions_after(&cx.rules.program, pattern, step).iter().enumerate() {
                if transition
                    .counts
                    .iter()
                    .zip(fork.counts)
                    .all(|(&(least, most), count)| (least..=most).contains(&count))
                {
                    match transition.target {
                        Target::End => outcome::finish(cx, pattern, event),
                        _ => run.waiting |= 1 << index,
                    }
                }
            }
            if run.waiting != 0 {
                cx.add_run(pattern, run);
            }
        }
        cx.release_event(event);
    }
}

/// Ends the branches whose time is up.
pub(super) fn expire(cx: &mut Context<'_, '_>, pattern: &Pattern) {
    let now = cx.moment.time.sensor;
    let is_up = |timer: Option<Timer>| timer.is_some_and(|timer| timer.time.sensor <= now);
    cx.next_run = cx.slot().runs.head;
    while cx.next_run != NONE {
        let Run { event, waiting, .. } = cx.rules.store.runs[cx.next_run];
        if !pattern.has_limits && !is_up(run_timer(cx.rules, pattern, event)) {
            break;
        }
        let transitions = transitions_after(&cx.rules.program, pattern, cx.rules.store.events[event].step);
        let (mut still_waiting, mut is_finished, mut is_timed_out) = (0, false, false);
        for index in bits(waiting) {
            match transitions[index].target {
                _ if !is_up(branch_timer(cx.rules, pattern, event, &transitions[index])) => still_waiting |= 1 << index,
                Target::EndAtDeadline => is_finished = true,
                _ => is_timed_out = true,
            }
        }
        cx.hold_event(event);
        keep_waiting(cx, still_waiting);
        if is_timed_out {
            cx.trace(TraceEvent::Expires, event);
            outcome::time_out(cx, pattern, event);
        }
        if is_finished {
            outcome::finish(cx, pattern, event);
        }
        cx.release_event(event);
    }
    tidy(cx, pattern);
}

/// What follows every change to a key's runs.
#[inline]
pub(crate) fn tidy(cx: &mut Context<'_, '_>, pattern: &Pattern) {
    outcome::publish_waiting(cx, pattern);
    cx.unrank();
}

/// The earliest timer of a slot that has runs.
#[inline]
pub(super) fn timer(rules: &Rules<'_>, slot: &Slot, pattern: &Pattern) -> Option<Timer> {
    let runs = &rules.store.runs;
    if !pattern.has_limits {
        return run_timer(rules, pattern, runs[slot.runs.head].event);
    }
    let branches = runs.ids(slot.runs).flat_map(|id| {
        let Run { event, waiting, .. } = runs[id];
        let transitions = transitions_after(&rules.program, pattern, rules.store.events[event].step);
        bits(waiting).filter_map(move |index| branch_timer(rules, pattern, event, &transitions[index]))
    });
    branches.min_by_key(|timer| timer.time)
}

#[inline]
fn run_timer(rules: &Rules<'_>, pattern: &Pattern, event: ItemId) -> Option<Timer> {
    (pattern.within > 0).then(|| Timer::lapse(first_of(&rules.store.events, event).time, pattern.within))
}

fn branch_timer(rules: &Rules<'_>, pattern: &Pattern, event: ItemId, transition: &Transition) -> Option<Timer> {
    let own = (transition.limit > 0).then(|| Timer::lapse(rules.store.events[event].time, transition.limit));
    run_timer(rules, pattern, event).into_iter().chain(own).min_by_key(|timer| timer.time)
}

pub(crate) fn clear(cx: &mut Context<'_, '_>) {
    while cx.slot().runs.len > 0 {
        let oldest = cx.slot().runs.head;
        cx.remove_run(oldest);
        cx.unrank();
    }
}

#[inline]
pub(crate) fn transitions_after<'a>(program: &Program<'a>, pattern: &Pattern, step: StepId) -> &'a [Transition] {
    program.steps[pattern.steps.start as usize + usize::from(step)].then.of(program.transitions)
}
