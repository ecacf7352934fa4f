//! Hands a reading to the rules that name its fields, and to no others.

use super::Rules;
use super::context::Reception;
use crate::program::Origin;
use crate::state::{Flag, bits};
use crate::time::{self, Moment, Placed, Time};
use crate::{Cause, FieldId, Loss, LossKind, Micros, Sink, Value, Values};

/// Whether a reading has been through the reorder buffer, which gives it out when the watermark has come to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waited {
    No,
    Yes,
}

impl Rules<'_> {
    /// Matches a reading in its turn in one stage, after the sensor's own deadlines that come before it.
    #[inline]
    pub fn deliver<'a>(
        &mut self,
        (stage, key): (usize, usize),
        reading: &Placed,
        waited: Waited,
        values: impl Values<'a>,
        sink: &mut dyn Sink,
    ) {
        let (timeline, own_delay) = (self.timeline_index(stage, key), self.own_delay(stage, reading.input));
        // A reading that goes early says nothing of the timers that fall in the rest of its lateness.
        let limit_delay = if reading.turn + own_delay <= self.clock.watermark { own_delay } else { 0 };
        let present = match waited {
            _ if reading.is_matched_again.is_on() => reading.at,
            Waited::No => self.clock.limit(),
            Waited::Yes => self.clock.watermark - own_delay - self.shared_delay(stage, key),
        };
        let time = Time { sensor: reading.time, site: reading.at.max(present) };
        if reading.is_set_back.is_on() {
            self.rejoin_timeline(stage, key, reading.time - reading.at);
        }
        if reading.is_stamped.is_on() && self.timers.first_on(timeline, time.sensor + limit_delay).is_some() {
            self.expire_by_stamps(stage, key, time + limit_delay, sink);
        }
        if self.timelines[timeline].follow(reading, time.site) {
            self.reschedule_timeline(stage, key);
        }
        let Placed { wall, hour, uncertainty, stretch, .. } = *reading;
        let moment = Moment { time, wall, hour, uncertainty, stretch, is_degraded: reading.is_degraded.is_on() };

        for (field, value) in values {
            if let Value::Unset = value {
                continue;
            }
            let (mut next, mut is_misfit) = (self.values.first_column_of(field), false);
            while let Some(index) = next {
                let column = &self.program.columns[index];
                if usize::from(column.stage) == stage
                    && self.fills(column, reading.input, |name| name == self.keys.name(key))
                {
                    is_misfit |= self.values.give(index, column.filter.apply(&self.program, value)).is_err();
                }
                next = self.values.next_column_of_field(index);
            }
            if is_misfit {
                self.report_misfit(key, field, sink);
            }
        }
        self.commit(key, reading, &moment, waited == Waited::Yes);
        self.changes.is_deferring = reading.is_part.is_on();
        let is_late = self.judge(stage, key, reading, &moment, sink);
        self.changes.is_deferring = false;
        self.values.end_reading();
        if is_late {
            let delay = time::duration(self.clock.watermark.max(time.site) + self.keys[key].clock.gain - time.sensor);
            sink.loss(Loss { key: self.keys.name(key), kind: LossKind::Late(reading.input, delay) });
        }
    }

    /// Makes the current values the latest, but for those that newer ones have overtaken, and marks the rules that name them.
    #[inline]
    fn commit(&mut self, key: usize, reading: &Placed, moment: &Moment, has_waited: bool) {
        let may_be_outdated = has_waited || reading.is_overtaken.is_on();
        let is_old_news = reading.is_retained.is_on() && !self.compare_retained(key, reading);
        let mut given = None;
        while let Some(column) = self.values.next_given(given) {
            given = Some(column);
            let is_fresh = match reading.is_retained.is_on() {
                true => self.values.columns[column].is_fresh.is_on(),
                false if may_be_outdated && self.values.latest_in(column, key).has_value() => {
                    self.values.stamp(column, key).time <= reading.time
                }
                false => true,
            };
            self.values.columns[column].is_fresh = is_fresh.into();
            let is_shared = matches!(self.program.columns[column].origin, Origin::Sensor(_));
            if is_shared && is_fresh {
                self.note_shared_value(column, key, moment);
            } else if !is_shared {
                for binding in self.values.bindings_of(column).filter(|binding| binding.triggers.is_on()) {
                    self.triggered[usize::from(binding.rule) / 64] |= 1 << (binding.rule % 64);
                }
            }
            if is_fresh && !is_old_news {
                self.values.commit(column, key, reading.time, reading.wall);
            }
        }
    }

    /// Works out which values of a retained reading count. Returns whether any of those is news.
    #[cold]
    fn compare_retained(&mut self, key: usize, reading: &Placed) -> bool {
        let (mut given, mut is_news) = (None, false);
        let holds = self.program.inputs[usize::from(reading.input)].hold;
        while let Some(column) = self.values.next_given(given) {
            given = Some(column);
            let before = core::mem::replace(&mut self.values.stamp_mut(column, key).retained, reading.digest.into());
            // The broker has had nothing new to retain, so what came live since is newer.
            let is_repeat =
                (reading.is_repeat.is_on() || (reading.digest != 0 && before == reading.digest.into())) && !holds;
            let is_outdated = is_repeat || reading.is_overtaken.is_on();
            let is_fresh = !is_outdated || !self.values.latest_in(column, key).has_value();
            let differs = self.values.current_differs(column, key);
            (self.values.columns[column].is_fresh, self.values.columns[column].differs) =
                (is_fresh.into(), differs.into());
            is_news |= is_fresh && differs;
        }
        is_news
    }

    /// Has each rule judged that the current reading concerns, directly or through others. Returns whether it is late for any.
    #[inline]
    fn judge(&mut self, stage: usize, key: usize, reading: &Placed, moment: &Moment, sink: &mut dyn Sink) -> bool {
        let (words, mut is_late) = (self.triggered.len(), false);
        let is_plain = [reading.is_retained, reading.is_degraded, reading.is_matched_again] == [Flag::OFF; 3];
        let own_delay = self.own_delay(stage, reading.input);
        for word in 0..words {
            let seeing = core::mem::take(&mut self.triggered[word]) | self.seeing_all[stage * words + word];
            for rule in bits(seeing).map(|bit| word * 64 + bit) {
                if self.changes.are_pending() {
                    self.settle_before(rule, sink);
                }
                let reception = match is_plain && self.prefilter(rule, key, reading, own_delay) {
                    true => Reception::Seen,
                    false => self.offer(rule, key, reading, moment, sink),
                };
                is_late |= reception == Reception::Late;
                if self.changes.are_pending() {
                    self.settle_rule(rule, (reception == Reception::Seen).then_some(key), sink);
                }
            }
        }
        self.settle(sink);
        is_late
    }

    /// Notes the current reading as seen, if it can set nothing off in the rule. Returns whether that is so.
    #[inline]
    fn prefilter(&mut self, rule: usize, key: usize, reading: &Placed, own_delay: Micros) -> bool {
        let (first, slot) = (self.program.rules[rule].fields.start as usize, self.store.slot_index(rule, key));
        let (layout, slot) = (&mut self.store.layouts[rule], &mut self.store.slots[slot]);
        let number = self.values.bindings.get(first).map(|first| self.values.current_number(first));
        let is_passed_over = slot.time <= reading.time
            && slot.delay == own_delay
            && number.is_some_and(|number| layout.prefilter.passes_over(slot, number));
        if is_passed_over {
            (layout.seen, slot.sequence) = (layout.seen + 1, slot.sequence + 1);
            (slot.time, slot.wall) = (reading.time, reading.wall);
        }
        is_passed_over
    }

    fn offer(&mut self, rule: usize, key: usize, reading: &Placed, moment: &Moment, sink: &mut dyn Sink) -> Reception {
        if self.program.rules[rule].inputs >> reading.input & 1 == 0 || !self.open(rule, key) {
            return Reception::PassedOver;
        }
        self.visit((rule, key), (*moment, Cause::Reading), sink, |cx| cx.see(reading))
    }

    #[cold]
    pub fn report_misfit(&self, key: usize, field: FieldId, sink: &mut dyn Sink) {
        sink.loss(Loss { key: self.keys.name(key), kind: LossKind::NotANumber(field) });
    }
}
