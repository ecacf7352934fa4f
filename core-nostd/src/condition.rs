//! `when` rules.

use crate::evidence::Basis;
use crate::expression::Scope;
use crate::program::{Rule, When};
use crate::slot::SlotState;
use crate::storage::NONE;
use crate::time::NEVER;
use crate::timeline::Moment;
use crate::visit::Visit;
use crate::{Happening, Micros, alarm};

#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn see(visit: &mut Visit<'_, '_>, when: &When) {
    if visit.state().active.is_on() {
        see_while_active(visit, when);
    } else if visit.scope(NONE).holds(when.condition) {
        extend_streak(visit, when);
    } else if let streak @ 1.. = core::mem::take(&mut visit.state().streak) {
        visit.trace(Happening::Lapses(streak), NONE);
    }
}

/// A change elsewhere can begin or break a streak, but it is no further reading in one.
pub(crate) fn reconsider(visit: &mut Visit<'_, '_>, when: &When) {
    if visit.state().streak == 0 || !visit.scope(NONE).holds(when.condition) {
        see(visit, when);
    }
}

fn extend_streak(visit: &mut Visit<'_, '_>, when: &When) {
    let Moment { time, earliest, .. } = visit.moment;
    let state = visit.state();
    let earlier = state.streak;
    if earlier == 0 {
        state.since = time;
    }
    state.streak = earlier.saturating_add(1);
    if state.streak >= when.count && (when.lasting == 0 || earliest >= state.since + when.lasting) {
        return raise(visit, earlier);
    }
    visit.trace(Happening::Holds(earlier.saturating_add(1)), NONE);
    if earlier < visit.room().trail_rows {
        let (latest, trail) = (visit.room().record(visit.key), visit.room().trail_row(visit.key, earlier));
        let row = latest..latest + visit.room().row_words as usize;
        visit.store.words.copy_within(row, trail);
    }
}

/// `earlier` readings of the streak came before the latest.
fn raise(visit: &mut Visit<'_, '_>, earlier: u32) {
    let basis = Basis::Latest { trail_rows: earlier.min(visit.room().trail_rows) };
    let state = visit.state();
    state.streak = 0;
    let since = state.since;
    alarm::begin(visit, basis, since);
}

fn see_while_active(visit: &mut Visit<'_, '_>, when: &When) {
    let scope = visit.scope(NONE);
    let clearing = when.clear.map_or_else(|| !scope.holds(when.condition), |clear| scope.holds(clear));
    let time = visit.moment.time;
    let state = visit.state();
    state.clearing_since = if clearing { state.clearing_since.min(time) } else { NEVER };
    if clearing && when.clear_lasting == 0 {
        clear(visit);
    } else if clearing {
        visit.trace(Happening::Clearing, NONE);
    } else if !state.announced.is_on() && visit.deadline() <= time {
        // The cooldown ended while the alarm seemed to be clearing, and now it is not.
        alarm::announce(visit);
    }
}

fn clear(visit: &mut Visit<'_, '_>) {
    let since = core::mem::replace(&mut visit.state().clearing_since, NEVER);
    alarm::end(visit, since);
}

/// A late reading raises an alarm that needs nothing but itself, and that the latest values of its
/// other fields do not rule out.
pub(crate) fn see_late(visit: &mut Visit<'_, '_>, when: &When) {
    let holds_alone = |visit: &Visit<'_, '_>| Scope { alone: true, ..visit.scope(NONE) }.holds(when.condition);
    if when.count == 1 && when.lasting == 0 && !visit.state().active.is_on() && holds_alone(visit) {
        let label = visit.moment.label;
        visit.seat().complete_at_hand(label);
        if holds_alone(visit) {
            // Reminders and the cooldown count from now, not from the reading's own time.
            visit.moment.time = visit.moment.time.max(visit.state().time);
            alarm::begin(visit, Basis::AtHand, visit.moment.time);
        }
    }
}

#[inline]
pub(crate) fn deadline(state: &SlotState, rule: &Rule, when: &When) -> Micros {
    if !state.active.is_on() {
        return if state.streak >= when.count { state.since + when.lasting } else { NEVER };
    }
    match (state.clearing_since, state.announced.is_on()) {
        (NEVER, _) => alarm::deadline(state, rule, when.repeat),
        (since, true) => alarm::deadline(state, rule, when.repeat).min(since + when.clear_lasting),
        (since, false) => since + when.clear_lasting,
    }
}

pub(crate) fn expire(visit: &mut Visit<'_, '_>, when: &When, until: Micros) {
    let state = *visit.state();
    let clears_at = state.clearing_since.saturating_add(when.clear_lasting);
    if !state.active.is_on() {
        raise(visit, state.streak - 1);
    } else if clears_at <= visit.moment.time {
        clear(visit);
    } else {
        alarm::expire(visit, when.repeat, until.min(clears_at - 1));
    }
}
