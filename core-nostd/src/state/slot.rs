//! What one rule remembers about one key, apart from its windows and runs.

use bytemuck::{Pod, Zeroable};

use super::{Flag, List};
use crate::Micros;
use crate::time::{LONG_AGO, NEVER, Time};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Slot {
    /// Of the newest reading seen, on the sensor's timeline.
    pub time: Micros,
    /// The calendar time of the latest reading seen.
    pub wall: Micros,
    /// How many readings and changes a pattern has seen.
    pub sequence: u64,
    /// In a [`Stage::Input`](crate::program::Stage::Input), the lateness of the latest reading, for which its timers wait.
    pub delay: Micros,
    /// Readings in a row on which the condition has held.
    pub streak: u32,
    /// The key has been tested against the rule's globs.
    pub is_opened: Flag,
    /// It passed.
    pub is_watched: Flag,
    /// The rule has judged the key.
    pub is_heard: Flag,
    /// The alarm's condition has been met.
    pub is_active: Flag,
    /// That has been sent, which a cooldown can delay.
    pub is_announced: Flag,
    /// Readings may have been lost since the latest, so its timers wait for another.
    pub is_stale: Flag,
    /// Its timer has been looked at, and is due later than it was scheduled.
    pub is_postponed: Flag,
    /// It is in its rule's list of keys to judge again.
    pub is_pending: Flag,
    /// One more than the next key in that list.
    pub next_pending: u32,
    /// How many of a pattern's `sequence` are changes since the latest reading.
    pub changes: u32,
    /// Alerts that the next one will stand for.
    pub unsent: u32,
    pub serial: u32,
    /// Partial and waiting matches, ordered by their first reading.
    pub runs: List,
    /// How many matched events those runs hold.
    pub events: u32,
    /// Its alarm was raised under another condition, and only known values may clear it.
    pub is_unproven: Flag,
    _padding: [u8; 3],
    /// On the sensor's timeline: when the windows that such an edit brought have their full length.
    pub windows_full_at: Micros,
    /// When the condition began to hold, or in an active alarm the clearing condition. For a silence,
    /// `sensor` is the listening time at which it began.
    pub since: Time,
    /// On the sensor's timeline: when a change elsewhere last had a condition judged.
    pub changed_at: Micros,
    /// On the sensor's timeline: when windows that move with the clock may next change a condition.
    pub turn: Micros,
    pub last_alert: Time,
    /// On the site's clock: an alert that rests on this time or an earlier one may have been changed by a loss.
    pub degraded_until: Micros,
    /// On the site's clock: the end of the shelf that keeps its raised alarm from being sent.
    pub withheld_until: Micros,
}

impl Slot {
    pub fn new(is_watched: bool) -> Slot {
        Slot {
            time: LONG_AGO,
            since: Time::NEVER,
            changed_at: LONG_AGO,
            turn: NEVER,
            last_alert: Time::LONG_AGO,
            degraded_until: LONG_AGO,
            withheld_until: NEVER,
            is_opened: Flag::ON,
            is_watched: is_watched.into(),
            ..Slot::zeroed()
        }
    }

    pub fn degrade_until(&mut self, site: Micros) {
        self.degraded_until = self.degraded_until.max(site);
    }
}
