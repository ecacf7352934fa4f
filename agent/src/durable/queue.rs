//! The queues that alerts wait in, as their readers see them.

use std::ops::Range;
use std::rc::Rc;

use edgecep_core::{Micros, SECOND};

use super::DurablePipeline;
use super::format::OutboxEntry;
use crate::alert::{Notice, Published};
use crate::compile::Rulebook;
use crate::pipeline::Output;
use crate::units::{MINUTE, excerpt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// The outbox, behind the notices that cannot wait in it.
    Upstream,
    /// Copies for `alert_topic`, which are kept only in memory.
    Local,
}

/// Takes a notice as a queue's entry, and sends it nowhere.
struct Capture(Queue, Option<OutboxEntry>);

impl Output for Capture {
    fn publish(&mut self, book: &Rulebook, notice: &Published<'_>) {
        let local = book.config.source.alert_topic.as_ref().filter(|_| self.0 == Queue::Local);
        let topic = notice.topic(local.unwrap_or(&book.config.upstream.topic));
        self.1 = Some(OutboxEntry { number: 0, topic, payload: String::from_utf8_lossy(notice.json).into() });
    }
}

impl Queue {
    /// The numbers from the first alert that is not done with, up to the next that will be made.
    pub fn waiting(self, durable: &DurablePipeline) -> Range<u64> {
        match self {
            Queue::Upstream => durable.store.outbox.first_waiting()..durable.store.outbox.next_number(),
            Queue::Local => durable.router.next_local - durable.router.local.len() as u64..durable.router.next_local,
        }
    }

    /// The first alert from this number on.
    pub fn entry_from(self, durable: &mut DurablePipeline, number: u64) -> Option<Rc<OutboxEntry>> {
        match self {
            Queue::Upstream => durable.store.outbox.entry_from(number),
            Queue::Local => {
                durable.router.local.get(number.saturating_sub(self.waiting(durable).start) as usize).cloned()
            }
        }
    }

    /// The reader is done with every alert before this number.
    pub fn acknowledge(self, durable: &mut DurablePipeline, end: u64) {
        match self {
            Queue::Upstream => durable.store.outbox.acknowledge(end),
            Queue::Local => while durable.router.local.pop_front_if(|entry| entry.number < end).is_some() {},
        }
    }

    pub fn has_urgent(self, durable: &DurablePipeline) -> bool {
        self == Queue::Upstream && (!durable.router.urgent.is_empty() || durable.has_losses_to_report())
    }

    pub fn urgent(self, durable: &mut DurablePipeline) -> Option<Rc<OutboxEntry>> {
        durable.report_losses();
        durable.router.urgent.front().map(|(_, entry)| entry.clone())
    }

    pub fn acknowledge_urgent(self, durable: &mut DurablePipeline, entry: &Rc<OutboxEntry>) {
        if let Some((code, _)) = durable.router.urgent.pop_front_if(|(_, first)| Rc::ptr_eq(first, entry))
            && code == super::router::OUTBOX_FULL
        {
            durable.store.outbox.forget_lost(durable.reported_losses.0);
        }
    }

    /// A notice that is sent out of turn, to see whether the broker takes anything.
    pub fn witness(self, durable: &mut DurablePipeline) -> Rc<OutboxEntry> {
        let notice =
            Notice::new("alert-delayed", "the broker has not taken an alert, which is tried again").severity("info");
        let mut capture = Capture(self, None);
        durable.state.pipeline.announce(durable.now, &notice, &mut capture);
        Rc::new(capture.1.expect("a notice is always published"))
    }

    /// The same alert on the topic that the configuration now gives it, if that is another.
    pub fn readdressed(self, durable: &DurablePipeline, entry: &OutboxEntry) -> Option<Rc<OutboxEntry>> {
        let config = &durable.book().config;
        let local = config.source.alert_topic.as_ref().filter(|_| self == Queue::Local);
        let template =
            |is_shadow| local.unwrap_or(if is_shadow { &config.upstream.shadow_topic } else { &config.upstream.topic });
        let topic = crate::alert::topic_of(&entry.payload, template).filter(|topic| *topic != entry.topic)?;
        Some(Rc::new(OutboxEntry { number: entry.number, topic, payload: entry.payload.clone() }))
    }

    pub fn set_aside(self, durable: &mut DurablePipeline, entry: &OutboxEntry, reason: &str) {
        // Telling of a refused notice would only make another.
        if entry.payload.contains(r#""rule":"edgecep","kind":"notice""#) {
            return;
        } else if self == Queue::Local {
            return self.report_jam(durable, reason);
        }
        let kept = durable.store.set_aside(durable.now, entry).map_or_else(
            |error| format!("and could not be kept ({error})"),
            |file| format!("and is kept in {file} in the state directory"),
        );
        durable.state.pipeline.notices().note(("alert-refused", 0), || {
            format!("an alert on `{}` was refused by upstream ({reason}), {kept}", excerpt(&entry.topic))
        });
    }

    /// The broker takes nothing from this queue.
    pub fn report_jam(self, durable: &mut DurablePipeline, reason: &str) {
        match self {
            Queue::Upstream => log::warn!("upstream: {reason}; the alerts are kept"),
            Queue::Local => durable.state.pipeline.notices().note(("local-alert-refused", 0), || {
                format!("the source broker refused an alert on `alert_topic`: {reason}")
            }),
        }
    }

    pub fn max_rate(self, durable: &DurablePipeline) -> Option<u32> {
        durable.book().config.upstream.max_rate.filter(|_| self == Queue::Upstream)
    }

    /// Each try at the source broker may cost the connection that the readings come by.
    pub fn longest_pause(self) -> Micros {
        if self == Queue::Upstream { 5 * SECOND } else { 5 * MINUTE }
    }
}
