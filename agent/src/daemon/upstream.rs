//! The link to the upstream broker: the outbox goes out in order, and leaves only when acknowledged.
//!
//! Each connection is a clean session, and begins again at the first alert not acknowledged.

use std::collections::VecDeque;
use std::rc::Rc;

use edgecep_core::{Micros, SECOND};

use crate::alert::AGENT;
use crate::durable::DurablePipeline;
use crate::durable::format::OutboxEntry;
use crate::mqtt::{self, Connection, Incoming, Link, Verdict};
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
    open: Option<(u16, Rc<OutboxEntry>)>,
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
    report_at: Micros,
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
            report_at: 0,
            delivered: 0,
        }
    }

    /// Whether all that was sent has been acknowledged, and there is no more that could be.
    pub fn is_idle(&self, durable: &DurablePipeline) -> bool {
        self.link.peek().is_none()
            || (self.status_packet.is_none()
                && durable.store.outbox.first_waiting() == durable.store.outbox.next_number())
    }

    /// Whether alerts wait for room in flight, which acknowledgements make.
    pub fn is_behind(&self, durable: &DurablePipeline) -> bool {
        self.link.peek().is_some()
            && self.next < durable.store.outbox.next_number()
            && !self.in_flight.is_empty()
            && self.paced_until <= durable.now()
    }

    /// Runs `work` on the connection, if there is one, and drops that if it fails.
    fn on_connection(
        &mut self,
        durable: &mut DurablePipeline,
        work: impl FnOnce(&mut Upstream, &mut Connection, &mut DurablePipeline) -> Result<(), String>,
    ) {
        let Some(mut connection) = self.link.borrow() else { return };
        let result = work(self, &mut connection, durable);
        self.link.give_back(connection);
        let Err(reason) = result else { return };
        let hung_up = reason == mqtt::CLOSED || reason.starts_with(mqtt::ENDED);
        if let Some((_, first)) = self.in_flight.pop_front().and_then(|sent| sent.open).filter(|_| hung_up) {
            let times = self.suspect.filter(|&(number, _)| number == first.number).map_or(0, |(_, times)| times + 1);
            self.suspect = Some((first.number, times));
            if times >= HANG_UPS {
                set_aside(durable, &first, "the broker hangs up whenever it is sent");
                durable.store.outbox.acknowledge(first.number + 1);
            }
        }
        self.link.fail(durable.now(), reason);
    }

    /// Takes in acknowledgements, if the socket `is_ready`.
    pub fn receive(&mut self, durable: &mut DurablePipeline, is_ready: bool) {
        let now = durable.now();
        if self.link.revive(now) {
            self.in_flight.clear();
            (self.next, self.has_answered_ping, self.status_packet, self.heartbeat_at) = (0, false, None, now);
        }
        self.on_connection(durable, |upstream, connection, durable| {
            if is_ready || connection.has_more {
                connection.fill(now)?;
            }
            while let Some(packet) = connection.next_packet(now)? {
                match packet {
                    Incoming::PubAck(packet_id, verdict) => upstream.settle(durable, packet_id, verdict)?,
                    Incoming::Pong => upstream.has_answered_ping = true,
                    _ => {}
                }
            }
            Ok(())
        });
    }

    fn settle(&mut self, durable: &mut DurablePipeline, packet_id: u16, verdict: Verdict) -> Result<(), String> {
        if self.status_packet.take_if(|status| *status == packet_id).is_some() && verdict != Verdict::Accepted {
            durable.state.pipeline.notices().note(("status-refused", 0), || {
                "upstream refuses the status message: allow `status_topic`, or set it to false".into()
            });
        }
        let Some((_, entry)) =
            self.in_flight.iter_mut().find_map(|sent| sent.open.take_if(|(sent, _)| *sent == packet_id))
        else {
            return Ok(());
        };
        match verdict {
            Verdict::Accepted => self.delivered += 1,
            Verdict::Refused(reason) => set_aside(durable, &entry, reason),
            Verdict::TryLater(reason) => return Err(format!("the broker cannot take an alert now: {reason}")),
        }
        self.progress_at = durable.now();
        self.release_settled(durable);
        if durable.store.outbox.lost() > 0 && self.report_at <= durable.now() {
            self.report_at = durable.now() + MINUTE;
            durable.report_losses();
        }
        Ok(())
    }

    fn release_settled(&mut self, durable: &mut DurablePipeline) {
        while let Some(sent) = self.in_flight.pop_front_if(|sent| sent.open.is_none()) {
            durable.store.outbox.acknowledge(sent.number + 1);
        }
    }

    /// Publishes the retained status message, unless the last is still on its way.
    pub fn send_status(&mut self, durable: &mut DurablePipeline, payload: &str) {
        let settings = &durable.book().config.upstream;
        self.heartbeat_at = durable.now() + settings.heartbeat;
        let Some(topic) = settings.status_topic.clone().filter(|_| self.status_packet.is_none()) else { return };
        self.on_connection(durable, |upstream, connection, _| {
            upstream.status_packet = Some(connection.publish(&topic, payload.as_bytes(), true)?);
            Ok(())
        });
    }

    /// Sends what the outbox has. Call it only after the pipeline has committed.
    pub fn send(&mut self, durable: &mut DurablePipeline) {
        self.on_connection(durable, |upstream, connection, durable| {
            let now = durable.now();
            if !upstream.in_flight.is_empty() && now - upstream.progress_at >= 2 * connection.patience() {
                return Err("the broker acknowledges no alert".into());
            }
            while upstream.may_send(connection, durable) && upstream.paced_until <= now {
                upstream.send_next(connection, durable)?;
            }
            if upstream.is_probing(durable) && !upstream.has_answered_ping {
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

    fn is_probing(&self, durable: &DurablePipeline) -> bool {
        self.suspect.is_some_and(|(number, _)| number >= durable.store.outbox.first_waiting())
    }

    fn may_send(&self, connection: &Connection, durable: &DurablePipeline) -> bool {
        // One place is kept for the status message.
        let window = MAX_IN_FLIGHT.min(usize::from(connection.terms.receive_maximum).saturating_sub(1)).max(1);
        let has_room = if self.is_probing(durable) {
            self.has_answered_ping && self.in_flight.is_empty()
        } else {
            self.in_flight.len() < window
        };
        has_room
            && connection.unsent_bytes() < MAX_UNSENT_BYTES
            && self.next.max(durable.store.outbox.first_waiting()) < durable.store.outbox.next_number()
    }

    fn send_next(&mut self, connection: &mut Connection, durable: &mut DurablePipeline) -> Result<(), String> {
        let (now, entry) = (durable.now(), durable.store.outbox.entry_from(self.next));
        self.next = entry.as_ref().map_or(durable.store.outbox.next_number(), |entry| entry.number + 1);
        let open = match entry {
            Some(entry)
                if entry.topic.len() + entry.payload.len() + PACKET_OVERHEAD > connection.terms.max_packet_bytes =>
            {
                set_aside(
                    durable,
                    &entry,
                    &format!(
                        "it is larger than the broker's limit of {}",
                        Size(connection.terms.max_packet_bytes as u64)
                    ),
                );
                None
            }
            Some(entry) => {
                self.progress_at = if self.in_flight.is_empty() { now } else { self.progress_at };
                // A little catching up makes good the time that a wake-up comes late.
                let rate = durable.book().config.upstream.max_rate;
                self.paced_until =
                    rate.map_or(0, |rate| self.paced_until.max(now - SECOND / 200) + SECOND / Micros::from(rate) + 1);
                Some((connection.publish(&entry.topic, entry.payload.as_bytes(), false)?, entry))
            }
            None => None,
        };
        self.in_flight.push_back(Sent { number: self.next - 1, open });
        self.release_settled(durable);
        Ok(())
    }

    /// When there is next something to do, if nothing comes.
    pub fn next_due(&self, durable: &DurablePipeline) -> Option<Micros> {
        let Some(connection) = self.link.peek() else { return self.link.next_try() };
        let check = connection.next_check(self.quiet());
        let sending = self.may_send(connection, durable).then_some(self.paced_until);
        [Some(check), Some(self.heartbeat_at), sending, connection.has_more.then_some(0)].into_iter().flatten().min()
    }
}

fn set_aside(durable: &mut DurablePipeline, entry: &OutboxEntry, reason: &str) {
    // Telling of a refused notice would only make another.
    if entry.payload.contains(&format!(r#""rule":"{AGENT}","kind":"notice""#)) {
        return;
    }
    let kept = durable.store.set_aside(durable.now(), entry).map_or_else(
        |error| format!("and could not be kept ({error})"),
        |file| format!("and is kept in {file} in the state directory"),
    );
    durable.state.pipeline.notices().note(("alert-refused", 0), || {
        format!("an alert on `{}` was refused by upstream ({reason}), {kept}", excerpt(&entry.topic))
    });
}
