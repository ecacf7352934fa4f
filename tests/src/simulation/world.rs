//! A gateway in virtual time: the real agent less its sockets, between a source broker and an upstream that are models.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use edgecep::compile::Rulebook;
use edgecep::decode::Message;
use edgecep::durable::store::SyncJob;
use edgecep::durable::{Clocks, DurablePipeline, Queue, Receipt, Router};
use edgecep::mqtt::catch_up::{CatchUp, Liveness, QUIET};
use edgecep::mqtt::delivery::Delivery;
use edgecep_core::{Micros, Timestamp};

use super::broker::{Broker, Packet};
use super::disk::SimulatedDisk;
use super::upstream::Upstream;
use crate::Json;

/// How long the card takes over a sync job.
const CARD_DELAY: Micros = 20_000;
/// How long packets take when the network is slow.
const NETWORK_DELAY: Micros = 30_000;
/// How long the agent waits for upstream to answer.
const PATIENCE: Micros = 30_000_000;

pub struct Agent {
    pub durable: DurablePipeline,
    catch_up: CatchUp,
    link: Option<Liveness>,
    job: Option<(SyncJob, Micros)>,
    delivery: Delivery,
    /// When it means to wake, by its own clock.
    due: Micros,
}

pub struct World {
    pub book: Arc<Rulebook>,
    pub disk: SimulatedDisk,
    pub source: Broker,
    pub upstream: Upstream,
    pub agent: Option<Agent>,
    /// The process has been stopped, and not killed.
    pub is_stopped: bool,
    pub journal_bytes: u64,
    packet_id: u16,
    pub time: Micros,
    pub wall_offset: Micros,
    pub wall_is_set: bool,
    pub booted_at: Micros,
    /// As if the agent had left out its check for repeats.
    pub hides_repeats: bool,
    /// As if it took the source for complete as soon as it was connected.
    pub skips_catching_up: bool,
    /// The ids of alerts that the agent has made since it last wrote them out, and of those before, with when.
    unwritten: Rc<RefCell<Vec<String>>>,
    pub written: Vec<(Micros, String)>,
    /// All that upstream has received.
    pub received: Vec<Json>,
}

impl World {
    /// At its time 0, the gateway's clock shows [`START_MS`](crate::START_MS).
    pub fn new(book: Arc<Rulebook>) -> World {
        let mut source = Broker::default();
        source.has_session = true;
        World {
            book,
            disk: SimulatedDisk::default(),
            source,
            upstream: Upstream::default(),
            agent: None,
            is_stopped: false,
            journal_bytes: 1500,
            packet_id: 0,
            time: 0,
            wall_offset: crate::START_MS * 1000,
            wall_is_set: true,
            booted_at: 0,
            hides_repeats: false,
            skips_catching_up: false,
            unwritten: Rc::default(),
            written: Vec::new(),
            received: Vec::new(),
        }
    }

    fn clocks(&self) -> Clocks {
        Clocks {
            uptime: self.time - self.booted_at,
            wall: Timestamp(self.time + self.wall_offset),
            wall_is_set: self.wall_is_set,
        }
    }

    pub fn is_dead(&self) -> bool {
        self.disk.platter().is_dead()
    }

    /// The running agent's.
    pub fn durable(&mut self) -> &mut DurablePipeline {
        &mut self.agent.as_mut().expect("the agent is running").durable
    }

    /// Starts the agent, which has yet to hear from its source.
    pub fn try_start(&mut self) -> Result<(), String> {
        let unwritten = self.unwritten.clone();
        let router = Router::new(Box::new(move |alert| {
            unwritten
                .borrow_mut()
                .extend((!alert.is_notice()).then(|| String::from_utf8_lossy(&alert.json[7..23]).into()))
        }));
        let (disk, boot) = (Arc::new(self.disk.clone()), format!("boot at {}", self.booted_at));
        let durable =
            DurablePipeline::open(disk, self.book.clone(), (&boot, self.clocks()), router, self.journal_bytes);
        let durable = durable.map_err(|error| format!("{error:#}"))?;
        let (catch_up, due) = (CatchUp::new(&durable), Micros::MAX);
        self.agent =
            Some(Agent { durable, catch_up, link: None, job: None, delivery: Delivery::new(Queue::Upstream), due });
        Ok(())
    }

    pub fn start(&mut self) {
        self.try_start().unwrap();
    }

    pub fn kill(&mut self) {
        (self.agent, self.is_stopped, self.disk.platter().life) = (None, false, None);
        self.source.disconnect();
        self.upstream.disconnect(0);
        self.unwritten.borrow_mut().clear();
    }

    pub fn publish(&mut self, topic: &str, payload: impl Into<Vec<u8>>) {
        self.source.publish(topic, payload.into(), 1);
    }

