//! An engine's state as a stream of logical records, which another engine can take up.
//!
//! Records hold no pool index and no `usize`. They name keys, inputs and fields, and find a rule by
//! its fingerprint. So a restart, a reload and a move to another machine are all the same three
//! steps: snapshot, build, restore. The order and types of the fields are a stored format.

mod restore;
mod write;

use serde::{Deserialize, Serialize};

use crate::keys::{Key, Turnover};
use crate::pattern::RunState;
use crate::program::StepId;
use crate::slot::SlotState;
use crate::storage::Flag;
use crate::time::are_sound;
use crate::timeline::{Gateway, Held, Lane};
use crate::window::{Moments, Point, TrackState};
use crate::{Micros, PackedValues, Value};

/// A piece of an engine's state. It means something only in its place in the stream.
///
/// One with times that no engine can have written does not deserialize.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(transparent)]
pub struct Record<'a>(Content<'a>);

impl<'de: 'a, 'a> Deserialize<'de> for Record<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let content = Content::deserialize(deserializer)?;
        let is_sound = match &content {
            Content::Gateway(gateway, _) => gateway.is_sound(),
            Content::Key(_, key) => key.clock.is_sound() && are_sound(&[key.last_heard]),
            Content::Lane { lane, .. } => lane.is_sound(),
            Content::Held { reading, .. } => {
                are_sound(&[reading.moment.time, reading.moment.earliest, reading.release])
            }
            Content::Slot { state, .. } => state.is_sound(),
            _ => true,
        };
        if is_sound { Ok(Record(content)) } else { Err(serde::de::Error::custom("a time is out of range")) }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Content<'a> {
    Gateway(Gateway, Turnover),
    /// The name of the next field, in the numbering that held readings use.
    Field(&'a str),
    /// A value that all keys of a rule share.
    Shared {
        fingerprint: u64,
        label: Micros,
        field: u16,
        value: Value<'a>,
    },
    Key(&'a str, Key),
    Lane {
        input: &'a str,
        lane: Lane,
    },
    Held {
        input: &'a str,
        reading: Held,
        values: PackedValues<'a>,
    },
    Slot {
        fingerprint: u64,
        state: SlotState,
    },
    /// One of the slot's own rows. Its values follow.
    Row {
        index: u8,
        label: Micros,
    },
    Value {
        field: u16,
        value: Value<'a>,
    },
    MedianValue {
        index: u16,
        value: f64,
    },
    Track {
        index: u16,
        state: TrackState,
        back: Moments,
    },
    Point {
        point: Point,
        moments: Option<Moments>,
        begins_back: bool,
    },
    /// Extends the path of takes at this length, cutting off any that was longer. Its values follow.
    Take {
        length: u32,
        step: StepId,
        time: Micros,
        sequence: u64,
        label: Micros,
        matched: Flag,
        timed_out: Flag,
    },
    /// A run on the path, cut to this length.
    Run {
        length: u32,
        state: RunState,
    },
}

impl Record<'_> {
    /// Whether a stream can be taken up again from here, if the records before were lost.
    pub fn begins_key(&self) -> bool {
        matches!(self.0, Content::Key(..))
    }
}
