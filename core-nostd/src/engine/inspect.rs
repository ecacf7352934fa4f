//! What an engine can say of itself: its alarms, its sensors and how full it is.

use embassy_time::Duration;

use super::Engine;
use crate::program::{Origin, RuleId};
use crate::rules::Rules;
use crate::{FieldId, Timestamp, Value, time};

/// The latest value of one of a sensor's fields.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct LatestValue<'a> {
    /// The field.
    pub field: FieldId,
    /// Its value.
    pub value: Value<'a>,
    /// When it was taken.
    pub time: Timestamp,
}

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
    /// Readings that came after it had seen a newer one.
    pub late: u64,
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
            .filter(|&(rule, key)| store.slot(rule, key).is_announced.is_on())
            .map(|(rule, key)| (rule as RuleId, keys.name(key)))
    }

    /// Lends each known sensor: its key, the listening time since it last spoke, and its latest values.
    /// A field comes more than once if rules read it through different inputs.
    pub fn sensors(&self) -> impl Iterator<Item = (&str, Duration, impl Iterator<Item = LatestValue<'_>>)> {
        let Rules { program, keys, values, clock, .. } = &self.rules;
        (0..keys.len).filter(|&key| !keys[key].is_vacant()).map(move |key| {
            let own = program.columns.iter().enumerate().filter(move |(_, column)| match column.origin {
                Origin::Sensor(name) => program.str(name) == keys.name(key),
                origin => matches!(origin, Origin::Readings(_)),
            });
            let latest = own.filter_map(move |(index, column)| {
                let time = Timestamp(values.stamp(index, key).wall);
                Some(LatestValue { field: column.field, value: values.latest_in(index, key).value()?, time })
            });
            (keys.name(key), time::duration(clock.listened() - keys[key].last_heard), latest)
        })
    }

    /// Starts each rule's counts of readings again.
    pub fn reset_counts(&mut self) {
        self.rules.store.layouts.iter_mut().for_each(|layout| (layout.seen, layout.late) = (0, 0));
    }

    /// How many keys are in use.
    pub fn key_usage(&self) -> Usage {
        let keys = &self.rules.keys;
        Usage { used: keys.used() as u32, peak: keys.len as u32, capacity: self.rules.program.limits.keys }
    }

    /// How many readings are waiting out their lateness.
    pub fn held_usage(&self) -> Usage {
        self.buffer.quota.usage()
    }

    /// How much of its room each rule takes.
    pub fn rule_usage(&self) -> impl Iterator<Item = RuleUsage> {
        self.rules.store.layouts.iter().map(|layout| RuleUsage {
            seen: layout.seen,
            late: layout.late,
            runs: layout.runs.usage(),
            run_readings: layout.events.usage(),
            points: Usage {
                used: layout.extra_points,
                peak: layout.peak_extra_points,
                capacity: layout.points.capacity.min(self.rules.program.limits.points),
            },
        })
    }
}
