//! Messages to readings. Each format finds fields; one collector makes readings of them.

mod batch;
mod draft;
mod format;
mod influx;
pub mod json;
mod plan;
mod precedence;
mod repeats;
mod senml;
mod sparkplug;
pub mod stamp;
mod survey;
mod value;
mod wire;

use std::ops::Range;
use std::sync::Arc;

use edgecep_core::{FieldId, Timestamp};

pub use self::batch::{Batch, Decoded, pack};
pub use self::draft::{Drafting, Workspace};
pub use self::format::{Collector, FormatState, Interest};
pub use self::plan::{Path, Plan, Target};
use self::precedence::Precedence;
pub use self::sparkplug::{Birth, Births};
use self::stamp::StampError;
pub use self::survey::FieldSurvey;
pub use self::value::{Raw, Spelling};
use crate::compile::Rulebook;
use crate::units::Size;

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub retained: bool,
}

impl Message<'_> {
    pub fn hash(&self) -> u64 {
        use xxhash_rust::xxh64::xxh64;
        xxh64(self.payload, xxh64(self.topic.as_bytes(), 0))
    }
}

/// What is wrong with a message.
#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    Oversized {
        bytes: usize,
        limit: usize,
    },
    Unreadable(String),
    NoKey,
    /// The reading is kept, with the time of its arrival.
    Stamp(StampError, String),
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Problem::Oversized { bytes, limit } => {
                write!(f, "it has {}, and `message_bytes` is {}", Size(*bytes as u64), Size(*limit as u64))
            }
            Problem::Unreadable(reason) => f.write_str(reason),
            Problem::NoKey => f.write_str("it has no value for its input's key"),
            Problem::Stamp(StampError::Unreadable, text) => write!(f, "`{text}` is not a time"),
            Problem::Stamp(StampError::Ambiguous, text) => {
                write!(f, "`{text}` could be day-first or month-first: set the input's `date_order`")
            }
        }
    }
}

/// Takes messages through a configuration's inputs.
pub struct Decoder {
    book: Arc<Rulebook>,
    plans: Vec<Plan>,
    pub workspace: Workspace,
    pub formats: FormatState,
    captures: Vec<Range<usize>>,
    catch_all: Option<usize>,
    precedence: Precedence,
    /// What this gateway's alerts have after their id.
    own_signature: String,
}

/// What became of a message.
#[derive(Default)]
pub struct Outcome {
    /// Some input's topic fits it.
    pub is_wanted: bool,
    pub readings: usize,
    /// By which the engine knows a repeat, where that matters: if it is retained or has a stamp. Otherwise 0.
    pub digest: u32,
    pub problem: Option<Problem>,
}

impl Decoder {
    pub fn new(book: &Arc<Rulebook>) -> Decoder {
        Decoder {
            plans: book
                .config
                .inputs
                .iter()
                .enumerate()
                .map(|(index, input)| Plan::new(book, index, input.clone()))
                .collect(),
            workspace: Workspace::new(book),
            formats: FormatState::default(),
            captures: Vec::new(),
            catch_all: None,
            precedence: Precedence::new(&book.program()),
            own_signature: format!(
                "\",\"gateway\":{},\"rule\":",
                serde_json::Value::from(book.config.gateway.as_str())
            ),
            book: book.clone(),
        }
    }

    /// Goes on under other rules. The fields that some sensor is `known` to have sent are not waited for again.
    pub fn reconfigure(&mut self, book: &Arc<Rulebook>, known: impl Iterator<Item = FieldId>) {
        let old = std::mem::replace(self, Decoder::new(book));
        (self.formats, self.workspace.repeats) = (old.formats, old.workspace.repeats);
        old.workspace.survey.names().for_each(|name| self.workspace.survey.note_name(name));
        known.for_each(|field| self.workspace.survey.note_carried(field));
    }

