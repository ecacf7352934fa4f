//! Takes a queue of alerts to a broker: in order, at least once, and past whatever the broker will not have.
//! It has no socket or clock, so the simulation drives it too.
//!
//! Many alerts are in flight while all is well. After a failure they go one at a time, from the first that
//! was not accepted, and a [`Trial`] decides what becomes of that one.

mod status;
mod trial;
mod witness;

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use edgecep_core::{Micros, SECOND};

use self::status::{Form, StatusMessage};
use self::trial::{Failure, Trial};
use self::witness::Witness;
use super::codec::Terms;
use super::error::{LinkError, Objection, Reason};
use crate::alert;
use crate::durable::format::OutboxEntry;
use crate::durable::{DurablePipeline, Queue};
use crate::units::{HOUR, MILLISECOND, MINUTE};

const MAX_IN_FLIGHT: usize = 256;
const MAX_BYTES_IN_FLIGHT: usize = 256 << 10;
/// A packet's own bytes, beside its topic and payload.
const PACKET_OVERHEAD: usize = 16;
const FIRST_PAUSE: Micros = 50 * MILLISECOND;
/// For how long a size that the broker or the line would not take is not tried again, and a refused topic is remembered.
const SIZE_MEMORY: Micros = HOUR;
const TOPIC_MEMORY: Micros = 10 * MINUTE;
/// The status does not wait longer for an alert that is on trial.
const JAM_STATUS_INTERVAL: Micros = 15 * SECOND;
const MAX_REFUSED_TOPICS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Item {
    Alert(u64),
    Urgent,
    Witness,
    Status,
}

struct Sent {
    item: Item,
    entry: Rc<OutboxEntry>,
    packet_id: u16,
    /// Of its topic and payload.
    bytes: usize,
    /// Nothing else was in flight with it.
    is_alone: bool,
    /// Nothing may follow it until it is answered.
    is_barrier: bool,
}

/// What is to be published.
pub struct Publication {
    /// None at QoS 0.
    pub packet_id: Option<u16>,
    pub retain: bool,
    entry: Rc<OutboxEntry>,
    cut: Option<String>,
}

impl Publication {
    pub fn topic(&self) -> &str {
        &self.entry.topic
    }

    pub fn payload(&self) -> &[u8] {
        self.cut.as_ref().unwrap_or(&self.entry.payload).as_bytes()
    }
}

pub struct Delivery {
    queue: Queue,
    /// Those of the connection, while there is one.
    terms: Option<Terms>,
    in_flight: VecDeque<Sent>,
    bytes_in_flight: usize,
    window: usize,
    /// The number of the next alert to send, and later ones that need no sending.
    next: u64,
    settled: BTreeSet<u64>,
    /// The topics of alerts that were refused in the present flight. Later ones on them must be sent again.
    overtaken: Vec<String>,
    suspect: Option<(Item, Trial)>,
    witness: Witness,
    status_tried_at: Micros,
    /// How often in a row the broker has taken the status, and nothing else.
    only_status: u32,
    has_succeeded: bool,
    /// With how many alerts were set aside, and when the last was.
    refused_topics: VecDeque<(String, u32, Micros)>,
    /// The largest message that has been accepted, and a size to keep to until some time.
    proven_bytes: usize,
    learnt_limit: (usize, Micros),
    pause: Micros,
    not_before: Micros,
    /// When something was last answered, or sent with nothing in flight.
    progress_at: Micros,
    status: StatusMessage,
    /// Why the broker takes nothing.
    pub fault: Option<String>,
    pub delivered: u64,
}

impl Delivery {
    pub fn new(queue: Queue) -> Delivery {
        Delivery {
            queue,
            terms: None,
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            window: MAX_IN_FLIGHT,
            next: 0,
            settled: BTreeSet::new(),
            overtaken: Vec::new(),
            suspect: None,
            witness: Witness::default(),
            status_tried_at: 0,
            only_status: 0,
            has_succeeded: false,
            refused_topics: VecDeque::new(),
            proven_bytes: 0,
            learnt_limit: (0, 0),
            pause: FIRST_PAUSE,
            not_before: 0,
            progress_at: 0,
            status: StatusMessage::default(),
            fault: None,
            delivered: 0,
        }
    }

