//! Decides when to let readings gather.
//!
//! Most of a reading's cost is the kernel waking the process. So while they come in bunches, the
//! agent naps between reads and takes many at once. A lone reading is never kept waiting.

use edgecep_core::Micros;

use super::source::Haul;
use crate::units::MILLISECOND;

/// Either keeps an alert within 10 ms of its reading.
const SHORT_NAP: Micros = 4 * MILLISECOND;
const LONG_NAP: Micros = 6 * MILLISECOND;
/// Over this many messages the cost of waking is spread thinly enough, and a longer nap gains nothing.
const AMPLE: usize = 50;
/// Reads that follow each other within this time, this many times, make a bunch.
const CLOSE: Micros = 2 * MILLISECOND;
const BUNCH: u32 = 3;

#[derive(Default)]
pub struct Pacer {
    last_haul_at: Micros,
    streak: u32,
    has_napped: bool,
}

impl Pacer {
    /// How long to nap after this read, if at all.
    pub fn nap_after(&mut self, haul: Haul, now: Micros) -> Option<Micros> {
        let has_napped = std::mem::take(&mut self.has_napped);
        if haul.messages == 0 {
            self.streak *= u32::from(!has_napped);
            return None;
        }
        // One message after a nap may be from a sender that waits for each answer.
        let is_bunched = if has_napped { haul.messages > 1 } else { now - self.last_haul_at < CLOSE };
        (self.last_haul_at, self.streak) = (now, if is_bunched { (self.streak + 1).min(BUNCH) } else { 0 });
        self.has_napped = self.streak == BUNCH && !haul.fills_window;
        self.has_napped.then_some(if haul.messages < AMPLE { LONG_NAP } else { SHORT_NAP })
    }
}
