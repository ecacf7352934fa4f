//! The templates of a rule's `message` and `clear_message`.

use edgecep_core::program::{ExprId, SettingTable, StepId};

use super::builder::RuleBuilder;
use super::lower::Place;
use super::pattern::StepNames;
use super::syntax::{self, Form, Syntax};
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
    Expression(ExprId),
}

/// Where the brace is closed that `text` begins with.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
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
        let at = message.len() - from_brace.len();
        let inner = closing_brace(from_brace).map(|end| &from_brace[1..end]);
        let Some(inner) =
            inner.filter(|inner| !inner.trim().is_empty() && (inner.contains('(') || !inner.contains('{')))
        else {
            let error = span_within(&builder.config.sources, message, at..at + 1)
                .error("expected a field or an expression between braces");
            return Err(error.help("write {temperature}, or {{ for a brace"));
        };
        parts.push(if is_expression(builder, inner.trim(), steps) {
            let place =
                Place { steps, visible: steps.len(), reads_latest: true, is_optional: true, ..Place::default() };
            MessagePart::Expression(builder.expression(message, at + 1..at + 1 + inner.len(), place)?)
        } else {
            placeholder(builder, &inner.trim().replace('`', ""), steps)
        });
        rest = &from_brace[inner.len() + 2..];
    }
    parts.push(MessagePart::Text(rest.into()));
    Ok(parts)
}

/// Between braces a name needs no backticks, so `pm2-5` and `Motor/Speed` are names unless the rule knows their parts.
fn is_expression(builder: &RuleBuilder<'_>, text: &str, steps: &StepNames<'_>) -> bool {
    let is_known = |name: &str| {
        builder.uses().any(|(field, ..)| field == name)
            || builder.config.sensors.names.contains(name)
            || steps.iter().any(|(step, _)| name.strip_prefix(step).is_some_and(|field| is_known_field(builder, field)))
    };
    match syntax::parse(text) {
        _ if is_known(text) => false,
        Err(_) => text.contains('('),
        Ok(Syntax { form: Form::Name(_) | Form::Number(_) | Form::Duration(_) | Form::Text(_), .. }) => false,
        Ok(_) if text.contains([' ', '(', '*', '+', '<', '>', '=', '`']) => true,
        Ok(_) => {
            let is_divided =
                text.rsplit_once('/').is_some_and(|(_, divisor)| divisor.len() > 1 && divisor.parse::<f64>().is_ok());
            is_divided
                || text
                    .split(['-', '/', '%'])
                    .all(|part| part.is_empty() || is_known(part) || part.parse::<f64>().is_ok())
        }
    }
}

fn is_known_field(builder: &RuleBuilder<'_>, after_step: &str) -> bool {
    builder.uses().any(|(field, ..)| after_step.strip_prefix('.') == Some(field))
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
