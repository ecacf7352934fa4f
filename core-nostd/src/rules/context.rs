//! One rule at work on one key: the steps that every kind of rule shares.

use bytemuck::Zeroable;

use super::evidence::Basis;
use super::expression::{History, Scope};
use super::window::Occasion;
use super::{Rules, alarm, condition, pattern, silence, window};
use crate::program::{Rule, RuleId, RuleKind, Wait};
use crate::state::{Flag, ItemId, NONE, RuleLayout, Slot};
use crate::time::{Moment, NEVER, Placed, SiteTime, TOLERANCE};
use crate::{Alert, Cause, Evidence, Kind, Loss, LossKind, Micros, Review, Sink, Timestamp, Trace, TraceEvent};

pub(crate) struct Context<'a, 'm> {
    pub rules: &'a mut Rules<'m>,
    pub rule: &'m Rule,
    pub rule_index: usize,
    pub key: usize,
    pub slot_index: usize,
    pub sink: &'a mut dyn Sink,
    pub moment: Moment,
    pub cause: Cause,
    /// While a key's runs are walked, the next to be looked at. New runs go before it.
    pub next_run: ItemId,
    /// The key's runs have been ranked for want of room.
    pub has_ranked: bool,
}

/// What became of a reading in one rule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reception {
    Seen,
    /// A newer one of its sensor and input has been seen.
    Late,
    PassedOver,
}

impl<'a, 'm> Context<'a, 'm> {
    #[inline]
    pub fn new(
        rules: &'a mut Rules<'m>,
        (rule_index, key): (usize, usize),
        (moment, cause): (Moment, Cause),
        sink: &'a mut dyn Sink,
    ) -> Self {
        if rules.store.layouts[rule_index].has_calendars.is_on() {
            rules.read_calendars(rule_index, moment.hour);
        }
        let (rule, slot_index) = (&rules.program.rules[rule_index], rules.store.slot_index(rule_index, key));
        Context { rules, rule, rule_index, key, slot_index, sink, moment, cause, next_run: NONE, has_ranked: false }
    }

    #[inline]
    pub fn slot(&mut self) -> &mut Slot {
        &mut self.rules.store.slots[self.slot_index]
    }

    #[inline]
    pub fn layout(&self) -> &RuleLayout {
        &self.rules.store.layouts[self.rule_index]
    }