    /// The same queue goes to another broker, of which nothing is known.
    pub fn redirect(&mut self) {
        *self = Delivery { delivered: self.delivered, ..Delivery::new(self.queue) };
    }

    pub fn connected(&mut self, terms: Terms) {
        self.terms = Some(terms);
    }

    /// Replaces the status message that is still to go.
    pub fn set_status(&mut self, topic: String, payload: String) {
        self.status.pending = Some(Rc::new(OutboxEntry { number: 0, topic, payload }));
    }

    pub fn has_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Whether the broker has all that there is.
    pub fn is_idle(&self, durable: &DurablePipeline) -> bool {
        self.status.pending.is_none() && self.queue.waiting(durable).is_empty() && !self.queue.has_urgent(durable)
    }

    /// Whether alerts wait for room in flight, which acknowledgements make.
    pub fn is_behind(&self, durable: &DurablePipeline) -> bool {
        self.has_in_flight() && self.next < self.queue.waiting(durable).end && self.not_before <= durable.now()
    }

    /// Whether the broker has answered nothing for too long.
    pub fn is_stalled(&self, now: Micros, patience: Micros) -> bool {
        self.has_in_flight() && now - self.progress_at >= patience
    }

    /// What goes next, and from when, if there is room for it.
    fn choose(&self, durable: &DurablePipeline) -> Option<(Item, Micros)> {
        let (window, waiting) = (self.window.min(self.terms?.receive_maximum.into()), self.queue.waiting(durable));
        let is_full = self.in_flight.len() >= window.max(1) || self.bytes_in_flight >= MAX_BYTES_IN_FLIGHT;
        if is_full || self.in_flight.back().is_some_and(|sent| sent.is_barrier) {
            return None;
        }
        let is_trying = self.suspect.is_some();
        let is_long_jammed = self.fault.is_some() && durable.now() - self.status_tried_at >= JAM_STATUS_INTERVAL;
        let status = self.status.pending.as_ref().map(|_| (Item::Status, self.status.not_before.max(self.not_before)));
        let (item, due) = match status {
            _ if self.suspect.as_ref().is_some_and(|(_, trial)| trial.needs_witness()) => {
                (Item::Witness, self.not_before)
            }
            _ if self.queue.has_urgent(durable) => (Item::Urgent, self.not_before),
            Some(status) if (!is_trying || is_long_jammed) && self.status.not_before <= durable.now() => status,
            _ if self.next.max(waiting.start) < waiting.end => (Item::Alert(self.next), self.not_before),
            _ => status?,
        };
        (!self.has_in_flight() || (matches!(item, Item::Alert(_)) && !is_trying)).then_some((item, due))
    }

    /// When [`Delivery::next`] has something to give, if nothing comes.
    pub fn next_due(&self, durable: &DurablePipeline) -> Option<Micros> {
        self.choose(durable).map(|(_, due)| due)
    }

