//! SenML in JSON (RFC 8428). The base name is the sensor, and a record's own name the field.

use edgecep_core::Timestamp;
use jiter::{Jiter, JiterResult, Peek};

use super::json::Failure;
use super::value::decimal_sum;
use super::{Collector, Raw};

/// A smaller time counts seconds from now.
const FIRST_ABSOLUTE_TIME: f64 = (1 << 28) as f64;

/// A record. What is called a base stands until a later record replaces it.
#[derive(Default)]
pub struct Record {
    base_name: String,
    base_time: f64,
    base_value: f64,
    base_sum: f64,
    name: String,
    time: f64,
    value: Option<f64>,
    sum: Option<f64>,
    flag: Option<bool>,
    text: String,
    has_text: bool,
}

impl Record {
    fn read(&mut self, jiter: &mut Jiter<'_>) -> JiterResult<()> {
        self.name.clear();
        (self.time, self.value, self.sum, self.flag, self.has_text) = (0.0, None, None, None, false);
        // No label that matters here is longer than two bytes.
        let short = |label: &str| heapless::String::<2>::try_from(label).unwrap_or_default();
        let mut next = jiter.next_object()?.map(short);
        while let Some(label) = next {
            match (label.as_str(), jiter.peek()?) {
                (_, Peek::Null) => jiter.known_null()?,
                ("bn", _) => jiter.next_str()?.clone_into(&mut self.base_name),
                ("bt", peek) => self.base_time = jiter.known_float(peek)?,
                ("bv", peek) => self.base_value = jiter.known_float(peek)?,
                ("bs", peek) => self.base_sum = jiter.known_float(peek)?,
                ("n", _) => jiter.next_str()?.clone_into(&mut self.name),
                ("t", peek) => self.time = jiter.known_float(peek)?,
                ("v", peek) => self.value = Some(jiter.known_float(peek)?),
                ("s", peek) => self.sum = Some(jiter.known_float(peek)?),
                ("vb", peek) => self.flag = Some(jiter.known_bool(peek)?),
                ("vs", _) => {
                    jiter.next_str()?.clone_into(&mut self.text);
                    self.has_text = true;
                }
                (_, peek) => jiter.known_skip(peek)?,
            }
            next = jiter.next_key()?.map(short);
        }
        Ok(())
    }

    fn raw(&self) -> Option<Raw<'_>> {
        let add = |base: f64, own: f64| Raw::Number(if base == 0.0 { own } else { decimal_sum(base, own) });
        let (value, sum) =
            (self.value.map(|own| add(self.base_value, own)), self.sum.map(|own| add(self.base_sum, own)));
        value.or(sum).or(self.flag.map(Raw::Bool)).or(self.has_text.then_some(Raw::Text(&self.text)))
    }

    fn stamp(&self, arrival: Timestamp) -> Timestamp {
        let seconds = self.base_time + self.time;
        let micros = (seconds * 1e6).round() as i64;
        Timestamp(if seconds < FIRST_ABSOLUTE_TIME { arrival.0.saturating_add(micros) } else { micros })
    }
}

/// `record` is scratch space.
pub fn read(
    jiter: &mut Jiter<'_>,
    record: &mut Record,
    arrival: Timestamp,
    collector: &mut impl Collector,
) -> Result<(), Failure> {
    record.base_name.clear();
    (record.base_time, record.base_value, record.base_sum) = (0.0, 0.0, 0.0);
    let mut next = jiter.next_array()?;
    while next.is_some() {
        record.read(jiter)?;
        if let Some(raw) = record.raw() {
            collector.begin_record().map_err(Failure::Refused)?;
            collector.own_key(&record.base_name);
            collector.stamp(record.stamp(arrival));
            collector.tag(if record.name.is_empty() { "value" } else { &record.name }, raw);
            collector.end_record();
        }
        next = jiter.array_step()?;
    }
    Ok(jiter.finish()?)
}
