//! Collects one rule's fields, trackers and conditions.

use std::collections::BTreeMap;

use edgecep_core::program::{self as core, Expr, ExprId, FieldRef, MAX_RULE_FIELDS, Origin, RuleField, Tracker};
use edgecep_core::{FieldId, Value};

use super::columns::ColumnNeed;
use super::{Compiled, FieldOrigin, Words, fingerprint};
use crate::config::Config;
use crate::config::rule::Rule;
use crate::diagnostic::Span;

/// How a rule uses a field's value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Number,
    Text,
    /// It only shows the value, or asks whether there is one.
    Anything,
}

pub struct Use {
    pub field: FieldId,
    /// Of the rule's own readings, it does not yet say through which inputs.
    pub origin: Origin,
    pub triggers: bool,
    label: String,
    as_number: bool,
    as_text: bool,
}

pub struct RuleBuilder<'a> {
    pub config: &'a Config,
    pub rule: &'a Rule,
    pub out: &'a mut Compiled,
    uses: Vec<Use>,
    first_tracker: usize,
    pub keeps_previous: bool,
    /// The normal spelling of each condition, by where it was written.
    pub spellings: BTreeMap<usize, String>,
    /// What each tracker is of, and how it was written.
    pub tracker_texts: Vec<(String, String)>,
    /// Names such as `x.f`, in a pattern with no step `x`.
    pub dotted: Vec<(String, usize, Span)>,
}

impl<'a> RuleBuilder<'a> {
    pub fn new(config: &'a Config, rule: &'a Rule, out: &'a mut Compiled) -> Self {
        RuleBuilder {
            config,
            rule,
            first_tracker: out.trackers.len(),
            out,
            uses: Vec::new(),
            keeps_previous: false,
            spellings: BTreeMap::new(),
            tracker_texts: Vec::new(),
            dotted: Vec::new(),
        }
    }

    /// A field of the key's own readings or settings, as a condition names it.
    pub fn field(&mut self, name: &str, need: Need) -> FieldRef {
        let field = self.own_field(name, need);
        let known = self.use_of(field);
        known.triggers |= matches!(known.origin, Origin::Readings(_));
        field
    }

    /// A field that alerts show, whether or not a condition names it.
    pub fn shown_field(&mut self, name: &str) -> usize {
        self.own_field(name, Need::Anything) as usize
    }

    fn own_field(&mut self, name: &str, need: Need) -> FieldRef {
        let origin = self.origin_of(name);
        let source = if let Origin::Setting(_) = origin { FieldOrigin::Setting } else { FieldOrigin::Payload };
        self.use_field((name, source), origin, name, need)
    }

    pub fn origin_of(&mut self, name: &str) -> Origin {
        match self.config.sensors.names.contains(name) {
            true => Origin::Setting(self.out.setting_table(&self.config.sensors, name)),
            false => Origin::Readings(0),
        }
    }

    pub fn use_field(
        &mut self,
        (name, source): (&str, FieldOrigin),
        origin: Origin,
        label: &str,
        need: Need,
    ) -> FieldRef {
        let field = self.out.field_id(name, source);
        let place = self.uses.iter().position(|known| (known.field, known.origin) == (field, origin));
        let place = place.unwrap_or_else(|| {
            self.uses.push(Use {
                field,
                origin,
                triggers: false,
                label: label.into(),
                as_number: false,
                as_text: false,
            });
            self.uses.len() - 1
        });
        self.uses[place].as_number |= need == Need::Number;
        self.uses[place].as_text |= need == Need::Text;
        (self.out.rule_fields.len() + place) as FieldRef
    }

    pub fn use_of(&mut self, field: FieldRef) -> &mut Use {
        &mut self.uses[field as usize - self.out.rule_fields.len()]
    }

