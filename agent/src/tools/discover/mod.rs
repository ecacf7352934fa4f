//! Works out, from a sample of a broker's traffic, which inputs it needs and what they would read.

mod guess;
mod suggest;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use edgecep_core::{Micros, Timestamp, Value};

pub use self::suggest::configuration;
use crate::compile::Rulebook;
use crate::config::Sources;
use crate::decode::{Batch, Decoder, Message, Plan};
use crate::units::{Plain, counted, excerpt};

macro_rules! presets {
    ($($name:literal),*) => { [$(include_str!(concat!("../../../../configs/devices/", $name, ".toml"))),*] };
}

const PRESETS: [&str; 12] = presets!(
    "zigbee2mqtt",
    "tasmota",
    "shelly",
    "rtl_433",
    "things-stack",
    "chirpstack",
    "thin-edge",
    "telegraf",
    "telegraf-json",
    "victron",
    "sparkplug",
    "esphome"
);
const MAX_MESSAGES: usize = 100_000;
const MAX_BYTES: usize = 64 << 20;
const MAX_INPUTS: usize = 40;
const MAX_FIELDS: usize = 100;

struct Seen {
    topic: String,
    payload: Vec<u8>,
    retained: bool,
    arrival: Timestamp,
}

impl Seen {
    fn message(&self) -> Message<'_> {
        Message { topic: &self.topic, payload: &self.payload, retained: self.retained }
    }
}

#[derive(Default)]
pub struct Traffic {
    messages: Vec<Seen>,
    bytes: usize,
}

impl Traffic {
    /// Returns whether there is room for more.
    pub fn add(&mut self, message: Message<'_>, arrival: Timestamp) -> bool {
        self.bytes += message.payload.len();
        self.messages.push(Seen {
            topic: message.topic.into(),
            payload: message.payload.into(),
            retained: message.retained,
            arrival,
        });
        self.messages.len() < MAX_MESSAGES && self.bytes < MAX_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }
}

#[derive(Default)]
pub struct FieldRange {
    pub numbers: Option<(f64, f64)>,
    pub words: BTreeSet<String>,
}

pub struct FoundInput {
    /// Its section of a configuration.
    pub text: String,
    pub name: String,
    pub topic: String,
    pub messages: usize,
    /// For each sensor, when its live readings came.
    pub sensors: BTreeMap<String, Vec<Micros>>,
    pub fields: BTreeMap<String, FieldRange>,
}

pub struct Found {
    pub inputs: Vec<FoundInput>,
    pub messages: usize,
    /// Topics that gave no reading.
    other_topics: BTreeSet<String>,
}

/// Text as a TOML string.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

/// A preset's inputs, each with the comment above it.
fn sections(preset: &str) -> impl Iterator<Item = String> {
    preset.split("\n\n").filter(|block| block.contains("[[input]]")).map(|block| format!("{}\n", block.trim()))
}

pub fn study(traffic: &Traffic) -> anyhow::Result<Found> {
    let mut left: Vec<&Seen> = traffic.messages.iter().collect();
    let mut inputs = Vec::new();
    PRESETS.into_iter().flat_map(sections).for_each(|text| inputs.extend(try_input(text, &mut left)));
    for text in guess::sections(&left, inputs.iter().map(|input: &FoundInput| input.name.clone()).collect())
        .into_iter()
        .take(MAX_INPUTS - inputs.len())
    {
        inputs.extend(try_input(text, &mut left));
    }
    Ok(Found {
        inputs,
        messages: traffic.messages.len(),
        other_topics: left.iter().map(|seen| seen.topic.clone()).collect(),
    })
}

/// The input with one rule that keeps these fields.
fn probe(input: &str, fields: &[String]) -> Option<Arc<Rulebook>> {
    let include = fields.iter().map(|field| quoted(field)).collect::<Vec<_>>().join(", ");
    Rulebook::from_sources(&Sources::from_text(
        "",
        &format!("{input}[[rule]]\nname = 'probe'\nsilent_for = '1h'\ninclude = [{include}]\n"),
    ))
    .ok()
}

