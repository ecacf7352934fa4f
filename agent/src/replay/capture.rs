//! Captures: JSON Lines of MQTT traffic, as `edgecep record` and `mosquitto_sub -F %j` write them.

use std::borrow::Cow;

use edgecep_core::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::decode::Message;
use crate::decode::stamp::StampReader;
use crate::units::{calendar_time, excerpt};

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    tst: &'a RawValue,
    #[serde(borrow)]
    topic: Cow<'a, str>,
    retain: Option<&'a RawValue>,
    payload: Option<&'a RawValue>,
    payload_encoding: Option<&'a str>,
}

pub struct Captured<'a> {
    pub arrival: Timestamp,
    topic: Cow<'a, str>,
    payload: Cow<'a, [u8]>,
    retained: bool,
}

impl<'a> Captured<'a> {
    /// Whether a recording with this among its first lines is a capture.
    pub fn resembles(line: &str) -> bool {
        line.trim_start().starts_with('{') && line.contains("\"tst\"") && line.contains("\"topic\"")
    }

    pub fn parse(line: &'a str, stamps: &StampReader, near: Timestamp) -> Result<Captured<'a>, String> {
        let line: Line<'a> = serde_json::from_str(line)
            .map_err(|error| format!("not a captured message: {error}").replace(" at line 1 column", " at column"))?;
        let arrival = stamps
            .read(line.tst.get().trim_matches('"'), near)
            .map_err(|_| format!("{} is not a time", excerpt(line.tst.get())))?;
        // With `-F %J` a JSON payload stands in the line as it is.
        let payload: Cow<'a, [u8]> = match line.payload.map_or("", RawValue::get) {
            text if text.starts_with('"') => {
                serde_json::from_str::<String>(text).map_err(|error| error.to_string())?.into_bytes().into()
            }
            json => json.as_bytes().into(),
        };
        let payload = match line.payload_encoding {
            Some("hex") => {
                hex::decode(payload).map_err(|error| format!("the payload is not hexadecimal: {error}"))?.into()
            }
            Some(other) => return Err(format!("unknown `payload_encoding` `{}`", excerpt(other))),
            None => payload,
        };
        Ok(Captured {
            arrival,
            topic: line.topic,
            payload,
            retained: line.retain.is_some_and(|flag| matches!(flag.get(), "1" | "true")),
        })
    }

    pub fn message(&self) -> Message<'_> {
        Message { topic: &self.topic, payload: &self.payload, retained: self.retained }
    }
}

/// A message as a line of a capture. A payload that is not text is written in hexadecimal.
pub fn line(message: Message<'_>, qos: u8, arrival: Timestamp) -> String {
    let json = |text: &str| serde_json::Value::from(text);
    let payload = match str::from_utf8(message.payload) {
        Ok(text) => json(text).to_string(),
        Err(_) => format!("\"{}\",\"payload_encoding\":\"hex\"", hex::encode(message.payload)),
    };
    let (time, topic, retain, length) =
        (calendar_time(arrival), json(message.topic), u8::from(message.retained), message.payload.len());
    format!(
        r#"{{"tst":"{time:.6}","topic":{topic},"qos":{qos},"retain":{retain},"payloadlen":{length},"payload":{payload}}}"#
    )
}
