//! Settings to a program for the core, with all that the agent needs to speak of it.

mod automaton;
mod builder;
mod fingerprint;
mod functions;
mod lexer;
mod lint;
mod lower;
mod message;
mod pattern;
mod rule;
mod schedule;
mod syntax;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use edgecep_core::program::{self as core, MAX_INPUTS, Program, RuleId, RuleKind};
use edgecep_core::{Engine, FieldId, Footprint, InputId, MAX_FOOTPRINT, SetupError};
use foldhash::HashMap;

use self::builder::RuleBuilder;
pub use self::functions::OWN_KEY;
pub use self::message::MessagePart;
pub use self::schedule::Schedule;
pub use self::syntax::comparison_symbol;
use crate::config::rule::{Audience, Watch};
use crate::config::{Config, Sources};
use crate::diagnostic::{Diagnostic, Span, UsageError};
use crate::units::Size;

/// The key of a rule that is about the whole site, and names no key of its own.
pub const SITE_KEY: &str = "site";
/// The field by which the agent brings the keys of such rules into being.
pub const SITE_MARKER: &str = "site()";

/// A configuration that has been checked and compiled.
#[derive(Debug)]
pub struct Rulebook {
    pub config: Config,
    pub compiled: Compiled,
    pub footprint: Footprint,
    pub warnings: Vec<Diagnostic>,
}

/// The tables of a program, and beside them what the core has no use for.
#[derive(Debug, Default)]
pub struct Compiled {
    text: String,
    interned: HashMap<String, core::Span>,
    inputs: Vec<core::Input>,
    fields: Vec<core::Span>,
    field_ids: HashMap<String, FieldId>,
    rules: Vec<core::Rule>,
    rule_fields: Vec<core::RuleField>,
    exprs: Vec<core::Expr>,
    trackers: Vec<core::Tracker>,
    steps: Vec<core::Step>,
    waits: Vec<core::Wait>,
    guards: Vec<core::Guard>,
    names: Vec<core::Span>,
    /// Which rule counts the alarms of which, and where it says so.
    dependencies: Vec<(usize, usize, Span)>,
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
    /// [`SITE_MARKER`].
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
    /// A glob. With [`OWN_KEY`] in it, there is a count for each key.
    pub keys: String,
    /// The keys that have a count, if they are listed.
    pub targets: Vec<String>,
}

fn span_from<T>(start: usize, table: &[T]) -> core::Span {
    core::Span { start: start as u32, len: (table.len() - start) as u32 }
}

/// The core has an input for each of ours, and again for each further device of one sensor, since
/// every device has a clock of its own.
fn lane_count(config: &Config) -> usize {
    config.inputs.len() * config.sensors.most_devices().min(MAX_INPUTS / config.inputs.len())
}

impl Compiled {
    fn intern(&mut self, text: &str) -> core::Span {
        *self.interned.entry(text.into()).or_insert_with(|| {
            self.text.push_str(text);
            span_from(self.text.len() - text.len(), self.text.as_bytes())
        })
    }

    fn add_names<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> core::Span {
        let first = self.names.len();
        for name in names {
            let span = self.intern(name);
            self.names.push(span);
        }
        span_from(first, &self.names)
    }

