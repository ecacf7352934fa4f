//! What small devices say, in postcard: over a UART with firmware, or over MQTT to the agent.

use serde::{Deserialize, Serialize};

use crate::program::{ImageError, Program};
use crate::{Alert, Loss, Reading, Timestamp, Value, Values};

/// The most fields in a [`WireReading`].
pub const MAX_WIRE_FIELDS: usize = 8;

/// A reading that names its fields, so that its sender need not know the program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WireReading<'a> {
    /// Which sensor it is from.
    pub key: &'a str,
    /// The sensor's own time stamp, if it has a clock.
    pub stamp: Option<Timestamp>,
    /// Names and values.
    pub fields: heapless::Vec<(&'a str, Value<'a>), MAX_WIRE_FIELDS>,
}

impl<'a> WireReading<'a> {
    /// The reading for an engine that runs `program`, through its first input.
    pub fn resolve(&'a self, program: &'a Program<'a>) -> Reading<'a, impl Values<'a>> {
        let values = self.fields.iter().filter_map(|&(name, value)| Some((program.field_id(name)?, value)));
        Reading { stamp: self.stamp, ..Reading::new(0, self.key, values) }
    }
}

/// What a host sends to firmware, as one COBS frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "there is no heap to box a reading in")]
pub enum Request<'a> {
    /// A reading to match.
    Reading(#[serde(borrow)] WireReading<'a>),
    /// The calendar time now. Until it is set, `during` errs on the side of an alert.
    SetClock(Timestamp),
}

/// What firmware sends back, as one COBS frame.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Reply<'a> {
    /// It has started, with this many rules.
    Ready(u16),
    /// It cannot run its rule image.
    Refused(Refusal),
    /// The request is done with, and the next can be sent.
    Done,
    /// The request was damaged or too long.
    Unreadable,
    /// An alert of the rule with this name.
    Alert(&'a str, Alert<'a>),
    /// Something could not be kept or used.
    Loss(Loss<'a>),
}

/// Why firmware cannot run its rule image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Refusal {
    /// The image is missing, damaged, or has more than the board's tables hold.
    Image(ImageError),
    /// Its rules need this many bytes of state, which is more than the board has.
    Memory(u64),
}
