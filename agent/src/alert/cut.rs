//! An alert's JSON, once it is written: cut to a size, given another topic, and ranked for a full outbox.

use jiter::{Jiter, JiterResult};

use crate::config::template::{Placeholder, TopicTemplate};
use crate::words::is_one_of;

/// What a message can do without altogether, once its list is empty.
const DISPENSABLE: [&str; 3] = ["context", "troubles", "keys"];

type Members<'a> = Vec<(String, &'a str)>;

fn raw_value<'a>(jiter: &mut Jiter<'a>, json: &'a str) -> JiterResult<&'a str> {
    let (peek, start) = (jiter.peek()?, jiter.current_index());
    jiter.known_skip(peek).map(|()| &json[start..jiter.current_index()])
}

fn members(json: &str) -> JiterResult<Members<'_>> {
    let (mut jiter, mut members) = (Jiter::new(json.as_bytes()), Members::new());
    let mut name = jiter.next_object()?.map(str::to_owned);
    while let Some(own) = name {
        members.push((own, raw_value(&mut jiter, json)?));
        name = jiter.next_key()?.map(str::to_owned);
    }
    Ok(members)
}

fn elements(json: &str) -> JiterResult<Vec<&str>> {
    let (mut jiter, mut elements) = (Jiter::new(json.as_bytes()), Vec::new());
    let mut next = jiter.next_array()?;
    while next.is_some() {
        elements.push(raw_value(&mut jiter, json)?);
        next = jiter.array_step()?;
    }
    Ok(elements)
}

fn value_of<'a>(members: &Members<'a>, wanted: &str) -> Option<&'a str> {
    members.iter().find(|(name, _)| name == wanted).map(|&(_, value)| value)
}

/// The message with only `kept` of its readings or alarms, the first and the last.
fn with_fewer(members: &Members<'_>, (list, items): (&str, &[&str]), kept: usize, is_bare: bool) -> String {
    let (omitted_name, mut json) = (format!("{list}_omitted"), Vec::new());
    let omitted =
        value_of(members, &omitted_name).and_then(|count| count.parse().ok()).unwrap_or(0) + items.len() - kept;
    for (name, value) in
        members.iter().filter(|(name, _)| *name != omitted_name && !(is_bare && DISPENSABLE.contains(&name.as_str())))
    {
        if name == list {
            json.push(format!(
                "\"{name}\":[{}]",
                [&items[..kept / 2], &items[items.len() - kept.div_ceil(2)..]].concat().join(",")
            ));
            json.extend((omitted > 0).then(|| format!("\"{omitted_name}\":{omitted}")));
        } else if name == "message" && is_bare {
            let text: String = serde_json::from_str(value).unwrap_or_default();
            json.push(format!("\"{name}\":{}", serde_json::Value::from(crate::units::excerpt(&text))));
        } else {
            json.push(format!("\"{name}\":{value}"));
        }
    }
    format!("{{{}}}", json.join(","))
}

/// An alert, a notice or a status that is longer than `most`, with as much as fits, or else the least that it
/// can have. Its id stays.
pub fn cut_to(json: &str, most: usize) -> Option<String> {
    let members = (json.len() > most).then(|| members(json).ok())??;
    let list = if value_of(&members, "alarms").is_some() { "alarms" } else { "readings" };
    let items = value_of(&members, list).and_then(|list| elements(list).ok()).unwrap_or_default();
    let version = |kept, is_bare| with_fewer(&members, (list, &items), kept, is_bare);
    let counts: Vec<usize> = (0..items.len()).collect();
    let cut = match counts.partition_point(|&kept| version(kept, false).len() <= most) {
        0 => version(0, true),
        fitting => version(fitting - 1, false),
    };
    (cut.len() < json.len()).then_some(cut)
}

/// The topic that an alert would now be given. `template` is told whether it is a shadow rule's.
pub fn topic_of<'a>(json: &str, template: impl Fn(bool) -> &'a TopicTemplate) -> Option<String> {
    let members = members(json).ok()?;
    let [gateway, rule, key, kind, severity] = ["gateway", "rule", "key", "kind", "severity"]
        .map(|name| serde_json::from_str::<String>(value_of(&members, name)?).ok());
    let (gateway, rule, key, kind, severity) = (gateway?, rule?, key?, kind?, severity?);
    Some(template(value_of(&members, "shadow").is_some()).render(|placeholder| match placeholder {
        Placeholder::Gateway => &gateway,
        Placeholder::Rule => &rule,
        Placeholder::Key => &key,
        Placeholder::Kind => &kind,
        Placeholder::Severity => &severity,
    }))
}

/// A full outbox gives up the lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// A reminder, or an alert of a shadow rule.
    Dispensable,
    Info,
    Other,
    High,
    Critical,
}

impl Rank {
    pub fn of(json: &str) -> Rank {
        let members = members(json).unwrap_or_default();
        match value_of(&members, "severity").unwrap_or_default().trim_matches('"') {
            _ if value_of(&members, "repeat").or(value_of(&members, "shadow")).is_some() => Rank::Dispensable,
            word if is_one_of(word, &["info", "low", "debug"]) => Rank::Info,
            word if is_one_of(word, &["high", "major", "error"]) => Rank::High,
            word if is_one_of(word, &["critical", "emergency", "fatal"]) => Rank::Critical,
            _ => Rank::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_cut_alert_fits_keeps_its_head_and_accounts_for_its_readings() {
        let readings = Value::from_iter((0..30).map(|n| json!({ "fields": { "n": n, "text": "]\"," } })));
        let head = r#"{"id":"0123456789abcdef","gateway":"g","rule":"r""#;
        let whole = format!(
            r#"{head},"message":"{}","readings":{readings},"readings_omitted":5,"degraded":true}}"#,
            "é".repeat(200)
        );
        let least = cut_to(&whole, 0).unwrap().len();
        for most in least..whole.len() {
            let cut = cut_to(&whole, most).unwrap();
            let alert: Value = serde_json::from_str(&cut).unwrap();
            let shown = alert["readings"].as_array().unwrap();
            assert!(cut.len() <= most && cut.starts_with(head) && alert["degraded"] == true);
            assert_eq!(shown.len() as u64 + alert["readings_omitted"].as_u64().unwrap(), 35);
            assert!(shown.last().is_none_or(|last| last["fields"]["n"] == 29));
        }
        assert_eq!(cut_to(&whole, whole.len()), None);
    }
}
