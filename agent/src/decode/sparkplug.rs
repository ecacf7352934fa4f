//! Sparkplug B. The sensor is `group/node/device`, and each metric a field.

use std::collections::BTreeMap;
use std::fmt::Write;

use bytes::{Bytes, BytesMut};
use edgecep_core::Timestamp;
use prost::Message as _;

use super::draft::{MAX_RECORDS, too_many_records};
use super::{Collector, Message, Raw};

/// What a device and a name take in memory, beside their text.
const DEVICE_BYTES: usize = 1024;
const NAME_BYTES: usize = 96;
const METRICS_TAG: u32 = 2;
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

#[derive(Debug)]
pub struct Births {
    by_device: BTreeMap<String, Birth>,
    bytes: usize,
    /// A birth that would take them beyond this is not learnt.
    pub room: usize,
}

impl Default for Births {
    fn default() -> Births {
        Births { by_device: BTreeMap::new(), bytes: 0, room: 64 << 20 }
    }
}

impl Births {
    pub fn iter(&self) -> impl Iterator<Item = &Birth> {
        self.by_device.values()
    }

    fn forget(&mut self, device: &str) {
        self.bytes -= self.by_device.remove(device).map_or(0, |old| old.bytes());
    }

    pub fn learn(&mut self, birth: Birth) {
        self.forget(&birth.device);
        self.bytes += birth.bytes();
        self.by_device.insert(birth.device.clone(), birth);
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
        if payload.len() > 2 * MAX_RECORDS && count_metrics(payload) > MAX_RECORDS {
            return Err(too_many_records());
        }
        self.bytes.extend_from_slice(payload);
        self.payload.merge(self.bytes.split().freeze()).map_err(|error| format!("invalid Sparkplug B: {error}"))
    }
}

/// Decoded, a metric takes up to sixty times its size in a message.
fn count_metrics(mut payload: &[u8]) -> usize {
    let tags = std::iter::from_fn(|| {
        let (tag, wire_type) = prost::encoding::decode_key(&mut payload).ok()?;
        prost::encoding::skip_field(wire_type, tag, &mut payload, Default::default()).ok().map(|()| tag)
    });
    tags.filter(|&tag| tag == METRICS_TAG).count()
}

fn text(bytes: &Option<Bytes>) -> Option<&str> {
    str::from_utf8(bytes.as_ref()?).ok()
}

impl Birth {
    fn bytes(&self) -> usize {
        DEVICE_BYTES
            + self.names.values().chain(self.datatypes.keys()).map(|name| NAME_BYTES + name.len()).sum::<usize>()
    }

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
            births.forget(device);
            if device.len() <= MAX_NAME_BYTES && births.bytes + birth.bytes() <= births.room {
                births.learn(birth.clone());
                learnt.push(birth);
            } else {
                fault = Some("there is no room for the aliases of another device: raise `memory`".into());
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
        let datatype = metric.datatype.or_else(|| birth?.datatypes.get(name).copied());
        collector.tag(name, value(metric, datatype, &mut heapless::String::new()));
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
fn value<'a>(metric: &'a Metric, datatype: Option<u32>, digits: &'a mut heapless::String<20>) -> Raw<'a> {
    let whole = metric.int_value.map(u64::from).or(metric.long_value).map(|bits| match datatype {
        Some(INT8) => i128::from(bits as i8),
        Some(INT16) => i128::from(bits as i16),
        Some(INT32) => i128::from(bits as i32),
        Some(INT64) => i128::from(bits as i64),
        _ => i128::from(bits),
    });
    if let Some(whole) = whole.filter(|whole| whole.abs() >> f64::MANTISSA_DIGITS > 0) {
        return write!(digits, "{whole}").map_or(Raw::Null, |()| Raw::Numeral(digits));
    }
    let number =
        whole.map(|whole| whole as f64).or(metric.float_value.and_then(widen)).or(metric.double_value).map(Raw::Number);
    number.or(metric.boolean_value.map(Raw::Bool)).or(text(&metric.string_value).map(Raw::Text)).unwrap_or(Raw::Null)
}