/// Reads the messages through one input. If that gives readings, its messages are taken out of `left`.
fn try_input(text: String, left: &mut Vec<&Seen>) -> Option<FoundInput> {
    // A field that never comes keeps the decoder noting the names of those that do.
    let book = probe(&text, &["\0".into()])?;
    let (mut decoder, mut batch) = (Decoder::new(&book), Batch::default());
    let own: Vec<&Seen> = left.iter().copied().filter(|seen| decoder.wants(&seen.topic)).collect();
    for seen in &own {
        decoder.workspace.survey.search_next();
        batch.clear();
        decoder.decode(seen.message(), seen.arrival, &mut batch);
    }
    let input = &book.config.inputs[0];
    let plan = Plan::new(&book, 0, input.clone());
    let measured = decoder
        .workspace
        .survey
        .names()
        .filter(|name| plan.path(name).is_none_or(|path| !path.is_label) && !name.contains(['`', '{', '}']));
    let below_root = |path: &str| {
        let name = match input.root.as_deref().map(|root| path.strip_prefix(root)) {
            Some(Some(rest)) => rest.strip_prefix('.')?,
            Some(None) => plan.field_placeholder.map(|_| path)?,
            None => path,
        };
        Some(input.fields.iter().find(|short| short.path == name).map_or(name, |short| &short.name).to_owned())
    };
    let names: Vec<String> = measured.filter_map(below_root).filter(|name| !name.is_empty()).take(MAX_FIELDS).collect();

    let book = probe(&text, &names)?;
    let mut decoder = Decoder::new(&book);
    let topic = text.lines().find_map(|line| line.strip_prefix("topic = ")).unwrap_or_default().into();
    let mut found = FoundInput {
        name: input.name.value.clone(),
        topic,
        text,
        messages: own.len(),
        sensors: BTreeMap::new(),
        fields: BTreeMap::new(),
    };
    for seen in own {
        batch.clear();
        decoder.decode(seen.message(), seen.arrival, &mut batch);
        for reading in batch.readings() {
            found.sensors.entry(reading.key.into()).or_default().extend((!seen.retained).then_some(seen.arrival.0));
            reading.values.for_each(|(field, value)| {
                found.fields.entry(book.compiled.field_infos[usize::from(field)].name.clone()).or_default().add(value)
            });
        }
    }
    (!found.sensors.is_empty()).then(|| left.retain(|seen| !decoder.covers(&seen.topic))).map(|()| found)
}

impl FieldRange {
    fn add(&mut self, value: Value<'_>) {
        match value {
            Value::Number(number) => {
                self.numbers =
                    Some(self.numbers.map_or((number, number), |(low, high)| (low.min(number), high.max(number))))
            }
            _ if self.words.len() < 5 => _ = self.words.insert(excerpt(&Plain(value).to_string())),
            _ => {}
        }
    }
}

impl fmt::Display for FieldRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |number| Plain(Value::Number(number));
        let numbers = self.numbers.map(|(low, high)| {
            if low == high { plain(low).to_string() } else { format!("{} to {}", plain(low), plain(high)) }
        });
        f.write_str(&numbers.iter().chain(&self.words).map(String::as_str).collect::<Vec<_>>().join(", "))
    }
}

fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = if names.len() > 8 { ", …" } else { "" };
    names.take(8).map(|name| excerpt(name)).collect::<Vec<_>>().join(", ") + more
}

impl fmt::Display for FoundInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} from {}: {}",
            counted(self.messages, "message"),
            counted(self.sensors.len(), "sensor"),
            some_of(self.sensors.keys())
        )?;
        self.fields.iter().try_for_each(|(name, range)| writeln!(f, "  {:24} {range}", excerpt(name)))
    }
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inputs.iter().try_for_each(|input| writeln!(f, "Input `{}`, on {}\n{input}", input.name, input.topic))?;
        if self.other_topics.is_empty() {
            Ok(())
        } else {
            writeln!(f, "Left out, as having no readings: {}", some_of(self.other_topics.iter()))
        }
    }
}
