//! A reading as a small device sends it, in postcard: over a UART to firmware, or over MQTT to the agent.

use serde::{Deserialize, Serialize};

use crate::program::Program;
use crate::{Reading, Timestamp, Value, Values};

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
        Reading { input: 0, key: self.key, stamp: self.stamp, retained: false, values }
    }
}
