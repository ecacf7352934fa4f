//! The link to the upstream broker: the outbox goes out in order, and leaves only when acknowledged.
//!
//! Each connection is a clean session, and begins again at the first alert not acknowledged.

use std::collections::VecDeque;
use std::rc::Rc;

use edgecep_core::{Micros, SECOND};

use crate::alert::AGENT;
use crate::mqtt::{self, Connection, Incoming, Link, Verdict};
use crate::station::Station;
use crate::store::Letter;
use crate::units::{HOUR, MINUTE, Size, excerpt};

const MAX_IN_FLIGHT: usize = 256;
const MAX_UNSENT_BYTES: usize = 64 << 10;
/// A packet's own bytes, beside its topic and payload.
const PACKET_OVERHEAD: usize = 16;
/// MQTT 3.1.1 has no way to refuse a message but to hang up. An alert is taken to be refused when a
/// broker that has just answered a ping does so this many times in a row, with that alert alone in flight.
const HANG_UPS: u32 = 5;

struct Sent {
    number: u64,
    /// Its packet id and content, until the broker has accepted or refused it.
    open: Option<(u16, Rc<Letter>)>,
}

pub struct Upstream {
    pub link: Link,
    in_flight: VecDeque<Sent>,
    /// The number of the next alert to send.
    next: u64,
    /// When an alert was last acknowledged, or sent with none in flight.
    progress_at: Micros,
    /// With `max_rate`, no alert goes out before this.
    paced_until: Micros,
    /// The alert that was first in flight when the broker hung up, and how often that has happened.
    suspect: Option<(u64, u32)>,
    has_answered_ping: bool,
    status_packet: Option<u16>,
    pub heartbeat_at: Micros,
    confess_at: Micros,
    pub delivered: u64,
}

impl Upstream {
    pub fn new(link: Link) -> Upstream {
        Upstream {
            link,
            in_flight: VecDeque::new(),
            next: 0,
            progress_at: 0,
            paced_until: 0,
            suspect: None,
            has_answered_ping: false,
            status_packet: None,
            heartbeat_at: 0,
            confess_at: 0,
            delivered: 0,
        }
    }

    /// Whether all that was sent has been acknowledged, and there is no more that could be.
    pub fn is_idle(&self, station: &Station) -> bool {
        self.link.peek().is_none()
            || (self.status_packet.is_none()
                && station.store.outbox.first_waiting() == station.store.outbox.next_number())
    }

    /// Whether alerts wait for room in flight, which acknowledgements make.
    pub fn is_behind(&self, station: &Station) -> bool {
        self.link.peek().is_some()
            && self.next < station.store.outbox.next_number()
            && !self.in_flight.is_empty()
            && self.paced_until <= station.now()
    }

    /// Runs `work` on the connection, if there is one, and drops that if it fails.
    fn on_connection(
        &mut self,
        station: &mut Station,
        work: impl FnOnce(&mut Upstream, &mut Connection, &mut Station) -> Result<(), String>,
    ) {
        let Some(mut connection) = self.link.borrow() else { return };
        let result = work(self, &mut connection, station);
        self.link.give_back(connection);
        let Err(reason) = result else { return };
        let hung_up = reason == mqtt::CLOSED || reason.starts_with(mqtt::ENDED);
        if let Some((_, first)) = self.in_flight.pop_front().and_then(|sent| sent.open).filter(|_| hung_up) {
            let times = self.suspect.filter(|&(number, _)| number == first.number).map_or(0, |(_, times)| times + 1);
            self.suspect = Some((first.number, times));
            if times >= HANG_UPS {
                set_aside(station, &first, "the broker hangs up whenever it is sent");
                station.store.outbox.acknowledge(first.number + 1);
            }
        }
        self.link.fail(station.now(), reason);
    }

    /// Takes in acknowledgements, if the socket `is_ready`.
    pub fn receive(&mut self, station: &mut Station, is_ready: bool) {
        let now = station.now();
        if self.link.revive(now) {
            self.in_flight.clear();
            (self.next, self.has_answered_ping, self.status_packet, self.heartbeat_at) = (0, false, None, now);
        }
        self.on_connection(station, |upstream, connection, station| {
            if is_ready || connection.has_more {
                connection.fill(now)?;
            }
            while let Some(packet) = connection.next_packet(now)? {
                match packet {
                    Incoming::PubAck(packet_id, verdict) => upstream.settle(station, packet_id, verdict)?,
                    Incoming::Pong => upstream.has_answered_ping = true,
                    _ => {}
                }
            }
            Ok(())
        });
    }

    fn settle(&mut self, station: &mut Station, packet_id: u16, verdict: Verdict) -> Result<(), String> {
        if self.status_packet.take_if(|status| *status == packet_id).is_some() && verdict != Verdict::Accepted {
            station.state.pipeline.notices().note(("status-refused", 0), || {
                "upstream refuses the status message: allow `status_topic`, or set it to false".into()
            });
        }
        let Some((_, letter)) =
            self.in_flight.iter_mut().find_map(|sent| sent.open.take_if(|(sent, _)| *sent == packet_id))
        else {
            return Ok(());
        };
        match verdict {
            Verdict::Accepted => self.delivered += 1,
            Verdict::Refused(reason) => set_aside(station, &letter, reason),
            Verdict::TryLater(reason) => return Err(format!("the broker cannot take an alert now: {reason}")),
        }
        self.progress_at = station.now();
        self.release_settled(station);
        if station.store.outbox.lost() > 0 && self.confess_at <= station.now() {
            self.confess_at = station.now() + MINUTE;
            station.confess_losses();
        }
        Ok(())
    }

