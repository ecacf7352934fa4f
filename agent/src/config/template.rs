//! The templates of the topics that the agent publishes to.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::table::{self, Parsed};
use super::topic::{MAX_TOPIC_BYTES, TopicPattern};
use super::tree::Node;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placeholder {
    Gateway,
    Rule,
    Key,
    Kind,
    Severity,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Placeholder(Placeholder),
}

/// A topic to publish to, with placeholders that can only ever fill part of one level.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicTemplate(Vec<Part>);

const PLACEHOLDERS: [(&str, Placeholder); 5] = [
    ("gateway", Placeholder::Gateway),
    ("rule", Placeholder::Rule),
    ("key", Placeholder::Key),
    ("kind", Placeholder::Kind),
    ("severity", Placeholder::Severity),
];

const RESERVED: &AsciiSet = &CONTROLS.add(b'/').add(b'+').add(b'#').add(b'%').add(b'$');

impl TopicTemplate {
    pub fn parse(text: &str) -> Result<TopicTemplate, String> {
        if text.is_empty()
            || text.len() > MAX_TOPIC_BYTES
            || text.contains(|c: char| c.is_control() || c == '+' || c == '#')
        {
            return Err(format!(
                "a topic to publish to takes from 1 to {MAX_TOPIC_BYTES} bytes, with no `+`, `#` or control character"
            ));
        }
        let mut pieces = text.split('{');
        let mut parts = vec![Part::Text(pieces.next().unwrap_or_default().into())];
        for piece in pieces {
            let (name, text) = piece.split_once('}').ok_or("a `{` is never closed")?;
            let unknown = || {
                format!(
                    "unknown placeholder `{{{name}}}`: there are {{gateway}}, {{rule}}, {{key}}, {{kind}} and {{severity}}"
                )
            };
            let placeholder = PLACEHOLDERS.iter().find(|known| known.0 == name).ok_or_else(unknown)?.1;
            parts.extend([Part::Placeholder(placeholder), Part::Text(text.into())]);
        }
        Ok(TopicTemplate(parts))
    }

    pub fn read(node: &Node) -> Parsed<TopicTemplate> {
        TopicTemplate::parse(&table::text(node)?).map_err(|message| node.span.error(message))
    }

    /// Percent-encodes whatever in a value could alter the topic or make a broker refuse it.
    pub fn render<'a>(&self, value: impl Fn(Placeholder) -> &'a str) -> String {
        let mut topic = String::with_capacity(64);
        for part in &self.0 {
            match part {
                Part::Text(text) => topic.push_str(text),
                Part::Placeholder(placeholder) => {
                    for c in value(*placeholder).chars() {
                        let is_noncharacter = ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe;
                        if c.is_ascii() || c.is_control() || is_noncharacter {
                            topic.extend(utf8_percent_encode(c.encode_utf8(&mut [0; 4]), RESERVED));
                        } else {
                            topic.push(c);
                        }
                    }
                }
            }
        }
        topic
    }

    /// Whether this template could produce a topic.
    pub fn covers(&self, gateway: &str, topic: &str) -> bool {
        let rendered = self.render(|placeholder| if placeholder == Placeholder::Gateway { gateway } else { "{" });
        let levels: Vec<_> = rendered.split('/').map(|level| if level.contains('{') { "+" } else { level }).collect();
        TopicPattern::parse(&levels.join("/")).is_ok_and(|pattern| pattern.matches(topic, &mut Vec::new()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_stays_inside_its_level() {
        let topic = TopicTemplate::parse("{key}/x").unwrap().render(|_| "$a/+#\0%é\u{85}\u{ffff}");
        assert_eq!(topic, "%24a%2F%2B%23%00%25é%C2%85%EF%BF%BF/x");
    }
}
