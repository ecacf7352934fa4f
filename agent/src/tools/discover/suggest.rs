//! A first configuration for what was found. Limits that only the user can know are left as comments.

use super::{FieldRange, Found, FoundInput, quoted};
use crate::units::{HOUR, Length, MINUTE, Rounded};

const HAZARDS: [&str; 6] = ["smoke", "leak", "flood", "gas", "carbon_monoxide", "alarm"];
/// Other numbers get a rule to start from, up to this many for each input.
const MORE_RULES: usize = 3;

pub fn configuration(source: &str, found: &Found) -> String {
    let mut text = format!("# Written by `edgecep init`. Try it with `edgecep check`, `replay` and `run`.\n\n{source}");
    text += "\n# Alerts go to alerts/GATEWAY/RULE/SENSOR on that broker, or on this one:\n# [upstream]\n# url = \"mqtts://broker.example.com:8883\"\n";
    for input in &found.inputs {
        text += &format!("\n{}{}", commented(&input.to_string()), input.text);
    }
    for input in &found.inputs {
        let prefix = if found.inputs.len() > 1 { format!("{}-", input.name) } else { String::new() };
        text.extend(rules(input, &prefix).into_iter().map(|rule| format!("\n{rule}")));
    }
    text
}

fn commented(text: &str) -> String {
    text.lines().map(|line| format!("# {line}\n")).collect()
}

/// A field as a condition names it.
fn spelt(field: &str) -> String {
    let is_plain =
        field.split('.').all(|part| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_'));
    let is_keyword =
        ["and", "or", "not", "in", "true", "false", "null", "none", "nan"].contains(&field.to_lowercase().as_str());
    if is_plain && !is_keyword && !field.starts_with(|c: char| c.is_numeric()) {
        field.into()
    } else {
        format!("`{field}`")
    }
}

fn rules(input: &FoundInput, prefix: &str) -> Vec<String> {
    let rule = |why: &str, name: &str, body: String| {
        format!(
            "{}[[rule]]\nname = {}\ninput = {}\n{body}\n",
            commented(why),
            quoted(&format!("{prefix}{}", &name[..name.floor_char_boundary(70)])),
            quoted(&input.name)
        )
    };
    let longest_gaps = input
        .sensors
        .values()
        .map(|times| times.windows(2).map(|pair| pair[1] - pair[0]).max().filter(|_| times.len() >= 3));
    let (why, quiet) = match longest_gaps.collect::<Option<Vec<_>>>().and_then(|gaps| gaps.into_iter().max()) {
        Some(gap) => (
            "Well above the longest gap that was seen between a sensor's readings.",
            ((5 * gap / MINUTE + 1) * MINUTE).max(5 * MINUTE),
        ),
        None => ("Too few readings came to tell how often sensors report. Shorten this once you know.", 25 * HOUR),
    };
    let mut rules = vec![rule(why, "quiet", format!("silent_for = \"{}\"", Length(quiet)))];
    let mut others = 0;
    for (field, range) in input.fields.iter().filter(|(field, _)| !field.contains(char::is_control)) {
        let (name, word) = (spelt(field), field.rsplit(['.', '/']).next().unwrap_or_default().to_lowercase());
        let when = |condition: String| format!("when = {}", quoted(&condition));
        let is_temperature = (word.starts_with("temp") && !word.contains("unit"))
            || word.ends_with("_temp")
            || word.ends_with("temperature")
            || word == "tc";
        match *range {
            FieldRange { numbers: Some((_, high)), .. } if is_temperature => {
                let limit = ((high + 15.0) / 5.0).ceil() * 5.0;
                let body = format!(
                    "{}\ncount = 2\nclear = {}",
                    when(format!("{name} > {limit}")),
                    quoted(&format!("{name} < {}", limit - 5.0))
                );
                rules.push(rule(
                    &format!(
                        "A guess, from the highest value seen ({}). Set the limit that matters to you.",
                        Rounded(high)
                    ),
                    &format!("{field}-high"),
                    body,
                ));
                rules.push(commented(&rule(
                    "",
                    &format!("{field}-rise"),
                    when(format!("rise(median({name}, 3), 1m) > 10")),
                )));
            }
            FieldRange { numbers: Some((_, 15.0..=100.0)), .. } if word == "battery" => {
                rules.push(rule(
                    "Taken to be a percentage.",
                    &format!("{field}-low"),
                    format!("{}\nclear = {}", when(format!("{name} < 15")), quoted(&format!("{name} > 30"))),
                ));
            }
            FieldRange { numbers: None, .. }
                if HAZARDS.iter().any(|hazard| word.contains(hazard))
                    && range.words.iter().all(|word| ["true", "false", "ON", "OFF"].contains(&word.as_str())) =>
            {
                rules.push(rule("", field, format!("{}\nseverity = \"critical\"", when(format!("{name} == true")))));
            }
            FieldRange { numbers: Some((low, high)), .. }
                if others < MORE_RULES && !["linkquality", "rssi", "id"].contains(&word.as_str()) =>
            {
                others += 1;
                let limit = Rounded(high + (high - low).max(high.abs() / 5.0).max(1.0));
                rules.push(commented(&rule(
                    "",
                    &format!("{field}-high"),
                    format!("{}\nfor = \"5m\"", when(format!("{name} > {limit}"))),
                )));
            }
            _ => {}
        }
    }
    rules
}
