//! The steps of a pattern.

use edgecep_core::Micros;
use edgecep_core::program::{Link, MAX_LEVELS};

use super::rule::Condition;
use super::table::{self, Parsed, Table};
use super::tree::{Item, Node};
use crate::diagnostic::{Located, Span};

/// The greatest count of repetitions, other than no limit.
const MAX_TIMES: u16 = 65_000;
pub const UNBOUNDED: u16 = u16::MAX;

#[derive(Clone, Debug)]
pub struct Step {
    pub span: Span,
    pub role: StepRole,
    pub body: Body,
    pub condition: Option<Condition>,
    /// The least and greatest number of repetitions.
    pub times: (u16, u16),
    pub optional: bool,
    pub greedy: bool,
    /// What links one repetition to the next.
    pub repetition: Link,
    pub until: Option<Condition>,
    pub within: Micros,
    pub gap: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepRole {
    Begin,
    Takes(Link),
    NotNext,
    NotFollowedBy,
}

#[derive(Clone, Debug)]
pub enum Body {
    Named(Located<String>),
    Group(Vec<Step>),
}

pub const LINKS: [(&str, StepRole); 6] = [
    ("begin", StepRole::Begin),
    ("next", StepRole::Takes(Link::Next)),
    ("followed_by", StepRole::Takes(Link::FollowedBy)),
    ("followed_by_any", StepRole::Takes(Link::FollowedByAny)),
    ("not_next", StepRole::NotNext),
    ("not_followed_by", StepRole::NotFollowedBy),
];
const QUANTIFIERS: [&str; 3] = ["times", "one_or_more", "times_or_more"];
const OF_REPETITIONS: [&str; 4] = ["consecutive", "allow_combinations", "until", "gap"];

impl Step {
    pub fn is_negative(&self) -> bool {
        matches!(self.role, StepRole::NotNext | StepRole::NotFollowedBy)
    }

    /// Whether a run can pass it without taking a reading.
    fn can_be_empty(&self) -> bool {
        self.optional || self.is_negative() || self.holds_nothing()
    }

    fn holds_nothing(&self) -> bool {
        matches!(&self.body, Body::Group(steps) if steps.iter().all(Step::can_be_empty))
    }
}

pub fn read_all(node: &Node) -> Parsed<Vec<Step>> {
    read_sequence(node, 1)
}

fn read_sequence(node: &Node, level: usize) -> Parsed<Vec<Step>> {
    if level > MAX_LEVELS {
        return Err(node.span.error(format!("groups nest at most {} deep", MAX_LEVELS - 1)));
    }
    let steps = table::list(|node| read_step(node, level))(node)?;
    match steps.iter().enumerate().find(|(index, step)| (*index == 0) != (step.role == StepRole::Begin)) {
        Some((0, step)) => Err(step.span.error("the first step of a pattern or group is linked by `begin`")),
        Some((_, step)) => {
            Err(step.span.error("only the first step is linked by `begin`").help("use `next` or `followed_by`"))
        }
        None if steps.is_empty() => Err(node.span.error("there are no steps here")),
        None => Ok(steps),
    }
}

fn read_step(node: &Node, level: usize) -> Parsed<Step> {
    let links = LINKS.map(|(name, _)| name);
    let table = Table::new(
        node,
        "a step",
        &[&links[..], &QUANTIFIERS, &OF_REPETITIONS, &["where", "optional", "greedy", "within"]].concat(),
    )?;
    let mut given = LINKS.iter().filter_map(|&(link, role)| Some((role, table.node(link)?)));
    let (Some((role, target)), None) = (given.next(), given.next()) else {
        return Err(node.span.error("a step needs exactly one link").suggest("", links));
    };
    let (least, most) = read_times(table)?;
    let repetition =
        match (table.or_default("consecutive", table::flag)?, table.or_default("allow_combinations", table::flag)?) {
            (true, true) => {
                return Err(node.span.error("repetitions cannot be both `consecutive` and `allow_combinations`"));
            }
            (true, false) => Link::Next,
            (false, true) => Link::FollowedByAny,
            (false, false) => Link::FollowedBy,
        };
    let step = Step {
        span: node.span,
        role,
        body: match target.value {
            Item::List(_) => Body::Group(read_sequence(target, level + 1)?),
            _ => Body::Named(table::name(target)?),
        },
        condition: table.get("where", table::located)?,
        times: (least.max(1), most),
        optional: table.or_default("optional", table::flag)? || least == 0,
        greedy: table.or_default("greedy", table::flag)?,
        repetition,
        until: table.get("until", table::located)?,
        within: table.or_default("within", table::positive_duration)?,
        gap: table.or_default("gap", table::positive_duration)?,
    };
    if step.is_negative() {
        table.forbid(&[&QUANTIFIERS[..], &["optional", "greedy"]].concat(), "does not go with a negative step")?;
        if matches!(step.body, Body::Group(_)) {
            return Err(target.span.error("a negative step cannot be a group"));
        }
        table.require("where", Ok)?;
    }
    if matches!(step.body, Body::Group(_)) {
        table.forbid(&["where", "greedy"], "does not go with a group: put it on one of the group's steps")?;
    }
    if !QUANTIFIERS.iter().any(|quantifier| table.node(quantifier).is_some()) {
        table.forbid(&OF_REPETITIONS, "needs a step that repeats: add `times`, `one_or_more` or `times_or_more`")?;
    } else if most > 1 && step.holds_nothing() {
        return Err(node.span.error("a group that repeats needs a step that is not optional"));
    }
    Ok(step)
}

fn read_times(table: Table<'_>) -> Parsed<(u16, u16)> {
    let count = |node: &Node| Ok(table::whole(0..=MAX_TIMES.into())(node)? as u16);
    if let Some(node) = table.node("times") {
        table.forbid(&QUANTIFIERS[1..], "cannot go with `times`")?;
        return match table::list(count)(node)?[..] {
            [0] | [0, 0] => Err(node.span.error("a step must be able to take a reading")),
            [times] => Ok((times, times)),
            [least, most] if least <= most => Ok((least, most)),
            [most, least] => Err(node
                .span
                .error("the least count is above the greatest")
                .help(format!("did you mean [{least}, {most}]?"))),
            _ => Err(node.span.error("expected a count, or the least and greatest: 3 or [2, 4]")),
        };
    }
    if let Some(least) = table.get("times_or_more", count)? {
        table.forbid(&["one_or_more"], "cannot go with `times_or_more`")?;
        return Ok((least, UNBOUNDED));
    }
    Ok((1, if table.or_default("one_or_more", table::flag)? { UNBOUNDED } else { 1 }))
}
