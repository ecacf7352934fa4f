//! The status message, which must never stand in the way of an alert.
//!
//! A broker may hang up on it for its size, for being retained, or for no fault of its own. So the lesser
//! forms are tried in turn, and later the full one again, each time after a longer wait.

use std::rc::Rc;

use edgecep_core::{Micros, SECOND};

use crate::durable::format::OutboxEntry;
use crate::units::{HOUR, MINUTE};

const LONGEST_PAUSE: Micros = 10 * MINUTE;
/// By then each form has failed twice.
const TELLING_FAILURES: u32 = 7;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Full,
    Least,
    Unretained,
}

#[derive(Default)]
pub struct StatusMessage {
    /// The newest, until the broker has it.
    pub pending: Option<Rc<OutboxEntry>>,
    pub not_before: Micros,
    form: Form,
    failures: u32,
    full_again_at: Option<Micros>,
}

impl StatusMessage {
    pub fn form(&mut self, now: Micros) -> Form {
        if self.full_again_at.take_if(|at| *at <= now).is_some() {
            self.form = Form::Full;
        }
        self.form
    }

    pub fn settled(&mut self, sent: &Rc<OutboxEntry>) {
        self.pending.take_if(|pending| Rc::ptr_eq(pending, sent));
    }

    pub fn accepted(&mut self, now: Micros, sent: &Rc<OutboxEntry>) {
        self.settled(sent);
        match self.form {
            Form::Full => self.failures = 0,
            _ => _ = self.full_again_at.get_or_insert(now + (8 * self.pause()).min(HOUR)),
        }
    }

    fn pause(&self) -> Micros {
        ((SECOND / 8) << self.failures.min(16)).min(LONGEST_PAUSE)
    }

    /// Returns whether it is time to say so.
    pub fn failed(&mut self, now: Micros) -> bool {
        self.failures += 1;
        self.form = match self.form {
            Form::Full if self.failures > 1 => Form::Least,
            Form::Least => Form::Unretained,
            _ => Form::Full,
        };
        (self.not_before, self.full_again_at) = (now + self.pause(), None);
        self.failures == TELLING_FAILURES
    }

    /// The broker takes nothing else either, so the failures so far say nothing of the status.
    pub fn excuse(&mut self) {
        *self = StatusMessage { pending: self.pending.take(), ..StatusMessage::default() };
    }
}
