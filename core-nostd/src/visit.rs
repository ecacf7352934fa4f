//! One rule at work on one key: the steps that every kind of rule shares.

use bytemuck::Zeroable;

use crate::evidence::Basis;
use crate::expression::Scope;
use crate::keys::Keys;
use crate::program::{Program, Role, Rule, RuleField, RuleId, RuleKind};
use crate::seat::Seat;
use crate::slot::{Slot, SlotState};
use crate::storage::{ItemId, NONE, Room, RuleStore};
use crate::time::NEVER;
use crate::timeline::{Gateway, Moment, Novelty};
use crate::{
    Alert, Cause, Evidence, Happening, Kind, Loss, LossKind, Micros, Sink, Trace, condition, pattern, silence, window,
};

pub(crate) struct Visit<'a, 'm> {
    pub program: &'a Program<'a>,
    pub rule: &'a Rule,
    pub rule_index: usize,
    pub key: usize,
    pub slot_index: usize,
    pub store: &'a mut RuleStore<'m>,
    pub keys: &'a Keys<'m>,
    pub gateway: &'a Gateway,
    pub sink: &'a mut dyn Sink,
    /// The reading or deadline being handled.
    pub moment: Moment,
    pub cause: Cause,
    pub tracing: bool,
}

impl<'a, 'm> Visit<'a, 'm> {
    #[inline]
    pub fn slot(&mut self) -> &mut Slot {
        &mut self.store.slots[self.slot_index]
    }

    #[inline]
    pub fn state(&mut self) -> &mut SlotState {
        &mut self.slot().state
    }

    #[inline]
    pub fn room(&self) -> &Room {
        &self.store.rooms[self.rule_index]
    }