    fn release_settled(&mut self, station: &mut Station) {
        while let Some(sent) = self.in_flight.pop_front_if(|sent| sent.open.is_none()) {
            station.store.outbox.acknowledge(sent.number + 1);
        }
    }

    /// Publishes the retained status message, unless the last is still on its way.
    pub fn send_status(&mut self, station: &mut Station, payload: &str) {
        let settings = &station.book().config.upstream;
        self.heartbeat_at = station.now() + settings.heartbeat;
        let Some(topic) = settings.status_topic.clone().filter(|_| self.status_packet.is_none()) else { return };
        self.on_connection(station, |upstream, connection, _| {
            upstream.status_packet = Some(connection.publish(&topic, payload.as_bytes(), true)?);
            Ok(())
        });
    }

    /// Sends what the outbox has. Call it only after the station has committed.
    pub fn send(&mut self, station: &mut Station) {
        self.on_connection(station, |upstream, connection, station| {
            let now = station.now();
            if !upstream.in_flight.is_empty() && now - upstream.progress_at >= 2 * connection.patience() {
                return Err("the broker acknowledges no alert".into());
            }
            while upstream.may_send(connection, station) && upstream.paced_until <= now {
                upstream.send_next(connection, station)?;
            }
            if upstream.is_probing(station) && !upstream.has_answered_ping {
                connection.ping(now)?;
            }
            connection.keep_alive(now, upstream.quiet())?;
            connection.flush(now)
        });
    }

    /// How long the broker may say nothing before it is pinged.
    fn quiet(&self) -> Micros {
        if self.in_flight.is_empty() { HOUR } else { SECOND }
    }

    fn is_probing(&self, station: &Station) -> bool {
        self.suspect.is_some_and(|(number, _)| number >= station.store.outbox.first_waiting())
    }

    fn may_send(&self, connection: &Connection, station: &Station) -> bool {
        // One place is kept for the status message.
        let window = MAX_IN_FLIGHT.min(usize::from(connection.terms.receive_maximum).saturating_sub(1)).max(1);
        let has_room = if self.is_probing(station) {
            self.has_answered_ping && self.in_flight.is_empty()
        } else {
            self.in_flight.len() < window
        };
        has_room
            && connection.unsent_bytes() < MAX_UNSENT_BYTES
            && self.next.max(station.store.outbox.first_waiting()) < station.store.outbox.next_number()
    }

    fn send_next(&mut self, connection: &mut Connection, station: &mut Station) -> Result<(), String> {
        let (now, letter) = (station.now(), station.store.outbox.letter_from(self.next));
        self.next = letter.as_ref().map_or(station.store.outbox.next_number(), |letter| letter.number + 1);
        let open = match letter {
            Some(letter)
                if letter.topic.len() + letter.payload.len() + PACKET_OVERHEAD > connection.terms.max_packet_bytes =>
            {
                set_aside(
                    station,
                    &letter,
                    &format!(
                        "it is larger than the broker's limit of {}",
                        Size(connection.terms.max_packet_bytes as u64)
                    ),
                );
                None
            }
            Some(letter) => {
                self.progress_at = if self.in_flight.is_empty() { now } else { self.progress_at };
                // A little catching up makes good the time that a wake-up comes late.
                let rate = station.book().config.upstream.max_rate;
                self.paced_until =
                    rate.map_or(0, |rate| self.paced_until.max(now - SECOND / 200) + SECOND / Micros::from(rate) + 1);
                Some((connection.publish(&letter.topic, letter.payload.as_bytes(), false)?, letter))
            }
            None => None,
        };
        self.in_flight.push_back(Sent { number: self.next - 1, open });
        self.release_settled(station);
        Ok(())
    }

    /// When there is next something to do, if nothing comes.
    pub fn next_due(&self, station: &Station) -> Option<Micros> {
        let Some(connection) = self.link.peek() else { return self.link.next_try() };
        let check = connection.next_check(self.quiet());
        let sending = self.may_send(connection, station).then_some(self.paced_until);
        [Some(check), Some(self.heartbeat_at), sending, connection.has_more.then_some(0)].into_iter().flatten().min()
    }
}

fn set_aside(station: &mut Station, letter: &Letter, reason: &str) {
    // Telling of a refused notice would only make another.
    if letter.payload.contains(&format!(r#""rule":"{AGENT}","kind":"notice""#)) {
        return;
    }
    let kept = station.store.set_aside(station.now(), letter).map_or_else(
        |error| format!("and could not be kept ({error})"),
        |file| format!("and is kept in {file} in the state directory"),
    );
    station.state.pipeline.notices().note(("alert-refused", 0), || {
        format!("an alert on `{}` was refused by upstream ({reason}), {kept}", excerpt(&letter.topic))
    });
}
