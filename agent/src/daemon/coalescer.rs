//! Decides when to let readings gather.
//!
//! Most of a reading's cost is the kernel waking the process. So while they come in bunches, the
//! agent pauses between reads and takes many at once. A lone reading is never kept waiting.

use edgecep_core::Micros;

use super::source::Received;
use crate::units::MILLISECOND;

/// Either keeps an alert within 10 ms of its reading.
const SHORT_PAUSE: Micros = 4 * MILLISECOND;
const LONG_PAUSE: Micros = 6 * MILLISECOND;
/// Over this many messages the cost of waking is spread thinly enough, and a longer pause gains nothing.
const AMPLE: usize = 50;
/// Reads that follow each other within this time, this many times, make a bunch.
const CLOSE: Micros = 2 * MILLISECOND;
const BUNCH: u32 = 3;

#[derive(Default)]
pub struct Coalescer {
    last_received_at: Micros,
    streak: u32,
    has_paused: bool,
}

impl Coalescer {
    /// How long to pause after this read, if at all.
    pub fn pause_after(&mut self, received: Received, now: Micros) -> Option<Micros> {
        let has_paused = std::mem::take(&mut self.has_paused);
        if received.messages == 0 {
            self.streak *= u32::from(!has_paused);
            return None;
        }
        // One message after a pause may be from a sender that waits for each answer.
        let is_bunched = if has_paused { received.messages > 1 } else { now - self.last_received_at < CLOSE };
        (self.last_received_at, self.streak) = (now, if is_bunched { (self.streak + 1).min(BUNCH) } else { 0 });
        self.has_paused = self.streak == BUNCH && !received.fills_window;
        self.has_paused.then_some(if received.messages < AMPLE { LONG_PAUSE } else { SHORT_PAUSE })
    }
}
