//! InfluxDB line protocol. Each line is a reading; by default its measurement and tags are the sensor.

use super::{Collector, Raw, stamp};
use crate::units::excerpt;

#[derive(Default)]
pub struct Scratch {
    series: String,
    name: String,
    value: String,
}

/// A bad line costs only itself. The first is reported.
pub fn read(payload: &str, scratch: &mut Scratch, collector: &mut impl Collector) -> Result<Option<String>, String> {
    let mut first_fault = None;
    for line in payload.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        collector.begin_record()?;
        match read_line(line, scratch, collector) {
            Some(()) => collector.end_record(),
            None => _ = first_fault.get_or_insert_with(|| format!("invalid line protocol: `{}`", excerpt(line))),
        }
    }
    Ok(first_fault)
}

fn read_line(mut rest: &str, scratch: &mut Scratch, collector: &mut impl Collector) -> Option<()> {
    let Scratch { series, name, value } = scratch;
    take_until(&mut rest, b", ", value).clone_into(series);
    collector.label("measurement", series);
    while let Some(after) = rest.strip_prefix(',') {
        rest = after;
        let (name, value) = (take_name(&mut rest, name)?, take_until(&mut rest, b", ", value));
        collector.label(name, value);
        series.extend(["/", value]);
    }
    collector.own_key(series);
    rest = rest.strip_prefix(' ')?.trim_start();
    loop {
        collector.field(take_name(&mut rest, name)?, take_value(&mut rest, value)?);
        let Some(after) = rest.strip_prefix(',') else { break };
        rest = after;
    }
    if !rest.is_empty() {
        collector.stamp(stamp::from_whole_epoch(rest.trim().parse().ok()?));
    }
    Some(())
}

fn take_name<'a: 's, 's>(rest: &mut &'a str, scratch: &'s mut String) -> Option<&'s str> {
    let name = take_until(rest, b"=, ", scratch);
    *rest = rest.strip_prefix('=')?;
    Some(name)
}

fn take_value<'a: 's, 's>(rest: &mut &'a str, scratch: &'s mut String) -> Option<Raw<'s>> {
    if let Some(quoted) = rest.strip_prefix('"') {
        *rest = quoted;
        let text = take_until(rest, b"\"", scratch);
        *rest = rest.strip_prefix('"')?;
        return Some(Raw::Text(text));
    }
    Some(match take_until(rest, b", ", scratch) {
        "t" | "T" | "true" | "True" | "TRUE" => Raw::Bool(true),
        "f" | "F" | "false" | "False" | "FALSE" => Raw::Bool(false),
        whole if whole.len() > 15 && whole.ends_with(['i', 'u']) => {
            Raw::Numeral(Some(&whole[..whole.len() - 1]).filter(|digits| digits.parse::<i128>().is_ok())?)
        }
        number => Raw::Number(fast_float2::parse(number.trim_end_matches(['i', 'u'])).ok()?),
    })
}

/// Takes text up to one of `ends` that no backslash escapes.
fn take_until<'a: 's, 's>(rest: &mut &'a str, ends: &[u8], unescaped: &'s mut String) -> &'s str {
    let (text, mut copied, mut at) = (*rest, 0, 0);
    unescaped.clear();
    while let Some(byte) = text.as_bytes().get(at).filter(|byte| !ends.contains(byte)) {
        if *byte == b'\\' && text.as_bytes().get(at + 1).is_some_and(|next| b",= \"\\".contains(next)) {
            unescaped.push_str(&text[copied..at]);
            (copied, at) = (at + 1, at + 1);
        }
        at += 1;
    }
    *rest = &text[at..];
    if copied == 0 {
        return &text[..at];
    }
    unescaped.push_str(&text[copied..at]);
    unescaped
}
