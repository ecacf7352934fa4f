//! `silent_for` rules.

use crate::evidence::Basis;
use crate::program::{Rule, Silence};
use crate::slot::SlotState;
use crate::storage::{Flag, NONE};
use crate::time::NEVER;
use crate::visit::Visit;
use crate::{Happening, Micros, alarm};

/// A reading exactly at the end of the allowed time is in time, so the deadline is just after.
const GRACE: Micros = 1;

pub(crate) fn see(visit: &mut Visit<'_, '_>) {
    restart(visit, Flag::OFF);
    alarm::end(visit, visit.moment.time);
}

/// Starts watching a key that is known to exist but has not spoken: it is expected, or retained.
pub(crate) fn presume(visit: &mut Visit<'_, '_>) {
    if visit.state().since == NEVER {
        restart(visit, Flag::ON);
    }
}

#[inline]
fn restart(visit: &mut Visit<'_, '_>, presumed: Flag) {
    let (time, listened) = (visit.moment.time, visit.gateway.listened());
    let state = visit.state();
    (state.since, state.listening_since, state.presumed) = (time, listened, presumed);
}

#[inline]
pub(crate) fn deadline(state: &SlotState, rule: &Rule, silence: &Silence) -> Micros {
    if state.active.is_on() {
        alarm::deadline(state, rule, silence.repeat)
    } else {
        state.since.saturating_add(silence.after + GRACE)
    }
}

pub(crate) fn expire(visit: &mut Visit<'_, '_>, silence: &Silence, until: Micros) {
    let state = *visit.state();
    if state.active.is_on() {
        return alarm::expire(visit, silence.repeat, until);
    }
    let interrupted = visit.gateway.was_cut_off_since(state.listening_since);
    let listened = visit.gateway.listened() - state.listening_since;
    if (interrupted || state.presumed.is_on()) && listened < silence.after {
        // Only time in which the sensor could have been heard counts.
        let clock = &visit.keys[visit.key].clock;
        // A held reading can be ahead of its key's clock.
        let present = if until > clock.horizon(visit.gateway) { until } else { clock.present(visit.gateway).time };
        visit.state().since = present.max(visit.moment.time) - listened;
        return visit.trace(Happening::NotListening, NONE);
    }
    visit.moment = visit.moment.later_by(-GRACE);
    alarm::begin(visit, Basis::Latest { trail_rows: 0 }, state.since);
}