    /// A broker or a bridge can bring back what the agent itself published, on any topic.
    fn is_own(&self, message: Message<'_>) -> bool {
        let after_id = message.payload.strip_prefix(b"{\"id\":\"").and_then(|rest| rest.get(16..));
        after_id.is_some_and(|rest| rest.starts_with(self.own_signature.as_bytes()))
            || self.book.config.upstream.status_topic.as_deref() == Some(message.topic)
    }

    fn fits(plan: &Plan, topic: &str, captures: &mut Vec<Range<usize>>) -> bool {
        let input = &plan.input;
        !input.exclude.iter().any(|pattern| pattern.matches(topic, captures))
            && input.topic.as_ref().is_some_and(|pattern| pattern.matches(topic, captures))
    }

    pub fn wants(&mut self, topic: &str) -> bool {
        self.plans.iter().any(|plan| Decoder::fits(plan, topic, &mut self.captures))
    }

    /// Whether some input's topic fits, even if its `exclude` does too.
    pub fn covers(&mut self, topic: &str) -> bool {
        self.plans
            .iter()
            .filter_map(|plan| plan.input.topic.as_ref())
            .any(|pattern| pattern.matches(topic, &mut self.captures))
    }

    /// Has a message that fits no topic go through the first input that has none, with its topic for the key.
    pub fn with_catch_all(self) -> Decoder {
        Decoder { catch_all: self.plans.iter().position(|plan| plan.input.topic.is_none()), ..self }
    }

    /// Adds a message's readings to `batch`, through each input whose topic fits.
    pub fn decode(&mut self, message: Message<'_>, arrival: Timestamp, batch: &mut Batch) -> Outcome {
        let (mut outcome, before) = (Outcome::default(), batch.items.len());
        if self.is_own(message) {
            return outcome;
        }
        for index in 0..self.plans.len() {
            if Decoder::fits(&self.plans[index], message.topic, &mut self.captures) {
                outcome.problem = self.decode_through(index, message, arrival, batch).or(outcome.problem);
                outcome.is_wanted = true;
            }
        }
        if let Some(index) = self.catch_all.filter(|_| !outcome.is_wanted) {
            (outcome.is_wanted, outcome.problem) = (true, self.decode_through(index, message, arrival, batch));
        }
        self.precedence.apply(batch, before);
        let readings = &batch.items[before..];
        let needs_digest = readings.iter().any(|item| item.retained || item.stamp.is_some());
        Outcome {
            readings: readings.len(),
            digest: if needs_digest { message.hash() as u32 | 1 } else { 0 },
            ..outcome
        }
    }

    fn decode_through(
        &mut self,
        index: usize,
        message: Message<'_>,
        arrival: Timestamp,
        batch: &mut Batch,
    ) -> Option<Problem> {
        let (plan, limit) = (&self.plans[index], self.book.config.limits.message_bytes);
        match message.payload.len() {
            0 => return None,
            bytes if bytes > limit => return Some(Problem::Oversized { bytes, limit }),
            _ => self.workspace.survey.next_message(),
        }
        let level = |index: usize| &message.topic[self.captures[index].clone()];
        let mut drafting = Drafting::new(&self.book, plan, &mut self.workspace, batch, message.topic, arrival);
        (drafting.bare_name, drafting.retained) = (plan.field_placeholder.map_or("value", level), message.retained);
        drafting.most_bytes = self.book.memory.batch_bytes;
        self.formats.births.room = self.book.memory.birth_bytes;
        let start = |drafting: &mut Drafting<'_>| {
            drafting.restart();
            plan.placeholders
                .iter()
                .enumerate()
                .for_each(|(index, path)| drafting.apply(path, Raw::Text(level(index))));
        };
        start(&mut drafting);
        match self.formats.read(plan.input.format, message, arrival, &mut drafting, start) {
            Ok(fault) => {
                drafting.finish();
                fault.map(Problem::Unreadable).or(drafting.problem)
            }
            Err(reason) => {
                drafting.restart();
                Some(Problem::Unreadable(reason))
            }
        }
    }
}
