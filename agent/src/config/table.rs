//! Reads typed settings out of a tree, and says what is wrong when it cannot.

use std::ops::RangeInclusive;

use edgecep_core::Micros;

use super::tree::{Item, Node};
use crate::diagnostic::{Diagnostic, Located, Span};
use crate::units;

pub type Parsed<T> = Result<T, Diagnostic>;

/// A table whose keys are all known.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    node: &'a Node,
    what: &'a str,
}

impl<'a> Table<'a> {
    /// `what` names the table in messages: "a rule".
    pub fn new(node: &'a Node, what: &'a str, known: &[&str]) -> Parsed<Table<'a>> {
        if let Some((key, _)) = entries(node)?.iter().find(|(key, _)| !known.contains(&key.as_str())) {
            let error = key.span.error(format!("unknown setting `{}` in {what}", key.value));
            return Err(match key.as_str() {
                "password" => {
                    error.secret().help("keep secrets out of this file: use `password_file` or `password_env`")
                }
                _ => error.suggest(key, known.iter().copied()),
            });
        }
        Ok(Table { node, what })
    }

    pub fn span(&self) -> Span {
        self.node.span
    }

    pub fn node(&self, key: &str) -> Option<&'a Node> {
        self.node.get(key)
    }

    pub fn get<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Parsed<T>) -> Parsed<Option<T>> {
        self.node(key).map(read).transpose()
    }

    pub fn or_default<T: Default>(&self, key: &str, read: impl FnOnce(&'a Node) -> Parsed<T>) -> Parsed<T> {
        Ok(self.get(key, read)?.unwrap_or_default())
    }

    pub fn require<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Parsed<T>) -> Parsed<T> {
        self.get(key, read)?.ok_or_else(|| self.span().error(format!("{} needs `{key}`", self.what)))
    }

    /// Refuses any of `keys`, which make no sense here.
    pub fn forbid(&self, keys: &[&str], why: &str) -> Parsed<()> {
        match entries(self.node)?.iter().find(|(key, _)| keys.contains(&key.as_str())) {
            Some((key, _)) => Err(key.span.error(format!("`{}` {why}", key.value))),
            None => Ok(()),
        }
    }
}

fn expected(node: &Node, what: &str) -> Diagnostic {
    let found = match node.value {
        Item::Text(_) => "text",
        Item::Number(_) => "a number",
        Item::Bool(_) => "true or false",
        Item::List(_) => "a list",
        Item::Table(_) => "a table",
    };
    node.span.error(format!("expected {what}, found {found}"))
}

pub fn entries(node: &Node) -> Parsed<&[(Located<String>, Node)]> {
    if let Item::Table(entries) = &node.value { Ok(entries) } else { Err(expected(node, "a table")) }
}

/// A list, or one item standing for a list of one.
pub fn items(node: &Node) -> &[Node] {
    if let Item::List(items) = &node.value { items } else { std::slice::from_ref(node) }
}

pub fn list<'a, T>(read: impl Fn(&'a Node) -> Parsed<T>) -> impl Fn(&'a Node) -> Parsed<Vec<T>> {
    move |node| items(node).iter().map(&read).collect()
}

pub fn located(node: &Node) -> Parsed<Located<String>> {
    let text = node.as_text().ok_or_else(|| expected(node, "text in quotes"))?;
    Ok(Located { value: text.to_owned(), span: node.span })
}

pub fn text(node: &Node) -> Parsed<String> {
    Ok(located(node)?.value)
}

pub fn name(node: &Node) -> Parsed<Located<String>> {
    let name = located(node)?;
    if (1..=128).contains(&name.len()) { Ok(name) } else { Err(node.span.error("a name takes from 1 to 128 bytes")) }
}

pub fn flag(node: &Node) -> Parsed<bool> {
    if let Item::Bool(flag) = node.value { Ok(flag) } else { Err(expected(node, "true or false, without quotes")) }
}

pub fn number(node: &Node) -> Parsed<f64> {
    if let Item::Number(number) = node.value { Ok(number) } else { Err(expected(node, "a number")) }
}

pub fn whole(range: RangeInclusive<u32>) -> impl Fn(&Node) -> Parsed<u32> {
    move |node| match number(node)? {
        number if number.fract() == 0.0 && number >= 0.0 && range.contains(&(number as u32)) => Ok(number as u32),
        _ => Err(node.span.error(format!("expected a whole number from {} to {}", range.start(), range.end()))),
    }
}

pub fn duration(node: &Node) -> Parsed<Micros> {
    match &node.value {
        Item::Text(text) => units::parse_duration(text).map_err(|message| node.span.error(message)),
        Item::Number(number) => {
            Err(node.span.error("a duration needs a unit").help(format!("write \"{number}s\" or \"{number}m\"")))
        }
        _ => Err(expected(node, "a duration such as \"5m\"")),
    }
}

pub fn positive_duration(node: &Node) -> Parsed<Micros> {
    Some(duration(node)?)
        .filter(|&length| length >= units::MILLISECOND)
        .ok_or_else(|| node.span.error("this must be at least 1ms"))
}

pub fn size(range: RangeInclusive<u64>) -> impl Fn(&Node) -> Parsed<u64> {
    move |node| {
        let bytes = node.as_text().map_or_else(|| number(node).ok().map(|bytes| bytes as u64), units::parse_size);
        let (least, most) = (units::Size(*range.start()), units::Size(*range.end()));
        bytes
            .filter(|bytes| range.contains(bytes))
            .ok_or_else(|| node.span.error(format!("expected a size such as \"1MiB\", from {least} to {most}")))
    }
}

pub fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&Node) -> Parsed<T> {
    move |node| {
        let written = text(node)?;
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&written));
        let unknown = || {
            node.span
                .error(format!("`{written}` is not one of the choices"))
                .suggest(&written, choices.iter().map(|choice| choice.0))
        };
        found.map(|choice| choice.1).ok_or_else(unknown)
    }
}

pub fn time_zone(name: &str) -> Result<jiff::tz::TimeZone, String> {
    let parser = jiff::fmt::temporal::DateTimeParser::new();
    parser.parse_time_zone(name).map_err(|_| {
        format!(
            "unknown time zone `{name}`: give one such as Europe/Berlin, UTC or +01:00 (names need the tzdata package)"
        )
    })
}