    /// The next thing to publish. Call it only after the pipeline has committed.
    pub fn next(&mut self, durable: &mut DurablePipeline, mut packet_id: impl FnMut() -> u16) -> Option<Publication> {
        let (now, terms) = (durable.now(), self.terms?);
        loop {
            let (item, _) = self.choose(durable).filter(|&(_, due)| due <= now)?;
            let Some((item, entry)) = self.fetch(durable, item) else { continue };
            let has_precedents = self.precedents(&entry.topic, now) > 0;
            if has_precedents && self.has_in_flight() {
                self.in_flight.back_mut()?.is_barrier = true;
                return None;
            }
            let form = if item == Item::Status { self.status.form(now) } else { Form::Full };
            let most = if form == Form::Full { self.most_bytes(item, now, &terms) } else { 0 };
            let cut = alert::cut_to(&entry.payload, most.saturating_sub(entry.topic.len()));
            let bytes = entry.topic.len() + cut.as_ref().unwrap_or(&entry.payload).len();
            // One that may be refused must not be overtaken.
            let is_barrier = !matches!(item, Item::Alert(_)) || bytes > self.proven_bytes || has_precedents;
            let sent = Sent {
                item,
                entry: entry.clone(),
                packet_id: packet_id(),
                bytes,
                is_alone: !self.has_in_flight(),
                is_barrier,
            };
            let (retain, packet_id) = (item == Item::Status && form != Form::Unretained, sent.packet_id);
            self.launch(durable, sent);
            if bytes > terms.max_packet_bytes.saturating_sub(PACKET_OVERHEAD) {
                self.acknowledged(durable, packet_id, Err(Reason::TOO_LARGE));
                continue;
            } else if !terms.acknowledges {
                self.acknowledged(durable, packet_id, Ok(()));
            }
            return Some(Publication { packet_id: terms.acknowledges.then_some(packet_id), retain, entry, cut });
        }
    }

    /// Returns nothing if the choice must be made again.
    fn fetch(&mut self, durable: &mut DurablePipeline, item: Item) -> Option<(Item, Rc<OutboxEntry>)> {
        let entry = match item {
            Item::Status => {
                self.status_tried_at = durable.now();
                self.status.pending.clone()
            }
            Item::Urgent => self.queue.urgent(durable),
            Item::Witness => {
                let witness = self.witness.get(self.queue, durable, self.queue.waiting(durable).start);
                // An alert that stands in must not be the last word on its alarm.
                self.settled.retain(|&number| witness.number == 0 || number < witness.number);
                Some(witness)
            }
            Item::Alert(from) => {
                let entry = self.queue.entry_from(durable, from);
                self.next = entry.as_ref().map_or(self.queue.waiting(durable).end, |entry| entry.number);
                let item = Item::Alert(self.next);
                self.suspect.take_if(|(suspect, _)| *suspect != item);
                if entry.is_some() && !self.settled.contains(&self.next) {
                    // Its topic may have been the trouble, and been put right since.
                    let readdressed = entry
                        .as_ref()
                        .filter(|_| self.suspect.is_some())
                        .and_then(|entry| self.queue.readdressed(durable, entry));
                    return readdressed.or(entry).map(|entry| (item, entry));
                }
                self.next += u64::from(entry.is_some());
                self.release(durable);
                None
            }
        };
        entry.map(|entry| (item, entry))
    }

    fn most_bytes(&self, item: Item, now: Micros, terms: &Terms) -> usize {
        let on_trial = self.suspect.as_ref().filter(|(suspect, _)| *suspect == item).map(|(_, trial)| trial.most_bytes);
        let learnt = (now < self.learnt_limit.1).then_some(self.learnt_limit.0);
        on_trial.into_iter().chain(learnt).fold(terms.max_packet_bytes.saturating_sub(PACKET_OVERHEAD), usize::min)
    }

    fn precedents(&self, topic: &str, now: Micros) -> u32 {
        let known = self.refused_topics.iter().find(|(refused, _, at)| refused == topic && now - at < TOPIC_MEMORY);
        known.map_or(0, |&(_, count, _)| count)
    }

    fn launch(&mut self, durable: &DurablePipeline, sent: Sent) {
        let now = durable.now();
        match self.in_flight.back_mut() {
            Some(before) => before.is_alone = false,
            None => self.progress_at = now,
        }
        if let Item::Alert(number) = sent.item {
            self.next = number + 1;
        }
        if let Some(rate) = self.queue.max_rate(durable).filter(|_| sent.item != Item::Status) {
            // A little catching up makes good the time that a wake-up comes late.
            self.not_before = self.not_before.max(now - SECOND / 200) + SECOND / Micros::from(rate) + 1;
        }
        self.bytes_in_flight += sent.bytes;
        self.in_flight.push_back(sent);
    }

