//! Notices another client with the agent's id. The broker drops each for the other, and few brokers say why.

use edgecep_core::{Micros, SECOND};

use super::error::{LinkError, Reason};
use crate::alert::Notice;
use crate::units::MINUTE;

/// Another agent comes back sooner than this.
const SHORT_LIFE: Micros = 30 * SECOND;
/// So many short connections in a row, to a broker that takes each new one at once, are no accident.
const TELLING: u32 = 3;
const REPEAT_AFTER: Micros = 10 * MINUTE;

#[derive(Default)]
pub struct Takeovers {
    in_a_row: u32,
    quiet_until: Micros,
}

impl Takeovers {
    pub fn unreachable(&mut self) {
        self.in_a_row = 0;
    }

    /// A connection has ended after so long, with no message of its own that could be to blame.
    pub fn ended(&mut self, error: &LinkError, life: Micros) {
        self.in_a_row = match error {
            LinkError::Ended(Reason::TAKEN_OVER) => TELLING,
            LinkError::Closed if life < SHORT_LIFE => self.in_a_row + 1,
            _ => 0,
        };
    }

    /// Ask it once the connection is back.
    pub fn are_likely(&self) -> bool {
        self.in_a_row >= TELLING
    }

    /// `section` is that of the configuration.
    pub fn notice(&mut self, now: Micros, section: &str, effect: &str) -> Option<Notice> {
        if !self.are_likely() || now < self.quiet_until {
            return None;
        }
        self.quiet_until = now + REPEAT_AFTER;
        let message = format!(
            "the {section} broker keeps dropping the connection, as it does when another client has the same client id. \
             {effect}; give each agent a `client_id` of its own under [{section}]"
        );
        Some(Notice::new("client-id-shared", message).severity("critical"))
    }
}
