//! Collects one rule's fields, trackers and conditions, and lays out its rows.

use std::collections::BTreeMap;

use edgecep_core::program::{self as core, Cell, Expr, ExprId, Role, RuleField, Tracker};
use edgecep_core::{FieldId, Value};

use super::{Compiled, FieldLabel, FieldOrigin, Words};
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

struct Use {
    field: FieldId,
    role: Role,
    label: FieldLabel,
    as_number: bool,
    as_text: bool,
}

pub struct RuleBuilder<'a> {
    pub config: &'a Config,
    pub rule: &'a Rule,
    pub out: &'a mut Compiled,
    uses: Vec<Use>,
    first_expr: usize,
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
            first_expr: out.exprs.len(),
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
    pub fn field(&mut self, name: &str, need: Need) -> Cell {
        self.own_field(name, need, Role::Trigger)
    }

    /// A field that alerts show, whether or not a condition names it.
    pub fn shown_field(&mut self, name: &str) -> usize {
        self.out.rule_fields.len() + usize::from(self.own_field(name, Need::Anything, Role::Kept).offset)
    }

    fn own_field(&mut self, name: &str, need: Need, role: Role) -> Cell {
        let origin = self.origin_of(name);
        let role = if origin == FieldOrigin::Setting { Role::Kept } else { role };
        self.use_field(name, origin, role, name, need)
    }

    pub fn origin_of(&self, name: &str) -> FieldOrigin {
        if self.config.sensors.names.contains(name) { FieldOrigin::Setting } else { FieldOrigin::Payload }
    }

    /// Until [`RuleBuilder::lay_out`], a cell's offset is only the field's place among the rule's.
    pub fn use_field(&mut self, name: &str, origin: FieldOrigin, role: Role, label: &str, need: Need) -> Cell {
        let field = self.out.field_id(name, origin);
        let is_shared = |role| matches!(role, Role::Shared(_));
        let is_same =
            |known: &Use| known.field == field && (known.role == role || !(is_shared(known.role) || is_shared(role)));
        let place = self.uses.iter().position(is_same).unwrap_or_else(|| {
            let label = FieldLabel { name: label.into(), is_shown: origin != FieldOrigin::Marker };
            self.uses.push(Use { field, role, label, as_number: false, as_text: false });
            self.uses.len() - 1
        });
        let known = &mut self.uses[place];
        known.role = if role == Role::Trigger { role } else { known.role };
        known.as_number |= need == Need::Number;
        known.as_text |= need == Need::Text;
        Cell { offset: place as u16, words: 0 }
    }

    /// The origin and role of each field so far.
    pub fn uses(&self) -> impl Iterator<Item = (&str, FieldOrigin, Role)> {
        self.uses
            .iter()
            .map(|known| (&self.out.field_infos[usize::from(known.field)], known.role))
            .map(|(info, role)| (info.name.as_str(), info.origin, role))
    }

    pub fn push(&mut self, expr: Expr, text: &str) -> ExprId {
        self.out.exprs.push(expr);
        self.out.expr_texts.push(text.into());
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

    /// Gives each field its cell, now that it is known which must hold text. Returns the rule's
    /// fields and trackers, or nothing if its rows would be too wide.
    pub fn lay_out(&mut self) -> Option<(core::Span, core::Span)> {
        let (first_field, mut cells, mut offset) = (self.out.rule_fields.len(), Vec::new(), 1u16);
        for known in self.uses.drain(..) {
            let words =
                if known.as_text || !known.as_number { Cell::text_words(self.config.limits.text_bytes) } else { 1 };
            let cell = Cell { offset, words };
            offset = offset.checked_add(words.into())?;
            cells.push(cell);
            let most = &mut self.out.field_infos[usize::from(known.field)].words;
            *most = (*most).max(if known.as_text {
                Words::Compared
            } else if words > 1 {
                Words::Kept
            } else {
                Words::Useless
            });
            self.out.rule_fields.push(RuleField { field: known.field, cell, role: known.role });
            self.out.field_labels.push(known.label);
        }
        let in_exprs = self.out.exprs[self.first_expr..].iter_mut().filter_map(|expr| match expr {
            Expr::Field(_, cell) | Expr::Over(_, _, cell) | Expr::Changed(cell) | Expr::Threshold(_, _, cell, _) => {
                Some(cell)
            }
            _ => None,
        });
        for cell in in_exprs.chain(self.out.trackers[self.first_tracker..].iter_mut().map(|tracker| &mut tracker.cell))
        {
            *cell = cells[usize::from(cell.offset)];
        }
        Some((
            super::span_from(first_field, &self.out.rule_fields),
            super::span_from(self.first_tracker, &self.out.trackers),
        ))
    }
}
