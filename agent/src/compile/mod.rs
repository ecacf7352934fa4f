//! Settings to a program for the core, with all that the agent needs to speak of it.

mod automaton;
mod builder;
mod columns;
mod fingerprint;
mod first_reading;
mod functions;
mod lexer;
mod lint;
mod lower;
mod memory;
mod message;
mod order;
mod pattern;
pub mod room;
mod rule;
mod schedule;
mod site;
mod syntax;
mod tables;
mod trackers;

use std::collections::BTreeSet;
use std::sync::Arc;

use edgecep_core::program::{self as core, Limits, Program, RuleId, RuleKind};
use edgecep_core::{FieldId, InputId, MAX_FOOTPRINT, Micros, SetupError};

use self::builder::RuleBuilder;
pub use self::memory::{DEFAULT_MEMORY, MemoryPlan};
pub use self::message::MessagePart;
pub use self::syntax::comparison_symbol;
pub use self::tables::{Compiled, FieldOrigin, RuleInfo, Words};
use self::tables::{source_count, span_from};
use crate::config::rule::{Audience, Rule, Wait, Watch};
use crate::config::{Config, LimitSettings, Sources};
use crate::diagnostic::{Diagnostic, Span, UsageError};
use crate::units::{Size, parse_duration};

/// The key of a rule that is about the whole site, and names no key of its own.
pub const SITE_KEY: &str = "site";

/// A configuration that has been checked and compiled.
#[derive(Debug)]
pub struct Rulebook {
    /// Its rules are in the program's order.
    pub config: Config,
    pub compiled: Compiled,
    pub memory: MemoryPlan,
    pub warnings: Vec<Diagnostic>,
    /// Fields that a `silent_for` rule watches, and other rules read as numbers. `ERR` in one is silence.
    silent_numbers: BTreeSet<String>,
}

impl Rulebook {
    pub fn load(path: &std::path::Path) -> Result<Arc<Rulebook>, UsageError> {
        Rulebook::from_sources(&Sources::load(path)?)
    }

    pub fn from_sources(sources: &Sources) -> Result<Arc<Rulebook>, UsageError> {
        if sources.files.is_empty() {
            return Err(UsageError::new("the stored configuration has no files"));
        }
        let config = Config::read(sources).map_err(|errors| UsageError::of(&errors, sources))?;
        let draft = Rulebook::compile(config, BTreeSet::new())?;
        let watched = |name: &String| {
            let mut watches = draft.config.rules.iter().map(|rule| &rule.watch);
            watches.any(|watch| matches!(watch, Watch::Silence { field: Some(field), .. } if field == name))
        };
        let numbers: BTreeSet<_> = draft.compiled.numeric_fields().into_iter().filter(watched).collect();
        if numbers.is_empty() { Ok(draft) } else { Rulebook::compile(draft.config.clone(), numbers) }
    }

    /// The same rules, or some of them, after a change to their settings. They have the same limits.
    pub fn amended(&self, change: impl FnOnce(&mut Config)) -> Result<Arc<Rulebook>, UsageError> {
        let mut config = self.config.clone();
        let Limits { keys, runs, points, held, .. } = self.memory.limits;
        let (keys, runs, points, held) = (Some(keys), Some(runs), Some(points), Some(held));
        config.limits = LimitSettings { keys, runs, points, held, ..config.limits };
        change(&mut config);
        Rulebook::compile(config, self.silent_numbers.clone())
    }

