//! A gateway in virtual time: the real station, between a source broker and an upstream that are models.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use crate::Json;
use edgecep::compile::Rulebook;
use edgecep::decode::Message;
use edgecep::pipeline::Entry;
use edgecep::station::{Clocks, Delivery, Post, Station};
use edgecep::store::Chore;
use edgecep_core::{Micros, SECOND, Timestamp};

use super::disk::SimulatedDisk;

/// How long the card takes over a chore.
const CARD_DELAY: Micros = 20_000;
/// A year after the sensors' stamps begin, so that no step of the wall clock puts those in the future.
const WALL_START: Micros = (crate::START_MS / 1000 + 365 * 86_400) * SECOND;

struct Queued {
    topic: String,
    payload: Vec<u8>,
    packet_id: u16,
    was_sent: bool,
}

pub struct World {
    pub book: Arc<Rulebook>,
    pub disk: SimulatedDisk,
    pub station: Option<Station>,
    pub journal_bytes: u64,
    pub time: Micros,
    pub wall_offset: Micros,
    pub booted_at: Micros,
    chore: Option<(Chore, Micros)>,
    /// Messages that the source has had no acknowledgement for.
    queue: VecDeque<Queued>,
    /// How many of those this connection has been sent.
    in_flight: usize,
    last_packet_id: u16,
    /// As if the agent had left out its check for repeats.
    pub hides_repeats: bool,
    pub upstream_is_up: bool,
    /// The ids of alerts that the agent has posted since it last wrote them out, and of those before, with when.
    posting: Rc<RefCell<Vec<String>>>,
    pub posted: Vec<(Micros, String)>,
    /// All that upstream has received.
    pub received: Vec<Json>,
    next_to_send: u64,
}

impl World {
    pub fn new(book: Arc<Rulebook>) -> World {
        World {
            book,
            disk: SimulatedDisk::default(),
            station: None,
            journal_bytes: 1500,
            time: 0,
            wall_offset: WALL_START,
            booted_at: 0,
            chore: None,
            queue: VecDeque::new(),
            in_flight: 0,
            last_packet_id: 65_500,
            hides_repeats: false,
            upstream_is_up: true,
            posting: Rc::default(),
            posted: Vec::new(),
            received: Vec::new(),
            next_to_send: 0,
        }
    }

    fn clocks(&self) -> Clocks {
        Clocks { uptime: self.time - self.booted_at, wall: Timestamp(self.time + self.wall_offset), wall_is_set: true }
    }

    pub fn is_dead(&self) -> bool {
        self.disk.platter().is_dead()
    }

    /// Starts the agent, which has yet to hear from its source.
    pub fn start(&mut self) {
        let posting = self.posting.clone();
        let post = Post::new(Box::new(move |alert| {
            posting
                .borrow_mut()
                .extend((!alert.is_notice()).then(|| String::from_utf8_lossy(&alert.json[7..23]).into()))
        }));
        let boot = format!("boot at {}", self.booted_at);
        self.station = Some(
            Station::open(
                Arc::new(self.disk.clone()),
                self.book.clone(),
                (&boot, self.clocks()),
                post,
                self.journal_bytes,
            )
            .unwrap(),
        );
        (self.in_flight, self.next_to_send) = (0, 0);
    }

    pub fn kill(&mut self) {
        (self.station, self.chore, self.disk.platter().life) = (None, None, None);
        self.posting.borrow_mut().clear();
    }

    pub fn publish(&mut self, topic: &str, payload: impl Into<Vec<u8>>) {
        self.last_packet_id = self.last_packet_id.checked_add(1).unwrap_or(1);
        self.queue.push_back(Queued {
            topic: topic.into(),
            payload: payload.into(),
            packet_id: self.last_packet_id,
            was_sent: false,
        });
    }

    /// One turn of the agent. Acknowledgements in both directions arrive only if `acks_arrive`, and else with later ones.
    pub fn turn(&mut self, acks_arrive: bool) {
        let clocks = self.clocks();
        let Some(station) = &mut self.station else { return };
        station.set_time(clocks);
        if let Some((chore, _)) = self.chore.take_if(|(_, done_at)| *done_at <= self.time) {
            station.chore_done(chore.run());
        }
        for queued in self.queue.iter_mut().skip(std::mem::replace(&mut self.in_flight, usize::MAX)) {
            let delivery = Delivery {
                packet_id: queued.packet_id,
                is_repeat: std::mem::replace(&mut queued.was_sent, true) && !self.hides_repeats,
            };
            station
                .receive(Message { topic: &queued.topic, payload: &queued.payload, retained: false }, Some(delivery));
        }
        self.in_flight = self.queue.len();
        if !station.state.pipeline.engine().is_listening() {
            station.enter(Entry::SourceRestored);
        } else if station.next_deadline().is_some_and(|due| due <= station.now()) {
            station.enter(Entry::Advance);
        }
        station.commit();
        if self.disk.platter().is_dead() {
            return;
        }
        self.posted.extend(self.posting.take().into_iter().map(|id| (self.time, id)));
        self.chore = self.chore.take().or_else(|| Some((station.chore()?, self.time + CARD_DELAY)));
        while let Some(letter) =
            self.upstream_is_up.then(|| station.store.outbox.letter_from(self.next_to_send)).flatten()
        {
            self.received.push(serde_json::from_str(&letter.payload).unwrap());
            self.next_to_send = letter.number + 1;
        }
        if acks_arrive {
            self.queue.drain(..std::mem::take(&mut self.in_flight));
            station.store.outbox.acknowledge(self.next_to_send);
            station.commit();
        }
    }

    /// Lets time pass, with a turn whenever the agent would wake. It stops early if the agent dies.
    pub fn run_until(&mut self, end: Micros, mut acks_arrive: impl FnMut() -> bool) {
        loop {
            self.turn(acks_arrive());
            let wakes = self.station.as_mut().and_then(|station| {
                Some([station.next_deadline(), station.next_duty()].into_iter().flatten().min()? - station.now())
            });
            let next = [wakes.map(|after| self.time + after.max(1)), self.chore.as_ref().map(|chore| chore.1)]
                .into_iter()
                .flatten()
                .min();
            match next.filter(|&next| next < end) {
                _ if self.is_dead() => return,
                Some(next) => self.time = next,
                None => return self.time = end,
            }
        }
    }

    pub fn run_for(&mut self, length: Micros) {
        self.run_until(self.time + length, || true);
    }

    /// Each alert that upstream has, once and without notices. A repeat must be the same alert.
    pub fn alerts(&self) -> Result<Vec<Json>, String> {
        let mut alerts: Vec<Json> = Vec::new();
        for mut alert in self.received.iter().filter(|alert| alert["kind"] != "notice").cloned() {
            alert.as_object_mut().unwrap().remove("degraded");
            match alerts.iter().find(|known| known["id"] == alert["id"]) {
                Some(known) if *known != alert => return Err(format!("one id for {known} and {alert}")),
                Some(_) => {}
                None => alerts.push(alert),
            }
        }
        Ok(alerts)
    }

    pub fn notices(&self, code: &str) -> Vec<&Json> {
        self.received.iter().filter(|notice| notice["kind"] == "notice" && notice["key"] == code).collect()
    }
}