    /// Each field so far, with its name and what kind of name that is.
    pub fn uses(&self) -> impl Iterator<Item = (&str, FieldOrigin, &Use)> {
        let infos = self.uses.iter().map(|known| (&self.out.field_infos[usize::from(known.field)], known));
        infos.map(|(info, known)| (info.name.as_str(), info.origin, known))
    }

    /// Has a change in any other sensor or count that a condition reads judge the rule again. With `alone`,
    /// that is only if the condition needs nothing of a reading. Returns whether there is such a change.
    pub fn follow_changes(&mut self, condition: ExprId, alone: bool) -> bool {
        let (mut pending, mut linked, mut needs_reading) = (vec![condition], Vec::new(), false);
        while let Some(id) = pending.pop() {
            match self.out.exprs[usize::from(id)] {
                Expr::Field(core::Source::Latest, field) | Expr::Threshold(_, core::Source::Latest, field, _) => {
                    let is_linked =
                        matches!(self.use_of(field).origin, Origin::Sensor(_) | Origin::SiteCount | Origin::KeyCount);
                    linked.extend(is_linked.then_some(field));
                }
                Expr::Field(..) | Expr::Threshold(..) | Expr::Changed(_) | Expr::Tracker(_) => needs_reading = true,
                other => pending.extend(other.operands()),
            }
        }
        linked.retain(|_| !(alone && needs_reading));
        linked.iter().for_each(|&field| self.use_of(field).triggers = true);
        !linked.is_empty()
    }

    pub fn push(&mut self, expr: Expr, text: &str) -> ExprId {
        self.out.exprs.push(expr);
        let text = self.out.distinct_texts.get(text).cloned().unwrap_or_else(|| text.into());
        self.out.distinct_texts.insert(text.clone());
        self.out.expr_texts.push(text);
        (self.out.exprs.len() - 1) as ExprId
    }

    pub fn constant(&mut self, value: Value<'_>, text: &str) -> ExprId {
        let number = value.number().unwrap_or(f64::NAN);
        let expr = value.text().map_or(Expr::Number(number), |text| Expr::Text(self.out.intern(text), number));
        self.push(expr, text)
    }

    pub fn tracker(&mut self, tracker: Tracker, subject: &str, text: &str) -> u16 {
        let known = self.out.trackers[self.first_tracker..].iter().position(|known| *known == tracker);
        known.unwrap_or_else(|| {
            self.out.trackers.push(tracker);
            self.tracker_texts.push((subject.into(), text.into()));
            self.tracker_texts.len() - 1
        }) as u16
    }

    /// Adds the rule's fields to the program, now that it is known which must hold text. Returns its fields and
    /// trackers, or nothing if it has too many.
    pub fn finish(&mut self, inputs: u64) -> Option<(core::Span, core::Span)> {
        let first_field = self.out.rule_fields.len();
        for known in std::mem::take(&mut self.uses) {
            let (holds_text, is_own) = (known.as_text || !known.as_number, matches!(known.origin, Origin::Readings(_)));
            let words = match (known.as_text, holds_text) {
                (true, _) => Words::Compared,
                (_, true) => Words::Kept,
                _ => Words::Useless,
            };
            let need = ColumnNeed {
                fingerprint: fingerprint::of_column(self, &known),
                field: known.field,
                origin: if is_own { Origin::Readings(inputs) } else { known.origin },
                holds_text,
                keeps_previous: self.keeps_previous && (is_own || matches!(known.origin, Origin::Setting(_))),
            };
            let most = &mut self.out.field_infos[usize::from(known.field)].words;
            *most = (*most).max(words);
            self.out.column_needs.push(need);
            self.out.rule_fields.push(RuleField { column: 0, triggers: known.triggers });
            self.out.field_labels.push(known.label);
        }
        let fields = super::span_from(first_field, &self.out.rule_fields);
        (fields.len as usize <= MAX_RULE_FIELDS)
            .then(|| (fields, super::span_from(self.first_tracker, &self.out.trackers)))
    }
}