    /// One turn of the agent, as the daemon takes it. What it sends arrives at once only if the network `is_quick`.
    pub fn turn(&mut self, is_quick: bool) {
        let clocks = self.clocks();
        let Some(agent) = self.agent.as_mut().filter(|_| !self.is_stopped) else { return };
        let before = agent.durable.now();
        agent.durable.set_time(clocks);
        agent.catch_up.woke(&mut agent.durable, before, agent.due);
        if let Some((job, _)) = agent.job.take_if(|(_, done_at)| *done_at <= self.time) {
            agent.durable.sync_done(job.run());
        }
        self.source.listen(self.time);
        agent.attend_link(&mut self.source, self.skips_catching_up);
        let acknowledgements = agent.read(&mut self.source, self.hides_repeats);
        if let Some(terms) = self.upstream.connect(self.time) {
            agent.delivery.connected(terms);
            agent.delivery.set_status("status".into(), r#"{"status":"online"}"#.into());
        }
        self.upstream.listen(self.time, &mut self.received);
        take_answers(&mut agent.delivery, &mut agent.durable, &mut self.upstream, self.time);
        let Agent { durable, catch_up, link, delivery, .. } = agent;
        catch_up.after_reading(durable, *link, || "the model is away".into());
        durable.commit();
        if self.disk.platter().is_dead() {
            return;
        }
        self.written.extend(self.unwritten.take().into_iter().map(|id| (self.time, id)));
        agent.job = agent.job.take().or_else(|| Some((durable.sync_job()?, self.time + CARD_DELAY)));
        while let Some(message) = delivery.next(durable, || {
            self.packet_id = self.packet_id.wrapping_add(1);
            self.packet_id
        }) {
            self.upstream.send(self.time, message);
        }
        self.upstream.listen(self.time, &mut self.received);
        if let Some(link) = link {
            let pings =
                link.pinged_at.is_none() && (catch_up.wants_ping(durable) || link.heard_at + QUIET <= durable.now());
            link.pinged_at = link.pinged_at.or(pings.then_some(durable.now()));
            self.source.send(acknowledgements, pings);
        }
        if is_quick {
            self.source.listen(self.time);
            take_answers(delivery, durable, &mut self.upstream, self.time);
            durable.commit();
        }
        let ping = link.filter(|link| link.pinged_at.is_none()).map(|link| link.heard_at + QUIET);
        agent.due = [catch_up.next_due(durable, *link), durable.next_duty(), ping, delivery.next_due(durable)]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(Micros::MAX);
    }

    fn next_turn(&self) -> Option<Micros> {
        let agent = self.agent.as_ref().filter(|_| !self.is_stopped)?;
        let is_sending = agent.delivery.next_due(&agent.durable).is_some_and(|due| due <= agent.durable.now());
        let wakes = [
            (agent.due < Micros::MAX)
                .then(|| self.time + (agent.due - agent.durable.now()).max(Micros::from(!is_sending))),
            self.upstream.next_event(self.time, NETWORK_DELAY),
            agent.job.as_ref().map(|job| job.1),
            self.source.has_packets().then_some(self.time),
            self.source.has_unheard().then_some(self.time + NETWORK_DELAY),
        ];
        wakes.into_iter().flatten().min()
    }

    /// Lets time pass, with a turn whenever the agent would wake. It stops early if the agent dies.
    pub fn run_until(&mut self, end: Micros, mut is_quick: impl FnMut() -> bool) {
        loop {
            self.turn(is_quick());
            match self.next_turn().filter(|&next| next < end || next == self.time) {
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
        let (mut alerts, mut known) = (Vec::new(), std::collections::HashMap::new());
        for alert in self.received.iter().filter(|alert| alert["kind"] != "notice") {
            let mut content = alert.clone();
            content.as_object_mut().unwrap().remove("degraded");
            match known.insert(alert["id"].to_string(), content.clone()) {
                Some(earlier) if earlier != content => return Err(format!("one id for {earlier} and {content}")),
                Some(_) => {}
                None => alerts.push(alert.clone()),
            }
        }
        Ok(alerts)
    }

    pub fn notices(&self, code: &str) -> Vec<&Json> {
        self.received.iter().filter(|notice| notice["kind"] == "notice" && notice["key"] == code).collect()
    }
}

fn take_answers(delivery: &mut Delivery, durable: &mut DurablePipeline, upstream: &mut Upstream, time: Micros) {
    while let Some(answer) = upstream.answer(time, delivery.is_stalled(durable.now(), PATIENCE)) {
        match answer {
            Ok((packet_id, result)) => _ = delivery.acknowledged(durable, packet_id, result),
            Err(error) => delivery.disconnected(durable, &error),
        }
    }
}

impl Agent {
    fn attend_link(&mut self, source: &mut Broker, skips_catching_up: bool) {
        if let Some(link) = self.link.take_if(|_| !source.is_connected) {
            self.catch_up.disconnected(&mut self.durable, link);
        }
        if self.link.is_none() && !source.is_unreachable && !source.is_frozen {
            self.link = Some(Liveness { heard_at: self.durable.now(), ..Liveness::default() });
            self.catch_up.connected(&mut self.durable, source.connect());
            self.catch_up.subscribed(&mut self.durable);
            (0..2).filter(|_| skips_catching_up).for_each(|_| self.catch_up.pong(&mut self.durable));
        }
    }

    /// Returns how many messages need acknowledging.
    fn read(&mut self, source: &mut Broker, hides_repeats: bool) -> usize {
        let (Agent { durable, catch_up, link: Some(link), .. }, mut acknowledgements) = (self, 0) else { return 0 };
        catch_up.before_reading(durable, *link);
        while let Some(packet) = source.next_packet() {
            link.heard_at = durable.now();
            let Packet::Publish(message) = packet else {
                link.pinged_at = None;
                catch_up.pong(durable);
                continue;
            };
            let delivery = message
                .packet_id
                .map(|packet_id| Receipt { packet_id, is_repeat: message.is_repeat && !hides_repeats });
            durable.receive(Message { topic: &message.topic, payload: &message.payload, retained: false }, delivery);
            if delivery.is_some() {
                acknowledgements += 1;
                catch_up.delivery();
            }
        }
        acknowledgements
    }
}
