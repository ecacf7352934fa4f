//! Sequence rules: offers each reading to the waiting branches, and expires those that time out.

mod outcome;
mod runs;

use bytemuck::Zeroable;

pub(crate) use self::runs::{Run, RunState, Take, ancestor, lineage};
use crate::program::{Effect, Link, MAX_LEVELS, Pattern, Program, RuleKind, StepId, Target, Wait};
use crate::slot::Slot;
use crate::storage::{ItemId, NONE, RuleStore};
use crate::time::NEVER;
use crate::visit::Visit;
use crate::{Happening, Micros};

type Counts = [u16; MAX_LEVELS];

/// The ways in which the runs on one take have accepted the reading at hand.
///
/// Nested repetitions can reach one step with different counts. Those runs share a take and lie
/// side by side, so that an assignment exists once however it came about.
type Forks = heapless::Vec<(StepId, Counts), 32, u8>;

/// What a reading does to a branch.
enum Verdict {
    Ends,
    Passes,
    Taken,
}

#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn see(visit: &mut Visit<'_, '_>, pattern: &Pattern) {
    visit.state().sequence += 1;
    let had_runs = visit.slot().runs.len > 0;
    let mut next = visit.slot().runs.head;
    while next != NONE {
        next = offer_to_runs(visit, pattern, next);
    }
    let mut forks = Forks::new();
    for wait in pattern.starts.of(visit.program.waits) {
        if let (Target::Step(step, _), Verdict::Taken) = (wait.target, judge(visit, NONE, pattern, wait, true)) {
            note_fork(visit, &mut forks, step, [1; MAX_LEVELS]);
        }
    }
    if !forks.is_empty() {
        let first =
            RunState { first_sequence: visit.state().sequence, first_time: visit.moment.time, ..RunState::zeroed() };
        fork(visit, pattern, NONE, first, &forks, NONE);
    } else if !had_runs {
        return;
    }
    tidy(visit, pattern);
}

/// Offers the reading to the run `id` and to those after it on the same take. Returns the run after them.
#[inline(never)]
fn offer_to_runs(visit: &mut Visit<'_, '_>, pattern: &Pattern, mut id: ItemId) -> ItemId {
    let Run { take, state: origin, .. } = visit.store.runs[id];
    let waits = waits_after(visit.program, pattern, visit.store.takes[take].step);
    let is_first = visit.store.takes[take].sequence + 1 == visit.state().sequence;
    let (mut forks, mut finished) = (Forks::new(), false);
    visit.hold_take(take);
    while id != NONE && visit.store.runs[id].take == take {
        let RunState { waiting, counts, .. } = visit.store.runs[id].state;
        let mut still_waiting = 0;
        for index in bits(waiting) {
            let wait = &waits[index];
            let goes_on = match (judge(visit, take, pattern, wait, is_first), wait.target) {
                (Verdict::Ends, _) => false,
                (Verdict::Taken, Target::Step(step, link)) => {
                    note_fork(visit, &mut forks, step, counts_after(wait, counts));
                    link == Link::FollowedByAny
                }
                (_, Target::Step(step, Link::Next)) => {
                    visit.trace(Happening::Misses(step), take);
                    false
                }
                (_, Target::Step(..) | Target::EndAtDeadline) => true,
                (_, Target::End | Target::EndOnNext) => {
                    finished = true;
                    false
                }
            };
            still_waiting |= u64::from(goes_on) << index;
        }
        id = keep_waiting(visit, id, still_waiting);
    }
    if finished {
        outcome::finish(visit, pattern, take, origin, id);
    }
    if !forks.is_empty() {
        fork(visit, pattern, take, origin, &forks, id);
    }
    visit.release_take(take);
    id
}

/// Leaves a run with these branches, or ends it if it has just lost its last. Returns the next run.
#[inline]
fn keep_waiting(visit: &mut Visit<'_, '_>, id: ItemId, waiting: u64) -> ItemId {
    let next = visit.store.runs.next(id);
    if core::mem::replace(&mut visit.store.runs[id].state.waiting, waiting) != 0 && waiting == 0 {
        visit.remove_run(id);
    }
    next
}

#[cfg_attr(not(target_os = "none"), inline(always))]
fn judge(visit: &mut Visit<'_, '_>, take: ItemId, pattern: &Pattern, wait: &Wait, is_first: bool) -> Verdict {
    let mut blocked = false;
    for guard in wait.guards.of(visit.program.guards) {
        let scope = visit.scope(take);
        match guard.effect {
            Effect::EndsIfFirst if !is_first => {}
            Effect::Blocks => blocked |= scope.holds(guard.condition),
            Effect::Ends | Effect::EndsIfFirst if scope.holds(guard.condition) => {
                visit.trace(Happening::Guarded(guard.condition), take);
                return Verdict::Ends;
            }
            Effect::Ends | Effect::EndsIfFirst => {}
        }
    }
    let Target::Step(step, _) = wait.target else { return Verdict::Passes };
    visit.trace(Happening::Tests(step), take);
    let condition = visit.program.steps[pattern.steps.start as usize + usize::from(step)].condition;
    match condition {
        _ if blocked => Verdict::Passes,
        Some(condition) if !visit.scope(take).holds(condition) => Verdict::Passes,
        _ => Verdict::Taken,
    }
}

