//! Whether the source can be trusted to be complete. It has no socket or clock, so the simulation drives it too.
//!
//! A deadline says that something did not come. So one fires only when the broker has been heard
//! from since, and after an outage only as the broker's backlog is read.

use edgecep_core::{Micros, SECOND};

use crate::alert::Notice;
use crate::durable::DurablePipeline;
use crate::units::{Length, MILLISECOND, MINUTE};

/// An outage that is longer than this gives a notice.
const NOTICE_AFTER: Micros = 3 * SECOND;
/// An answer that takes longer than this, and than a few round trips, marks an outage. So does a process
/// that wakes this late.
pub const STALL: Micros = 750 * MILLISECOND;
/// A quiet broker is pinged this often, so that no stall worth a notice goes unseen.
pub const QUIET: Micros = NOTICE_AFTER - STALL;
/// Under steady traffic no round trip is empty. After this long, one with fewer messages than a
/// broker's window also ends the catching up; after the longest, any does.
const BUSY_CATCH_UP: Micros = 5 * SECOND;
const LONGEST_CATCH_UP: Micros = MINUTE;
/// A broker that has stalled answers pings while it still reads what its publishers have sent.
const STALL_RECOVERY: Micros = 500 * MILLISECOND;
/// Mosquitto's default window for MQTT 3.1.1, which cannot ask for another.
pub const NARROW_WINDOW: usize = 20;

/// What a connection knows of its broker's health.
#[derive(Clone, Copy, Debug, Default)]
pub struct Liveness {
    pub heard_at: Micros,
    /// When the ping that awaits its answer was sent.
    pub pinged_at: Option<Micros>,
    pub round_trip: Micros,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The link is down, or the broker has yet to accept the subscription.
    Deaf,
    /// A broker sends what it has queued before it answers a ping. So the backlog is over when a
    /// ping, sent behind all acknowledgements, comes back with no message before it.
    CatchingUp {
        since: Micros,
        messages: usize,
    },
    Listening,
    /// The agent is stopping.
    Closed,
}

/// The present outage, as people are told of it.
#[derive(Clone, Copy)]
struct Outage {
    since: Micros,
    noticed_at: Micros,
    /// What it was, unless the broker is to blame.
    own_fault: Option<&'static str>,
    /// When the broker was first heard again.
    until: Option<Micros>,
    is_reported: bool,
}

pub struct CatchUp {
    phase: Phase,
    outage: Option<Outage>,
    /// There is no stored state, so there can be no backlog to wait for.
    is_first_start: bool,
    /// The broker has been slow to answer in this outage.
    has_stalled: bool,
}

impl CatchUp {
    pub fn new(durable: &DurablePipeline) -> CatchUp {
        let mut catch_up = CatchUp {
            phase: Phase::Deaf,
            outage: None,
            is_first_start: durable.stopped_at.is_none(),
            has_stalled: false,
        };
        catch_up.begin_outage(durable, durable.stopped_at.unwrap_or(durable.now()), Some("the agent was not running"));
        catch_up
    }

    pub fn is_listening(&self) -> bool {
        self.phase == Phase::Listening
    }

    fn begin_outage(&mut self, durable: &DurablePipeline, since: Micros, own_fault: Option<&'static str>) {
        let fresh = Outage { since, noticed_at: durable.now(), own_fault, until: None, is_reported: false };
        match &mut self.outage {
            Some(outage) if outage.is_reported || outage.until.is_none() => outage.until = None,
            outage => *outage = Some(fresh),
        }
    }

    /// Readings since `since` may be waiting at the broker, or lost.
    fn doubt(&mut self, durable: &mut DurablePipeline, since: Micros) {
        if self.is_listening() {
            durable.source_lost(since);
            self.phase = Phase::CatchingUp { since: durable.now(), messages: 1 };
        }
    }

    /// The process meant to wake at `due`, and was last awake at `before`.
    pub fn woke(&mut self, durable: &mut DurablePipeline, before: Micros, due: Micros) {
        if durable.now() - due.max(before) > STALL && self.phase != Phase::Closed {
            self.begin_outage(durable, before, Some("the agent stood still"));
            self.doubt(durable, before);
        }
    }

    pub fn connected(&mut self, durable: &mut DurablePipeline, has_session: bool) {
        if !has_session {
            durable.begin_session();
        }
    }

    pub fn subscribed(&mut self, durable: &mut DurablePipeline) {
        if self.phase == Phase::Deaf {
            self.phase = Phase::CatchingUp { since: durable.now(), messages: 1 };
            if std::mem::take(&mut self.is_first_start) {
                self.listen(durable);
            }
        }
    }

    pub fn disconnected(&mut self, durable: &mut DurablePipeline, link: Liveness) {
        if self.phase != Phase::Closed {
            self.begin_outage(durable, if link.pinged_at.is_some() { link.heard_at } else { durable.now() }, None);
            self.doubt(durable, link.heard_at);
            self.phase = Phase::Deaf;
        }
    }

    pub fn close(&mut self, durable: &mut DurablePipeline) {
        self.doubt(durable, durable.now());
        (self.phase, self.outage) = (Phase::Closed, None);
    }