    #[inline]
    pub fn scope(&self, event: ItemId) -> Scope<'_> {
        let (rule, key, time) = (self.rule_index, self.key, self.moment.time.sensor);
        Scope { rules: self.rules, rule, key, event, time, history: History::All }
    }

    /// The same rule at work on another key, at that key's present.
    pub fn of_key(&mut self, key: usize) -> Context<'_, 'm> {
        let moment = if key == self.key { self.moment } else { self.rules.present(self.rule.stage.into(), key) };
        let slot_index = self.rules.store.slot_index(self.rule_index, key);
        Context {
            rules: self.rules,
            sink: self.sink,
            key,
            slot_index,
            moment,
            next_run: NONE,
            has_ranked: false,
            ..*self
        }
    }

    /// Whether the rule watches the key.
    #[inline]
    pub fn open(&mut self) -> bool {
        self.slot().is_watched.is_on() || self.rules.open(self.rule_index, self.key)
    }

    /// Matches the current reading.
    #[inline]
    pub fn see(&mut self, reading: &Placed) -> Reception {
        if reading.is_matched_again.is_on() && !self.has_missed(reading) {
            return Reception::PassedOver;
        }
        if let RuleKind::Silence(_) = self.rule.kind {
            silence::see(self, reading);
            return Reception::Seen;
        }
        let is_older = self.slot().time > reading.time;
        if (is_older || reading.is_retained.is_on())
            && let Some(reception) = self.pass_over(reading, is_older)
        {
            return reception;
        }
        let delay = self.rules.own_delay(self.rule.stage.into(), reading.input);
        if self.slot().delay > 0 {
            self.expire_overtaken(reading.time);
        }
        let is_after_outage = reading.outage == self.rules.clock.outage.number;
        self.count_reading(reading.wall);
        let slot = self.slot();
        (slot.time, slot.delay) = (slot.time.max(reading.time), delay);
        if slot.is_stale.is_on() && is_after_outage {
            self.rules.end_doubt(self.rule_index, self.key);
        }
        if self.rule.trackers.len > 0 {
            window::update(self, Occasion::Reading(&self.rules.program.inputs[usize::from(reading.input)]));
        }
        // Two inputs may interleave out of order. Windows keep their own; the rest of the rule must not go back.
        self.moment.wall += self.slot().time - reading.time;
        self.moment.time.sensor = self.slot().time;
        self.trace(TraceEvent::Sees, NONE);
        match &self.rule.kind {
            RuleKind::When(when) => {
                condition::see(self, when);
                self.look_ahead(when, true);
            }
            RuleKind::Pattern(pattern) => pattern::see(self, pattern),
            RuleKind::Silence(_) => {}
        }
        Reception::Seen
    }

    /// Whether a reading that is matched again did nothing in this rule the first time.
    #[cold]
    fn has_missed(&mut self, reading: &Placed) -> bool {
        let needs_order = match self.rule.kind {
            RuleKind::When(when) => when.count > 1 || when.lasting != Wait::NONE || self.rule.trackers.len > 0,
            RuleKind::Pattern(_) => true,
            RuleKind::Silence(_) => false,
        };
        needs_order && self.slot().time > reading.late_after
    }

    #[inline]
    pub fn count_reading(&mut self, wall: Micros) {
        self.rules.store.layouts[self.rule_index].seen += 1;
        self.check_settings();
        (self.slot().wall, self.slot().is_heard) = (wall, Flag::ON);
        self.note_doubt();
    }

    /// Call it before the key counts as heard.
    #[inline]
    pub fn check_settings(&mut self) {
        if !self.slot().is_heard.is_on() {
            self.rules.report_missing_settings(self.rule_index, self.key, self.sink);
        }
    }

    #[inline]
    pub fn length(&self, wait: Wait) -> Micros {
        self.rules.length(wait, self.key)
    }

    #[inline]
    fn note_doubt(&mut self) {
        if self.moment.is_degraded {
            let site = self.moment.time.site;
            self.slot().degrade_until(site);
        }
    }

    /// Deals with a reading that is retained or older than the latest, unless it is news all the same.
    #[cold]
    fn pass_over(&mut self, reading: &Placed, is_older: bool) -> Option<Reception> {
        let (values, sees_all) = (&self.rules.values, self.rule.sees_all);
        let named = self.rule.fields.of(values.bindings).iter();
        let named = named.filter(|binding| binding.is_read.is_on() && (binding.triggers.is_on() || sees_all));
        let given =
            named.map(|binding| &values.columns[binding.column as usize]).filter(|column| column.is_given.is_on());
        let is_fresh = given.clone().any(|column| column.is_fresh.is_on());
        let differs = given.clone().any(|column| column.differs.is_on());
        let is_news = { given }.any(|column| column.is_fresh.is_on() && column.differs.is_on());

        let (reception, may_raise) = if reading.is_retained.is_on() {
            if is_news || !self.slot().is_heard.is_on() {
                return None;
            }
            self.trace(TraceEvent::OldNews, NONE);
            (Reception::PassedOver, differs && !reading.is_overtaken.is_on())
        } else if is_older && reading.is_overtaken.is_on() {
            self.rules.store.layouts[self.rule_index].late += 1;
            let behind = self.slot().time - reading.time;
            // One that is far behind may be the first from a clock set back, and so of the present.
            let site = self.moment.time.site - if behind > TOLERANCE { 0 } else { behind };
            self.slot().degrade_until(site);
            if behind > TOLERANCE && self.rules.clock.is_cut_off() {
                // A backlog does not show the pace that would tell, so the rest of it may be lost in this way.
                self.slot().is_stale = Flag::ON;
            }
            (Reception::Late, true)
        } else if is_fresh || !matches!(self.rule.kind, RuleKind::When(_)) || sees_all {
            return None;
        } else {
            (Reception::PassedOver, true)
        };
        if let (RuleKind::When(when), true) = (&self.rule.kind, may_raise) {
            self.cause = Cause::LateReading;
            condition::see_late(self, when, is_fresh);
            self.look_ahead(when, true);
        }
        Some(reception)
    }

    /// Judges the key again, with no reading of its own.
    pub fn reconsider(&mut self) {
        self.check_settings();
        let (needs_no_reading, wall) = (self.layout().needs_no_reading.is_on(), self.moment.wall);
        let slot = self.slot();
        if needs_no_reading || !slot.is_heard.is_on() {
            (slot.wall, slot.is_heard, slot.is_stale) = (wall, Flag::ON, Flag::OFF);
        }
        self.moment.time.sensor = self.moment.time.sensor.max(self.slot().time);
        self.note_doubt();
        window::update(self, Occasion::Time);
        self.trace(TraceEvent::Reconsiders, NONE);
        match &self.rule.kind {
            RuleKind::When(when) => {
                condition::reconsider(self, when);
                self.look_ahead(when, true);
            }
            RuleKind::Pattern(pattern) => pattern::see(self, pattern),
            RuleKind::Silence(_) => {}
        }
    }

    pub fn withdraw(&mut self) {
        self.emit(Kind::Cleared, Basis::LATEST, self.moment.time.site);
    }

    /// Acts on an edit of the rule. Whatever that makes overdue happens now.
    pub fn review(&mut self, review: &Review) {
        let was_raised = self.slot().is_announced.is_on();
        if let (RuleKind::When(when), true) = (&self.rule.kind, review.is_changed && self.slot().is_heard.is_on()) {
            self.moment.time.sensor = self.moment.time.sensor.max(self.slot().time);
            // One value is too little to clear an alarm by.
            if !self.slot().is_active.is_on() {
                let (present, Slot { time, changed_at, wall, .. }) = (self.moment, *self.slot());
                (self.moment.time.sensor, self.moment.wall) = (time.max(changed_at), wall);
                window::update(self, Occasion::Edit);
                self.moment = present;
            }
            window::update(self, Occasion::Time);
            condition::review(self, when, review.has_new_fields);
            self.look_ahead(when, true);
        }
        if review.is_changed && self.slot().is_heard.is_on() {
            self.rules.report_missing_settings(self.rule_index, self.key, self.sink);
        }
        if review.is_reissued && was_raised && self.slot().is_announced.is_on() {
            self.emit(Kind::Raised, Basis::LATEST, self.moment.time.site);
        }
        self.expire_overdue();
    }

    /// Copies what the key has said into one of the rule's rows: just the current reading, or all its latest values.
    #[inline]
    pub fn copy_to_row(&mut self, row: usize, only_current: bool) {
        let Rules { values, store, .. } = self.rules;
        store.words[row] = self.moment.wall as u64;
        for binding in self.rule.fields.of(values.bindings).iter().filter(|binding| !binding.is_site_wide()) {
            let is_current = only_current && binding.is_read.is_on();
            let cell = if is_current { values.current(binding) } else { values.latest(binding, self.key) };
            match (&mut store.words[binding.row_range(row)], cell.0) {
                ([word], [number]) => *word = *number,
                (words, cell) => words.copy_from_slice(cell),
            }
        }
    }

    /// Counts an alert that is due, and says whether the cooldown lets it go out.
    pub fn count_alert(&mut self) -> bool {
        let (cooldown, time, slot) = (self.rule.cooldown, self.moment.time.sensor, self.slot());
        slot.unsent = slot.unsent.saturating_add(1);
        let may_go = cooldown == 0 || time >= slot.last_alert.sensor + cooldown;
        if !may_go {
            self.trace(TraceEvent::HeldBack, NONE);
        }
        may_go
    }

    /// Sends an alert that rests on what happened from `began` on, by the site's clock.
    pub fn emit(&mut self, kind: Kind, basis: Basis, began: Micros) {
        let (reach, is_blurred) = window::reach(self);
        let is_hour_unknown = self.layout().has_calendars.is_on() && !self.rules.clock.wall_is_set;
        let (moment, cause, slot) = (self.moment, self.cause, self.slot());
        let degraded = is_blurred
            || is_hour_unknown
            || moment.is_degraded
            || slot.is_stale.is_on()
            || began.min(moment.time.site - reach) <= slot.degraded_until;
        let mut stands_for = 1;
        if kind != Kind::Cleared {
            stands_for = core::mem::take(&mut slot.unsent).max(1);
            slot.last_alert = moment.time;
        }
        let serial = slot.serial;
        slot.serial = serial.wrapping_add(1);
        // What this alarm sets off is as doubtful as it is.
        self.rules.changes.cause.is_degraded |= degraded && self.rule.counters.len > 0;
        if !self.is_shelved(kind) {
            let (rule, key) = (self.rule_index as RuleId, self.rules.keys.name(self.key));
            let alert = Alert { rule, key, kind, cause, time: Timestamp(moment.wall), degraded, stands_for, serial };
            self.sink.alert(&alert, &Evidence { rules: self.rules, rule: self.rule_index, key: self.key, basis });
        }
    }

    /// The end of the shelf that the rule is on for this key.
    pub fn shelved_until(&mut self) -> Option<Micros> {
        let (key, site) = (self.rules.keys.name(self.key), self.moment.time.site);
        let end = self.sink.shelved_until(self.rule_index as RuleId, key, SiteTime(site))?;
        Some(end.0).filter(|&end| end > site)
    }

    /// A `cleared` goes out if its `raised` did, so that no alarm is stranded.
    fn is_shelved(&mut self, kind: Kind) -> bool {
        let was_withheld = core::mem::replace(&mut self.slot().withheld_until, NEVER) != NEVER;
        if kind == Kind::Cleared {
            return was_withheld;
        }
        let Some(end) = self.shelved_until() else { return false };
        if kind == Kind::Raised && (was_withheld || self.cause != Cause::Reminder) {
            self.slot().withheld_until = end;
        }
        true
    }

    /// Says what is happening, to the run that ends in `last` if there is one.
    #[inline]
    pub fn trace(&mut self, event: TraceEvent, last: ItemId) {
        if self.rules.is_tracing {
            self.send_trace(event, last);
        }
    }

    #[cold]
    fn send_trace(&mut self, event: TraceEvent, last: ItemId) {
        let (rules, rule, key) = (&*self.rules, self.rule_index, self.key);
        let basis = if last == NONE { Basis::LATEST } else { Basis::Run(last) };
        self.sink.trace(&Trace {
            rule: rule as RuleId,
            key: rules.keys.name(key),
            time: Timestamp(self.moment.wall),
            event,
            evidence: Evidence { rules, rule, key, basis },
            scope: Scope { rules, rule, key, event: last, time: self.moment.time.sensor, history: History::All },
        });
    }

    pub fn report(&mut self, kind: fn(RuleId) -> LossKind) {
        self.sink.loss(Loss { key: self.rules.keys.name(self.key), kind: kind(self.rule_index as RuleId) });
    }

    /// Clears a raised alarm, and gives back all that the slot holds.
    pub fn close(&mut self) {
        if self.slot().is_watched.is_on() {
            alarm::end(self, self.moment.time.site);
            while self.pass_on_count_change() {}
            pattern::clear(self);
            window::clear(self);
            let record = self.layout().record_range(self.key);
            self.rules.store.words[record].fill(0);
        }
        if self.slot().is_opened.is_on() {
            *self.slot() = Slot::zeroed();
        }
    }
}

impl Rules<'_> {
    /// Whether a rule watches a key. The first call decides that, and readies the slot.
    pub fn open(&mut self, rule: usize, key: usize) -> bool {
        if !self.store.slot(rule, key).is_opened.is_on() {
            *self.store.slot_mut(rule, key) =
                Slot::new(self.program.rules[rule].watches(&self.program, self.keys.name(key)));
        }
        self.store.slot(rule, key).is_watched.is_on()
    }
}
