//! SenML in JSON (RFC 8428). The base name is the sensor, and a record's own name the field.

use std::borrow::Cow;

use edgecep_core::Timestamp;
use serde::Deserialize;

use super::value::decimal_sum;
use super::{Collector, Raw};

/// A smaller time counts seconds from now.
const FIRST_ABSOLUTE_TIME: f64 = (1 << 28) as f64;

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    bn: Option<Cow<'a, str>>,
    bt: Option<f64>,
    bv: Option<f64>,
    bs: Option<f64>,
    n: Option<Cow<'a, str>>,
    t: Option<f64>,
    v: Option<f64>,
    vs: Option<Cow<'a, str>>,
    vb: Option<bool>,
    s: Option<f64>,
}

pub fn read(payload: &str, arrival: Timestamp, collector: &mut impl Collector) -> Result<(), String> {
    let pack: Vec<Record<'_>> = serde_json::from_str(payload).map_err(|error| format!("invalid SenML: {error}"))?;
    let (mut base_name, mut base_time, mut base_value, mut base_sum) = ("", 0.0, 0.0, 0.0);
    for record in &pack {
        base_name = record.bn.as_deref().unwrap_or(base_name);
        (base_time, base_value, base_sum) =
            (record.bt.unwrap_or(base_time), record.bv.unwrap_or(base_value), record.bs.unwrap_or(base_sum));
        let add = |base: f64, own: f64| Raw::Number(if base == 0.0 { own } else { decimal_sum(base, own) });
        let number = record.v.map(|value| add(base_value, value)).or(record.s.map(|sum| add(base_sum, sum)));
        let Some(raw) = number.or(record.vb.map(Raw::Bool)).or(record.vs.as_deref().map(Raw::Text)) else { continue };
        let seconds = base_time + record.t.unwrap_or(0.0);
        let micros = (seconds * 1e6).round() as i64;
        collector.begin_record()?;
        collector.own_key(base_name);
        collector.stamp(Timestamp(if seconds < FIRST_ABSOLUTE_TIME {
            arrival.0.saturating_add(micros)
        } else {
            micros
        }));
        collector.tag(record.n.as_deref().filter(|name| !name.is_empty()).unwrap_or("value"), raw);
        collector.end_record();
    }
    Ok(())
}
