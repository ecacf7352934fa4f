//! `[sensors.NAME]`: constants, labels and other names for sensors, by key or glob.

use std::collections::{BTreeMap, BTreeSet};

use edgecep_core::Value;
use foldhash::HashMap;

use super::table::{self, Parsed};
use super::tree::{Item, Node};
use crate::words::classify;

/// A sensor's settings, as name and value.
type Settings = Vec<(String, Item)>;

#[derive(Clone, Debug, Default)]
pub struct Sensors {
    by_key: BTreeMap<String, Settings>,
    /// The most specific first.
    by_glob: Vec<(String, Settings)>,
    /// For each other name, the key and the name's place among that key's, counted from 1.
    aliases: HashMap<String, (String, usize)>,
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
                    _ if name.value == "aliases" || name.value == "alias" => self.read_aliases(key, node)?,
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
        match table::entries(node)?.iter().find(|(key, _)| self.aliases.contains_key(key.as_str())) {
            Some((key, _)) => Err(key.span.error(format!(
                "`{}` is another name for `{}`: put its settings there",
                key.value,
                self.aliases[key.as_str()].0
            ))),
            None => Ok(()),
        }
    }

    fn read_aliases(&mut self, key: &str, node: &Node) -> Parsed<()> {
        if is_glob(key) {
            return Err(node.span.error("aliases belong to one sensor, not to a glob"));
        }
        for (place, alias) in (1..).zip(table::list(table::located)(node)?).filter(|(_, alias)| alias.value != key) {
            if let Some((other, _)) = self.aliases.insert(alias.value.clone(), (key.into(), place)) {
                return Err(alias.span.error(format!("`{}` is already another name for `{other}`", alias.value)));
            }
        }
        Ok(())
    }

    #[inline]
    pub fn has_aliases(&self) -> bool {
        !self.aliases.is_empty()
    }

    /// For another name of a sensor: its key, and which of its devices that is, counted from 1.
    pub fn known_as(&self, alias: &str) -> Option<(&str, usize)> {
        self.aliases.get(alias).map(|(key, place)| (key.as_str(), *place))
    }

    /// Each other name, with the key that it stands for.
    pub fn aliases(&self) -> impl Iterator<Item = (&str, &str)> {
        self.aliases.iter().map(|(alias, (key, _))| (alias.as_str(), key.as_str()))
    }

    /// The key that a name stands for.
    pub fn key_of<'a>(&'a self, name: &'a str) -> &'a str {
        self.known_as(name).map_or(name, |(key, _)| key)
    }

    /// The keys that have a section of their own.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.by_key.keys().map(String::as_str)
    }

    /// The most devices that make up one sensor.
    pub fn most_devices(&self) -> usize {
        1 + self.aliases.values().map(|&(_, place)| place).max().unwrap_or(0)
    }

    /// The values of one setting: for whole keys in their order, then for globs with the most specific first.
    pub fn values_of(&self, name: &str) -> [Vec<(&str, Value<'_>)>; 2] {
        fn value<'a>(keys: &'a str, settings: &'a Settings, name: &str) -> Option<(&'a str, Value<'a>)> {
            let value = match &settings.iter().find(|(own, _)| own == name)?.1 {
                Item::Number(number) => Value::Number(*number),
                Item::Bool(flag) => Value::Bool(*flag),
                item => item.as_text().map(|text| classify(text).unwrap_or(Value::Text(text)))?,
            };
            Some((keys, value))
        }
        [
            self.by_key.iter().filter_map(|(key, settings)| value(key, settings, name)).collect(),
            self.by_glob.iter().filter_map(|(glob, settings)| value(glob, settings, name)).collect(),
        ]
    }
}
