//! The tables that compiling fills.

use std::collections::{BTreeSet, HashSet};

use edgecep_core::FieldId;
use edgecep_core::program::{self as core, MAX_INPUTS, RuleId, RuleKind};
use foldhash::HashMap;

use super::{MessagePart, Schedule};
use crate::config::Config;
use crate::diagnostic::{Diagnostic, Span};

/// The tables of a program, and beside them what the core has no use for.
#[derive(Debug, Default)]
pub struct Compiled {
    pub(super) text: String,
    interned: HashMap<String, core::Span>,
    pub(super) inputs: Vec<core::Input>,
    pub(super) fields: Vec<core::Span>,
    field_ids: HashMap<String, FieldId>,
    pub(super) rules: Vec<core::Rule>,
    pub(super) rule_fields: Vec<core::RuleField>,
    pub(super) exprs: Vec<core::Expr>,
    pub(super) trackers: Vec<core::Tracker>,
    pub(super) steps: Vec<core::Step>,
    pub(super) waits: Vec<core::Wait>,
    pub(super) guards: Vec<core::Guard>,
    pub(super) names: Vec<core::Span>,
    /// Which rule counts the alarms of which, and where it says so.
    pub(super) dependencies: Vec<(usize, usize, Span)>,
    /// One for each of the program's fields.
    pub field_infos: Vec<FieldInfo>,
    /// One for each of its rule fields.
    pub field_labels: Vec<FieldLabel>,
    /// One for each of its condition nodes.
    pub expr_texts: Vec<Box<str>>,
    /// One for each of its rules.
    pub rule_infos: Vec<RuleInfo>,
    pub calendars: Vec<Calendar>,
    pub counters: Vec<Counter>,
    pub site_keys: BTreeSet<String>,
}

#[derive(Debug)]
pub struct FieldInfo {
    pub name: String,
    pub origin: FieldOrigin,
    pub words: Words,
}

/// The most that any rule does with text in a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Words {
    Useless,
    Kept,
    Compared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldOrigin {
    Payload,
    /// `[sensors]`.
    Setting,
    /// A calendar or a count of alarms.
    Agent,
    /// [`SITE_MARKER`](super::SITE_MARKER).
    Marker,
}

/// What a rule's field is called in its alerts.
#[derive(Debug)]
pub struct FieldLabel {
    pub name: String,
    pub is_shown: bool,
}

#[derive(Debug)]
pub struct RuleInfo {
    pub message: Option<Vec<MessagePart>>,
    pub step_names: Vec<String>,
    /// For each tracker, its field and the call as it was written.
    pub tracker_texts: Vec<(String, String)>,
}

/// A use of `during`.
#[derive(Debug)]
pub struct Calendar {
    pub field: FieldId,
    pub schedule: Schedule,
    /// The value that favours an alert, for when the clock is not set.
    pub when_unsure: bool,
}

/// A use of `alarms`.
#[derive(Debug)]
pub struct Counter {
    pub field: FieldId,
    pub rule: RuleId,
    /// A glob. With [`OWN_KEY`](super::OWN_KEY) in it, there is a count for each key.
    pub keys: String,
    /// The keys that have a count, if they are listed.
    pub targets: Vec<String>,
}

pub(super) fn span_from<T>(start: usize, table: &[T]) -> core::Span {
    core::Span { start: start as u32, len: (table.len() - start) as u32 }
}

/// The core has an input for each of ours, and again for each further device of one sensor, since
/// every device has a clock of its own.
pub(super) fn lane_count(config: &Config) -> usize {
    config.inputs.len() * config.sensors.most_devices().min(MAX_INPUTS / config.inputs.len())
}

impl Compiled {
    pub(super) fn intern(&mut self, text: &str) -> core::Span {
        *self.interned.entry(text.into()).or_insert_with(|| {
            self.text.push_str(text);
            span_from(self.text.len() - text.len(), self.text.as_bytes())
        })
    }

    pub(super) fn add_names<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> core::Span {
        let first = self.names.len();
        for name in names {
            let span = self.intern(name);
            self.names.push(span);
        }
        span_from(first, &self.names)
    }

    pub(super) fn field_id(&mut self, name: &str, origin: FieldOrigin) -> FieldId {
        self.find_field(name).unwrap_or_else(|| {
            let (id, span) = (self.fields.len() as FieldId, self.intern(name));
            self.fields.push(span);
            self.field_infos.push(FieldInfo { name: name.into(), origin, words: Words::Useless });
            self.field_ids.insert(name.into(), id);
            id
        })
    }

    pub fn find_field(&self, name: &str) -> Option<FieldId> {
        self.field_ids.get(name).copied()
    }

    pub fn fields_from(&self, origin: FieldOrigin) -> impl Iterator<Item = (FieldId, &str)> + Clone {
        (0..)
            .zip(&self.field_infos)
            .filter(move |(_, info)| info.origin == origin)
            .map(|(id, info)| (id, info.name.as_str()))
    }

    /// The fields that some rule reads as a number, and none compares with words.
    pub(super) fn numeric_fields(&self) -> BTreeSet<String> {
        let numbers = self.rule_fields.iter().filter(|field| field.cell.words == 1);
        let infos = numbers.map(|field| &self.field_infos[usize::from(field.field)]);
        infos.filter(|info| info.words != Words::Compared).map(|info| info.name.clone()).collect()
    }

    pub(super) fn add_inputs(&mut self, config: &Config) {
        let count = config.inputs.len();
        let lateness = |lane: usize| config.inputs[lane % count].lateness;
        let patterns = self.rules.iter().filter(|rule| matches!(rule.kind, RuleKind::Pattern(_)));
        let joined: HashSet<u64> = patterns.map(|rule| rule.inputs).collect();
        for lane in 0..lane_count(config) {
            let input = &config.inputs[lane % count];
            let partners = joined.iter().filter(|&set| set >> lane & 1 == 1).fold(0, |all, set| all | set);
            let name =
                if lane < count { input.name.value.clone() } else { format!("{}\0{}", input.name.value, lane / count) };
            let name = self.intern(&name);
            let patience = (0..count).filter(|other| partners >> other & 1 == 1).map(lateness).max().unwrap_or(0);
            self.inputs.push(core::Input {
                name,
                lateness: input.lateness,
                patience,
                forget_after: input.forget_after,
                hold: input.hold,
            });
        }
    }

    /// Finds a rule that, directly or not, counts its own alarms.
    pub(super) fn find_cycle(&self, config: &Config) -> Option<Diagnostic> {
        let mut edges = self.dependencies.clone();
        // Whatever counts only rules that count nothing is no part of a cycle.
        loop {
            let counting: HashSet<usize> = edges.iter().map(|edge| edge.0).collect();
            let before = edges.len();
            edges.retain(|edge| counting.contains(&edge.1));
            if edges.len() == before {
                break;
            }
        }
        let mut path = vec![*edges.first()?];
        while !path.iter().any(|edge| edge.0 == path[path.len() - 1].1) {
            path.push(*edges.iter().find(|edge| edge.0 == path[path.len() - 1].1)?);
        }
        let (_, first, span) = *path.last()?;
        let names = path
            .iter()
            .skip_while(|edge| edge.0 != first)
            .map(|edge| edge.0)
            .chain([first])
            .map(|rule| config.rules[rule].name.as_str());
        Some(
            span.error(format!(
                "rules count each other's alarms in a cycle: {}",
                names.collect::<Vec<_>>().join(" → ")
            )),
        )
    }
}
