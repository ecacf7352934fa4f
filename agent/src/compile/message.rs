//! The template of a rule's `message`.

use edgecep_core::program::{SettingTable, StepId};

use super::builder::RuleBuilder;
use super::pattern::StepNames;
use crate::config::span_within;
use crate::diagnostic::{Diagnostic, Located};

#[derive(Clone, Debug)]
pub enum MessagePart {
    Text(String),
    Key,
    Rule,
    Gateway,
    Kind,
    Severity,
    Time,
    Setting(SettingTable),
    /// The latest value of a field, by its index in the program's rule fields.
    Field(usize),
    /// Its value in the last reading that a step took.
    StepField(StepId, usize),
}

pub fn compile(
    builder: &mut RuleBuilder<'_>,
    message: &Located<String>,
    steps: &StepNames<'_>,
) -> Result<Vec<MessagePart>, Diagnostic> {
    let (mut parts, mut rest) = (Vec::new(), message.as_str());
    while let Some(brace) = rest.find(['{', '}']) {
        let (text, from_brace) = rest.split_at(brace);
        parts.push(MessagePart::Text(text.into()));
        if from_brace.starts_with("{{") || from_brace.starts_with('}') {
            parts.push(MessagePart::Text(from_brace[..1].into()));
            rest = from_brace[1..].strip_prefix(&from_brace[..1]).unwrap_or(&from_brace[1..]);
            continue;
        }
        let Some((name, after)) =
            from_brace[1..].split_once('}').filter(|(name, _)| !name.trim().is_empty() && !name.contains(['{', '(']))
        else {
            let at = message.len() - from_brace.len();
            let error = span_within(&builder.config.sources, message, at..at + 1)
                .error("expected the name of a field between braces");
            return Err(error.help("write {temperature}, or {{ for a brace"));
        };
        parts.push(placeholder(builder, &name.trim().replace('`', ""), steps));
        rest = after;
    }
    parts.push(MessagePart::Text(rest.into()));
    Ok(parts)
}

fn placeholder(builder: &mut RuleBuilder<'_>, name: &str, steps: &StepNames<'_>) -> MessagePart {
    let step_field = steps.iter().find_map(|&(step, id)| Some((id?, name.strip_prefix(step)?.strip_prefix('.')?)));
    let is_field = builder.uses().any(|(field, ..)| field == name);
    match (name, step_field) {
        ("key", _) => MessagePart::Key,
        (_, Some((step, field))) => MessagePart::StepField(step, builder.shown_field(field)),
        _ if builder.config.sensors.names.contains(name) => {
            MessagePart::Setting(builder.out.setting_table(&builder.config.sensors, name))
        }
        ("rule", _) if !is_field => MessagePart::Rule,
        ("gateway", _) if !is_field => MessagePart::Gateway,
        ("kind", _) if !is_field => MessagePart::Kind,
        ("severity", _) if !is_field => MessagePart::Severity,
        ("time", _) if !is_field => MessagePart::Time,
        _ => MessagePart::Field(builder.shown_field(name)),
    }
}