    fn field_id(&mut self, name: &str, origin: FieldOrigin) -> FieldId {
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

    /// Where rules read a field only as a number, a probe that sends `ERR` in its place has fallen silent.
    fn narrow_silent_fields(&mut self) {
        let numbers: HashSet<_> =
            self.rule_fields.iter().filter(|field| field.cell.words == 1).map(|field| field.field).collect();
        for rule in self.rules.iter().filter(|rule| matches!(rule.kind, RuleKind::Silence(_))) {
            let mut offset = 1;
            for field in &mut self.rule_fields[rule.fields.start as usize..][..rule.fields.len as usize] {
                let is_number = numbers.contains(&field.field)
                    && self.field_infos[usize::from(field.field)].words != Words::Compared;
                let words = if is_number && field.role == core::Role::Trigger { 1 } else { field.cell.words };
                field.cell = core::Cell { offset, words };
                offset += u16::from(words);
            }
        }
    }

    fn add_inputs(&mut self, config: &Config) {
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
    fn find_cycle(&self, config: &Config) -> Option<Diagnostic> {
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

impl Rulebook {
    pub fn load(path: &std::path::Path) -> Result<Arc<Rulebook>, UsageError> {
        Rulebook::from_sources(&Sources::load(path)?)
    }

    pub fn from_sources(sources: &Sources) -> Result<Arc<Rulebook>, UsageError> {
        if sources.files.is_empty() {
            return Err(UsageError::new("the stored configuration has no files"));
        }
        Rulebook::compile(Config::read(sources).map_err(|errors| UsageError::of(&errors, sources))?)
    }

    pub fn compile(config: Config) -> Result<Arc<Rulebook>, UsageError> {
        let (mut compiled, mut errors) = (Compiled::default(), Vec::new());
        for settings in &config.rules {
            match rule::compile(RuleBuilder::new(&config, settings, &mut compiled)) {
                Ok((rule, info)) => {
                    compiled.rules.push(rule);
                    compiled.rule_infos.push(info);
                }
                Err(error) => errors.push(error),
            }
        }
        if errors.is_empty() {
            errors.extend(compiled.find_cycle(&config));
        }
        if compiled.fields.len() > FieldId::MAX.into() {
            errors.push(Span::default().error(format!("rules can name at most {} fields", FieldId::MAX)));
        }
        if !errors.is_empty() {
            return Err(UsageError::of(&errors, &config.sources));
        }
        compiled.narrow_silent_fields();
        compiled.add_inputs(&config);
        let mut book = Rulebook { config, compiled, footprint: Footprint { words: 0 }, warnings: Vec::new() };
        book.footprint = Engine::footprint(&book.program())
            .map_err(|error| UsageError::of(&[book.explain(error)], &book.config.sources))?;
        let mut warnings = Vec::new();
        for (settings, rule) in book.config.rules.iter().zip(&book.compiled.rules) {
            if let (Watch::Pattern(written), RuleKind::Pattern(pattern)) = (&settings.watch, &rule.kind) {
                warnings.extend(lint::pattern(&book.program(), settings, written, pattern));
            }
        }
        book.warnings = warnings;
        Ok(Arc::new(book))
    }

    fn explain(&self, error: SetupError) -> Diagnostic {
        match error {
            SetupError::Invalid(core::Invalid::Rule(rule)) => {
                self.config.rules[usize::from(rule)].name.span.error("this rule is too large")
            }
            SetupError::Invalid(_) => self.config.limits.span.error("these limits are out of range"),
            SetupError::Needs(footprint) => {
                let (needed, most) = (Size(footprint.bytes()), Size(MAX_FOOTPRINT.bytes()));
                self.config
                    .limits
                    .span
                    .error(format!("these rules and limits need {needed}, and the most is {most}"))
                    .help("lower `keys`, `runs` or `points`")
            }
        }
    }

    pub fn program(&self) -> Program<'_> {
        let Compiled { text, inputs, fields, rules, rule_fields, exprs, trackers, steps, waits, guards, names, .. } =
            &self.compiled;
        Program {
            limits: self.config.limits.value,
            text,
            inputs,
            fields,
            rules,
            rule_fields,
            exprs,
            trackers,
            steps,
            waits,
            guards,
            names,
        }
    }

    pub fn rule(&self, id: RuleId) -> &crate::config::rule::Rule {
        &self.config.rules[usize::from(id)]
    }

    pub fn find_rule(&self, name: &str) -> Result<RuleId, UsageError> {
        let found = self.config.rule_names().position(|known| known == name).map(|index| index as RuleId);
        found.ok_or_else(|| UsageError::unknown("rule", name, self.config.rule_names()))
    }

    /// The core's input for one of ours, and for one of a sensor's devices.
    #[inline]
    pub fn lane(&self, input: usize, device: usize) -> InputId {
        if device == 0 {
            input as InputId
        } else {
            ((input + device * self.config.inputs.len()) % self.compiled.inputs.len()) as InputId
        }
    }

    pub fn input_of(&self, lane: InputId) -> &crate::config::input::Input {
        &self.config.inputs[usize::from(lane) % self.config.inputs.len()]
    }

    /// The settings of just one rule and of those whose alarms it counts, which are not published.
    pub fn narrowed_to(&self, rule: RuleId) -> Config {
        let mut needed = BTreeSet::from([usize::from(rule)]);
        while let Some(edge) =
            self.compiled.dependencies.iter().find(|edge| needed.contains(&edge.0) && !needed.contains(&edge.1))
        {
            needed.insert(edge.1);
        }
        let mut config = self.config.clone();
        config.rules = needed
            .into_iter()
            .map(|index| (index, self.config.rules[index].clone()))
            .map(|(index, mut settings)| {
                settings.audience = match settings.audience {
                    _ if index != usize::from(rule) => Audience::Rules,
                    Audience::Rules => Audience::Everyone,
                    other => other,
                };
                settings
            })
            .collect();
        config
    }
}
