//! `[sensors.NAME]`: constants, labels and other names for sensors, by key or glob.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use edgecep_core::{SECOND, Value};

use super::aliases::Aliases;
use super::table::{self, Parsed};
use super::tree::{Item, Node};
use crate::units::parse_duration;
use crate::words::classify_spelt;

/// A sensor's settings, as name and value.
type Settings = Vec<(String, Item)>;

#[derive(Clone, Debug, Default)]
pub struct Sensors {
    by_key: BTreeMap<String, Settings>,
    /// The most specific first.
    by_glob: Vec<(String, Settings)>,
    pub aliases: Aliases,
    /// The names of all settings.
    pub names: BTreeSet<String>,
}

pub fn is_glob(key: &str) -> bool {
    key.contains(['*', '?'])
}

impl Sensors {
    pub fn read(&mut self, node: &Node) -> Parsed<()> {
        for (key, section) in table::entries(node)? {
            let mut settings = Settings::new();
            for (name, node) in table::entries(section)? {
                match &node.value {
                    _ if name.value == "aliases" || name.value == "alias" => self.aliases.read(key, node)?,
                    Item::List(_) | Item::Table(_) => {
                        let error = node.span.error("a sensor's setting is a number, text, true or false");
                        return Err(error.help("a key with a dot or a star goes in quotes: [sensors.\"freezer-*\"]"));
                    }
                    value => settings.push((name.value.clone(), value.clone())),
                }
            }
            self.names.extend(settings.iter().map(|(name, _)| name.clone()));
            if self.by_key.contains_key(key.as_str()) || self.by_glob.iter().any(|(glob, _)| *glob == key.value) {
                return Err(key.span.error(format!("`{}` already has a section in another file", key.value)));
            } else if is_glob(key) {
                self.by_glob.push((key.value.clone(), settings));
            } else {
                self.by_key.insert(key.value.clone(), settings);
            }
        }
        self.by_glob.sort_by_key(|(glob, _)| {
            std::cmp::Reverse((glob.chars().filter(|c| !"*?".contains(*c)).count(), glob.matches('?').count()))
        });
        match table::entries(node)?.iter().find(|(key, _)| self.aliases.rename(key).is_some()) {
            Some((key, _)) => Err(key.span.error(format!(
                "`{}` is another name for `{}`: put its settings there",
                key.value,
                self.key_of(key)
            ))),
            None => Ok(()),
        }
    }

    /// The key that a name stands for.
    pub fn key_of<'a>(&self, name: &'a str) -> Cow<'a, str> {
        self.aliases.key_of(name)
    }

    /// Whether a sensor has a section of its own, or is what a glob's aliases lead to.
    pub fn describes(&self, key: &str) -> bool {
        self.by_key.contains_key(key) || self.aliases.leads_to(key)
    }

    /// The keys that have a section of their own.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.by_key.keys().map(String::as_str)
    }

    /// The values of one setting: for whole keys in their order, then for globs with the most specific first.
    pub fn values_of(&self, name: &str) -> [Vec<(&str, Value<'_>)>; 2] {
        fn value<'a>(keys: &'a str, settings: &'a Settings, name: &str) -> Option<(&'a str, Value<'a>)> {
            let value = match &settings.iter().find(|(own, _)| own == name)?.1 {
                Item::Number(number) => Value::Number(*number),
                Item::Bool(flag) => Value::Bool(*flag),
                item => item.as_text().map(|text| match parse_duration(text) {
                    Ok(length) => Value::Spelled(text, length as f64 / SECOND as f64),
                    Err(_) => classify_spelt(text).unwrap_or(Value::Text(text)),
                })?,
            };
            Some((keys, value))
        }
        [
            self.by_key.iter().filter_map(|(key, settings)| value(key, settings, name)).collect(),
            self.by_glob.iter().filter_map(|(glob, settings)| value(glob, settings, name)).collect(),
        ]
    }
}
