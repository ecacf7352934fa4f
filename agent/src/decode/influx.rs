//! InfluxDB line protocol. Each line is a reading; by default its measurement and tags are the sensor.

use std::borrow::Cow;

use super::{Collector, Raw, stamp};
use crate::units::excerpt;

/// A bad line costs only itself. The first is reported.
pub fn read(payload: &str, collector: &mut impl Collector) -> Result<Option<String>, String> {
    let mut first_fault = None;
    for line in payload.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        collector.begin_record()?;
        match read_line(line, collector) {
            Some(()) => collector.end_record(),
            None => _ = first_fault.get_or_insert_with(|| format!("invalid line protocol: `{}`", excerpt(line))),
        }
    }
    Ok(first_fault)
}

fn read_line(mut rest: &str, collector: &mut impl Collector) -> Option<()> {
    let measurement = take_until(&mut rest, b", ");
    collector.label("measurement", &measurement);
    let mut series = measurement.into_owned();
    while let Some(after) = rest.strip_prefix(',') {
        rest = after;
        let name = take_name(&mut rest)?;
        let value = take_until(&mut rest, b", ");
        collector.label(&name, &value);
        series.extend(["/", &value]);
    }
    collector.own_key(&series);
    rest = rest.strip_prefix(' ')?.trim_start();
    loop {
        let name = take_name(&mut rest)?;
        if let Some(quoted) = rest.strip_prefix('"') {
            rest = quoted;
            collector.field(&name, Raw::Text(&take_until(&mut rest, b"\"")));
            rest = rest.strip_prefix('"')?;
        } else {
            collector.field(
                &name,
                match &*take_until(&mut rest, b", ") {
                    "t" | "T" | "true" | "True" | "TRUE" => Raw::Bool(true),
                    "f" | "F" | "false" | "False" | "FALSE" => Raw::Bool(false),
                    number => Raw::Number(fast_float2::parse(number.trim_end_matches(['i', 'u'])).ok()?),
                },
            );
        }
        let Some(after) = rest.strip_prefix(',') else { break };
        rest = after;
    }
    if !rest.is_empty() {
        collector.stamp(stamp::from_whole_epoch(rest.trim().parse().ok()?));
    }
    Some(())
}

fn take_name<'a>(rest: &mut &'a str) -> Option<Cow<'a, str>> {
    let name = take_until(rest, b"=, ");
    *rest = rest.strip_prefix('=')?;
    Some(name)
}

/// Takes text up to one of `ends` that no backslash escapes.
fn take_until<'a>(rest: &mut &'a str, ends: &[u8]) -> Cow<'a, str> {
    let (text, mut unescaped, mut copied, mut at) = (*rest, String::new(), 0, 0);
    while let Some(byte) = text.as_bytes().get(at).filter(|byte| !ends.contains(byte)) {
        if *byte == b'\\' && text.as_bytes().get(at + 1).is_some_and(|next| b",= \"\\".contains(next)) {
            unescaped.push_str(&text[copied..at]);
            (copied, at) = (at + 1, at + 1);
        }
        at += 1;
    }
    *rest = &text[at..];
    if copied == 0 { text[..at].into() } else { (unescaped + &text[copied..at]).into() }
}
