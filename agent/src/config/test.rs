//! `[[test]]`: a few readings in virtual time, and the alerts that they must give.

use edgecep_core::{Micros, SECOND, Timestamp};

use super::Sources;
use super::table::{self, Parsed, Table};
use super::tree::{self, Node};
use crate::diagnostic::Located;
use crate::units;

/// What a rule's alerts can be.
pub const KINDS: [&str; 4] = ["raised", "cleared", "match", "timeout"];
/// Noon in UTC on Monday, 6 January 2025.
const DEFAULT_START: Timestamp = Timestamp(1_736_164_800 * SECOND);

#[derive(Clone, Debug)]
pub struct Test {
    pub name: Located<String>,
    /// Only these rules' alerts are compared. None means all.
    pub rules: Vec<Located<String>>,
    pub start: Timestamp,
    pub lines: Vec<Located<Line>>,
    pub alerts: Vec<Located<Expected>>,
}

/// A message at some time after the start, or only the passing of that time.
#[derive(Clone, Debug)]
pub struct Line {
    pub at: Micros,
    pub topic: Option<String>,
    pub payload: String,
    pub retained: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expected {
    pub at: Micros,
    pub kind: String,
    pub rule: String,
    pub key: String,
}

impl std::fmt::Display for Expected {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let quote = if self.rule.contains(' ') { "\"" } else { "" };
        write!(
            f,
            "{} {} {quote}{}{quote} {}",
            units::Length(self.at),
            self.kind,
            self.rule,
            units::Printable(&self.key)
        )
    }
}

impl Test {
    pub fn read(node: &Node, sources: &Sources) -> Parsed<Test> {
        let table = Table::new(node, "a test", &["name", "rule", "start", "readings", "alerts"])?;
        let start = table.get("start", |node| {
            let time: jiff::Timestamp = table::text(node)?
                .parse()
                .map_err(|_| node.span.error("expected a time such as 2025-01-06T08:00:00+01:00"))?;
            Ok(Timestamp(time.as_microsecond()))
        })?;
        let lines = table.require("readings", |node| read_lines(node, sources, read_line))?;
        if let Some(pair) = lines.windows(2).find(|pair| pair[1].at < pair[0].at) {
            return Err(pair[1]
                .span
                .error("this is earlier than the line before")
                .help("each line begins with the time since the start of the test"));
        }
        Ok(Test {
            name: table.require("name", table::located)?,
            rules: table.or_default("rule", table::list(table::located))?,
            start: start.unwrap_or(DEFAULT_START),
            lines,
            alerts: table.require("alerts", |node| read_lines(node, sources, read_expected))?,
        })
    }
}

/// Reads each line of a string, or of a list of strings, but for blank ones and comments.
fn read_lines<T>(node: &Node, sources: &Sources, read: fn(&str) -> Result<T, String>) -> Parsed<Vec<Located<T>>> {
    let mut lines = Vec::new();
    for string in table::list(table::located)(node)? {
        for line in string.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let start = line.as_ptr().addr() - string.as_ptr().addr();
            let place = start..start + line.len();
            let span = tree::span_within(sources, &string, place);
            lines.push(Located { value: read(line).map_err(|message| span.error(message))?, span });
        }
    }
    Ok(lines)
}

/// Splits off a word, which is in double quotes if it has spaces.
fn word(text: &str) -> (&str, &str) {
    let split =
        text.strip_prefix('"').map_or_else(|| text.split_once(char::is_whitespace), |rest| rest.split_once('"'));
    split.map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn read_time(text: &str) -> Result<(Micros, &str), String> {
    let (time, rest) = word(text);
    Ok((if time == "0" { 0 } else { units::parse_duration(time)? }, rest))
}

fn read_line(text: &str) -> Result<Line, String> {
    let (at, rest) = read_time(text)?;
    let (retained, rest) = rest.strip_prefix("retained ").map_or((false, rest), |rest| (true, rest.trim_start()));
    let (topic, payload) = word(rest);
    Ok(Line { at, topic: (!topic.is_empty()).then(|| topic.into()), payload: payload.into(), retained })
}

fn read_expected(text: &str) -> Result<Expected, String> {
    let (at, rest) = read_time(text)?;
    let (kind, rest) = word(rest);
    let (rule, key) = word(rest);
    if !KINDS.contains(&kind) || key.is_empty() {
        return Err(
            "an expected alert is a time, a kind, a rule and a key, such as `2s raised overheat boiler-1`".into()
        );
    }
    Ok(Expected { at, kind: kind.into(), rule: rule.into(), key: key.into() })
}
