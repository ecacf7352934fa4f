//! `[[rule]]`: what to watch for.

use edgecep_core::Micros;

use super::input;
use super::step::{self, Step};
use super::table::{self, Parsed, Table};
use super::tree::{Item, Node};
use crate::diagnostic::{Located, Span};

/// The text of a condition.
pub type Condition = Located<String>;

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: Located<String>,
    /// None means all.
    pub inputs: Vec<Located<String>>,
    pub keys: Vec<String>,
    pub severity: String,
    pub message: Option<Located<String>>,
    pub clear_message: Option<Located<String>>,
    pub include: Vec<String>,
    pub cooldown: Micros,
    pub audience: Audience,
    pub watch: Watch,
}

/// Who gets a rule's alerts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Everyone,
    /// Only the shadow topic: the rule is on trial.
    Shadow,
    /// Only other rules, which count its alarms.
    Rules,
}

#[derive(Clone, Debug)]
pub enum Watch {
    When {
        condition: Condition,
        count: u32,
        lasting: Wait,
        clear: Option<Condition>,
        clear_lasting: Wait,
        repeat: Micros,
    },
    Silence {
        after: Wait,
        field: Option<String>,
        expect: Vec<Located<String>>,
        repeat: Micros,
    },
    Pattern(Pattern),
}

/// A length of time, or the name of the setting that has one for each sensor.
#[derive(Clone, Debug)]
pub enum Wait {
    Fixed(Micros),
    Setting(Located<String>),
}

impl Wait {
    fn read(duration: fn(&Node) -> Parsed<Micros>) -> impl Fn(&Node) -> Parsed<Wait> {
        move |node| match node.as_text() {
            Some(text) if text.starts_with(|c: char| c.is_alphabetic() || c == '_') => {
                table::located(node).map(Wait::Setting)
            }
            _ => duration(node).map(Wait::Fixed),
        }
    }
}

/// As fingerprints have it.
impl std::fmt::Display for Wait {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Wait::Fixed(length) => length.fmt(f),
            Wait::Setting(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub steps: Vec<Step>,
    pub within: Micros,
    pub after_match: Located<AfterMatch>,
    pub alert_on_match: bool,
    /// Where timeouts are asked for, if they are.
    pub alert_on_timeout: Option<Span>,
}

#[derive(Clone, Debug, Default)]
pub enum AfterMatch {
    #[default]
    NoSkip,
    SkipToNext,
    SkipPastLast,
    SkipToFirst(Located<String>),
    SkipToLast(Located<String>),
}

const COMMON: [&str; 9] = ["name", "input", "keys", "severity", "message", "include", "cooldown", "shadow", "publish"];
const WHEN: [&str; 5] = ["when", "count", "for", "clear", "clear_for"];
const SILENCE: [&str; 3] = ["silent_for", "field", "expect"];
const ALARM: [&str; 2] = ["repeat", "clear_message"];
const PATTERN: [&str; 4] = ["steps", "within", "after_match", "alert_on"];

impl Rule {
    pub fn read(node: &Node) -> Parsed<Rule> {
        let table = Table::new(node, "a rule", &[&COMMON[..], &WHEN, &SILENCE, &PATTERN, &ALARM].concat())?;
        let name = table.require("name", table::name)?;
        let repeat = table.or_default("repeat", table::positive_duration)?;
        let watch = if let Some(condition) = table.get("when", table::located)? {
            table.forbid(&[&SILENCE[..], &PATTERN].concat(), "does not go with `when`")?;
            Watch::When {
                condition,
                count: table.get("count", table::whole(1..=1_000_000_000))?.unwrap_or(1),
                lasting: table.get("for", Wait::read(table::duration))?.unwrap_or(Wait::Fixed(0)),
                clear: table.get("clear", table::located)?,
                clear_lasting: table.get("clear_for", Wait::read(table::duration))?.unwrap_or(Wait::Fixed(0)),
                repeat,
            }
        } else if let Some(after) = table.get("silent_for", Wait::read(table::positive_duration))? {
            table.forbid(&[&WHEN[..], &PATTERN].concat(), "does not go with `silent_for`")?;
            Watch::Silence {
                after,
                field: table.get("field", input::field_name)?,
                expect: table.or_default("expect", table::list(table::located))?,
                repeat,
            }
        } else if let Some(steps) = table.get("steps", step::read_all)? {
            table.forbid(&[&WHEN[..], &SILENCE, &ALARM].concat(), "does not go with `steps`")?;
            Watch::Pattern(read_pattern(table, steps)?)
        } else {
            return Err(name
                .span
                .error("this rule watches for nothing")
                .help("give it `when`, `silent_for` or `steps`"));
        };
        let audience = match (table.get("publish", table::flag)?, table.or_default("shadow", table::flag)?) {
            (Some(false), _) => Audience::Rules,
            (_, true) => Audience::Shadow,
            (_, false) => Audience::Everyone,
        };
        Ok(Rule {
            name,
            inputs: table.or_default("input", table::list(table::located))?,
            keys: table.or_default("keys", table::list(table::text))?,
            severity: table.get("severity", table::name)?.map_or_else(|| "warning".into(), |severity| severity.value),
            message: table.get("message", table::located)?,
            clear_message: table.get("clear_message", table::located)?,
            include: table.or_default("include", table::list(input::field_name))?,
            cooldown: table.or_default("cooldown", table::duration)?,
            audience,
            watch,
        })
    }
}

fn read_pattern(table: Table<'_>, steps: Vec<Step>) -> Parsed<Pattern> {
    let wants_timeouts = table.get("alert_on", |node| {
        let kinds = table::list(table::choice(&[("match", false), ("timeout", true)]))(node)?;
        if kinds.is_empty() {
            Err(node.span.error("with an empty `alert_on`, the rule could never alert"))
        } else {
            Ok((kinds, node.span))
        }
    })?;
    Ok(Pattern {
        steps,
        within: table.or_default("within", table::positive_duration)?,
        after_match: table
            .or_default("after_match", |node| Ok(Located { value: read_after_match(node)?, span: node.span }))?,
        alert_on_match: wants_timeouts.as_ref().is_none_or(|(kinds, _)| kinds.contains(&false)),
        alert_on_timeout: wants_timeouts.filter(|(kinds, _)| kinds.contains(&true)).map(|(_, span)| span),
    })
}

fn read_after_match(node: &Node) -> Parsed<AfterMatch> {
    let malformed = || {
        node.span
            .error("this strategy names a step")
            .help("write { skip_to_first = \"b\" } or { skip_to_last = \"b\" }")
    };
    match &node.value {
        Item::Text(text) => match text.as_str() {
            "no_skip" => Ok(AfterMatch::NoSkip),
            "skip_to_next" => Ok(AfterMatch::SkipToNext),
            "skip_past_last" => Ok(AfterMatch::SkipPastLast),
            "skip_to_first" | "skip_to_last" => Err(malformed()),
            _ => Err(node
                .span
                .error(format!("unknown strategy `{text}`"))
                .suggest(text, ["no_skip", "skip_to_next", "skip_past_last"])),
        },
        _ => {
            let table = Table::new(node, "`after_match`", &["skip_to_first", "skip_to_last"])?;
            match (table.get("skip_to_first", table::located)?, table.get("skip_to_last", table::located)?) {
                (Some(step), None) => Ok(AfterMatch::SkipToFirst(step)),
                (None, Some(step)) => Ok(AfterMatch::SkipToLast(step)),
                _ => Err(malformed()),
            }
        }
    }
}
