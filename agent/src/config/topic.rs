//! Topic filters with named levels.

use std::ops::Range;

use super::table::{self, Parsed};
use super::tree::Node;

pub(super) const MAX_TOPIC_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
enum Level {
    Literal(String),
    /// `+` or `{name}`.
    One,
    /// `#` or `{name...}`.
    Many,
}

/// An MQTT filter in which `{name}` captures one level, and `{name...}` one or more.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicPattern {
    levels: Vec<(Level, Option<String>)>,
}

impl TopicPattern {
    pub fn parse(text: &str) -> Result<TopicPattern, String> {
        if text.is_empty() || text.len() > MAX_TOPIC_BYTES || text.contains(char::is_control) {
            return Err(format!("a topic takes from 1 to {MAX_TOPIC_BYTES} bytes, and no control characters"));
        }
        if text.starts_with("$share/") {
            return Err("a shared subscription would give each agent only part of a sensor's readings".into());
        }
        let levels =
            text.split('/').map(|level| match level.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(name) if name.trim_end_matches('.').is_empty() || name.contains(['{', '}']) => {
                    Err(format!("`{level}` needs one name between its braces"))
                }
                Some(name) => Ok(name
                    .strip_suffix("...")
                    .map_or((Level::One, Some(name.into())), |name| (Level::Many, Some(name.into())))),
                None if level == "+" => Ok((Level::One, None)),
                None if level == "#" => Ok((Level::Many, None)),
                None if level.contains(['+', '#', '{', '}']) => {
                    Err(format!("in `{level}`, a wildcard or placeholder must be a whole level"))
                }
                None => Ok((Level::Literal(level.into()), None)),
            });
        let pattern = TopicPattern { levels: levels.collect::<Result<_, _>>()? };
        if pattern.levels.iter().filter(|(level, _)| *level == Level::Many).count() > 1 {
            return Err("only one part of a topic can span levels".into());
        }
        if let Some((_, name)) = pattern
            .names()
            .enumerate()
            .find(|&(index, name)| pattern.names().take(index).any(|earlier| earlier == name))
        {
            return Err(format!("`{{{name}}}` appears twice"));
        }
        Ok(pattern)
    }

    pub fn read(node: &Node) -> Parsed<TopicPattern> {
        TopicPattern::parse(&table::text(node)?).map_err(|message| node.span.error(message))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.levels.iter().filter_map(|(_, name)| name.as_deref())
    }

    /// The same pattern below the fixed levels that `other` begins with.
    pub fn below(&self, other: &TopicPattern) -> TopicPattern {
        let fixed = other.levels.iter().take_while(|(level, _)| matches!(level, Level::Literal(_)));
        TopicPattern { levels: fixed.chain(&self.levels).cloned().collect() }
    }

    /// The levels of the filter to subscribe with.
    pub fn filter(&self) -> Vec<&str> {
        let end =
            self.levels.iter().position(|(level, _)| *level == Level::Many).map_or(self.levels.len(), |at| at + 1);
        let spelt = self.levels[..end].iter().map(|(level, _)| match level {
            Level::Literal(text) => text.as_str(),
            Level::One => "+",
            Level::Many => "#",
        });
        spelt.collect()
    }

    /// Whether a topic fits. If so, `captures` has the place of each named level.
    pub fn matches(&self, topic: &str, captures: &mut Vec<Range<usize>>) -> bool {
        captures.clear();
        if topic.starts_with('$') && !matches!(self.levels[0].0, Level::Literal(_)) {
            return false;
        }
        let mut start = 0;
        for (index, (level, name)) in self.levels.iter().enumerate() {
            let after = self.levels.len() - index - 1;
            let Some(rest) = topic.as_bytes().get(start..) else {
                return *level == Level::Many && after == 0 && name.is_none();
            };
            let length = match level {
                Level::Many if after == 0 => Some(rest.len()),
                Level::Many => memchr::memrchr_iter(b'/', rest).nth(after - 1),
                _ => Some(rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len())),
            };
            let Some(length) =
                length.filter(|&length| !matches!(level, Level::Literal(text) if text.as_bytes() != &rest[..length]))
            else {
                return false;
            };
            if name.is_some() {
                captures.push(start..start + length);
            }
            start += length + 1;
        }
        start > topic.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captures(pattern: &str, topic: &str) -> Option<Vec<String>> {
        let mut found = Vec::new();
        TopicPattern::parse(pattern)
            .unwrap()
            .matches(topic, &mut found)
            .then(|| found.into_iter().map(|at| topic[at].into()).collect())
    }

    #[test]
    fn patterns_capture_levels() {
        assert_eq!(captures("a/{x}/+/{y}", "a/é//z").unwrap(), ["é", "z"]);
        assert_eq!(captures("a/{x...}/state", "a/b/c d/state").unwrap(), ["b/c d"]);
        assert_eq!(captures("$aws/{x}", "$aws/1").unwrap(), ["1"]);
        assert!(captures("a/#", "a").is_some() && captures("#", "é/x").is_some());
        for (pattern, topic) in
            [("#", "$SYS/x"), ("a/+", "a"), ("a/+", "a/b/c"), ("a/{x...}", "a"), ("a/#/set", "a/set"), ("a", "ab")]
        {
            assert_eq!(captures(pattern, topic), None, "{pattern} on {topic}");
        }
    }
}
