//! Inputs for traffic that no preset fits, from the shapes of its topics and payloads.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use serde_json::Value as Json;

use super::{Seen, quoted};
use crate::decode::json;
use crate::decode::stamp::StampReader;
use crate::units::MINUTE;
use crate::words::is_one_of;

/// Last levels that name neither a sensor nor a field.
const FILLERS: [&str; 14] = [
    "state",
    "status",
    "data",
    "telemetry",
    "json",
    "sensor",
    "sensors",
    "event",
    "events",
    "up",
    "value",
    "reading",
    "readings",
    "senml",
];
/// Last levels of commands, settings and presence.
const NOT_READINGS: [&str; 9] = ["set", "get", "cmd", "command", "config", "lwt", "availability", "online", "will"];
const NOT_SENSORS: [&str; 6] = ["alerts", "shadow", "edgecep", "homeassistant", "cmnd", "stat"];
const KEY_FIELDS: [&str; 11] =
    ["sensor", "sensor_id", "sensorId", "device", "device_id", "deviceId", "id", "mac", "serial", "node", "name"];
const TIME_FIELDS: [&str; 7] = ["time", "timestamp", "ts", "Time", "datetime", "measured_at", "t"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Payload {
    Object,
    Bare,
    Senml,
    Influx,
}

fn parsed(seen: &Seen) -> Option<Json> {
    let text = json::trimmed(str::from_utf8(&seen.payload).ok()?);
    let mut mended = String::new();
    json::mend_bare_words(text, &mut mended);
    serde_json::from_str(&mended).ok()
}

fn kind_of(seen: &Seen) -> Option<Payload> {
    let text = json::trimmed(str::from_utf8(&seen.payload).ok()?);
    match parsed(seen) {
        Some(Json::Array(records))
            if records.first().is_some_and(|first| {
                first.get("bn").is_some() || (first.get("n").is_some() && first.get("v").is_some())
            }) =>
        {
            Some(Payload::Senml)
        }
        Some(Json::Object(_) | Json::Array(_)) => Some(Payload::Object),
        _ if text.split_once(' ').is_some_and(|(_, fields)| fields.contains('=')) => Some(Payload::Influx),
        _ => (!text.is_empty() && text.len() <= 64).then_some(Payload::Bare),
    }
}

/// A section for each group of topics of one shape, the busiest first. `names` are taken.
pub fn sections(messages: &[&Seen], mut names: BTreeSet<String>) -> Vec<String> {
    let mut groups: BTreeMap<_, Vec<&Seen>> = BTreeMap::new();
    for &seen in messages {
        let levels: Vec<&str> = seen.topic.split('/').collect();
        let last = levels[levels.len() - 1];
        if let Some(kind) =
            kind_of(seen).filter(|_| !is_one_of(last, &NOT_READINGS) && !is_one_of(levels[0], &NOT_SENSORS))
        {
            groups
                .entry((
                    levels[0],
                    levels.len(),
                    Some(last).filter(|last| levels.len() > 1 && is_one_of(last, &FILLERS)),
                    kind,
                ))
                .or_default()
                .push(seen);
        }
    }
    let mut groups: Vec<_> = groups
        .into_iter()
        .flat_map(|(shape, group)| by_kind_of_device(group).into_iter().map(move |part| (shape, part)))
        .collect();
    groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.len()));
    let section = |((first, _, filler, kind), group): ((&str, usize, Option<&str>, Payload), Vec<&Seen>)| {
        let stem: String = first.chars().filter(|c| c.is_alphanumeric() || *c == '-').take(40).collect();
        let stem = if stem.is_empty() { "sensors".into() } else { stem };
        let name = (1..)
            .map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") })
            .find(|name| names.insert(name.clone()));
        format!("[[input]]\nname = {}\n{}", quoted(&name.unwrap_or_default()), settings(&group, filler.is_some(), kind))
    };
    groups.into_iter().map(section).collect()
}

/// Splits topics such as `site/doors/1` and `site/probes/1`, whose second level says what the fields are.
fn by_kind_of_device(group: Vec<&Seen>) -> Vec<Vec<&Seen>> {
    let mut parts: BTreeMap<&str, (BTreeSet<String>, Vec<&Seen>)> = BTreeMap::new();
    for &seen in &group {
        let (fields, part) = parts.entry(seen.topic.split('/').nth(1).unwrap_or_default()).or_default();
        fields.extend(parsed(seen).iter().filter_map(Json::as_object).flat_map(|object| object.keys().cloned()));
        part.push(seen);
    }
    let kinds: BTreeSet<_> = parts.values().map(|(fields, _)| fields).collect();
    let has_level_below = group[0].topic.split('/').skip(2).any(|level| !is_one_of(level, &FILLERS));
    if has_level_below && kinds.len() == parts.len() {
        parts.into_values().map(|(_, part)| part).collect()
    } else {
        vec![group]
    }
}

