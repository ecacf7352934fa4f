//! The manners of an alarm, whatever sets it off: one `raised`, reminders, one `cleared`, a cooldown.

use crate::evidence::Basis;
use crate::program::Rule;
use crate::slot::SlotState;
use crate::storage::Flag;
use crate::time::NEVER;
use crate::visit::Visit;
use crate::{Cause, Kind, Micros};

/// A jump of time past more reminders than this sends one for all of them.
const MAX_OVERDUE_REMINDERS: i64 = 10_000;

const LATEST: Basis = Basis::Latest { trail_rows: 0 };

/// The alarm's condition has been met, by what happened from `began` on.
pub(crate) fn begin(visit: &mut Visit<'_, '_>, basis: Basis, began: Micros) {
    visit.state().active = Flag::ON;
    if visit.count_alert() {
        visit.state().announced = Flag::ON;
        visit.emit(Kind::Raised, basis, began);
    }
}

/// The alarm is over. If a cooldown kept it from being raised, there is nothing to clear.
pub(crate) fn end(visit: &mut Visit<'_, '_>, began: Micros) {
    let state = visit.state();
    state.active = Flag::OFF;
    if core::mem::take(&mut state.announced).is_on() {
        visit.emit(Kind::Cleared, LATEST, began);
    }
}

/// When an active alarm next speaks: at the end of its cooldown, or with a reminder.
#[inline]
pub(crate) fn deadline(state: &SlotState, rule: &Rule, repeat: Micros) -> Micros {
    match (state.announced.is_on(), repeat) {
        (false, _) => state.last_alert + rule.cooldown,
        (true, 0) => NEVER,
        (true, _) => state.last_alert + repeat.max(rule.cooldown),
    }
}

/// `until` is how far the key's time is being moved on.
pub(crate) fn expire(visit: &mut Visit<'_, '_>, repeat: Micros, until: Micros) {
    if visit.state().announced.is_on() {
        visit.cause = Cause::Reminder;
        skip_missed_reminders(visit, repeat.max(visit.rule.cooldown), until);
    }
    announce(visit);
}

pub(crate) fn announce(visit: &mut Visit<'_, '_>) {
    visit.state().announced = Flag::ON;
    visit.emit(Kind::Raised, LATEST, visit.moment.time);
}

/// After an outage, one reminder stands for all that fell due in it.
fn skip_missed_reminders(visit: &mut Visit<'_, '_>, interval: Micros, until: Micros) {
    let clock = &visit.keys[visit.key].clock;
    let missed_by = |time: Micros| (time - visit.moment.time) / interval;
    let overdue = missed_by(until);
    let missed = if overdue > MAX_OVERDUE_REMINDERS { overdue } else { missed_by(clock.doubt_until).min(overdue) };
    if missed > 0 {
        visit.moment = visit.moment.later_by(missed * interval);
        visit.state().unsent = u32::try_from(missed + 1).unwrap_or(u32::MAX);
    }
}