    /// Lets the queue forget all before the first alert that is in flight, or is to be sent again.
    fn release(&mut self, durable: &mut DurablePipeline) {
        let numbers = self.in_flight.iter().map(|sent| sent.item).chain(self.suspect.as_ref().map(|(item, _)| *item));
        let open = numbers.filter_map(|item| if let Item::Alert(number) = item { Some(number) } else { None });
        let end = if self.suspect.is_some() { open.min() } else { { open }.next() }.unwrap_or(self.next).min(self.next);
        self.queue.acknowledge(durable, end);
        while self.settled.first().is_some_and(|&number| number < end) {
            self.settled.pop_first();
        }
    }

    /// The broker has answered a message. Returns whether that shows it to be well, though it has just hung up.
    pub fn acknowledged(&mut self, durable: &mut DurablePipeline, packet_id: u16, result: Result<(), Reason>) -> bool {
        let place = self.in_flight.iter().position(|sent| sent.packet_id == packet_id);
        let Some(sent) = place.and_then(|place| self.in_flight.remove(place)) else { return false };
        (self.progress_at, self.bytes_in_flight) = (durable.now(), self.bytes_in_flight - sent.bytes);
        match result {
            Ok(()) => self.accept(durable, &sent),
            Err(reason) => self.fail(durable, &sent, (reason.objection(), true), &reason),
        }
        if !self.has_in_flight() {
            self.overtaken.clear();
        }
        self.release(durable);
        result.is_ok() && sent.item == Item::Witness
    }

    pub fn disconnected(&mut self, durable: &mut DurablePipeline, error: &LinkError) {
        let in_flight = std::mem::take(&mut self.in_flight);
        (self.terms, self.bytes_in_flight, self.next) = (None, 0, 0);
        if let Some(first) = in_flight.front() {
            // A line that is too slow is so for the first, whatever is behind it.
            let is_its_own = first.is_alone || error.objection() == Objection::Stalled;
            self.fail(durable, first, (error.objection(), is_its_own), error);
        }
        self.overtaken.clear();
    }

    fn accept(&mut self, durable: &mut DurablePipeline, sent: &Sent) {
        let now = durable.now();
        self.proven_bytes = self.proven_bytes.max(sent.bytes);
        if sent.item == Item::Status {
            self.only_status += u32::from(self.fault.is_some());
            return self.status.accepted(now, &sent.entry);
        }
        (self.has_succeeded, self.fault, self.only_status) = (true, None, 0);
        self.refused_topics.retain(|(topic, ..)| *topic != sent.entry.topic);
        match (sent.item, &mut self.suspect) {
            (Item::Witness, Some((_, trial))) => {
                self.witness.passed(now);
                self.not_before = self.not_before.max(now + trial.witness_passed(now));
            }
            (Item::Witness, None) => {}
            (item, suspect) => {
                if let Some((_, trial)) = suspect.take_if(|(suspect, _)| *suspect == item)
                    && trial.most_bytes < usize::MAX
                {
                    self.learnt_limit = (trial.most_bytes.max(sent.bytes), now + SIZE_MEMORY);
                }
                if !self.overtaken.contains(&sent.entry.topic) {
                    self.delivered += 1;
                    self.witness.forget_search();
                    self.settle(durable, sent);
                }
                (self.window, self.pause) = ((self.window + 1).min(MAX_IN_FLIGHT), FIRST_PAUSE);
            }
        }
    }

    fn settle(&mut self, durable: &mut DurablePipeline, sent: &Sent) {
        match sent.item {
            Item::Alert(number) => _ = self.settled.insert(number),
            _ => self.queue.acknowledge_urgent(durable, &sent.entry),
        }
    }