/// The settings for an array whose elements each hold one field's name and value.
fn tag_list(object: &Json) -> Option<String> {
    object.as_object()?.iter().find_map(|(array, records)| {
        let member = |names: &[&'static str]| names.iter().copied().find(|name| records[0].get(name).is_some());
        let (name, value) =
            (member(&["id", "tag", "name"]).filter(|&name| records[0][name].is_string())?, member(&["v", "value"])?);
        let quality = member(&["q", "quality"]).map(|quality| format!(", quality = \"{quality}\"")).unwrap_or_default();
        let split = if records[0][name].as_str()?.contains('.') { ", split = \".\"" } else { "" };
        Some(format!(
            "records = {}\ntags = {{ name = \"{name}\", value = \"{value}\"{quality}{split} }}\n",
            quoted(array)
        ))
    })
}

fn settings(group: &[&Seen], ends_in_filler: bool, kind: Payload) -> String {
    let mut levels: Vec<String> = group[0].topic.split('/').map(str::to_owned).collect();
    let varies =
        |at: usize| group.iter().any(|seen| seen.topic.split('/').nth(at) != group[0].topic.split('/').nth(at));
    let mut named = levels.len() - usize::from(ends_in_filler);
    if kind == Payload::Bare && named >= 3 {
        named -= 1;
        levels[named] = "{field}".into();
    }
    let objects: Vec<(&Seen, Json)> = group
        .iter()
        .take(500)
        .filter_map(|&seen| Some((seen, parsed(seen).map(first_record).filter(Json::is_object)?)))
        .collect();
    let key_field =
        KEY_FIELDS.into_iter().find(|field| identifies(field, &objects)).filter(|_| kind == Payload::Object);
    let mut key_levels: Vec<usize> = (0..named).filter(|&at| varies(at)).collect();
    let has_own_key = key_field.is_some() || matches!(kind, Payload::Senml | Payload::Influx);
    let mut text = objects.first().and_then(|(_, object)| tag_list(object)).unwrap_or_default();
    if has_own_key {
        key_levels.iter().for_each(|&at| levels[at] = "+".into());
        text.extend(key_field.map(|field| format!("key = {}\n", quoted(field))));
    } else {
        key_levels.extend((key_levels.is_empty() && named > 1).then(|| named - 1));
        key_levels
            .iter()
            .for_each(|&at| levels[at] = if key_levels.len() == 1 { "{key}".into() } else { format!("{{level{at}}}") });
        let parts: Vec<_> = key_levels.iter().map(|at| format!("\"level{at}\"")).collect();
        text.extend((parts.len() > 1).then(|| format!("key = [{}]\n", parts.join(", "))));
    }
    match kind {
        Payload::Senml => text += "format = \"senml\"\n",
        Payload::Influx => text += "format = \"influx\"\n",
        _ => text.extend(
            TIME_FIELDS
                .into_iter()
                .find(|field| tells_time(field, &objects))
                .map(|field| format!("time = {}\n", quoted(field))),
        ),
    }
    format!("topic = {}\n{text}", quoted(&levels.join("/")))
}

fn first_record(json: Json) -> Json {
    json.get(0).cloned().unwrap_or(json)
}

/// Whether one topic carries several values of a field, and they come again as sensors' names do.
fn identifies(field: &str, objects: &[(&Seen, Json)]) -> bool {
    let Some(pairs) = objects
        .iter()
        .map(|(seen, object)| Some((&seen.topic, object.get(field)?.to_string())))
        .collect::<Option<BTreeSet<_>>>()
    else {
        return false;
    };
    let topics: BTreeSet<_> = pairs.iter().map(|(topic, _)| topic).collect();
    let could_count_messages =
        field == "id" && pairs.len() == objects.len() && objects.iter().all(|(_, object)| object[field].is_number());
    !could_count_messages && (pairs.len() > topics.len() || (topics.len() == 1 && field != "name"))
}

/// Whether a field holds about the time at which each live message arrived.
fn tells_time(field: &str, objects: &[(&Seen, Json)]) -> bool {
    let stamps = StampReader { zone: TimeZone::system(), order: None };
    let is_near = |(seen, object): &(&Seen, Json)| {
        let stamp =
            object.get(field).and_then(|value| stamps.read(value.to_string().trim_matches('"'), seen.arrival).ok());
        stamp.is_some_and(|stamp| stamp.0.abs_diff(seen.arrival.0) < 5 * MINUTE as u64)
    };
    objects.iter().any(is_near) && objects.iter().all(|object| object.0.retained || is_near(object))
}
