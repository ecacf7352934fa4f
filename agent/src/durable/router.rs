//! Where a running agent's alerts go: the outbox, the source broker, and whoever is watching.

use std::collections::VecDeque;
use std::rc::Rc;

use edgecep_core::Micros;
use serde::{Deserialize, Serialize};

use super::format::{JournalPosition, OutboxEntry};
use super::store::{Outbox, Store};
use crate::alert::Published;
use crate::compile::Rulebook;
use crate::pipeline::Output;
use crate::units::Rfc3339;

/// A siren needs the newest alerts, not a long history.
const MAX_LOCAL: usize = 256;
const MAX_LOCAL_BYTES: usize = 256 << 10;
pub(super) const DISK_FAILED: &str = "disk-failed";
pub(super) const OUTBOX_FULL: &str = "outbox-full";
const MAX_RECENT: usize = 50;

/// An alert, as the status page lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecentAlert {
    pub time: String,
    pub kind: String,
    pub severity: String,
    pub rule: String,
    pub key: String,
    pub message: String,
}

pub type Watcher = Box<dyn FnMut(&Published<'_>)>;

pub struct Router {
    /// The position of the latest alert.
    position: JournalPosition,
    /// While the journal is replayed, the position of the last alert that the outbox already has.
    pub(super) replaying_past: Option<JournalPosition>,
    /// Alerts for the source broker, and the number of the next.
    pub(super) local: VecDeque<Rc<OutboxEntry>>,
    pub(super) next_local: u64,
    /// The latest of each notice that says that the outbox cannot be relied on. They go before it.
    pub(super) urgent: VecDeque<(&'static str, Rc<OutboxEntry>)>,
    pub recent: VecDeque<RecentAlert>,
    pub alerts: u64,
    watcher: Watcher,
}

pub struct Routing<'a> {
    router: &'a mut Router,
    destination: Destination<'a>,
}

/// Alerts are written as they are made, since one message can make more of them than there is memory for.
enum Destination<'a> {
    /// With the present time. The journal's frame has all that is causing them, and is written first.
    Live(&'a mut Store, Micros),
    Replay(&'a mut Outbox),
}

impl Destination<'_> {
    fn push(&mut self, position: Option<JournalPosition>, topic: String, payload: String) {
        let outbox = match self {
            Destination::Live(store, _) => &mut store.outbox,
            Destination::Replay(outbox) => outbox,
        };
        outbox.push(position, topic, payload);
        match (outbox.is_swollen(), self) {
            (true, Destination::Live(store, now)) => store.commit(*now),
            // The first commit after the replay reports a failure.
            (true, Destination::Replay(outbox)) => _ = outbox.commit(),
            (false, _) => {}
        }
    }
}

impl Router {
    pub fn new(watcher: Watcher) -> Router {
        Router {
            position: (0, 0),
            replaying_past: None,
            local: VecDeque::new(),
            next_local: 0,
            urgent: VecDeque::new(),
            recent: VecDeque::new(),
            alerts: 0,
            watcher,
        }
    }

    #[inline]
    pub(super) fn of_next_frame<'a>(&'a mut self, store: &'a mut Store, now: Micros) -> Routing<'a> {
        self.of_frame(store.journal.next_number, Destination::Live(store, now))
    }

    pub(super) fn of_replayed_frame<'a>(&'a mut self, frame: u64, outbox: &'a mut Outbox) -> Routing<'a> {
        self.of_frame(frame, Destination::Replay(outbox))
    }

    /// The output for what a journal frame brings about.
    #[inline]
    fn of_frame<'a>(&'a mut self, frame: u64, destination: Destination<'a>) -> Routing<'a> {
        if self.position.0 != frame {
            self.position = (frame, 0);
        }
        Routing { router: self, destination }
    }
}

impl Output for Routing<'_> {
    fn publish(&mut self, book: &Rulebook, alert: &Published<'_>) {
        let (router, config) = (&mut *self.router, &book.config);
        router.position.1 += u32::from(!alert.is_notice());
        let position = (!alert.is_notice()).then_some(router.position);
        if router.replaying_past.is_some_and(|known| position.is_none_or(|position| position <= known)) {
            return;
        }
        let template = if alert.is_shadow { &config.upstream.shadow_topic } else { &config.upstream.topic };
        let payload = || String::from_utf8_lossy(alert.json).into_owned();
        if let Some(code) = [DISK_FAILED, OUTBOX_FULL].into_iter().find(|&code| alert.is_notice() && alert.key == code)
        {
            router.urgent.retain(|(other, _)| *other != code);
            router.urgent.push_back((
                code,
                Rc::new(OutboxEntry { number: 0, topic: alert.topic(template), payload: payload() }),
            ));
        } else {
            self.destination.push(position, alert.topic(template), payload());
        }
        if let Some(template) = config.source.alert_topic.as_ref().filter(|_| !alert.is_shadow) {
            let most = MAX_LOCAL.min(MAX_LOCAL_BYTES / alert.json.len() + 1);
            router.local.drain(..(router.local.len() + 1).saturating_sub(most));
            router.local.push_back(Rc::new(OutboxEntry {
                number: router.next_local,
                topic: alert.topic(template),
                payload: payload(),
            }));
            router.next_local += 1;
        }
        if config.status_listen.is_some() {
            let Published { kind, severity, rule, key, message, .. } = *alert;
            router.recent.truncate(MAX_RECENT - 1);
            let time = Rfc3339(alert.time).to_string();
            router.recent.push_front(RecentAlert {
                time,
                kind: kind.into(),
                severity: severity.into(),
                rule: rule.into(),
                key: key.into(),
                message: message.into(),
            });
        }
        router.alerts += u64::from(!alert.is_notice());
        (router.watcher)(alert);
    }
}
