//! A set of filters at a broker: asking for them, and knowing a message that comes once for each that it fits.

use std::collections::VecDeque;

use edgecep_core::{Micros, SECOND};

use super::codec::Outgoing;
use super::connection::Connection;
use super::error::LinkError;
use crate::config::topic::TopicPattern;
use crate::decode::Message;

/// AWS IoT Core takes no more in one packet.
const FILTERS_AT_ONCE: usize = 8;
/// Copies of one message come close together.
const COPY_DELAY: Micros = SECOND;
const MAX_AWAITED: usize = 64;
/// How many messages it takes to change the verdict on a broker.
const MAX_EVIDENCE: i32 = 8;

pub struct Subscription {
    pub filters: Vec<String>,
    patterns: Vec<TopicPattern>,
    /// The requests that have no answer yet, each with the index of its first filter.
    asked: Vec<(u16, usize)>,
    grants: Vec<Result<bool, String>>,
    /// Messages that fit several filters: a hash, when it came, and how many more copies may.
    awaited: VecDeque<(u64, Micros, usize)>,
    /// Some brokers send a copy for each filter, and some do not. Below 0, this one has been seen not to.
    evidence_of_copies: i32,
}

/// The broker's answer to all requests.
pub struct Granted {
    /// Says which filters it refused, if any.
    pub refusal: Option<String>,
    pub has_any: bool,
    pub has_qos_1: bool,
}

impl Subscription {
    pub fn new(filters: Vec<String>) -> Subscription {
        let patterns = filters.iter().filter_map(|filter| TopicPattern::parse(filter).ok()).collect();
        Subscription {
            filters,
            patterns,
            asked: Vec::new(),
            grants: Vec::new(),
            awaited: VecDeque::new(),
            evidence_of_copies: 0,
        }
    }

    pub fn ask(&mut self, connection: &mut Connection) -> Result<(), LinkError> {
        (self.asked, self.grants) = (Vec::new(), vec![Ok(true); self.filters.len()]);
        for (first, filters) in (0..).step_by(FILTERS_AT_ONCE).zip(self.filters.chunks(FILTERS_AT_ONCE)) {
            let packet_id = connection.next_packet_id();
            self.asked.push((packet_id, first));
            connection.send(Outgoing::Subscribe(packet_id, filters))?;
        }
        Ok(())
    }

    /// Returns something once the last request is answered.
    pub fn answered(&mut self, packet_id: u16, grants: Vec<Result<bool, String>>) -> Option<Granted> {
        let (_, first) = self.asked.remove(self.asked.iter().position(|&(asked, _)| asked == packet_id)?);
        self.grants[first..].iter_mut().zip(grants).for_each(|(place, grant)| *place = grant);
        let refused = self.filters.iter().zip(&self.grants);
        let refused: Vec<_> =
            refused.filter_map(|(filter, grant)| Some(format!("`{filter}` ({})", grant.as_ref().err()?))).collect();
        self.asked.is_empty().then(|| Granted {
            refusal: (!refused.is_empty())
                .then(|| format!("the broker refused the subscription to {}", refused.join(", "))),
            has_any: refused.len() < self.filters.len(),
            has_qos_1: self.grants.contains(&Ok(true)),
        })
    }

    /// Whether a message is only a further copy of one that has come.
    #[inline]
    pub fn is_copy(&mut self, message: Message<'_>, now: Micros) -> bool {
        if self.patterns.len() < 2 || message.retained {
            return false;
        }
        let fitting = self.patterns.iter().filter(|pattern| pattern.matches(message.topic, &mut Vec::new())).count();
        fitting > 1 && self.is_awaited(message.hash(), fitting, now)
    }

    fn is_awaited(&mut self, hash: u64, copies: usize, now: Micros) -> bool {
        while self.awaited.len() >= MAX_AWAITED
            || self.awaited.front().is_some_and(|&(_, came, _)| now - came > COPY_DELAY)
        {
            self.awaited.pop_front();
            self.evidence_of_copies = (self.evidence_of_copies - 1).max(-MAX_EVIDENCE);
        }
        let Some(index) = self.awaited.iter().position(|&(awaited, ..)| awaited == hash) else {
            self.awaited.push_back((hash, now, copies - 1));
            return false;
        };
        self.awaited[index].2 -= 1;
        self.awaited.retain(|&(.., left)| left > 0);
        let is_copy = self.evidence_of_copies >= 0;
        self.evidence_of_copies = (self.evidence_of_copies + 1).min(MAX_EVIDENCE);
        is_copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The payloads that count, of messages that come so many times each, two seconds apart.
    fn counted(topic: &str, arrivals: &[(&'static str, usize)]) -> String {
        let mut subscription = Subscription::new(vec!["z/#".into(), "+/state".into()]);
        let all = (0..)
            .zip(arrivals)
            .flat_map(|(turn, &(payload, times))| std::iter::repeat_n((2 * SECOND * turn, payload), times));
        let message = |payload: &'static str| Message { topic, payload: payload.as_bytes(), retained: false };
        all.filter(|&(now, payload)| !subscription.is_copy(message(payload), now)).map(|(_, payload)| payload).collect()
    }

    #[test]
    fn a_message_counts_once_whether_or_not_the_broker_copies_it() {
        assert_eq!(counted("z/state", &[("a", 2), ("a", 4), ("b", 2)]), "aaab");
        assert_eq!(counted("z/state", &[("a", 1), ("b", 1), ("c", 2)]), "abcc");
        assert_eq!(counted("z/other", &[("a", 2)]), "aa");
    }
}
