//! What rules can know of the site: counts of alarms, settings and opening hours.

use serde::{Deserialize, Serialize};

use super::{ColumnId, Span};

/// A count that one rule's raised alarms go into.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counter {
    /// Where the count is kept.
    pub column: ColumnId,
    /// A glob of the keys whose alarms count.
    pub keys: Span,
    /// Whose count it is.
    pub target: CountFor,
}

/// Whose count an alarm goes into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CountFor {
    /// The site's.
    Site,
    /// That of its own key.
    OwnKey,
    /// That of this key.
    Key(Span),
}

/// One setting's values, as parts of [`Program::settings`](super::Program::settings).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SettingTable {
    /// Those for one key each, in the order of their keys.
    pub by_key: Span,
    /// Those for a glob. The first that fits counts.
    pub by_glob: Span,
    /// The key whose setting is meant, if not each sensor's own.
    pub of: Option<Span>,
}

/// The value of a setting for some sensors.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Setting {
    /// A key or a glob.
    pub keys: Span,
    /// What it is set to.
    pub value: Constant,
}

/// A value in a program.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Constant {
    /// A number.
    Number(f64),
    /// True or false.
    Bool(bool),
    /// Text, and the number that it stands for.
    Text(Span, Option<f64>),
}

/// Weekly hours in one time zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calendar {
    /// Its part of [`Program::periods`](super::Program::periods).
    pub periods: Span,
    /// Its part of [`Program::zone_offsets`](super::Program::zone_offsets), in order of time.
    pub zone: Span,
    /// Its value while the calendar time is not known.
    pub when_unsure: bool,
}

/// A stretch of each week, in minutes on the local clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    /// From the start of Monday.
    pub start: u16,
    /// It may run into the next week.
    pub length: u16,
}

/// A time zone's offset, until its next. The first holds for all earlier times too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ZoneOffset {
    /// In minutes since the Unix epoch.
    pub from_minute: i32,
    /// Local time less UTC.
    pub seconds: i32,
}