    fn fail(
        &mut self,
        durable: &mut DurablePipeline,
        sent: &Sent,
        (objection, is_its_own): (Objection, bool),
        cause: &dyn std::fmt::Display,
    ) {
        let now = durable.now();
        self.window = 1;
        if matches!(objection, Objection::TooLarge | Objection::Stalled) && is_its_own {
            self.proven_bytes = self.proven_bytes.min(sent.bytes / 2);
        }
        let least_bytes =
            alert::cut_to(&sent.entry.payload, 0).map_or(sent.bytes, |least| sent.entry.topic.len() + least.len());
        match sent.item {
            Item::Status if objection == Objection::TooLarge && sent.bytes > least_bytes => {
                self.learnt_limit = ((sent.bytes / 3 * 2).max(least_bytes), now + SIZE_MEMORY);
            }
            Item::Status if objection == Objection::Temporary => self.back_off(now),
            Item::Status => {
                self.only_status = 0;
                let is_denied = matches!(objection, Objection::Denied | Objection::TooLarge);
                if is_denied {
                    self.status.settled(&sent.entry);
                }
                if is_denied || self.status.failed(now) {
                    durable.state.pipeline.notices().note(("status-refused", 0), || {
                        format!(
                            "upstream refuses the status message ({cause}): allow `status_topic`, or set it to false"
                        )
                    });
                }
            }
            Item::Witness => {
                if let Some((_, trial)) = &mut self.suspect {
                    trial.witness_failed();
                    let (first, is_choosy) =
                        (self.queue.waiting(durable).start, objection == Objection::Denied || self.only_status > 1);
                    if trial.needs_witness() || self.witness.replace(self.queue, durable, first, is_choosy) {
                        return trial.await_witness();
                    }
                }
                self.status.excuse();
                self.back_off(now);
                let fault =
                    format!("it takes no alert ({cause}); it may be over a quota, deny the topics or offer only QoS 0");
                if self.fault.replace(fault.clone()).is_none() {
                    self.queue.report_jam(durable, &fault);
                }
            }
            item => {
                let failure = Failure {
                    objection,
                    is_its_own,
                    is_vouched_for: self.has_succeeded,
                    bytes: sent.bytes,
                    least_bytes,
                    proven_bytes: self.proven_bytes,
                    precedents: self.precedents(&sent.entry.topic, now),
                };
                self.try_alert(durable, (item, sent), failure, cause);
            }
        }
    }

    fn try_alert(
        &mut self,
        durable: &mut DurablePipeline,
        (item, sent): (Item, &Sent),
        failure: Failure,
        cause: &dyn std::fmt::Display,
    ) {
        let now = durable.now();
        if let Item::Alert(number) = item {
            self.next = self.next.min(number);
            self.overtaken.push(sent.entry.topic.clone());
            if self
                .suspect
                .as_ref()
                .is_some_and(|(suspect, _)| matches!(suspect, Item::Alert(first) if *first < number))
            {
                // Its turn comes after the earlier one's.
                return;
            }
        }
        self.has_succeeded = false;
        self.suspect.take_if(|(suspect, _)| *suspect != item);
        let (_, trial) = self.suspect.get_or_insert_with(|| (item, Trial::new(now)));
        if trial.fail(now, failure) {
            self.suspect = None;
            self.queue.set_aside(durable, &sent.entry, &cause.to_string());
            self.settle(durable, sent);
            self.refused_topics.retain(|(topic, ..)| *topic != sent.entry.topic);
            self.refused_topics.truncate(MAX_REFUSED_TOPICS - 1);
            self.refused_topics.push_front((sent.entry.topic.clone(), failure.precedents + 1, now));
        } else if failure.objection == Objection::Temporary {
            self.fault = Some(format!("it takes no alert for now ({cause})"));
            self.back_off(now);
        }
    }

    fn back_off(&mut self, now: Micros) {
        self.not_before = self.not_before.max(now + self.pause);
        self.pause = (2 * self.pause).min(self.queue.longest_pause());
    }
}