    /// Call it before what has come is read.
    pub fn before_reading(&mut self, durable: &mut DurablePipeline, link: Liveness) {
        if self.slow_answer_at(link).is_some_and(|slow| slow <= durable.now()) {
            self.begin_outage(durable, link.heard_at, None);
            self.doubt(durable, link.heard_at);
            durable.source_stalled();
            self.has_stalled = true;
        }
    }

    /// A message has come that the broker may have queued.
    pub fn delivery(&mut self) {
        if let Phase::CatchingUp { messages, .. } = &mut self.phase {
            *messages += 1;
        }
    }

    pub fn pong(&mut self, durable: &mut DurablePipeline) {
        let is_recovering = self.recovers_until(durable).is_some();
        let Phase::CatchingUp { since, messages } = &mut self.phase else { return };
        if is_recovering {
            return self.hear_again(durable);
        }
        let (messages, lasted) = (std::mem::take(messages), durable.now() - *since);
        if messages == 0 || (lasted >= BUSY_CATCH_UP && messages < NARROW_WINDOW / 2) || lasted >= LONGEST_CATCH_UP {
            self.listen(durable);
        }
    }

    fn recovers_until(&self, durable: &DurablePipeline) -> Option<Micros> {
        let heard_at =
            self.outage.filter(|_| self.has_stalled && self.phase != Phase::Deaf)?.until.unwrap_or(durable.now());
        Some(heard_at + STALL_RECOVERY).filter(|&end| end > durable.now())
    }

    fn listen(&mut self, durable: &mut DurablePipeline) {
        self.hear_again(durable);
        if let Some(Outage { since, until: Some(until), .. }) = self.outage.take().filter(|outage| outage.is_reported) {
            let message = format!("the source is heard again, after {}", Length((until - since) / SECOND * SECOND));
            durable.announce(&Notice::new("source-lost", message).severity("info").with("state", "cleared"));
        }
        (self.phase, self.has_stalled) = (Phase::Listening, false);
        durable.source_restored();
    }

    fn hear_again(&mut self, durable: &mut DurablePipeline) {
        let Some(outage) = self.outage.as_mut().filter(|outage| outage.until.is_none()) else { return };
        let length = *outage.until.insert(durable.now()) - outage.since;
        if length > NOTICE_AFTER && !std::mem::replace(&mut outage.is_reported, true) {
            let cause = outage.own_fault.unwrap_or("the source broker did not answer");
            let message =
                format!("no readings came for up to {}: {cause}", Length((length + SECOND - 1) / SECOND * SECOND));
            durable.announce(&Notice::new("source-lost", message).with("state", "raised"));
        }
    }

    /// Call it after what has come is read. It lets time pass as far as is safe. `describe` says why the broker is not heard.
    pub fn after_reading(
        &mut self,
        durable: &mut DurablePipeline,
        link: Option<Liveness>,
        describe: impl FnOnce() -> String,
    ) {
        let now = durable.now();
        let is_heard = link.is_some_and(|link| link.heard_at == now);
        if is_heard && matches!(self.phase, Phase::CatchingUp { .. }) {
            self.hear_again(durable);
        }
        if durable.next_deadline().is_some_and(|due| due <= now) && (is_heard || !self.is_listening()) {
            durable.advance();
        }
        if let (Some(_), Some(outage)) = (self.notice_at().filter(|&due| due <= now), &mut self.outage) {
            outage.is_reported = true;
            let message = format!("no readings can come: {}", describe());
            durable.announce(&Notice::new("source-lost", message).severity("critical").with("state", "raised"));
        }
    }

    pub fn wants_ping(&self, durable: &DurablePipeline) -> bool {
        match self.phase {
            Phase::CatchingUp { .. } => self.recovers_until(durable).is_none(),
            _ => durable.next_deadline().is_some_and(|due| due <= durable.now()),
        }
    }

    fn slow_answer_at(&self, link: Liveness) -> Option<Micros> {
        let is_stalled = self.has_stalled && self.outage.is_some_and(|outage| outage.until.is_none());
        let expects_answer = matches!(self.phase, Phase::Listening | Phase::CatchingUp { .. }) && !is_stalled;
        let asked_at = link.pinged_at.filter(|_| expects_answer)?;
        Some(asked_at.max(link.heard_at) + STALL.max(4 * link.round_trip))
    }

    /// After a fault of the agent's own, the broker has its full time to answer.
    fn notice_at(&self) -> Option<Micros> {
        let outage = self.outage.filter(|outage| !outage.is_reported && outage.until.is_none())?;
        Some(if outage.own_fault.is_some() { outage.noticed_at } else { outage.since } + NOTICE_AFTER)
    }

    /// When there is next something to do, if nothing comes.
    pub fn next_due(&self, durable: &DurablePipeline, link: Option<Liveness>) -> Option<Micros> {
        // A deadline that waits for a ping's answer is woken by that.
        let slow_answer = link.and_then(|link| self.slow_answer_at(link));
        [slow_answer.or_else(|| durable.next_deadline()), self.notice_at(), self.recovers_until(durable)]
            .into_iter()
            .flatten()
            .min()
    }
}
