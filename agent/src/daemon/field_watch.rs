//! Says so when rules are silent because nothing that they need has come.

use edgecep_core::{Micros, SECOND};

use crate::alert::Notice;
use crate::durable::DurablePipeline;
use crate::units::MINUTE;

/// Counted from the first message. The first look is soon, for whoever has just started the agent.
/// The second is for sensors that report slowly, and its findings also go upstream.
const LOOKS: [Micros; 2] = [2 * SECOND, 15 * MINUTE];

pub struct FieldWatch {
    messages_before: u64,
    first_message_at: Option<Micros>,
    looks: usize,
    /// When to say that no message has come at all.
    quiet_warning_at: Option<Micros>,
}

impl FieldWatch {
    pub fn new(durable: &DurablePipeline) -> FieldWatch {
        FieldWatch {
            messages_before: durable.traffic.messages,
            first_message_at: None,
            looks: 0,
            quiet_warning_at: Some(durable.now() + MINUTE),
        }
    }

    pub fn next_due(&self) -> Option<Micros> {
        self.first_message_at.map_or(self.quiet_warning_at, |first| Some(first + LOOKS.get(self.looks)?))
    }

    pub fn attend(&mut self, durable: &mut DurablePipeline) {
        if durable.traffic.messages > self.messages_before {
            self.first_message_at.get_or_insert(durable.now());
        }
        if self.next_due().is_none_or(|due| due > durable.now()) {
            return;
        } else if self.first_message_at.is_none() {
            self.quiet_warning_at = None;
            return log::warn!(
                "no message has come on {}; `edgecep init` shows what a broker carries",
                durable.state.session.subscribed.join(", ")
            );
        }
        self.looks += 1;
        let fields = durable.state.decoder.workspace.survey.findings(durable.book());
        for finding in fields.into_iter().chain(durable.state.pipeline.unheard_sensors()) {
            if self.looks < LOOKS.len() {
                log::warn!("so far, {finding}")
            } else {
                durable.announce(&Notice::new("field-unseen", finding))
            }
        }
    }
}
