//! What an engine can say of itself: its alarms, its sensors and how full it is.

use embassy_time::Duration;

use crate::program::RuleId;
use crate::row::Row;
use crate::rules::Rules;
use crate::{Engine, FieldId, Value, time};

/// How much of a pool is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Usage {
    /// At present.
    pub used: u32,
    /// At most, since the engine was built.
    pub peak: u32,
    /// The size of the pool.
    pub capacity: u32,
}

/// How much of its room a rule takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RuleUsage {
    /// Readings that it has seen.
    pub seen: u64,
    /// Partial matches.
    pub runs: Usage,
    /// The readings that they hold.
    pub run_readings: Usage,
    /// Window samples.
    pub points: Usage,
}

impl Engine<'_> {
    /// The alarms that are raised, as rule and key.
    pub fn alarms(&self) -> impl Iterator<Item = (RuleId, &str)> {
        let Rules { program, keys, store, .. } = &self.rules;
        (0..program.rules.len())
            .flat_map(|rule| (0..keys.len).map(move |key| (rule, key)))
            .filter(|&(rule, key)| store.slots[store.slot_index(rule, key)].state.announced.is_on())
            .map(|(rule, key)| (rule as RuleId, keys.name(key)))
    }

    /// Lends each known sensor: its key, the listening time since it last spoke, and its latest
    /// value of each field that some rule keeps. A field comes once for each such rule.
    pub fn sensors(&self) -> impl Iterator<Item = (&str, Duration, impl Iterator<Item = (FieldId, Value<'_>)>)> {
        let Rules { program, keys, store, gateway, .. } = &self.rules;
        (0..keys.len).filter(|&key| !keys[key].is_vacant()).map(move |key| {
            let watching = program
                .rules
                .iter()
                .enumerate()
                .filter(move |&(rule, _)| store.slots[store.slot_index(rule, key)].state.heard.is_on());
            let values = watching.flat_map(move |(index, rule)| {
                let latest = Row(&store.words[store.rooms[index].record(key)..]);
                rule.fields
                    .of(program.rule_fields)
                    .iter()
                    .filter_map(move |kept| Some((kept.field, latest.value(kept.cell)?)))
            });
            (keys.name(key), time::duration(gateway.listened() - keys[key].last_heard), values)
        })
    }

    /// Starts each rule's count of readings seen again.
    pub fn reset_seen(&mut self) {
        self.rules.store.rooms.iter_mut().for_each(|room| room.seen = 0);
    }

    /// How many keys are in use.
    pub fn key_usage(&self) -> Usage {
        let (peak, vacant) = (self.rules.keys.len as u32, self.rules.keys.vacancies as u32);
        Usage { used: peak - vacant, peak, capacity: self.rules.program.limits.keys }
    }

    /// How many readings are waiting out their lateness.
    pub fn held_usage(&self) -> Usage {
        self.held.share.usage()
    }

    /// How much of its room each rule takes.
    pub fn rule_usage(&self) -> impl Iterator<Item = RuleUsage> {
        self.rules.store.rooms.iter().map(|room| RuleUsage {
            seen: room.seen,
            runs: room.runs.usage(),
            run_readings: room.takes.usage(),
            points: Usage {
                used: room.extra_points,
                peak: room.peak_extra_points,
                capacity: room.points.capacity.min(self.rules.program.limits.points),
            },
        })
    }
}
