//! What comes out of the engine.

use embassy_time::Duration;
use serde::{Deserialize, Serialize};

use crate::program::RuleId;
use crate::{Evidence, FieldId, InputId, SiteTime, Timestamp, Trace};

/// Receives events as they happen. They are lent, since one reading can finish a thousand runs.
pub trait Sink {
    /// A rule has something to say.
    fn alert(&mut self, alert: &Alert<'_>, evidence: &Evidence<'_>);

    /// Something could not be kept or used.
    fn loss(&mut self, loss: Loss<'_>);

    /// If a rule is shelved for a key at this time, when that ends. Its alerts are then not sent, and an
    /// alarm that is still raised at the end is sent then.
    fn shelved_until(&mut self, _rule: RuleId, _key: &str, _at: SiteTime) -> Option<SiteTime> {
        None
    }

    /// A rule did something. Only an engine that was told to [`trace`](crate::Engine::trace) says so.
    fn trace(&mut self, _: &Trace<'_>) {}
}

/// What a rule has to say about a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Alert<'a> {
    /// The rule.
    pub rule: RuleId,
    /// The sensor.
    pub key: &'a str,
    /// What happened.
    pub kind: Kind,
    /// What decided it.
    pub cause: Cause,
    /// The time of the deciding reading or deadline, on whichever sensor that was.
    pub time: Timestamp,
    /// A loss or an outage may have changed it.
    pub degraded: bool,
    /// How many alerts it stands for: more than 1 if others were held back.
    pub stands_for: u32,
    /// How many alerts the rule had sent for this key. It tells apart two that are otherwise alike.
    pub serial: u32,
}

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Kind {
    /// An alarm began, or goes on.
    Raised,
    /// An alarm ended.
    Cleared,
    /// A pattern was found.
    Match,
    /// A partial match ran out of time.
    Timeout,
}

/// What decided an alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Cause {
    /// A reading.
    Reading,
    /// A reading that came after newer ones had been matched.
    LateReading,
    /// A change in another sensor's value, in a count of alarms or in opening hours.
    Change,
    /// The passing of time.
    Deadline,
    /// The `repeat` interval of an alarm that is still raised.
    Reminder,
    /// The key is giving up its room to a new one.
    Displaced,
    /// The key has said nothing for its input's `forget_after`.
    Forgotten,
    /// The rule was removed or renamed, or no longer applies to the key.
    Retired,
    /// The end of the shelf on which the alarm was raised.
    Withheld,
}

/// Something that the engine could not keep or use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Loss<'a> {
    /// The sensor that it concerns.
    pub key: &'a str,
    /// What was lost.
    pub kind: LossKind,
}

/// What was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum LossKind {
    /// A reading, because its key is longer than the limit.
    KeyTooLong,
    /// A reading, because steady sensors hold every key.
    KeyRefused,
    /// All state of this key, to make room for a new one.
    KeyDisplaced,
    /// The raised alarm of this rule, with a key that is being displaced. It is not cleared.
    AlarmUnwatched(RuleId),
    /// A rule's verdict on this key, which lacks a setting that the rule needs.
    SettingMissing(FieldId),
    /// A value, because it is text where a rule needs a number.
    NotANumber(FieldId),
    /// A run of this rule, for want of room.
    RunDropped(RuleId),
    /// Precision at the far end of one of this rule's windows, for want of room.
    WindowThinned(RuleId),
    /// A reading's place in the order. This much lateness would have saved it.
    Late(InputId, #[serde(with = "as_micros")] Duration),
    /// The rest of a reading's wait for earlier ones, for want of room.
    Rushed,
    /// A reading's stamp, which cannot be right. Its arrival time is used.
    WrongStamp(InputId),
    /// A sensor's clock was set back, and is now followed.
    ClockSetBack(InputId),
}

mod as_micros {
    use embassy_time::Duration;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(length: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(length.as_micros())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        u64::deserialize(deserializer).map(|micros| Duration::try_from_micros(micros).unwrap_or(Duration::MAX))
    }
}
