//! A model of the source broker, and of the wire between it and the agent.

use std::collections::{HashMap, VecDeque};

use edgecep_core::Micros;

/// How many messages it has in flight at once, as Mosquitto does under MQTT 3.1.1.
const WINDOW: usize = 20;

#[derive(Clone)]
pub struct Queued {
    pub topic: String,
    pub payload: Vec<u8>,
    /// None at QoS 0.
    pub packet_id: Option<u16>,
    pub is_repeat: bool,
}

pub enum Packet {
    Publish(Queued),
    Pong,
}

#[derive(Default)]
pub struct Broker {
    /// It takes no connection.
    pub is_unreachable: bool,
    /// The connection stays open, and nothing gets through.
    pub is_frozen: bool,
    pub has_session: bool,
    pub is_connected: bool,
    /// What publishers have sent while it was frozen.
    unread: Vec<Queued>,
    queue: VecDeque<Queued>,
    /// Sent, and not acknowledged.
    in_flight: VecDeque<Queued>,
    /// Acknowledged, and when.
    consumed: Vec<(Micros, Queued)>,
    to_agent: VecDeque<Packet>,
    /// What the agent has sent: so many acknowledgements, then perhaps a ping.
    acknowledgements: usize,
    has_ping: bool,
    last_packet_id: u16,
}

impl Broker {
    pub fn publish(&mut self, topic: &str, payload: Vec<u8>, qos: u8) {
        self.last_packet_id = self.last_packet_id.checked_sub(1).filter(|&id| id > 0).unwrap_or(u16::MAX);
        let packet_id = (qos > 0).then_some(self.last_packet_id);
        if self.is_connected || (qos > 0 && self.has_session) {
            self.read_publishers();
            self.unread.push(Queued { topic: topic.into(), payload, packet_id, is_repeat: false });
            self.read_publishers();
        }
    }

    /// It reads one message from each in turn. Here each topic has a publisher of its own.
    fn read_publishers(&mut self) {
        if !self.is_frozen {
            let mut turns = HashMap::new();
            self.unread.sort_by_cached_key(|message| {
                *turns.entry(message.topic.clone()).and_modify(|turn| *turn += 1).or_insert(0)
            });
            self.queue.extend(self.unread.drain(..));
            self.fill_window();
        }
    }

    fn fill_window(&mut self) {
        while self.is_connected
            && self.in_flight.len() < WINDOW
            && let Some(message) = self.queue.pop_front()
        {
            self.in_flight.extend(message.packet_id.map(|_| message.clone()));
            self.to_agent.push_back(Packet::Publish(message));
        }
    }

    /// Returns whether it had a session.
    pub fn connect(&mut self) -> bool {
        self.is_connected = true;
        self.fill_window();
        std::mem::replace(&mut self.has_session, true)
    }

    pub fn disconnect(&mut self) {
        (self.is_connected, self.acknowledgements, self.has_ping) = (false, 0, false);
        self.to_agent.clear();
        self.queue.retain(|message| message.packet_id.is_some());
        while let Some(message) = self.in_flight.pop_back() {
            self.queue.push_front(Queued { is_repeat: true, ..message });
        }
    }

    pub fn lose_session(&mut self) {
        self.disconnect();
        self.queue.clear();
        self.has_session = false;
    }

    /// Queues again what was acknowledged after `since`, as if those acknowledgements had never come.
    pub fn bring_back(&mut self, since: Micros) {
        for (_, message) in self.consumed.drain(..).rev().take_while(|(at, _)| *at > since) {
            self.queue.push_front(Queued { is_repeat: true, ..message });
        }
    }

    pub fn send(&mut self, acknowledgements: usize, ping: bool) {
        (self.acknowledgements, self.has_ping) = (self.acknowledgements + acknowledgements, self.has_ping || ping);
    }

    /// Takes in what the agent has sent.
    pub fn listen(&mut self, now: Micros) {
        if !self.is_frozen {
            self.consumed.extend(
                self.in_flight.drain(..std::mem::take(&mut self.acknowledgements)).map(|message| (now, message)),
            );
            self.read_publishers();
            self.to_agent.extend(std::mem::take(&mut self.has_ping).then_some(Packet::Pong));
        }
    }

    pub fn next_packet(&mut self) -> Option<Packet> {
        if self.is_frozen { None } else { self.to_agent.pop_front() }
    }

    pub fn has_packets(&self) -> bool {
        !self.is_frozen && !self.to_agent.is_empty()
    }

    pub fn has_unheard(&self) -> bool {
        !self.is_frozen && (self.acknowledgements > 0 || self.has_ping || !self.unread.is_empty())
    }
}
