//! What the formats have in common: where their findings go, and the buffers that spare them allocating.

use edgecep_core::Timestamp;

use super::{Birth, Births, Message, Raw, influx, json, senml, sparkplug, wire};
use crate::config::input::Format;

/// What a format hands its findings to.
pub trait Collector {
    /// What to do with an object or array.
    fn interest(&self, path: &str) -> Interest;
    fn field(&mut self, path: &str, raw: Raw<'_>);
    /// A value that is the whole payload.
    fn bare(&mut self, raw: Raw<'_>);
    /// The one field of a record. Those of one sensor and time are one reading.
    fn tag(&mut self, name: &str, raw: Raw<'_>);
    /// A field that says which reading this is, and measures nothing.
    fn label(&mut self, name: &str, text: &str);
    /// The sensor, by the format's own account.
    fn own_key(&mut self, key: &str);
    fn stamp(&mut self, stamp: Timestamp);
    /// Begins one of several readings, which inherits what came before the first.
    fn begin_record(&mut self) -> Result<(), String>;
    fn end_record(&mut self);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    Skip,
    Descend,
    /// It is an array of readings.
    Records,
}

/// What the formats remember or reuse from one message to the next.
#[derive(Default)]
pub struct FormatState {
    pub births: Births,
    /// Births that have been learnt, and not yet stored.
    pub learnt: Vec<Birth>,
    json: json::Parser,
    path: String,
    senml: senml::Record,
    influx: influx::Scratch,
    sparkplug: sparkplug::Scratch,
}

impl FormatState {
    /// Reads a payload. `restart` undoes what the collector has been given. Returns a fault that cost
    /// only part of the message, if there was one.
    pub fn read<C: Collector>(
        &mut self,
        format: Format,
        message: Message<'_>,
        arrival: Timestamp,
        collector: &mut C,
        restart: impl Fn(&mut C),
    ) -> Result<Option<String>, String> {
        let text = || str::from_utf8(message.payload).map(json::trimmed).map_err(|_| "it is not UTF-8 text");
        match format {
            Format::Json | Format::Senml => {
                self.json
                    .parse(text()?, |jiter, text, is_retry| {
                        if is_retry {
                            restart(collector);
                        }
                        match format {
                            Format::Senml => senml::read(jiter, &mut self.senml, arrival, collector),
                            _ => json::read(jiter, text, &mut self.path, collector),
                        }
                    })
                    .map_err(|failure| failure.describe(if format == Format::Senml { "SenML" } else { "JSON" }))?;
            }
            Format::Influx => return influx::read(text()?, &mut self.influx, collector),
            Format::Sparkplug => {
                return sparkplug::read(message, &mut self.sparkplug, &mut self.births, &mut self.learnt, collector);
            }
            Format::Postcard => wire::read(message.payload, collector)?,
        }
        Ok(None)
    }
}
