//! Time: the gateway's clocks, each key's own timeline, and readings that wait to be overtaken.

mod clock;
mod held;
mod lane;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

pub(crate) use self::clock::{Gateway, KeyClock};
pub(crate) use self::held::{Held, HeldReadings};
pub use self::lane::is_believable;
pub(crate) use self::lane::{Lane, Placement};
use crate::Micros;
use crate::storage::Flag;

/// When a reading or a deadline is.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct Moment {
    /// Its place on the key's timeline.
    pub time: Micros,
    /// The earliest that it can really have been, if it has no stamp and did not come at once.
    pub earliest: Micros,
    /// Its calendar time, for alerts.
    pub label: Micros,
    /// It has no stamp, and may have waited at the broker during an outage.
    pub queued: Flag,
    /// Its values last until the next.
    pub hold: Flag,
    #[serde(skip)]
    _padding: [u8; 6],
}

impl Moment {
    #[inline]
    pub fn new(time: Micros, label: Micros) -> Moment {
        Moment { time, earliest: time, label, ..Moment::zeroed() }
    }

    pub fn later_by(self, length: Micros) -> Moment {
        Moment::new(self.time + length, self.label + length)
    }
}

/// Whether a reading is news.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Novelty {
    Live,
    /// A broker's stored copy.
    Retained,
    /// A stored copy whose stamp shows that it is older than a reading already matched.
    Outdated,
}