    #[inline]
    pub fn fields(&self) -> &'a [RuleField] {
        self.rule.fields.of(self.program.rule_fields)
    }

    #[inline]
    pub fn scope(&self, take: ItemId) -> Scope<'_> {
        let Visit { program, rule, key, .. } = *self;
        Scope { program, rule, room: self.room(), store: self.store, key, take, time: self.moment.time, alone: false }
    }

    /// The same rule at work on another key, at that key's present.
    pub fn of_key(&mut self, key: usize) -> Visit<'_, 'm> {
        Visit {
            key,
            slot_index: self.store.slot_index(self.rule_index, key),
            store: self.store,
            sink: self.sink,
            moment: self.keys[key].clock.present(self.gateway),
            ..*self
        }
    }

    /// Whether the rule watches the key. The first call decides that, and readies the slot.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn open(&mut self) -> bool {
        self.state().watched.is_on() || {
            if !self.state().opened.is_on() {
                *self.state() = SlotState::new(self.rule.watches(self.program, self.keys.name(self.key)));
            }
            self.state().watched.is_on()
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn seat(&mut self) -> Seat<'_> {
        Seat::new(self.program, self.store, self.rule_index, self.key)
    }

    /// Matches the reading at hand.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn see(&mut self, novelty: Novelty) {
        let moment = self.moment;
        if !self.seat().take_in(&moment, novelty) {
            return self.trace(Happening::OldNews, NONE);
        }
        if self.rule.trackers.len > 0 {
            window::update(self);
        }
        // Two inputs may interleave out of order. Windows keep their own; the rest of the rule must not go back.
        self.moment.time = self.state().time;
        self.trace(Happening::Sees, NONE);
        match &self.rule.kind {
            RuleKind::When(when) => condition::see(self, when),
            RuleKind::Silence(_) if novelty != Novelty::Live => silence::presume(self),
            RuleKind::Silence(_) => silence::see(self),
            RuleKind::Pattern(pattern) => pattern::see(self, pattern),
        }
    }

    /// Judges the key's condition again with no new reading.
    pub fn reconsider(&mut self) {
        if let RuleKind::When(when) = &self.rule.kind {
            self.moment.time = self.moment.time.max(self.state().time);
            self.state().time = self.moment.time;
            window::update(self);
            self.trace(Happening::Reconsiders, NONE);
            condition::reconsider(self, when);
        }
    }

    /// Acts on the deadline that `moment` is, on the way to `until`.
    pub fn expire(&mut self, until: Micros) {
        match &self.rule.kind {
            RuleKind::When(when) => condition::expire(self, when, until),
            RuleKind::Silence(silence) => silence::expire(self, silence, until),
            RuleKind::Pattern(pattern) => pattern::expire(self, pattern),
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn deadline(&self) -> Micros {
        let slot = &self.store.slots[self.slot_index];
        match &self.rule.kind {
            _ if !slot.state.watched.is_on() => NEVER,
            RuleKind::When(when) => condition::deadline(&slot.state, self.rule, when),
            RuleKind::Silence(silence) => silence::deadline(&slot.state, self.rule, silence),
            RuleKind::Pattern(_) if slot.runs.len == 0 => NEVER,
            RuleKind::Pattern(pattern) => pattern::deadline(self.program, self.store, slot, pattern),
        }
    }

    /// Counts an alert that is due, and says whether the cooldown lets it go out.
    pub fn count_alert(&mut self) -> bool {
        let state = &mut self.store.slots[self.slot_index].state;
        state.unsent = state.unsent.saturating_add(1);
        let may_go = self.rule.cooldown == 0 || self.moment.time >= state.last_alert + self.rule.cooldown;
        if !may_go {
            self.trace(Happening::HeldBack, NONE);
        }
        may_go
    }

    /// Sends an alert that rests on what happened from `began` on.
    pub fn emit(&mut self, kind: Kind, basis: Basis, began: Micros) {
        let Visit { program, rule, key, moment, cause, .. } = *self;
        let (began_in_windows, blurred) = window::reach(self);
        let began = began.min(began_in_windows);
        let across_outage = self.gateway.is_cut_off() || began <= self.keys[key].clock.doubt_until;
        // In a backlog, what other keys have said may belong to another time than this key's readings.
        let is_out_of_step =
            self.gateway.is_cut_off() && self.fields().iter().any(|field| matches!(field.role, Role::Shared(_)));
        let state = self.state();
        let degraded = blurred
            || is_out_of_step
            || moment.queued.is_on()
            || (across_outage && began < moment.time)
            || began <= state.doubt_until
            || cause == Cause::Displaced;
        let mut stands_for = 1;
        if kind != Kind::Cleared {
            stands_for = core::mem::take(&mut state.unsent).max(1);
            state.last_alert = moment.time;
        }
        let serial = state.serial;
        state.serial = serial.wrapping_add(1);
        let alert = Alert {
            rule: self.rule_index as RuleId,
            key: self.keys.name(key),
            kind,
            cause,
            time: crate::Timestamp(moment.label),
            degraded,
            stands_for,
            serial,
        };
        let room = &self.store.rooms[self.rule_index];
        self.sink
            .alert(&alert, &Evidence { program, rule, room, store: self.store, key, slot: self.slot_index, basis });
    }

    /// Says what is happening, to the run that ends in `take` if there is one.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn trace(&mut self, happening: Happening, take: ItemId) {
        if self.tracing {
            self.send_trace(happening, take);
        }
    }

    #[cold]
    fn send_trace(&mut self, happening: Happening, take: ItemId) {
        let Visit { program, rule, key, moment, .. } = *self;
        let (store, room) = (&*self.store, &self.store.rooms[self.rule_index]);
        let basis = if take == NONE { Basis::Latest { trail_rows: 0 } } else { Basis::Run(take) };
        self.sink.trace(&Trace {
            rule: self.rule_index as RuleId,
            key: self.keys.name(key),
            time: crate::Timestamp(moment.label),
            happening,
            evidence: Evidence { program, rule, room, store, key, slot: self.slot_index, basis },
            scope: Scope { program, rule, room, store, key, take, time: moment.time, alone: false },
        });
    }

    pub fn report(&mut self, kind: fn(RuleId) -> LossKind) {
        self.sink.loss(Loss { key: self.keys.name(self.key), kind: kind(self.rule_index as RuleId) });
    }

    /// Clears a raised alarm, and gives back all that the slot holds.
    pub fn close(&mut self) {
        if self.state().watched.is_on() {
            crate::alarm::end(self, self.moment.time);
            pattern::clear(self);
            window::clear(self);
            let record = self.room().record_range(self.key);
            self.store.words[record].fill(0);
        }
        if self.state().opened.is_on() {
            *self.slot() = Slot::zeroed();
        }
    }
}
