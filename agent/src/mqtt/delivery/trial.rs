//! Decides whether an alert that keeps failing is at fault, or the broker.
//!
//! Between its tries a witness is sent. Only failures with
//! an accepted message between each two count against the alert. It then waits for longer than passed
//! between the last two of those, so that it cannot go on losing a throttle's one place to the witness.

use edgecep_core::{Micros, SECOND};

use crate::mqtt::error::Objection;
use crate::units::MINUTE;

/// A quota or a busy broker is taken at its word for this long.
const PATIENCE: Micros = 5 * MINUTE;
const LEAST_WAIT: Micros = SECOND / 4;
/// So many failures count where the broker says that it will not have the alert, and where it only hangs up.
const STRIKES_IF_DENIED: u32 = 2;
const STRIKES: u32 = 4;
/// Some brokers refuse an alert, and then hang up on whatever follows.
const WITNESS_TRIES: u32 = 2;
/// No line is too slow for this.
const SMALL_BYTES: usize = 1024;

/// One try that went wrong.
#[derive(Clone, Copy)]
pub struct Failure {
    pub objection: Objection,
    /// It cannot have been for another message.
    pub is_its_own: bool,
    /// The broker has accepted another message since the last failure.
    pub is_vouched_for: bool,
    pub bytes: usize,
    /// The least that the alert can be cut to, and the most that the broker is known to take.
    pub least_bytes: usize,
    pub proven_bytes: usize,
    /// How many alerts on its topic have lately been set aside.
    pub precedents: u32,
}

pub struct Trial {
    since: Micros,
    /// When a witness last passed.
    vouched_at: Option<Micros>,
    failures: u32,
    stalls: u32,
    strikes: u32,
    /// Grows when a witness fails after one that passed, as they do behind a throttle.
    least_wait: Micros,
    is_denied: bool,
    witness_tries: u32,
    /// What the alert is to be cut to.
    pub most_bytes: usize,
}

impl Trial {
    pub fn new(now: Micros) -> Trial {
        Trial {
            since: now,
            vouched_at: None,
            failures: 0,
            stalls: 0,
            strikes: 0,
            least_wait: 0,
            is_denied: false,
            witness_tries: 0,
            most_bytes: usize::MAX,
        }
    }

    /// Returns whether the alert is to be set aside.
    pub fn fail(&mut self, now: Micros, failure: Failure) -> bool {
        let Failure { objection, bytes, least_bytes, proven_bytes, .. } = failure;
        (self.failures, self.witness_tries) = (self.failures + 1, 0);
        self.stalls = if objection == Objection::Stalled { self.stalls + 1 } else { 0 };
        self.is_denied = matches!(objection, Objection::Denied | Objection::TooLarge);
        match objection {
            _ if !failure.is_its_own => {}
            // The line was well enough for a new connection in between.
            Objection::Stalled if self.stalls > 1 && bytes > SMALL_BYTES => {
                self.most_bytes = (bytes / 4).max(SMALL_BYTES)
            }
            Objection::Stalled if self.stalls <= 2 => {}
            Objection::TooLarge if bytes > least_bytes => self.most_bytes = bytes / 3 * 2,
            Objection::Temporary if now - self.since < PATIENCE => {}
            _ if self.is_denied && failure.precedents > 0 => return true,
            _ => {
                self.strikes += u32::from(failure.is_vouched_for);
                self.witness_tries =
                    WITNESS_TRIES * u32::from(self.is_denied || self.failures > 1 || failure.precedents > 1);
                let enough = if self.is_denied { STRIKES_IF_DENIED } else { STRIKES };
                if self.strikes < if failure.precedents > 1 { 1 } else { enough } {
                    return false;
                } else if self.is_denied || bytes <= least_bytes.max(proven_bytes) {
                    return true;
                }
                // To hang up is all that MQTT 3.1.1 can say of a message that is too large.
                (self.most_bytes, self.strikes) = ((bytes / 2).max(proven_bytes), STRIKES - 2);
            }
        }
        false
    }

    pub fn needs_witness(&self) -> bool {
        self.witness_tries > 0
    }

    /// There is another witness to try.
    pub fn await_witness(&mut self) {
        if self.witness_tries == 0 {
            self.witness_tries = WITNESS_TRIES;
        }
    }

    pub fn witness_failed(&mut self) {
        self.witness_tries = self.witness_tries.saturating_sub(1);
        if self.witness_tries == 0 && self.strikes > 0 {
            (self.strikes, self.least_wait) = (self.strikes - 1, (2 * self.least_wait).clamp(LEAST_WAIT, MINUTE));
        }
    }

    /// Returns how long the alert waits for its next try.
    pub fn witness_passed(&mut self, now: Micros) -> Micros {
        self.witness_tries = 0;
        let gap = self.vouched_at.replace(now).filter(|_| !self.is_denied).map(|before| now - before + LEAST_WAIT);
        gap.unwrap_or(0).clamp(self.least_wait, MINUTE)
    }
}