fn counts_after(wait: &Wait, mut counts: Counts) -> Counts {
    let kept = usize::from(wait.kept_levels);
    counts[kept..].fill(1);
    if wait.repeats {
        counts[kept - 1] = counts[kept - 1].saturating_add(1);
    }
    counts
}

fn note_fork(visit: &mut Visit<'_, '_>, forks: &mut Forks, step: StepId, counts: Counts) {
    let Err(place) = forks.binary_search(&(step, counts)) else { return };
    if forks.insert(place, (step, counts)).is_err() {
        visit.report_dropped_run();
    }
}

/// Makes a take of the reading at hand for each step in `forks`, and lists the new runs before `next`.
fn fork(visit: &mut Visit<'_, '_>, pattern: &Pattern, parent: ItemId, origin: RunState, forks: &Forks, next: ItemId) {
    for same_step in forks.chunk_by(|a, b| a.0 == b.0) {
        let (step, sequence) = (same_step[0].0, visit.state().sequence);
        // Adding a run always leaves one take free, so this fails only after a drop that was reported.
        let Some(take) = visit.add_take(parent, step, visit.moment.time, sequence) else { return };
        let room = visit.room();
        let (at_hand, row) = (room.at_hand()..room.at_hand() + room.row_words as usize, room.take_row(take));
        visit.store.words.copy_within(at_hand, row);
        visit.trace(Happening::Takes, take);

        for &(_, counts) in same_step {
            let mut run = RunState { waiting: 0, finished: 0, counts, ..origin };
            for (index, wait) in waits_after(visit.program, pattern, step).iter().enumerate() {
                if wait.counts.iter().zip(counts).all(|(&(least, most), count)| (least..=most).contains(&count)) {
                    match wait.target {
                        Target::End => outcome::finish(visit, pattern, take, run, next),
                        _ => run.waiting |= 1 << index,
                    }
                }
            }
            if run.waiting != 0 {
                visit.add_run(pattern, take, run, next);
            }
        }
        visit.release_take(take);
    }
}

/// Ends the branches whose time is up.
pub(crate) fn expire(visit: &mut Visit<'_, '_>, pattern: &Pattern) {
    let mut id = visit.slot().runs.head;
    while id != NONE {
        let Run { take, state: run, .. } = visit.store.runs[id];
        if !pattern.has_limits && run_deadline(pattern, &run) > visit.moment.time {
            break;
        }
        let Take { time, step, .. } = visit.store.takes[take];
        let waits = waits_after(visit.program, pattern, step);
        let (mut still_waiting, mut finished, mut timed_out) = (0, false, false);
        for index in bits(run.waiting) {
            match waits[index].target {
                _ if branch_deadline(pattern, &run, time, &waits[index]) > visit.moment.time => {
                    still_waiting |= 1 << index
                }
                Target::EndAtDeadline => finished = true,
                _ => timed_out = true,
            }
        }
        visit.hold_take(take);
        id = keep_waiting(visit, id, still_waiting);
        if timed_out {
            visit.trace(Happening::Expires, take);
            outcome::time_out(visit, pattern, take, run.first_time);
        }
        if finished {
            outcome::finish(visit, pattern, take, run, id);
        }
        visit.release_take(take);
    }
    tidy(visit, pattern);
}

/// What follows every change to a key's runs.
#[inline]
pub(crate) fn tidy(visit: &mut Visit<'_, '_>, pattern: &Pattern) {
    outcome::publish_waiting(visit, pattern);
    visit.book_holdings(pattern);
}

/// The earliest deadline of a slot that has runs.
#[inline]
pub(crate) fn deadline(program: &Program<'_>, store: &RuleStore<'_>, slot: &Slot, pattern: &Pattern) -> Micros {
    if !pattern.has_limits {
        return run_deadline(pattern, &store.runs[slot.runs.head].state);
    }
    let earliest_branch = |id| {
        let Run { take, state: run, .. } = &store.runs[id];
        let Take { time, step, .. } = store.takes[*take];
        let waits = waits_after(program, pattern, step);
        bits(run.waiting).map(|index| branch_deadline(pattern, run, time, &waits[index])).min()
    };
    store.runs.ids(slot.runs).filter_map(earliest_branch).min().unwrap_or(NEVER)
}

#[inline]
fn run_deadline(pattern: &Pattern, run: &RunState) -> Micros {
    if pattern.within == 0 { NEVER } else { run.first_time + pattern.within }
}

fn branch_deadline(pattern: &Pattern, run: &RunState, latest: Micros, wait: &Wait) -> Micros {
    run_deadline(pattern, run).min(if wait.limit == 0 { NEVER } else { latest + wait.limit })
}

pub(crate) fn clear(visit: &mut Visit<'_, '_>) {
    let RuleKind::Pattern(pattern) = &visit.rule.kind else { return };
    while visit.slot().runs.len > 0 {
        let oldest = visit.slot().runs.head;
        visit.remove_run(oldest);
    }
    visit.book_holdings(pattern);
}

#[inline]
pub(crate) fn waits_after<'a>(program: &Program<'a>, pattern: &Pattern, step: StepId) -> &'a [Wait] {
    program.steps[pattern.steps.start as usize + usize::from(step)].then.of(program.waits)
}

/// The indexes of the set bits.
#[inline]
pub(crate) fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}
