//! The two ends of a change of rules: the old engine withdraws the alarms that end with it, and the new one
//! judges what was edited on the values that it has been given.

use super::Engine;
use crate::program::{Origin, RuleId, RuleKind};
use crate::rules::Rules;
use crate::snapshot::KeyState;
use crate::state::{Flag, bits};
use crate::time::{LONG_AGO, Time};
use crate::{Cause, Micros, Sink};

/// What an edit has done to one rule.
#[derive(Clone, Copy, Debug, Default)]
pub struct Review {
    /// It is new, or may now judge some key otherwise.
    pub is_changed: bool,
    /// It reads a field that nobody kept before, so a value that is missing is not known to be.
    pub has_new_fields: bool,
    /// If it has new or longer windows, for how long they lack samples.
    pub filling: Option<Micros>,
    /// Its alarms were withdrawn, and go out again under its new name or to its new audience.
    pub is_reissued: bool,
}

impl Engine<'_> {
    /// Sends `cleared` for the raised alarms that `ends` picks, and changes nothing else: the engine is about to be replaced.
    pub fn withdraw(&mut self, ends: impl Fn(&Engine<'_>, RuleId, KeyState<'_>) -> bool, sink: &mut dyn Sink) {
        for rule in 0..self.rules.program.rules.len() {
            for key in 0..self.rules.keys.len {
                if self.rules.store.slot(rule, key).is_announced.is_on()
                    && ends(self, rule as RuleId, self.key_state_at(key))
                {
                    self.rules.visit_now((rule, key), Cause::Retired, sink, |cx| cx.withdraw());
                }
            }
        }
    }

    /// Judges edited rules again, after a restore. It takes a review for each rule.
    pub fn review(&mut self, reviews: &[Review], sink: &mut dyn Sink) {
        let (rules, keys) = (reviews.iter().enumerate().take(self.rules.program.rules.len()), 0..self.rules.keys.len);
        // All are ready before any is judged, since one may set off another.
        for (rule, review) in rules.clone().filter(|(_, review)| review.is_changed) {
            keys.clone().for_each(|key| self.rules.prepare_review(rule, key, review));
        }
        if self.rules.clock.is_cut_off() && reviews.iter().any(|review| review.is_changed) {
            self.rules.enter_outage(false);
        }
        for (rule, review) in rules {
            for key in keys.clone() {
                if self.rules.store.slot(rule, key).is_watched.is_on() {
                    self.rules.visit_now((rule, key), Cause::Change, sink, |cx| cx.review(review));
                }
            }
            self.rules.settle_before(rule + 2, sink);
        }
    }
}

impl Rules<'_> {
    /// The set of inputs that a key has come through.
    pub fn inputs_of(&self, key: usize) -> u64 {
        let inputs = 0..self.program.inputs.len() as u8;
        inputs.fold(0, |set, input| set | u64::from(self.keys.source(key, input).is_used.is_on()) << input)
    }

    /// Whether any input that a key comes to a rule through reports only changes.
    pub fn holds_values(&self, rule: usize, key: usize) -> bool {
        bits(self.inputs_of(key) & self.program.rules[rule].inputs).any(|input| self.program.inputs[input].hold)
    }

    /// The times, on its timeline and by the calendar, of the newest thing that a key has said to a rule.
    fn last_word(&self, rule: usize, key: usize) -> Option<(Micros, Micros)> {
        let (settings, record) = (&self.program.rules[rule], &self.keys[key]);
        let fields = settings.fields.of(self.program.rule_fields).iter().filter(|field| field.triggers);
        let heard = self.clock.when_listened(record.last_heard).min(self.clock.watermark);
        let any = (heard + record.clock.gain, self.clock.wall_at(heard));
        let words = fields.filter_map(|field| {
            let (column, latest) = (field.column as usize, self.values.latest_in(field.column as usize, key));
            match self.program.columns[column].origin {
                Origin::Readings(_) if latest.has_value() => {
                    Some((self.values.stamp(column, key).time, self.values.stamp(column, key).wall))
                }
                Origin::KeyCount if latest.number() > 0.0 => Some(any),
                _ => None,
            }
        });
        words.max().or((settings.sees_all && settings.inputs & self.inputs_of(key) != 0).then_some(any))
    }

    /// Has a rule take up a key that it has not heard, and puts a raised alarm in need of proof.
    fn prepare_review(&mut self, rule: usize, key: usize, review: &Review) {
        let (kind, record) = (self.program.rules[rule].kind, self.keys[key]);
        if record.is_vacant() || matches!(kind, RuleKind::Pattern(_)) {
            return;
        }
        let last_word = self.last_word(rule, key).filter(|_| self.open(rule, key));
        let present = self.present(self.program.rules[rule].stage.into(), key).time.sensor;
        let (clock, slot) = (&self.clock, self.store.slot_mut(rule, key));
        match (kind, last_word) {
            (RuleKind::When(_), _) if slot.is_active.is_on() => {
                let before = if slot.is_unproven.is_on() { slot.windows_full_at } else { LONG_AGO };
                slot.windows_full_at = before.max(review.filling.map_or(LONG_AGO, |length| present + length));
                slot.is_unproven = Flag::ON;
            }
            (RuleKind::When(_), Some((time, wall))) if !slot.is_heard.is_on() => {
                (slot.time, slot.wall, slot.is_heard) = (time, wall, Flag::ON);
            }
            (RuleKind::Silence(_), Some((time, wall))) if !slot.is_active.is_on() && slot.since == Time::NEVER => {
                // All outages so far may have come since then.
                let site = (time - record.clock.gain).min(clock.watermark);
                slot.since = Time { sensor: site.min(record.last_heard), site };
                (slot.wall, slot.is_heard) = (wall, Flag::ON);
            }
            _ => {}
        }
    }
}
