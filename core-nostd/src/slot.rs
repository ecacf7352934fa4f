//! What one rule remembers about one key, apart from its rows and windows.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::Micros;
use crate::storage::{Flag, List};
use crate::time::{LONG_AGO, NEVER, are_sound, unless_never};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Slot {
    pub state: SlotState,
    /// Partial and waiting matches, ordered by their first reading.
    pub runs: List,
    /// How many takes those runs hold.
    pub takes: u32,
}

/// The part of a slot that means the same in any engine, and so goes into a snapshot as it is.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct SlotState {
    /// The time of the latest reading seen. It never goes back.
    pub time: Micros,
    /// When the condition began to hold, or the silence began.
    pub since: Micros,
    /// When the alarm's clearing condition began to hold.
    pub clearing_since: Micros,
    /// The gateway's listening time when the silence began.
    pub listening_since: Micros,
    pub last_alert: Micros,
    /// An alert that rests on this time or an earlier one may have been changed by a loss.
    pub doubt_until: Micros,
    /// How many readings a pattern has seen.
    pub sequence: u64,
    /// Readings in a row on which the condition has held.
    pub streak: u32,
    /// Alerts that the next one will stand for.
    pub unsent: u32,
    pub serial: u32,
    /// The key has been tested against the rule's globs.
    pub opened: Flag,
    /// It passed.
    pub watched: Flag,
    /// The rule has seen a reading of the key.
    pub heard: Flag,
    /// The alarm's condition has been met.
    pub active: Flag,
    /// That has been sent, which a cooldown can delay.
    pub announced: Flag,
    /// `since` is not the time of a live reading.
    pub presumed: Flag,
    #[serde(skip)]
    _padding: [u8; 6],
}

impl SlotState {
    pub fn is_sound(&self) -> bool {
        are_sound(&[
            self.time,
            unless_never(self.since),
            unless_never(self.clearing_since),
            self.listening_since,
            self.last_alert,
        ])
    }

    pub fn new(watched: bool) -> SlotState {
        SlotState {
            time: LONG_AGO,
            since: NEVER,
            clearing_since: NEVER,
            last_alert: LONG_AGO,
            doubt_until: LONG_AGO,
            opened: Flag::ON,
            watched: watched.into(),
            ..SlotState::zeroed()
        }
    }
}
