//! Which sensor gives way when all keys are in use.
//!
//! Keys that were heard only once go first, the oldest before the others, so a flood of ids washes through. But
//! with more sensors than keys that would displace each before its second reading. So once displaced keys come
//! back, newcomers take turns in one record, and the rest stay to be heard again.

use super::Engine;
use crate::program::Limits;
use crate::state::key_hash;
use crate::{Cause, Loss, LossKind, Micros, SECOND, Sink};

/// For how many newcomers one key that comes back keeps the older one-offs safe. Not all are remembered.
const CONTESTED_NEWCOMERS: u32 = 256;
/// A key that comes back this often is steady, though it was never here for long enough to show it.
const STEADY_VISITS: u32 = 2;
/// A steady key gives way once it has said nothing for this long, and for twice its longest pause.
const ABANDONED_AFTER: Micros = 86_400 * SECOND;
/// How many keys are examined for that, each time that a new one is about to be refused.
const PROBES: usize = 16;
/// A key that the configuration names displaces even a steady one.
const PROBES_FOR_NAMED: usize = 1024;

/// How much is lost with a key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    OneOff,
    Abandoned,
    Steady,
    Alarming,
    Named,
}

/// Where a new key goes.
pub(super) struct Admission {
    pub key: usize,
    pub is_steady: bool,
    /// It has been here before, and what it said then is lost.
    pub is_back: bool,
}

impl Engine<'_> {
    /// Finds a record for a new key, and displaces the key that had it.
    pub(super) fn make_way_for(&mut self, name: &str, sink: &mut dyn Sink) -> Option<Admission> {
        if let Some(key) = self.rules.keys.free() {
            return Some(Admission { key, is_steady: false, is_back: false });
        }
        let keys = &mut self.rules.keys;
        let visits = keys.ghosts.visits(key_hash(name.as_bytes()));
        keys.ghosts.contested =
            keys.ghosts.contested.saturating_sub(1).max(if visits > 0 { CONTESTED_NEWCOMERS } else { 0 });
        let one_off = keys.newest_one_off().filter(|_| keys.ghosts.contested > 0).or_else(|| keys.oldest_one_off());
        let key = match one_off {
            Some(key) => {
                keys.ghosts.note_visit(key_hash(keys.name_as_bytes(key)));
                key
            }
            None if self.rules.program.names_key(name) => {
                self.probe(Standing::Abandoned, PROBES).or_else(|| self.probe(Standing::Steady, PROBES_FOR_NAMED))?
            }
            None => self.probe(Standing::Abandoned, PROBES)?,
        };
        self.displace(key, sink);
        Some(Admission { key, is_steady: visits >= STEADY_VISITS, is_back: visits > 0 })
    }

    fn probe(&mut self, wanted: Standing, tries: usize) -> Option<usize> {
        (0..tries.min(self.rules.keys.len)).find_map(|_| {
            let key = self.rules.keys.next_probe();
            // Most are ruled out without a look at each rule.
            let is_possible = wanted != Standing::Abandoned || self.is_idle(key);
            (is_possible && self.standing(key) == wanted).then_some(key)
        })
    }

    fn is_idle(&self, key: usize) -> bool {
        let record = &self.rules.keys[key];
        self.rules.clock.listened() - record.last_heard >= ABANDONED_AFTER.max(2 * record.longest_pause)
    }

    fn standing(&self, key: usize) -> Standing {
        let (program, keys) = (&self.rules.program, &self.rules.keys);
        let mut slots = (0..program.rules.len()).map(|rule| self.rules.store.slot(rule, key));
        if keys[key].is_pinned.is_on() || program.names_key(keys.name(key)) {
            Standing::Named
        } else if keys[key].one_off != 0 {
            Standing::OneOff
        } else if slots.any(|slot| slot.is_active.is_on()) {
            Standing::Alarming
        } else if !self.is_idle(key) || (0..program.rules.len()).any(|rule| self.rules.has_timer(rule, key)) {
            Standing::Steady
        } else {
            Standing::Abandoned
        }
    }

    fn displace(&mut self, key: usize, sink: &mut dyn Sink) {
        self.close_key(key, Cause::Displaced, sink);
        sink.loss(Loss { key: self.rules.keys.name(key), kind: LossKind::KeyDisplaced });
    }

    /// Gives up the keys for which an engine with these limits would have no room, the least needed first.
    pub fn shrink_to(&mut self, limits: &Limits, sink: &mut dyn Sink) {
        for key in 0..self.rules.keys.len {
            if self.rules.keys.name(key).len() > limits.key_bytes.into() && !self.rules.keys[key].is_vacant() {
                self.displace(key, sink);
            }
        }
        for standing in [Standing::OneOff, Standing::Abandoned, Standing::Steady, Standing::Alarming, Standing::Named] {
            for key in (0..self.rules.keys.len).rev() {
                if self.rules.keys.used() <= limits.keys as usize {
                    return;
                } else if !self.rules.keys[key].is_vacant() && self.standing(key) == standing {
                    self.displace(key, sink);
                }
            }
        }
    }
}
