//! Other names for sensors: the devices that make one up.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;

use super::sensors::is_glob;
use super::table::{self, Parsed};
use super::tree::Node;

/// A glob with one star, as what comes before and after that.
#[derive(Clone, Debug, PartialEq)]
struct Frame(String, String);

impl Frame {
    fn of(glob: &str) -> Option<Frame> {
        let (before, after) = glob.split_once('*').filter(|(before, after)| !is_glob(before) && !is_glob(after))?;
        Some(Frame(before.into(), after.into()))
    }

    /// Where in a name the star's part is.
    fn star_in(&self, name: &str) -> Option<Range<usize>> {
        let star = name.strip_prefix(&self.0)?.strip_suffix(&self.1)?;
        Some(self.0.len()..self.0.len() + star.len())
    }
}

/// A sensor's key, as a part of its other name between two texts.
pub struct Renamed<'a> {
    pub before: &'a str,
    pub kept: Range<usize>,
    pub after: &'a str,
    /// Which of the sensor's devices has that name, counted from 1.
    pub device: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aliases {
    /// For each name, the key and the name's place among that key's, counted from 1.
    by_name: HashMap<String, (String, usize)>,
    /// The same for globs, the most specific first.
    by_glob: Vec<(Frame, Frame, usize)>,
    /// The devices of globs come first.
    glob_devices: usize,
}

impl Aliases {
    pub fn read(&mut self, key: &str, node: &Node) -> Parsed<()> {
        for (place, alias) in (1..).zip(table::list(table::located)(node)?).filter(|(_, alias)| alias.value != key) {
            let other = match (Frame::of(&alias), Frame::of(key)) {
                _ if !is_glob(key) => {
                    self.by_name.insert(alias.value.clone(), (key.into(), place)).map(|(other, _)| other)
                }
                (Some(from), Some(to)) => {
                    let other = self
                        .by_glob
                        .iter()
                        .find(|(known, ..)| *known == from)
                        .map(|(_, other, _)| format!("{}*{}", other.0, other.1));
                    self.by_glob.push((from, to, place));
                    self.glob_devices = self.glob_devices.max(place);
                    other
                }
                _ => {
                    let error =
                        alias.span.error("a glob and its aliases must each have one `*`, for the part that they share");
                    return Err(error.help("write \"freezer-*\" = { aliases = [\"probe-*\", \"door-*\"] }"));
                }
            };
            if let Some(other) = other {
                return Err(alias.span.error(format!("`{}` is already another name for `{other}`", alias.value)));
            }
        }
        self.by_glob.sort_by_key(|(from, ..)| std::cmp::Reverse(from.0.len() + from.1.len()));
        Ok(())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty() && self.by_glob.is_empty()
    }

    /// The sensor that a name is another name for.
    pub fn rename(&self, name: &str) -> Option<Renamed<'_>> {
        if let Some((key, place)) = self.by_name.get(name) {
            return Some(Renamed { before: key, kept: 0..0, after: "", device: self.glob_devices + place });
        }
        self.by_glob.iter().find_map(|(from, to, device)| {
            // With the alias `*`, the sensor's own key would fit too.
            let is_key = to.0.len() + to.1.len() > from.0.len() + from.1.len() && to.star_in(name).is_some();
            Some(Renamed {
                before: &to.0,
                kept: from.star_in(name).filter(|_| !is_key)?,
                after: &to.1,
                device: *device,
            })
        })
    }

    /// The key that a name stands for.
    pub fn key_of<'a>(&self, name: &'a str) -> Cow<'a, str> {
        self.rename(name).map_or(name.into(), |key| [key.before, &name[key.kept], key.after].concat().into())
    }

    pub fn leads_to(&self, key: &str) -> bool {
        self.by_glob.iter().any(|(_, to, _)| to.star_in(key).is_some())
    }

    /// The name of one of a sensor's devices.
    pub fn name_of(&self, key: &str, device: usize) -> Option<String> {
        if device == 0 {
            return None;
        }
        let of_glob = self.by_glob.iter().filter(|(.., place)| *place == device);
        let of_glob = { of_glob }.find_map(|(from, to, _)| Some([&from.0, &key[to.star_in(key)?], &from.1].concat()));
        of_glob.or_else(|| {
            self.by_name
                .iter()
                .find(|(_, (own, place))| own == key && self.glob_devices + place == device)
                .map(|(name, _)| name.clone())
        })
    }

    /// The most devices that make up one sensor.
    pub fn most_devices(&self) -> usize {
        1 + self.glob_devices + self.by_name.values().map(|&(_, place)| place).max().unwrap_or(0)
    }
}
