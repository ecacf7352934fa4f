//! Gives the fields of all rules their columns. Rules that mean the same by a field share one.

use std::collections::BTreeMap;

use edgecep_core::FieldId;
use edgecep_core::program::{self as core, Column, ColumnId, Counter, Filter, Origin};

use super::{Compiled, span_from};

/// What one of a rule's fields needs of its column.
#[derive(Clone, Copy, Debug)]
pub struct ColumnNeed {
    pub fingerprint: u64,
    pub field: FieldId,
    pub origin: Origin,
    pub holds_text: bool,
    pub keeps_previous: bool,
    pub filter: Filter,
}

/// A use of `alarms`, for one target.
#[derive(Clone, Copy, Debug)]
pub struct CountNeed {
    /// The rule that is counted, and the index of the field that reads the count.
    pub rule: usize,
    pub field: usize,
    pub keys: core::Span,
    pub target: core::CountFor,
}

impl Compiled {
    /// Call it once the rules have their stages.
    pub(super) fn add_columns(&mut self) {
        let mut columns = BTreeMap::new();
        let identity = |rule: &core::Rule, need: &ColumnNeed| (need.fingerprint, rule.stage, need.holds_text);
        for rule in &self.rules {
            for need in rule.fields.of(&self.column_needs) {
                let ColumnNeed { fingerprint, field, origin, holds_text, keeps_previous, filter } = *need;
                let column =
                    Column { fingerprint, field, origin, stage: rule.stage, holds_text, keeps_previous, filter };
                columns.entry(identity(rule, need)).or_insert(column).keeps_previous |= keeps_previous;
            }
        }
        let identities: Vec<_> = columns.keys().copied().collect();
        self.columns = columns.into_values().collect();
        for rule in &self.rules {
            for index in rule.fields.range() {
                let own = identity(rule, &self.column_needs[index]);
                self.rule_fields[index].column = identities.partition_point(|other| *other < own) as ColumnId;
            }
        }
        self.add_counters();
    }

    fn add_counters(&mut self) {
        let mut needs = std::mem::take(&mut self.count_needs);
        needs.sort_by_key(|need| need.rule);
        // Several rules may read one count. It is kept for the first.
        let mut first_readers = BTreeMap::new();
        for of_rule in needs.chunk_by(|a, b| a.rule == b.rule) {
            let first = self.counters.len();
            for &CountNeed { field, keys, target, .. } in of_rule {
                let column = self.rule_fields[field].column;
                if *first_readers.entry(column).or_insert(field) == field {
                    self.counters.push(Counter { column, keys, target });
                }
            }
            self.rules[of_rule[0].rule].counters = span_from(first, &self.counters);
        }
    }
}