    fn compile(mut config: Config, silent_numbers: BTreeSet<String>) -> Result<Arc<Rulebook>, UsageError> {
        let (mut compiled, mut errors) = (Compiled::default(), Vec::new());
        for settings in &config.rules {
            match rule::compile(RuleBuilder::new(&config, settings, &mut compiled), &silent_numbers) {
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
        if let Some(order) = compiled.better_order() {
            config.rules = order.into_iter().map(|rule| config.rules[rule].clone()).collect();
            return Rulebook::compile(config, silent_numbers);
        }
        compiled.add_inputs(&config);
        compiled.add_stages();
        compiled.add_columns();
        compiled.add_named_keys(&config);
        let mut book = Rulebook { config, compiled, memory: MemoryPlan::EMPTY, warnings: Vec::new(), silent_numbers };
        book.memory = book.plan_memory().map_err(|error| UsageError::of(&[error], &book.config.sources))?;
        let mut warnings = std::mem::take(&mut book.compiled.warnings);
        for ((settings, rule), info) in
            book.config.rules.iter().zip(&book.compiled.rules).zip(&book.compiled.rule_infos)
        {
            match (&settings.watch, &rule.kind) {
                (Watch::Pattern(written), RuleKind::Pattern(pattern)) => {
                    warnings.extend(lint::pattern(&book.program(), settings, written, pattern));
                }
                (Watch::When { condition, clear, .. }, RuleKind::When(when)) => {
                    warnings.extend(clear.as_ref().and_then(|clear| lint::flapping(&book.program(), when, clear.span)));
                    warnings.extend(lint::hasty(&book.program(), (rule, info), when, condition.span));
                }
                _ => {}
            }
        }
        book.warnings = warnings;
        Ok(Arc::new(book))
    }

    fn plan_memory(&self) -> Result<MemoryPlan, Diagnostic> {
        let (settings, span) = (&self.config.limits, self.config.limits.span);
        let plan_with =
            |settings: &LimitSettings| MemoryPlan::new(&self.config, settings, &self.compiled, &self.program());
        let plan = plan_with(settings).map_err(|error| match error {
            SetupError::Invalid(core::Invalid::Rule(rule)) => self.rule(rule).name.span.error("this rule is too large"),
            _ => span.error("these limits are out of range"),
        })?;
        let has_limits = [settings.keys, settings.runs, settings.points, settings.held].iter().any(Option::is_some);
        if plan.engine_bytes > MAX_FOOTPRINT.bytes() {
            let (needed, most) = (Size(plan.engine_bytes), Size(MAX_FOOTPRINT.bytes()));
            let error = span.error(format!("these rules and limits need {needed}, and the most is {most}"));
            Err(error.help(if has_limits { "lower `keys`, `runs` or `points`" } else { "set `memory` under [limits]" }))
        } else if settings.memory.is_some_and(|memory| plan.total_bytes() > memory) {
            // Some of the reserve grows with `memory` itself.
            let mut needed = plan.total_bytes().div_ceil(1 << 20);
            while let Ok(plan) = plan_with(&LimitSettings { memory: Some(needed << 20), ..*settings })
                && plan.total_bytes() > needed << 20
            {
                needed = plan.total_bytes().div_ceil(1 << 20);
            }
            let error = span.error(format!("with these rules and limits, the agent needs at least {needed}MiB"));
            Err(error.help(if has_limits {
                "raise `memory`, or leave the other limits to follow from it"
            } else {
                "raise `memory`"
            }))
        } else {
            Ok(plan)
        }
    }

    pub fn program(&self) -> Program<'_> {
        let tables = &self.compiled;
        Program {
            limits: self.memory.limits,
            named_keys: tables.named_keys,
            text: &tables.text,
            inputs: &tables.inputs,
            stages: &tables.stages,
            fields: &tables.fields,
            columns: &tables.columns,
            rules: &tables.rules,
            rule_fields: &tables.rule_fields,
            exprs: &tables.exprs,
            trackers: &tables.trackers,
            steps: &tables.steps,
            transitions: &tables.transitions,
            guards: &tables.guards,
            names: &tables.names,
            counters: &tables.counters,
            settings: &tables.settings,
            periods: &tables.periods,
            zone_offsets: &tables.zone_offsets,
        }
    }

    /// The columns that a rule reads, in the order of its fields.
    pub fn columns_of(&self, rule: &core::Rule) -> impl Iterator<Item = &core::Column> + Clone {
        rule.fields.of(&self.compiled.rule_fields).iter().map(|field| &self.compiled.columns[field.column as usize])
    }

    pub fn rule(&self, id: RuleId) -> &Rule {
        &self.config.rules[usize::from(id)]
    }

    /// How long a wait is for a sensor.
    pub fn length(&self, wait: &Wait, key: &str) -> Micros {
        match wait {
            Wait::Fixed(length) => *length,
            Wait::Setting(name) => {
                let value = self.compiled.setting_tables[name.as_str()].get(&self.program(), key);
                value.and_then(|value| parse_duration(value.text()?).ok()).unwrap_or(0)
            }
        }
    }

    /// The shortest `silent_for` of any rule and sensor.
    pub fn shortest_silence(&self) -> Option<Micros> {
        let lengths = self.config.rules.iter().flat_map(|rule| match &rule.watch {
            Watch::Silence { after: Wait::Fixed(length), .. } => vec![*length],
            Watch::Silence { after: Wait::Setting(name), .. } => {
                let values = self.config.sensors.values_of(name).into_iter().flatten();
                values.filter_map(|(_, value)| parse_duration(value.text()?).ok()).collect()
            }
            _ => Vec::new(),
        });
        lengths.filter(|&length| length > 0).min()
    }

    pub fn watches(&self, rule: RuleId, key: &str) -> bool {
        self.compiled.rules[usize::from(rule)].watches(&self.program(), key)
    }

    pub fn find_rule(&self, name: &str) -> Result<RuleId, UsageError> {
        let found = self.config.rule_names().position(|known| known == name).map(|index| index as RuleId);
        found.ok_or_else(|| UsageError::unknown("rule", name, self.config.rule_names()))
    }

    /// The core's input for one of ours, and for one of a sensor's devices.
    #[inline]
    pub fn source(&self, input: usize, device: usize) -> InputId {
        if device == 0 {
            input as InputId
        } else {
            ((input + device * self.config.inputs.len()) % self.compiled.inputs.len()) as InputId
        }
    }

    pub fn input_of(&self, source: InputId) -> &crate::config::input::Input {
        &self.config.inputs[usize::from(source) % self.config.inputs.len()]
    }

    /// Each rule that counts alarms, with a rule that it counts, in the order of the first.
    pub fn dependencies(&self) -> impl Iterator<Item = (usize, usize)> {
        self.compiled.dependencies.iter().map(|edge| (edge.counting, edge.counted))
    }

    /// Just one rule, and those whose alarms it counts, which are not published.
    pub fn narrowed_to(&self, rule: RuleId) -> Result<Arc<Rulebook>, UsageError> {
        let mut needed = BTreeSet::from([usize::from(rule)]);
        while let Some(edge) = self
            .compiled
            .dependencies
            .iter()
            .find(|edge| needed.contains(&edge.counting) && !needed.contains(&edge.counted))
        {
            needed.insert(edge.counted);
        }
        let settings = |index: usize| {
            let audience = match self.config.rules[index].audience {
                _ if index != usize::from(rule) => Audience::Rules,
                Audience::Rules => Audience::Everyone,
                other => other,
            };
            Rule { audience, ..self.config.rules[index].clone() }
        };
        self.amended(|config| config.rules = needed.into_iter().map(settings).collect())
    }
}
