//! Sparkplug B. The sensor is `group/node/device`, and each metric a field.

use std::collections::BTreeMap;
use std::fmt::Write;

use bytes::{Bytes, BytesMut};
use edgecep_core::Timestamp;
use prost::Message as _;

use super::{Collector, Message, Raw};

/// The most metrics whose names and types are remembered, over all devices.
const MAX_METRICS: usize = 100_000;
const MAX_NAME_BYTES: usize = 256;

const INT8: u32 = 1;
const INT16: u32 = 2;
const INT32: u32 = 3;
const INT64: u32 = 4;

#[derive(prost::Message)]
struct Payload {
    #[prost(uint64, optional, tag = "1")]
    timestamp: Option<u64>,
    #[prost(message, repeated, tag = "2")]
    metrics: Vec<Metric>,
}

/// Its text is kept as bytes, which prost slices from the payload instead of copying them.
#[derive(prost::Message)]
struct Metric {
    #[prost(bytes = "bytes", optional, tag = "1")]
    name: Option<Bytes>,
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
    #[prost(bytes = "bytes", optional, tag = "15")]
    string_value: Option<Bytes>,
}

/// What a birth message said. Data messages mean nothing without it, so it is stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Birth {
    pub device: String,
    pub names: BTreeMap<u64, String>,
    pub datatypes: BTreeMap<String, u32>,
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

#[derive(Default)]
pub struct Scratch {
    device: String,
    bytes: BytesMut,
    payload: Payload,
}

impl Scratch {
    fn decode(&mut self, payload: &[u8]) -> Result<(), String> {
        // With the old metrics gone, nothing shares the buffer, so it is used again.
        self.payload.clear();
        self.bytes.extend_from_slice(payload);
        self.payload.merge(self.bytes.split().freeze()).map_err(|error| format!("invalid Sparkplug B: {error}"))
    }
}

fn text(bytes: &Option<Bytes>) -> Option<&str> {
    str::from_utf8(bytes.as_ref()?).ok()
}

impl Birth {
    fn new(device: &str, metrics: &[Metric]) -> Birth {
        let named = metrics.iter().filter_map(|metric| Some((text(&metric.name)?, metric)));
        let named = named.filter(|(name, _)| name.len() <= MAX_NAME_BYTES);
        Birth {
            device: device.into(),
            names: named.clone().filter_map(|(name, metric)| Some((metric.alias?, name.into()))).collect(),
            datatypes: named.filter_map(|(name, metric)| Some((name.into(), metric.datatype?))).collect(),
        }
    }
}

/// Puts a birth that is news into `learnt`. Returns a fault that cost only some of the metrics, if there was one.
pub fn read(
    message: Message<'_>,
    scratch: &mut Scratch,
    births: &mut Births,
    learnt: &mut Vec<Birth>,
    collector: &mut impl Collector,
) -> Result<Option<String>, String> {
    let mut levels = message.topic.split('/').skip_while(|level| *level != "spBv1.0").skip(1);
    // Deaths, commands and host states are not readings.
    let (Some(group), Some(kind @ ("NBIRTH" | "DBIRTH" | "NDATA" | "DDATA"))) = (levels.next(), levels.next()) else {
        return Ok(None);
    };
    group.clone_into(&mut scratch.device);
    scratch.device.extend(levels.flat_map(|level| ["/", level]));
    scratch.decode(message.payload)?;
    let (Scratch { device, payload, .. }, mut fault) = (&*scratch, None);
    if kind.ends_with("BIRTH") {
        let birth = Birth::new(device, &payload.metrics);
        if births.by_device.get(device) != Some(&birth) {
            match device.len() <= MAX_NAME_BYTES && births.learn(birth.clone()) {
                true => learnt.push(birth),
                false => fault = Some(format!("the aliases of at most {MAX_METRICS} metrics are kept")),
            }
        }
    }
    let birth = births.by_device.get(device);
    for metric in payload.metrics.iter().filter(|metric| !metric.is_null) {
        let Some(name) = text(&metric.name).or_else(|| Some(birth?.names.get(&metric.alias?)?)) else {
            fault = Some("a metric has no name, and no birth message of its device has given its alias".into());
            continue;
        };
        collector.begin_record()?;
        collector.own_key(device);
        if let Some(millis) = metric.timestamp.or(payload.timestamp) {
            collector.stamp(Timestamp((millis as i64).saturating_mul(1000)));
        }
        collector.tag(name, value(metric, metric.datatype.or_else(|| birth?.datatypes.get(name).copied())));
        collector.end_record();
    }
    Ok(fault)
}

/// By way of its shortest decimal, the single-precision 60.1 stays 60.1.
fn widen(single: f32) -> Option<f64> {
    let mut decimal = heapless::String::<24>::new();
    write!(decimal, "{single:e}").ok()?;
    fast_float2::parse(decimal.as_str()).ok()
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
    let number = whole.or(metric.float_value.and_then(widen)).or(metric.double_value).map(Raw::Number);
    number.or(metric.boolean_value.map(Raw::Bool)).or(text(&metric.string_value).map(Raw::Text)).unwrap_or(Raw::Null)
}
