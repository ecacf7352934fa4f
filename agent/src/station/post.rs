//! Where a running agent's alerts go: the outbox, the source broker, and whoever is watching.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::alert::Published;
use crate::compile::Rulebook;
use crate::pipeline::Output;
use crate::store::{Origin, Outbox, Store};
use crate::units::Rfc3339;

/// A siren needs the newest alerts, not a long history.
const MAX_LOCAL: usize = 256;
const MAX_RECENT: usize = 50;

/// An alert, as the status page lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub time: String,
    pub kind: String,
    pub severity: String,
    pub rule: String,
    pub key: String,
    pub message: String,
}

pub type Watcher = Box<dyn FnMut(&Published<'_>)>;

pub struct Post {
    /// The origin of the latest alert.
    origin: Origin,
    /// While the journal is replayed, the origin of the last alert that the outbox already has.
    pub(super) replaying_past: Option<Origin>,
    /// Topics and payloads for the source broker.
    pub local: VecDeque<(String, Vec<u8>)>,
    pub recent: VecDeque<Sighting>,
    pub alerts: u64,
    watcher: Watcher,
}

pub struct Posting<'a> {
    post: &'a mut Post,
    outbox: &'a mut Outbox,
}

impl Post {
    pub fn new(watcher: Watcher) -> Post {
        Post {
            origin: (0, 0),
            replaying_past: None,
            local: VecDeque::new(),
            recent: VecDeque::new(),
            alerts: 0,
            watcher,
        }
    }

    #[inline]
    pub(super) fn of_next_frame<'a>(&'a mut self, store: &'a mut Store) -> Posting<'a> {
        self.of_frame(store.journal.next_number, &mut store.outbox)
    }

    /// The output for what a journal frame brings about.
    #[inline]
    pub(super) fn of_frame<'a>(&'a mut self, frame: u64, outbox: &'a mut Outbox) -> Posting<'a> {
        if self.origin.0 != frame {
            self.origin = (frame, 0);
        }
        Posting { post: self, outbox }
    }
}

impl Output for Posting<'_> {
    fn publish(&mut self, book: &Rulebook, alert: &Published<'_>) {
        let (post, config) = (&mut *self.post, &book.config);
        post.origin.1 += u32::from(!alert.is_notice());
        let origin = (!alert.is_notice()).then_some(post.origin);
        if post.replaying_past.is_some_and(|known| origin.is_none_or(|origin| origin <= known)) {
            return;
        }
        let template = if alert.is_shadow { &config.upstream.shadow_topic } else { &config.upstream.topic };
        self.outbox.push(origin, alert.topic(template), String::from_utf8_lossy(alert.json).into_owned());
        if let Some(template) = config.source.alert_topic.as_ref().filter(|_| !alert.is_shadow) {
            post.local.drain(..(post.local.len() + 1).saturating_sub(MAX_LOCAL));
            post.local.push_back((alert.topic(template), alert.json.to_vec()));
        }
        if config.status_listen.is_some() {
            let Published { kind, severity, rule, key, message, .. } = *alert;
            post.recent.truncate(MAX_RECENT - 1);
            let time = Rfc3339(alert.time).to_string();
            post.recent.push_front(Sighting {
                time,
                kind: kind.into(),
                severity: severity.into(),
                rule: rule.into(),
                key: key.into(),
                message: message.into(),
            });
        }
        post.alerts += u64::from(!alert.is_notice());
        (post.watcher)(alert);
    }
}
