//! The tables that compiling fills.

use std::collections::BTreeSet;
use std::sync::Arc;

use edgecep_core::FieldId;
use edgecep_core::program::{self as core, Expr, MAX_INPUTS};
use foldhash::{HashMap, HashSet};

use super::MessagePart;
use super::columns::{ColumnNeed, CountNeed};
use super::order::Dependency;
use crate::config::Config;
use crate::config::sensors::is_glob;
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
    pub(super) transitions: Vec<core::Transition>,
    pub(super) guards: Vec<core::Guard>,
    pub(super) names: Vec<core::Span>,
    pub(super) named_keys: core::Span,
    pub(super) stages: Vec<core::Stage>,
    pub(super) columns: Vec<core::Column>,
    pub(super) counters: Vec<core::Counter>,
    pub(super) settings: Vec<core::Setting>,
    pub(super) periods: Vec<core::Period>,
    pub(super) zone_offsets: Vec<core::ZoneOffset>,
    /// What is in those tables already, by name.
    pub(super) setting_tables: HashMap<String, core::SettingTable>,
    pub(super) calendars: HashMap<String, core::Calendar>,
    pub(super) zones: HashMap<Option<String>, core::Span>,
    pub(super) warnings: Vec<Diagnostic>,
    pub(super) dependencies: Vec<Dependency>,
    /// One for each of the program's rule fields.
    pub(super) column_needs: Vec<ColumnNeed>,
    pub(super) count_needs: Vec<CountNeed>,
    /// One for each of the program's fields.
    pub field_infos: Vec<FieldInfo>,
    /// What each of its rule fields is called in alerts.
    pub field_labels: Vec<String>,
    /// One for each of its condition nodes.
    pub expr_texts: Vec<Arc<str>>,
    /// The same, each once: the many nodes of a long list all have its text.
    pub(super) distinct_texts: HashSet<Arc<str>>,
    /// One for each of its rules.
    pub rule_infos: Vec<RuleInfo>,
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
    /// It is compared with text that spells a number, so the spelling of a number counts.
    Spelt,
    /// A glob must see all of it, however long.
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldOrigin {
    Payload,
    /// `[sensors]`.
    Setting,
    /// A calendar or a count of alarms.
    Site,
}

#[derive(Debug)]
pub struct RuleInfo {
    /// A hash of what it watches for, without its name, wording and manners.
    pub meaning: u64,
    pub message: Option<Vec<MessagePart>>,
    pub clear_message: Option<Vec<MessagePart>>,
    pub step_names: Vec<String>,
    /// In a `when` rule that is judged for keys that never speak, how many fields its conditions name.
    pub site_mark: Option<usize>,
    pub trackers: Vec<TrackerInfo>,
}

#[derive(Debug)]
pub struct TrackerInfo {
    /// The normal spelling of what it follows.
    pub spelling: String,
    /// That, and the whole call, as they were written.
    pub subject: String,
    pub call: String,
    pub span: Span,
}

pub(super) fn span_from<T>(start: usize, table: &[T]) -> core::Span {
    core::Span { start: start as u32, len: (table.len() - start) as u32 }
}

/// The core has an input for each of ours, and again for each further device of one sensor, since
/// every device has a clock of its own.
pub(super) fn source_count(config: &Config) -> usize {
    config.inputs.len() * config.sensors.aliases.most_devices().min(MAX_INPUTS / config.inputs.len())
}

impl Compiled {
    pub(super) fn intern(&mut self, text: &str) -> core::Span {
        *self.interned.entry(text.into()).or_insert_with(|| {
            self.text.push_str(text);
            span_from(self.text.len() - text.len(), self.text.as_bytes())
        })
    }

    pub(super) fn add_names(&mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> core::Span {
        let first = self.names.len();
        for name in names {
            let span = self.intern(name.as_ref());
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

    /// The fields that a node rests on, in a rule whose trackers begin at `first_tracker`.
    pub fn fields_in(&self, first_tracker: usize, root: core::ExprId) -> Vec<core::FieldRef> {
        match self.exprs[usize::from(root)] {
            Expr::Field(_, field) | Expr::Threshold(_, _, field, _) | Expr::Changed(field) => vec![field],
            Expr::Tracker(index) => {
                self.fields_in(first_tracker, self.trackers[first_tracker + usize::from(index)].subject)
            }
            other => other.operands().flat_map(|operand| self.fields_in(first_tracker, operand)).collect(),
        }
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
        let numbers = self.column_needs.iter().filter(|need| !need.holds_text || need.filter == core::Filter::Numbers);
        let infos = numbers.map(|need| &self.field_infos[usize::from(need.field)]);
        infos.filter(|info| info.words < Words::Compared).map(|info| info.name.clone()).collect()
    }

    /// The keys that the configuration names in full.
    pub(super) fn add_named_keys(&mut self, config: &Config) {
        let shared = self.columns.iter().filter_map(|column| match column.origin {
            core::Origin::Sensor(key) => Some(key),
            _ => None,
        });
        let spans = self.names.iter().copied().chain(shared).chain(self.counters.iter().map(|counter| counter.keys));
        let keys = spans.map(|span| &self.text[span.range()]).chain(config.sensors.keys()).filter(|key| !is_glob(key));
        let keys = BTreeSet::from_iter(keys.map(str::to_owned));
        self.named_keys = self.add_names(keys.iter().map(String::as_str));
    }

    pub(super) fn add_inputs(&mut self, config: &Config) {
        let count = config.inputs.len();
        for index in 0..source_count(config) {
            let input = &config.inputs[index % count];
            let name = if index < count {
                input.name.value.clone()
            } else {
                format!("{}\0{}", input.name.value, index / count)
            };
            let (name, lateness, forget_after) = (self.intern(&name), input.lateness, input.forget_after);
            self.inputs.push(core::Input { name, lateness, forget_after, hold: input.hold });
        }
    }
}
