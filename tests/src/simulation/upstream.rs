//! The upstream broker and the line to it, with the ways in which real ones say no.

use std::collections::VecDeque;
use std::ops::Range;

use edgecep::mqtt::delivery::Publication;
use edgecep::mqtt::{LinkError, Reason, Terms};
use edgecep_core::{Micros, SECOND};

use crate::Json;

const RECONNECT_DELAY: Micros = SECOND / 2;

pub type Answer = Result<(u16, Result<(), Reason>), LinkError>;

#[derive(Clone, Debug, Default)]
pub struct Manners {
    /// It gives a reason code, as MQTT 5 does. Otherwise it hangs up.
    pub explains: bool,
    /// It hangs up even after a reason code.
    pub is_curt: bool,
    pub max_payload_bytes: Option<usize>,
    /// Parts of the topics that it denies.
    pub denied: &'static [&'static str],
    /// The least time between two messages that it takes.
    pub throttle: Micros,
    pub over_quota: Range<Micros>,
    pub bytes_per_second: Option<Micros>,
    /// The connection breaks at every so many messages, whatever they are.
    pub breaks_every: Option<u32>,
}

#[derive(Default)]
pub struct Upstream {
    pub is_down: bool,
    pub manners: Manners,
    pub is_connected: bool,
    next_connection: Micros,
    /// With when each arrives.
    on_the_line: VecDeque<(Micros, Publication)>,
    answers: VecDeque<Answer>,
    next_taken: Micros,
    heard: u32,
}

impl Upstream {
    pub fn connect(&mut self, now: Micros) -> Option<Terms> {
        let connects = !self.is_connected && !self.is_down && self.next_connection <= now;
        self.is_connected |= connects;
        connects.then_some(Terms::UNSTATED)
    }

    pub fn disconnect(&mut self, next_connection: Micros) {
        (self.is_connected, self.next_connection) = (false, next_connection);
        self.on_the_line.clear();
        self.answers.clear();
    }

    pub fn send(&mut self, now: Micros, message: Publication) {
        let begins = self.on_the_line.back().map_or(now, |&(arrives, _)| arrives.max(now));
        let takes = self.manners.bytes_per_second.map_or(0, |rate| message.payload().len() as Micros * SECOND / rate);
        self.on_the_line.push_back((begins + takes, message));
    }

    fn judge(&mut self, now: Micros, message: &Publication) -> Result<(), Reason> {
        let Manners { max_payload_bytes, denied, throttle, over_quota, .. } = &self.manners;
        if over_quota.contains(&now) {
            Err(Reason(0x97))
        } else if max_payload_bytes.is_some_and(|most| message.payload().len() > most) {
            Err(Reason::TOO_LARGE)
        } else if denied.iter().any(|part| message.topic().contains(part)) {
            Err(Reason(0x87))
        } else if now < self.next_taken {
            Err(Reason(0x96))
        } else {
            self.next_taken = now + throttle;
            Ok(())
        }
    }

    /// Takes what has arrived, and adds what it accepts to `received`.
    pub fn listen(&mut self, now: Micros, received: &mut Vec<Json>) {
        while !self.is_down && self.answers.back().is_none_or(Result::is_ok) {
            let Some((_, message)) = self.on_the_line.pop_front_if(|(arrives, _)| *arrives <= now) else { return };
            self.heard += 1;
            let breaks = self.manners.breaks_every.is_some_and(|every| self.heard.is_multiple_of(every));
            let verdict = (!breaks).then(|| self.judge(now, &message));
            if verdict == Some(Ok(())) && message.topic() != "status" {
                received.push(serde_json::from_slice(message.payload()).unwrap());
            }
            let verdict = verdict.filter(|verdict| verdict.is_ok() || self.manners.explains);
            self.answers.push_back(message.packet_id.zip(verdict).ok_or(LinkError::Closed));
            if self.manners.is_curt && verdict.is_some_and(|verdict| verdict.is_err()) {
                self.answers.push_back(Err(LinkError::Closed));
            }
        }
    }

    /// The next answer that reaches the agent. After an error, the connection is gone.
    pub fn answer(&mut self, now: Micros, is_stalled: bool) -> Option<Answer> {
        let answer = match self.answers.pop_front() {
            _ if !self.is_connected => return None,
            _ if self.is_down => Err(LinkError::Closed),
            None if is_stalled => Err(LinkError::Stalled),
            answer => answer?,
        };
        if answer.is_err() {
            self.disconnect(now + RECONNECT_DELAY);
        }
        Some(answer)
    }

    /// When the agent should look again, on a network that takes `delay`.
    pub fn next_event(&self, now: Micros, delay: Micros) -> Option<Micros> {
        match self.is_connected {
            false => (!self.is_down).then_some(self.next_connection.max(now)),
            true if !self.answers.is_empty() => Some(now + delay),
            true => self.on_the_line.front().map(|&(arrives, _)| arrives.clamp(now + 1, now + SECOND)),
        }
    }
}
