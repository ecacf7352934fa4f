//! Sparkplug B. The sensor is `group/node/device`, and each metric a field.

use std::collections::BTreeMap;

use edgecep_core::Timestamp;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{Collector, Raw};

/// The most metrics whose names and types are remembered, over all devices.
const MAX_METRICS: usize = 100_000;
const MAX_NAME_BYTES: usize = 256;

const INT8: u32 = 1;
const INT16: u32 = 2;
const INT32: u32 = 3;
const INT64: u32 = 4;

#[derive(Message)]
struct Payload {
    #[prost(uint64, optional, tag = "1")]
    timestamp: Option<u64>,
    #[prost(message, repeated, tag = "2")]
    metrics: Vec<Metric>,
}

#[derive(Message)]
struct Metric {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
    #[prost(uint64, optional, tag = "2")]
    alias: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    timestamp: Option<u64>,
    #[prost(uint32, optional, tag = "4")]
    datatype: Option<u32>,
    #[prost(bool, tag = "7")]
    is_null: bool,
    #[prost(uint32, optional, tag = "10")]
    int_value: Option<u32>,
    #[prost(uint64, optional, tag = "11")]
    long_value: Option<u64>,
    #[prost(float, optional, tag = "12")]
    float_value: Option<f32>,
    #[prost(double, optional, tag = "13")]
    double_value: Option<f64>,
    #[prost(bool, optional, tag = "14")]
    boolean_value: Option<bool>,
    #[prost(string, optional, tag = "15")]
    string_value: Option<String>,
}

/// What a birth message said. Data messages mean nothing without it, so it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Birth {
    device: String,
    names: BTreeMap<u64, String>,
    datatypes: BTreeMap<String, u32>,
}

#[derive(Debug, Default)]
pub struct Births {
    by_device: BTreeMap<String, Birth>,
    metrics: usize,
}

impl Births {
    pub fn iter(&self) -> impl Iterator<Item = &Birth> {
        self.by_device.values()
    }

    /// Returns false if there is no room for it.
    pub fn learn(&mut self, birth: Birth) -> bool {
        let size = |birth: &Birth| 1 + birth.datatypes.len().max(birth.names.len());
        self.metrics -= self.by_device.remove(&birth.device).map_or(0, |old| size(&old));
        let fits = self.metrics + size(&birth) <= MAX_METRICS;
        if fits {
            self.metrics += size(&birth);
            self.by_device.insert(birth.device.clone(), birth);
        }
        fits
    }
}

/// Puts a birth that is news into `learnt`. Returns a fault that cost only some of the metrics, if there was one.
pub fn read(
    topic: &str,
    payload: &[u8],
    births: &mut Births,
    learnt: &mut Vec<Birth>,
    collector: &mut impl Collector,
) -> Result<Option<String>, String> {
    let levels: Vec<&str> = topic.split('/').skip_while(|level| *level != "spBv1.0").collect();
    // Deaths, commands and host states are not readings.
    let [_, group, kind @ ("NBIRTH" | "DBIRTH" | "NDATA" | "DDATA"), node_and_device @ ..] = &levels[..] else {
        return Ok(None);
    };
    let device = [&[*group], node_and_device].concat().join("/");
    let payload = Payload::decode(payload).map_err(|error| format!("invalid Sparkplug B: {error}"))?;
    let mut fault = None;
    if kind.ends_with("BIRTH") {
        let named = || {
            payload
                .metrics
                .iter()
                .filter_map(|metric| Some((metric.name.clone().filter(|name| name.len() <= MAX_NAME_BYTES)?, metric)))
        };
        let birth = Birth {
            device: device.clone(),
            names: named().filter_map(|(name, metric)| Some((metric.alias?, name))).collect(),
            datatypes: named().filter_map(|(name, metric)| Some((name, metric.datatype?))).collect(),
        };
        if births.by_device.get(&device) != Some(&birth) {
            match device.len() <= MAX_NAME_BYTES && births.learn(birth.clone()) {
                true => learnt.push(birth),
                false => fault = Some(format!("the aliases of at most {MAX_METRICS} metrics are kept")),
            }
        }
    }
    let birth = births.by_device.get(&device);
    for metric in payload.metrics.iter().filter(|metric| !metric.is_null) {
        let Some(name) = metric.name.as_ref().or_else(|| birth?.names.get(&metric.alias?)) else {
            fault = Some("a metric has only an alias, and its device's birth message has not been seen".into());
            continue;
        };
        collector.begin_record()?;
        collector.own_key(&device);
        metric
            .timestamp
            .or(payload.timestamp)
            .iter()
            .for_each(|&millis| collector.stamp(Timestamp((millis as i64).saturating_mul(1000))));
        collector.tag(name, value(metric, metric.datatype.or_else(|| birth?.datatypes.get(name).copied())));
        collector.end_record();
    }
    Ok(fault)
}

/// Signed integers travel in unsigned fields, as two's complement.
fn value(metric: &Metric, datatype: Option<u32>) -> Raw<'_> {
    let whole = metric.int_value.map(u64::from).or(metric.long_value).map(|bits| match datatype {
        Some(INT8) => f64::from(bits as i8),
        Some(INT16) => f64::from(bits as i16),
        Some(INT32) => f64::from(bits as i32),
        Some(INT64) => bits as i64 as f64,
        _ => bits as f64,
    });
    // By way of its shortest decimal, the single-precision 60.1 stays 60.1.
    let single = metric.float_value.and_then(|single| single.to_string().parse().ok());
    let number = whole.or(single).or(metric.double_value).map(Raw::Number);
    number
        .or(metric.boolean_value.map(Raw::Bool))
        .or(metric.string_value.as_deref().map(Raw::Text))
        .unwrap_or(Raw::Null)
}
