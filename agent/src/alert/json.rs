//! The JSON of an alert. Its id is a hash of its content, so the same readings always give the same id.

use std::io::Write;

use edgecep_core::{Alert, Cause, Evidence, EvidenceItem, Value};
use xxhash_rust::xxh64::xxh64;

use super::{Notice, Published, Readings};
use crate::compile::Rulebook;
use crate::units::Rfc3339;

const ID: std::ops::Range<usize> = 7..23;

struct Json<'a>(&'a mut Vec<u8>);

// Writing to a vector cannot fail.
impl Json<'_> {
    fn raw(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    fn value(&mut self, value: impl serde::Serialize) {
        let _ = serde_json::to_writer(&mut *self.0, &value);
    }

    /// Begins a member or an element.
    fn next(&mut self) {
        if !matches!(self.0.last(), Some(b'{' | b'[')) {
            self.raw(",");
        }
    }

    fn name(&mut self, name: &str) {
        self.next();
        self.value(name);
        self.raw(":");
    }

    fn member(&mut self, name: &str, value: impl serde::Serialize) {
        self.name(name);
        self.value(value);
    }

    fn time(&mut self, time: edgecep_core::Timestamp) {
        self.name("time");
        let _ = write!(self.0, "\"{}\"", Rfc3339(time));
    }

    fn begin(&mut self, published: &Published<'_>) {
        self.0.clear();
        self.raw("{\"id\":\"0000000000000000\"");
        let Published { gateway, rule, kind, severity, key, .. } = *published;
        for (name, text) in [("gateway", gateway), ("rule", rule), ("kind", kind), ("severity", severity), ("key", key)]
        {
            self.member(name, text);
        }
        self.time(published.time);
        self.member("message", published.message);
    }

    fn fields(&mut self, name: &str, book: &Rulebook, item: EvidenceItem<'_>) {
        self.name(name);
        self.raw("{");
        for (label, value) in item.values().map(|(index, value)| (&book.compiled.field_labels[index], value)) {
            match value {
                Value::Number(number) => self.member(label, number),
                Value::Bool(flag) => self.member(label, flag),
                Value::Cut(..) => self.member(label, crate::units::Plain(value).to_string()),
                _ => self.member(label, value.text()),
            }
        }
        self.raw("}");
    }

    fn seal(&mut self, seed: u64) {
        let id = xxh64(self.0, seed);
        let _ = write!(&mut self.0[ID], "{id:016x}");
    }
}

pub fn write_alert(
    buffer: &mut Vec<u8>,
    published: &Published<'_>,
    book: &Rulebook,
    alert: &Alert<'_>,
    evidence: &Evidence<'_>,
    readings: &Readings<'_>,
) {
    let mut json = Json(buffer);
    json.begin(published);
    json.name("readings");
    json.raw("[");
    for reading in &readings.shown {
        json.next();
        json.raw("{");
        json.time(reading.time);
        if let Some(step) = reading.step {
            json.member("step", &book.compiled.rule_infos[usize::from(alert.rule)].step_names[usize::from(step)]);
        }
        json.fields("fields", book, *reading);
        json.raw("}");
    }
    json.raw("]");
    if readings.omitted > 0 {
        json.member("readings_omitted", readings.omitted);
    }
    if evidence.context().values().next().is_some() {
        json.fields("context", book, evidence.context());
    }
    if alert.stands_for > 1 {
        json.member("stands_for", alert.stands_for);
    }
    // What follows can differ after a restart, and must not change the id.
    let fingerprint = book.program().rules[usize::from(alert.rule)].fingerprint;
    json.seal(fingerprint ^ (alert.time.0 as u64).rotate_left(32) ^ u64::from(alert.serial));
    let flags = [
        ("repeat", alert.cause == Cause::Reminder),
        ("late", alert.cause == Cause::LateReading),
        ("shadow", published.is_shadow),
        ("degraded", alert.degraded),
    ];
    flags.into_iter().filter(|&(_, is_set)| is_set).for_each(|(name, _)| json.member(name, true));
    json.raw("}");
}

pub fn write_notice(buffer: &mut Vec<u8>, published: &Published<'_>, notice: &Notice, serial: u64) {
    let mut json = Json(buffer);
    json.begin(published);
    json.raw(",\"readings\":[]");
    notice.details.iter().for_each(|(name, value)| json.member(name, value));
    json.seal(serial);
    json.raw("}");
}
