//! The core's [`WireReading`] in postcard: what firmware takes over its UART.

use edgecep_core::{Value, WireReading};

use super::{Collector, Raw};

pub fn read(payload: &[u8], collector: &mut impl Collector) -> Result<(), String> {
    let (reading, rest) =
        postcard::take_from_bytes::<WireReading<'_>>(payload).map_err(|error| format!("invalid postcard: {error}"))?;
    if !rest.is_empty() {
        return Err("invalid postcard: bytes follow the reading".into());
    }
    collector.own_key(reading.key);
    if let Some(stamp) = reading.stamp {
        collector.stamp(stamp);
    }
    for (name, value) in reading.fields {
        collector.field(
            name,
            match value {
                Value::Number(number) => Raw::Number(number),
                Value::Bool(flag) => Raw::Bool(flag),
                Value::Text(text) | Value::Spelled(text, _) | Value::Cut(text, _) => Raw::Text(text),
                Value::Unset => Raw::Null,
            },
        );
    }
    Ok(())
}
