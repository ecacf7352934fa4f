//! `when` rules.

use super::deadline::Timer;
use super::evidence::Basis;
use super::expression::{History, Scope};
use super::proof::Proof;
use super::window::Occasion;
use super::{Context, Rules, alarm, window};
use crate::program::When;
use crate::state::{NONE, Slot};
use crate::time::{LONG_AGO, TOLERANCE, Time};
use crate::{Cause, TraceEvent};

#[inline]
pub(super) fn see(cx: &mut Context<'_, '_>, when: &When) {
    cx.follow_calendars();
    if cx.slot().is_active.is_on() {
        see_while_active(cx, when);
    } else if cx.scope(NONE).holds(when.condition) {
        extend_streak(cx, when);
    } else if let streak @ 1.. = core::mem::take(&mut cx.slot().streak) {
        cx.trace(TraceEvent::Lapses(streak), NONE);
    }
}

/// A change elsewhere can begin or break a streak, but it is no further reading in one.
pub(super) fn reconsider(cx: &mut Context<'_, '_>, when: &When) {
    cx.follow_calendars();
    if cx.slot().streak == 0 {
        see(cx, when);
    } else if !cx.scope(NONE).holds(when.condition) {
        // If the network held up what began the streak, its `for` may be over though its timer is not yet due.
        if cx.slot().since.site + cx.length(when.lasting) > cx.moment.time.site {
            cx.expire_overtaken(cx.moment.time.sensor - 1);
        }
        see(cx, when);
    }
    cx.slot().changed_at = start(cx).sensor;
}

/// Moves the key's windows on to a deadline. Returns whether that has changed a condition, which is then judged.
pub(super) fn follow_clock(cx: &mut Context<'_, '_>, when: &When) -> bool {
    let truths =
        |cx: &Context<'_, '_>| [Some(when.condition), when.clear].map(|id| id.map(|id| cx.scope(NONE).holds(id)));
    let has_turned = cx.moving_since().is_some() && {
        let (before, behind) = (truths(cx), (cx.slot().time - cx.moment.time.sensor).max(0));
        (cx.moment.time.sensor, cx.moment.wall) = (cx.moment.time.sensor + behind, cx.moment.wall + behind);
        window::update(cx, Occasion::Time);
        truths(cx) != before
    };
    if has_turned {
        cx.trace(TraceEvent::Reconsiders, NONE);
        reconsider(cx, when);
    } else if cx.rules.is_tracing && cx.moving_since().is_some() {
        cx.trace(TraceEvent::Moves, NONE);
    }
    cx.look_ahead(when, false);
    has_turned
}

/// Judges a key on its latest values, after an edit. A streak that still holds keeps its start.
pub(super) fn review(cx: &mut Context<'_, '_>, when: &When, has_new_fields: bool) {
    cx.follow_calendars();
    if cx.slot().is_active.is_on() {
        return see_while_active(cx, when);
    }
    let scope = cx.scope(NONE);
    let holds = if has_new_fields {
        Proof { scope, windows_full_at: LONG_AGO, is_lenient: false }.of(when.condition) == Some(true)
    } else {
        scope.holds(when.condition)
    };
    match cx.slot().streak {
        0 if holds => extend_streak(cx, when),
        _ if holds => {}
        _ => cx.slot().streak = 0,
    }
}

/// Whether an alarm that was raised under another condition is shown to be over.
#[cold]
fn is_disproved(cx: &mut Context<'_, '_>, when: &When) -> bool {
    let (windows_full_at, is_lenient) = (cx.slot().windows_full_at, cx.cause == Cause::Reading);
    let proof = Proof { scope: cx.scope(NONE), windows_full_at, is_lenient };
    when.clear.map_or_else(|| proof.of(when.condition) == Some(false), |clear| proof.of(clear) == Some(true))
}

/// What the network has held up meets values that changed after it was taken. Both have held only since then.
fn start(cx: &mut Context<'_, '_>) -> Time {
    let (time, changed_at) = (cx.moment.time, cx.slot().changed_at);
    if (time.sensor..time.sensor + TOLERANCE).contains(&changed_at) {
        Time { sensor: changed_at, ..time }
    } else {
        time
    }
}

