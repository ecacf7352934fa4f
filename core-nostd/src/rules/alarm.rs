//! The manners of an alarm, whatever sets it off: one `raised`, reminders, one `cleared`, a cooldown.

use super::Context;
use super::deadline::{Purpose, Timer};
use super::evidence::Basis;
use crate::program::{Rule, RuleKind};
use crate::state::{Flag, Slot};
use crate::time::{NEVER, Time};
use crate::{Cause, Kind, LossKind, Micros};

/// A jump of time past more reminders than this sends one for all of them.
const MAX_OVERDUE_REMINDERS: i64 = 10_000;

/// The alarm's condition has been met, by what happened from `began` on.
pub(super) fn begin(cx: &mut Context<'_, '_>, basis: Basis, began: Micros) {
    (cx.slot().is_active, cx.slot().since) = (Flag::ON, Time::NEVER);
    if cx.count_alert() {
        announce(cx, basis, began);
    }
}

/// The alarm is over. If a cooldown kept it from being raised, there is nothing to clear.
pub(super) fn end(cx: &mut Context<'_, '_>, began: Micros) {
    (cx.slot().is_active, cx.slot().is_unproven) = (Flag::OFF, Flag::OFF);
    if cx.slot().is_announced.is_on() {
        cx.set_raised(false);
        if cx.cause == Cause::Displaced {
            // It may well still be true.
            cx.rules.changes.cause.is_degraded |= cx.rule.counters.len > 0;
            cx.report(LossKind::AlarmUnwatched);
        } else {
            cx.emit(Kind::Cleared, Basis::LATEST, began);
        }
    }
}

pub(super) fn announce(cx: &mut Context<'_, '_>, basis: Basis, began: Micros) {
    cx.set_raised(true);
    cx.emit(Kind::Raised, basis, began);
}

/// When an active alarm next speaks: at the end of its cooldown unless it is clearing, or with a reminder.
#[inline]
pub(super) fn timer(slot: &Slot, rule: &Rule, repeat: Micros) -> Option<Timer> {
    let after = match slot.is_announced.is_on() {
        false => (slot.since == Time::NEVER).then_some(rule.cooldown),
        true => (repeat > 0).then_some(repeat.max(rule.cooldown)),
    };
    after.map(|after| Timer::at(Purpose::Announce, slot.last_alert + after))
}

pub(super) fn expire(cx: &mut Context<'_, '_>, overdue: Micros) {
    if !cx.slot().is_announced.is_on() {
        return announce(cx, Basis::LATEST, cx.moment.time.site);
    }
    cx.cause = Cause::Reminder;
    skip_missed_reminders(cx, overdue);
    cx.emit(Kind::Raised, Basis::LATEST, cx.moment.time.site);
}

/// Where an outage leaves the sensor's state in doubt, one reminder stands for all that fell due in it.
fn skip_missed_reminders(cx: &mut Context<'_, '_>, overdue: Micros) {
    let (slot, time) = (*cx.slot(), cx.moment.time);
    let (repeat, until_cleared) = match cx.rule.kind {
        RuleKind::When(when) if slot.since != Time::NEVER => {
            (when.repeat, slot.since.sensor + cx.length(when.clear_lasting) - 1 - time.sensor)
        }
        RuleKind::When(when) => (when.repeat, NEVER),
        RuleKind::Silence(silence) => (silence.repeat, NEVER),
        RuleKind::Pattern(_) => return,
    };
    let interval = repeat.max(cx.rule.cooldown);
    let (overdue, in_doubt) =
        (overdue.min(until_cleared) / interval, slot.degraded_until.saturating_sub(time.site) / interval);
    let missed = if overdue > MAX_OVERDUE_REMINDERS { overdue } else { in_doubt.min(overdue) };
    if missed > 0 {
        cx.moment = cx.moment.later_by(missed * interval);
        cx.slot().unsent = u32::try_from(missed + 1).unwrap_or(u32::MAX);
    }
}

/// Sends an alarm that was raised on a shelf, unless another has taken that one's place.
pub(super) fn unshelve(cx: &mut Context<'_, '_>) {
    match cx.shelved_until() {
        Some(end) => cx.slot().withheld_until = end,
        None => {
            (cx.cause, cx.moment.wall) = (Cause::Withheld, cx.rules.clock.wall_at(cx.moment.time.site));
            cx.emit(Kind::Raised, Basis::LATEST, cx.moment.time.site);
        }
    }
}
