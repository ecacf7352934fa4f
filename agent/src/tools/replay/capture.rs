//! Captures: JSON Lines of MQTT traffic, as `edgecep record` and `mosquitto_sub -F %j` write them.

use edgecep_core::Timestamp;
use jiff::tz::TimeZone;
use jiter::{Jiter, JiterResult, Peek};

use super::{Lines, Summary};
use crate::decode::Message;
use crate::decode::stamp::StampReader;
use crate::units::{calendar_time, excerpt};

/// Whether a recording with this among its first lines is a capture.
pub fn resembles(line: &str) -> bool {
    line.trim_start().starts_with('{') && line.contains("\"tst\"") && line.contains("\"topic\"")
}

/// The members of one line, in buffers that the next uses again.
#[derive(Default)]
struct Members {
    time: String,
    topic: String,
    has_topic: bool,
    payload: String,
    encoding: String,
    retained: bool,
}

/// A string's text, or any other value as it is written. With `-F %J`, a JSON payload is such a value.
fn copy_value(jiter: &mut Jiter<'_>, line: &str, text: &mut String) -> JiterResult<()> {
    let (peek, start) = (jiter.peek()?, jiter.current_index());
    match peek {
        Peek::String => jiter.known_str()?.clone_into(text),
        Peek::Null => jiter.known_null()?,
        _ => jiter.known_skip(peek).map(|()| line[start..jiter.current_index()].clone_into(text))?,
    }
    Ok(())
}

impl Members {
    fn read(&mut self, jiter: &mut Jiter<'_>, line: &str) -> JiterResult<()> {
        [&mut self.time, &mut self.payload, &mut self.encoding].into_iter().for_each(String::clear);
        (self.has_topic, self.retained) = (false, false);
        let mut next = jiter.next_object()?;
        while let Some(name) = next {
            match name {
                "tst" => copy_value(jiter, line, &mut self.time)?,
                "topic" => {
                    jiter.next_str()?.clone_into(&mut self.topic);
                    self.has_topic = true;
                }
                "payload" => copy_value(jiter, line, &mut self.payload)?,
                "payload_encoding" => copy_value(jiter, line, &mut self.encoding)?,
                "retain" => {
                    let (peek, start) = (jiter.peek()?, jiter.current_index());
                    jiter.known_skip(peek)?;
                    self.retained = matches!(jiter.slice_to_current(start), b"1" | b"true");
                }
                _ => jiter.next_skip()?,
            }
            next = jiter.next_key()?;
        }
        jiter.finish()
    }
}

struct Reader {
    stamps: StampReader,
    members: Members,
    tape: Vec<u8>,
    binary: Vec<u8>,
    /// Of the last good line.
    arrival: Timestamp,
}

impl Reader {
    fn read(&mut self, line: &str) -> Result<(Message<'_>, Timestamp), String> {
        let mut jiter = Jiter::with_tape(line.as_bytes(), std::mem::take(&mut self.tape));
        let read = self.members.read(&mut jiter, line);
        self.tape = jiter.into_tape();
        read.map_err(|error| format!("not a captured message: {} at column {}", error.error_type, error.index + 1))?;
        let Members { time, topic, has_topic, payload, encoding, retained } = &self.members;
        if time.is_empty() || !has_topic {
            return Err("not a captured message: it needs a `tst` and a `topic`".into());
        }
        let payload = match encoding.as_str() {
            "" => payload.as_bytes(),
            "hex" => {
                self.binary.resize(payload.len() / 2, 0);
                hex::decode_to_slice(payload, &mut self.binary)
                    .map_err(|error| format!("the payload is not hexadecimal: {error}"))?;
                &self.binary
            }
            other => return Err(format!("unknown `payload_encoding` `{}`", excerpt(other))),
        };
        self.arrival =
            self.stamps.read(time, self.arrival).map_err(|_| format!("`{}` is not a time", excerpt(time)))?;
        Ok((Message { topic, payload, retained: *retained }, self.arrival))
    }
}

/// Hands each message and its arrival to `take`, which says whether to go on.
pub fn read(
    mut lines: Lines,
    summary: &mut Summary,
    mut take: impl FnMut(Message<'_>, Timestamp, &Lines, &mut Summary) -> bool,
) -> anyhow::Result<()> {
    let stamps = StampReader { zone: TimeZone::system(), order: None };
    let mut reader =
        Reader { stamps, members: Members::default(), tape: Vec::new(), binary: Vec::new(), arrival: Timestamp(0) };
    while let Some(line) = lines.next_line()?.map(str::trim) {
        match (!line.is_empty()).then(|| reader.read(line)) {
            Some(Ok((message, arrival))) if !take(message, arrival, &lines, summary) => break,
            Some(Err(reason)) => summary.skip(lines.number, "unreadable", &reason),
            _ => {}
        }
    }
    Ok(())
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