fn extend_streak(cx: &mut Context<'_, '_>, when: &When) {
    let (time, uncertainty, lasting, slot) = (start(cx), cx.moment.uncertainty, cx.length(when.lasting), cx.slot());
    let earlier = slot.streak;
    if earlier == 0 {
        slot.since = time;
    }
    slot.streak = earlier.saturating_add(1);
    // Once the count is full, the timer says when.
    if slot.streak == when.count && (lasting == 0 || time.sensor - uncertainty >= slot.since.sensor + lasting) {
        return raise(cx, earlier);
    }
    cx.trace(TraceEvent::Holds(earlier.saturating_add(1)), NONE);
    if earlier < cx.layout().trail_rows {
        let row = cx.layout().trail_row(cx.key, earlier);
        cx.copy_to_row(row, false);
        cx.rules.store.words[row] = cx.slot().wall as u64;
    }
}

/// `earlier` readings of the streak came before the latest.
fn raise(cx: &mut Context<'_, '_>, earlier: u32) {
    let basis = Basis::Latest { trail_rows: earlier.min(cx.layout().trail_rows) };
    cx.slot().streak = 0;
    let began = cx.slot().since.site;
    alarm::begin(cx, basis, began);
}

fn see_while_active(cx: &mut Context<'_, '_>, when: &When) {
    let scope = cx.scope(NONE);
    let is_clearing = when.clear.map_or_else(|| !scope.holds(when.condition), |clear| scope.holds(clear));
    let is_clearing = is_clearing && (!cx.slot().is_unproven.is_on() || is_disproved(cx, when));
    let (time, cooldown, lasting, slot) = (start(cx), cx.rule.cooldown, cx.length(when.clear_lasting), cx.slot());
    if !is_clearing || slot.since == Time::NEVER {
        slot.since = if is_clearing { time } else { Time::NEVER };
    }
    if is_clearing && lasting == 0 {
        clear(cx);
    } else if is_clearing {
        cx.trace(TraceEvent::Clearing, NONE);
    } else if !slot.is_announced.is_on() && slot.last_alert.sensor + cooldown <= time.sensor {
        // The cooldown ended while the alarm seemed to be clearing, and now it is not.
        alarm::announce(cx, Basis::LATEST, time.site);
    }
}

fn clear(cx: &mut Context<'_, '_>) {
    let since = core::mem::replace(&mut cx.slot().since, Time::NEVER);
    alarm::end(cx, since.site);
}

/// A late reading clears nothing. It raises an alarm that needs nothing but itself, and that the latest
/// values of its other fields do not rule out. If it `is_fresh`, it is still the newest word on some field.
pub(super) fn see_late(cx: &mut Context<'_, '_>, when: &When, is_fresh: bool) {
    // Timers, reminders and the cooldown count from the rule's own present.
    cx.moment.time.sensor = cx.moment.time.sensor.max(cx.slot().time);
    if cx.slot().is_active.is_on() {
        return;
    } else if is_fresh {
        window::update(cx, Occasion::Time);
        reconsider(cx, when);
    }
    let holds = |history| Scope { history, ..cx.scope(NONE) }.holds(when.condition);
    let (holds_alone, holds) = (holds(History::Nothing), holds(History::OtherFields));
    if cx.moment.is_degraded && !holds && cx.slot().streak > 0 {
        // It may be of the present, from a clock set back. The `for` waits for the next stamp to tell.
        cx.slot().since.site = cx.moment.time.site;
    } else if when.count == 1 && cx.length(when.lasting) == 0 && holds_alone && holds && !cx.slot().is_active.is_on() {
        alarm::begin(cx, Basis::Late(cx.moment.wall), cx.moment.time.site);
    }
}

#[inline]
pub(super) fn timer(rules: &Rules<'_>, key: usize, slot: &Slot, when: &When) -> Option<Timer> {
    if slot.is_active.is_on() {
        (slot.since != Time::NEVER).then(|| Timer::lapse(slot.since, rules.length(when.clear_lasting, key)))
    } else {
        (slot.streak >= when.count).then(|| Timer::lapse(slot.since, rules.length(when.lasting, key)))
    }
}

pub(super) fn expire(cx: &mut Context<'_, '_>) {
    let slot = cx.slot();
    if slot.is_active.is_on() {
        clear(cx);
    } else {
        let earlier = slot.streak - 1;
        raise(cx, earlier);
    }
}
