//! Collects one rule's fields, trackers and conditions.

use std::collections::BTreeMap;

use edgecep_core::program::{
    self as core, Expr, ExprId, FieldRef, Filter, Function, MAX_RULE_FIELDS, Origin, RuleField, Tracker,
};
use edgecep_core::{FieldId, Value};

use super::columns::ColumnNeed;
use super::tables::TrackerInfo;
use super::{Compiled, FieldOrigin, Words, fingerprint};
use crate::config::Config;
use crate::config::rule::Rule;
use crate::diagnostic::Span;

/// How a rule uses a field's value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Number,
    /// A number with all its bits.
    Digits,
    Text,
    /// Text, even if it spells a number.
    Spelling,
    /// It only shows the value, or asks whether there is one.
    Anything,
}

#[derive(Clone)]
pub struct Use {
    pub field: FieldId,
    /// Of the rule's own readings, it does not yet say through which inputs.
    pub origin: Origin,
    pub triggers: bool,
    pub is_needed: bool,
    /// Only a glob, as yet.
    filter: Filter,
    label: String,
    as_number: bool,
    as_digits: bool,
    /// The most that it does with text, if it compares any.
    as_text: Option<Words>,
}

impl Use {
    pub fn filter(&self) -> Filter {
        if self.as_digits && self.as_text.is_none() { Filter::Numbers } else { self.filter }
    }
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
    pub trackers: Vec<TrackerInfo>,
    /// The conditions are done, and what comes now must not change what the rule does.
    pub is_only_showing: bool,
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
            trackers: Vec::new(),
            is_only_showing: false,
            dotted: Vec::new(),
        }
    }

    /// A field of the key's own readings or settings, as a condition names it.
    pub fn field(&mut self, name: &str, need: Need) -> FieldRef {
        let field = self.own_field(name, need);
        let (is_only_showing, known) = (self.is_only_showing, self.use_of(field));
        known.triggers |= matches!(known.origin, Origin::Readings(_)) && !is_only_showing;
        field
    }

    /// The same field, through a glob.
    pub fn filtered(&mut self, field: FieldRef, filter: Filter) -> FieldRef {
        let is_only_showing = self.is_only_showing;
        let plain = self.use_of(field);
        if !is_only_showing {
            plain.as_text = Some(Words::Whole);
        }
        let own = Use { filter, as_number: true, as_digits: false, as_text: None, is_needed: false, ..plain.clone() };
        let place = self
            .uses
            .iter()
            .position(|known| (known.field, known.origin, known.filter) == (own.field, own.origin, filter));
        let place = place.unwrap_or_else(|| {
            self.uses.push(own);
            self.uses.len() - 1
        });
        (self.out.rule_fields.len() + place) as FieldRef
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
        let place = self
            .uses
            .iter()
            .position(|known| (known.field, known.origin, known.filter) == (field, origin, Filter::None));
        let place = place.unwrap_or_else(|| {
            self.uses.push(Use {
                field,
                origin,
                triggers: false,
                label: label.into(),
                as_number: false,
                as_digits: false,
                as_text: None,
                is_needed: false,
                filter: Filter::None,
            });
            self.uses.len() - 1
        });
        let known = &mut self.uses[place];
        match need {
            _ if self.is_only_showing => {}
            Need::Number | Need::Digits => {
                (known.as_number, known.as_digits) = (true, known.as_digits || need == Need::Digits)
            }
            Need::Text => known.as_text = known.as_text.max(Some(Words::Compared)),
            Need::Spelling => known.as_text = known.as_text.max(Some(Words::Spelt)),
            Need::Anything => {}
        }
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
        let mut seen = std::collections::BTreeSet::new();
        while let Some(id) = pending.pop() {
            match self.out.exprs[usize::from(id)] {
                Expr::Field(core::Source::Latest, field) | Expr::Threshold(_, core::Source::Latest, field, _) => {
                    let is_linked =
                        matches!(self.use_of(field).origin, Origin::Sensor(_) | Origin::SiteCount | Origin::KeyCount);
                    linked.extend(is_linked.then_some(field));
                }
                Expr::Tracker(index) => {
                    let tracker = self.out.trackers[self.first_tracker + usize::from(index)];
                    needs_reading = true;
                    pending.extend(seen.insert(index).then_some(tracker.subject));
                }
                Expr::Field(..) | Expr::Threshold(..) | Expr::Changed(_) => needs_reading = true,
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

    pub fn fields_in(&self, root: ExprId) -> Vec<FieldRef> {
        self.out.fields_in(self.first_tracker, root)
    }

    pub fn find_tracker(&self, spelling: &str, function: Function) -> Option<u16> {
        let mut known = self.out.trackers[self.first_tracker..].iter().zip(&self.trackers);
        known
            .position(|(tracker, info)| tracker.function == function && info.spelling == spelling)
            .map(|index| index as u16)
    }

    pub fn tracker(&mut self, tracker: Tracker, info: TrackerInfo) -> u16 {
        self.out.trackers.push(tracker);
        self.trackers.push(info);
        (self.trackers.len() - 1) as u16
    }

    /// Adds the rule's fields to the program, now that it is known which must hold text. Returns its fields and
    /// trackers, or nothing if it has too many.
    pub fn finish(&mut self, inputs: u64) -> Option<(core::Span, core::Span)> {
        let first_field = self.out.rule_fields.len();
        for known in std::mem::take(&mut self.uses) {
            let is_own = matches!(known.origin, Origin::Readings(_));
            let words = known.as_text.unwrap_or(if known.as_number { Words::Useless } else { Words::Kept });
            let holds_text = words > Words::Useless || known.as_digits;
            let need = ColumnNeed {
                fingerprint: fingerprint::of_column(self, &known),
                field: known.field,
                origin: if is_own { Origin::Readings(inputs) } else { known.origin },
                holds_text,
                filter: known.filter(),
                keeps_previous: self.keeps_previous && (is_own || matches!(known.origin, Origin::Setting(_))),
            };
            let most = &mut self.out.field_infos[usize::from(known.field)].words;
            *most = (*most).max(words);
            self.out.column_needs.push(need);
            self.out.rule_fields.push(RuleField { column: 0, triggers: known.triggers, is_needed: known.is_needed });
            self.out.field_labels.push(known.label);
        }
        let fields = super::span_from(first_field, &self.out.rule_fields);
        (fields.len as usize <= MAX_RULE_FIELDS)
            .then(|| (fields, super::span_from(self.first_tracker, &self.out.trackers)))
    }
}
