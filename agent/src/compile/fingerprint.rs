//! A hash of what a rule or a column means, which matches it to its stored state.
//!
//! Spacing, the order of settings and the spelling of durations do not change it. Stored state
//! depends on it, so a new setting may add to the text only when it is set.

use std::fmt::{Display, Write};

use edgecep_core::program::{Filter, Link, Origin};

use super::FieldOrigin;
use super::builder::{RuleBuilder, Use};
use crate::config::input::Cleaning;
use crate::config::rule::{AfterMatch, Audience, Condition, Watch};
use crate::config::step::{Body, LINKS, Step};

struct Normal<'a, 'b> {
    builder: &'a RuleBuilder<'b>,
    text: String,
}

/// `site_mark` is as in [`RuleInfo`](super::RuleInfo).
pub fn of_rule(builder: &RuleBuilder<'_>, site_mark: Option<usize>) -> u64 {
    let (rule, mut normal) = (builder.rule, Normal { builder, text: String::new() });
    normal.add("name", &rule.name.value);
    normal.add_set("input", rule.inputs.iter().map(|input| &input.value));
    normal.add_set("keys", &rule.keys);
    normal.add("severity", &rule.severity);
    normal.add("message", rule.message.as_ref().map_or("", |message| message));
    rule.clear_message.iter().for_each(|message| normal.add("clear_message", &message.value));
    rule.include.iter().for_each(|field| normal.add("include", field));
    normal.add("cooldown", rule.cooldown);
    normal.add("shadow", rule.audience == Audience::Shadow);
    normal.add("publish", rule.audience != Audience::Rules);
    normal.add_watch(&rule.watch);
    normal.add_fields(site_mark);
    xxhash_rust::xxh64::xxh64(normal.text.as_bytes(), 0)
}

/// A hash of only what a rule watches for. An edit that keeps it leaves the rule's alarms, timers and runs as they are.
pub fn of_meaning(builder: &RuleBuilder<'_>) -> u64 {
    let (mut watch, mut normal) = (builder.rule.watch.clone(), Normal { builder, text: String::new() });
    match &mut watch {
        Watch::When { repeat, .. } | Watch::Silence { repeat, .. } => *repeat = 0,
        Watch::Pattern(pattern) => (pattern.alert_on_match, pattern.alert_on_timeout) = (true, None),
    }
    normal.add_watch(&watch);
    builder.uses().for_each(|(_, origin, _)| normal.add("setting", origin == FieldOrigin::Setting));
    xxhash_rust::xxh64::xxh64(normal.text.as_bytes(), 0)
}

/// The fingerprint of the values of one of a rule's fields.
pub fn of_column(builder: &RuleBuilder<'_>, known: &Use) -> u64 {
    let (name, mut normal) =
        (&builder.out.field_infos[usize::from(known.field)].name, Normal { builder, text: String::new() });
    normal.add("field", name);
    match known.origin {
        Origin::Readings(_) => normal.add_set("input", builder.rule.inputs.iter().map(|input| &input.value)),
        Origin::Sensor(key) => normal.add("of", &builder.out.text[key.range()]),
        Origin::Setting(table) => normal.add("setting", table.of.map_or("", |key| &builder.out.text[key.range()])),
        Origin::SiteCount | Origin::KeyCount | Origin::Calendar(_) => normal.add("site", ""),
    }
    match known.filter() {
        Filter::None => {}
        Filter::Numbers => normal.add("digits", ""),
        Filter::Like(pattern) => normal.add("like", &builder.out.text[pattern.range()]),
    }
    normal.add_scalings(name);
    xxhash_rust::xxh64::xxh64(normal.text.as_bytes(), 0)
}

impl Normal<'_, '_> {
    fn add(&mut self, name: &str, value: impl Display) {
        let _ = write!(self.text, "{name}={value}\0");
    }

    fn add_set<'s>(&mut self, name: &str, values: impl IntoIterator<Item = &'s String>) {
        std::collections::BTreeSet::from_iter(values).into_iter().for_each(|value| self.add(name, value));
    }

    fn add_condition(&mut self, name: &str, condition: Option<&Condition>) {
        self.add(name, condition.map_or("", |condition| &self.builder.spellings[&condition.span.start]));
    }

    fn add_watch(&mut self, watch: &Watch) {
        match watch {
            Watch::When { condition, count, lasting, clear, clear_lasting, repeat } => {
                self.add_condition("when", Some(condition));
                self.add_condition("clear", clear.as_ref());
                self.add("times", format_args!("{count},{lasting},{clear_lasting},{repeat}"));
            }
            // The expected keys are left out: adding one must not disturb the others.
            Watch::Silence { after, field, repeat, .. } => {
                self.add("silent", format_args!("{after},{repeat},{}", field.as_deref().unwrap_or("")))
            }
            Watch::Pattern(pattern) => {
                self.add(
                    "pattern",
                    format_args!(
                        "{},{},{}",
                        pattern.within,
                        pattern.alert_on_match,
                        pattern.alert_on_timeout.is_some()
                    ),
                );
                match &pattern.after_match.value {
                    AfterMatch::NoSkip => {}
                    AfterMatch::SkipToNext => self.add("skip", "to_next"),
                    AfterMatch::SkipPastLast => self.add("skip", "past_last"),
                    AfterMatch::SkipToFirst(step) => self.add("skip_to_first", &step.value),
                    AfterMatch::SkipToLast(step) => self.add("skip_to_last", &step.value),
                }
                pattern.steps.iter().for_each(|step| self.add_step(step));
            }
        }
    }

    fn add_step(&mut self, step: &Step) {
        let link = LINKS.iter().find(|link| link.1 == step.role).map_or("", |link| link.0);
        match &step.body {
            Body::Named(name) => self.add(link, &name.value),
            Body::Group(inner) => {
                self.add(link, inner.len());
                inner.iter().for_each(|step| self.add_step(step));
            }
        }
        self.add_condition("where", step.condition.as_ref());
        self.add_condition("until", step.until.as_ref());
        let Step { times: (least, most), optional, greedy, within, gap, .. } = step;
        let (consecutive, combinations) = (step.repetition == Link::Next, step.repetition == Link::FollowedByAny);
        self.add(
            "times",
            format_args!("{least},{most},{optional},{greedy},{consecutive},{combinations},{within},{gap}"),
        );
    }

    /// Stored values mean something else once a field is a setting, or is scaled otherwise.
    fn add_fields(&mut self, site_mark: Option<usize>) {
        let mut fields: Vec<_> = self.builder.uses().map(|(name, origin, _)| (name, origin)).collect();
        if let Some(place) = site_mark {
            fields.insert(place, ("", FieldOrigin::Site));
        }
        for (name, origin) in fields {
            self.add("setting", origin == FieldOrigin::Setting);
            self.add_scalings(name);
        }
    }

    fn add_scalings(&mut self, name: &str) {
        let fields =
            self.builder.config.inputs.iter().flat_map(|input| &input.fields).filter(|field| field.name == name);
        let scalings = fields
            .map(|field| (field.cleaning.scale, field.cleaning.offset))
            .filter(|&scaling| scaling != (Cleaning::NONE.scale, Cleaning::NONE.offset));
        self.add_set("scale", &scalings.map(|(scale, offset)| format!("{scale},{offset}")).collect::<Vec<_>>());
    }
}
