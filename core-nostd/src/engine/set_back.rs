//! The first readings of a clock that was set back are taken for late. They are kept until the next ones
//! tell, and if it was a step, matched again in their right place.

use super::Engine;
use crate::state::Flag;
use crate::time::{Placed, SET_BACK_READINGS};
use crate::{Sink, Values};

impl Engine<'_> {
    /// Call it before a stamped reading is routed.
    #[inline]
    pub(super) fn watch_for_set_back<'a>(
        &mut self,
        key: usize,
        reading: &Placed,
        values: impl Values<'a>,
        sink: &mut dyn Sink,
    ) {
        if reading.is_overtaken.is_on() || self.has_suspects {
            self.review_suspects(key, reading, values, sink);
        }
    }

    pub(super) fn forget_suspects(&mut self, key: usize) {
        while let Some(suspects) = &mut self.suspects
            && let Some((id, ..)) = suspects.first(key)
        {
            suspects.remove(key, id);
        }
    }

    #[cold]
    fn review_suspects<'a>(&mut self, key: usize, reading: &Placed, values: impl Values<'a>, sink: &mut dyn Sink) {
        let Some(mut suspects) = self.suspects.take() else { return };
        let strikes = if reading.is_overtaken.is_on() { self.rules.keys.source(key, reading.input).strikes } else { 0 };
        let last = suspects.of_queue(key).last().map(|(last, _)| *last);
        if let Some(last) = last.filter(|last| last.input == reading.input && strikes <= 1) {
            while let Some((id, ..)) = suspects.first(key) {
                let (old, values) = suspects.remove(key, id);
                if reading.is_set_back.is_on() && old.wall < reading.wall {
                    self.route(key, &as_stepped(old, &last, reading), values, sink);
                }
            }
        }
        if (1..SET_BACK_READINGS).contains(&strikes) && reading.has_own_wall.is_on() {
            suspects.insert(key, *reading, reading.wall, values);
        }
        (self.has_suspects, self.suspects) = (suspects.quota.used > 0, Some(suspects));
    }
}

/// Places a reading as far before the one that shows the step as their stamps say. `last` is the last that was late.
fn as_stepped(mut old: Placed, last: &Placed, step: &Placed) -> Placed {
    let before = step.wall - old.wall;
    (old.time, old.at, old.turn, old.hour) =
        (step.time - before, step.at - before, step.turn - before, step.hour - before);
    (old.stretch, old.outage, old.late_after) = (step.stretch, step.outage, last.time);
    (old.is_overtaken, old.is_set_back, old.is_matched_again) = (Flag::OFF, Flag::ON, Flag::ON);
    old
}
