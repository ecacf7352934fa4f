//! The engine's alerts and the agent's notices, as JSON with a message and a topic.

mod cut;
mod json;
mod message;
mod notice;
mod readings;

use edgecep_core::program::RuleId;
use edgecep_core::{Alert, Evidence, Kind, Timestamp};

pub use self::cut::{Rank, cut_to, topic_of};
pub use self::notice::{Notice, Notices, Trouble, describe_loss};
pub use self::readings::{MAX_READINGS, Readings};
use crate::compile::Rulebook;
use crate::config::rule::Audience;
use crate::config::template::{Placeholder, TopicTemplate};

/// The `rule` of every notice.
const AGENT: &str = "edgecep";

/// An alert or a notice, ready to go out.
#[derive(Clone, Copy, Debug)]
pub struct Published<'a> {
    pub gateway: &'a str,
    pub rule: &'a str,
    /// None for a notice.
    pub rule_id: Option<RuleId>,
    pub kind: &'a str,
    pub severity: &'a str,
    pub key: &'a str,
    pub time: Timestamp,
    pub message: &'a str,
    pub degraded: bool,
    pub is_shadow: bool,
    pub json: &'a [u8],
}

impl Published<'_> {
    pub fn is_notice(&self) -> bool {
        self.rule_id.is_none()
    }

    pub fn topic(&self, template: &TopicTemplate) -> String {
        template.render(|placeholder| match placeholder {
            Placeholder::Gateway => self.gateway,
            Placeholder::Rule => self.rule,
            Placeholder::Key => self.key,
            Placeholder::Kind => self.kind,
            Placeholder::Severity => self.severity,
        })
    }
}

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Raised => "raised",
        Kind::Cleared => "cleared",
        Kind::Match => "match",
        Kind::Timeout => "timeout",
    }
}

/// Writes alerts into buffers that it reuses.
#[derive(Default)]
pub struct Renderer {
    message: String,
    json: Vec<u8>,
}

impl Renderer {
    pub fn alert<'a>(&'a mut self, book: &'a Rulebook, alert: &Alert<'a>, evidence: &Evidence<'_>) -> Published<'a> {
        let (rule, readings) = (book.rule(alert.rule), Readings::of(evidence));
        self.message.clear();
        message::write(&mut self.message, book, alert, evidence, &readings);
        let published = Published {
            gateway: &book.config.gateway,
            rule: &rule.name,
            rule_id: Some(alert.rule),
            kind: kind_name(alert.kind),
            severity: &rule.severity,
            key: alert.key,
            time: alert.time,
            message: &self.message,
            degraded: alert.degraded,
            is_shadow: rule.audience == Audience::Shadow,
            json: &[],
        };
        json::write_alert(&mut self.json, &published, book, alert, evidence, &readings);
        Published { json: &self.json, ..published }
    }

    /// `serial` tells apart notices that are otherwise alike.
    pub fn notice<'a>(
        &'a mut self,
        gateway: &'a str,
        notice: &'a Notice,
        time: Timestamp,
        serial: u64,
    ) -> Published<'a> {
        let published = Published {
            gateway,
            rule: AGENT,
            rule_id: None,
            kind: "notice",
            severity: notice.severity,
            key: notice.code,
            time,
            message: &notice.message,
            degraded: false,
            is_shadow: false,
            json: &[],
        };
        json::write_notice(&mut self.json, &published, notice, serial);
        Published { json: &self.json, ..published }
    }
}
