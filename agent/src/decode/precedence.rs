//! Orders the readings that one message has for one time, so that none is judged by what another is about to change.

use edgecep_core::FieldId;
use edgecep_core::program::{Origin, Program};

use super::Batch;

/// What makes a reading go first: that rules read its sensor through `of`, or count the alarms that its fields raise.
pub struct Precedence {
    keys: foldhash::HashSet<String>,
    fields: foldhash::HashSet<FieldId>,
}

impl Precedence {
    pub fn new(program: &Program<'_>) -> Precedence {
        let keys = program.columns.iter().filter_map(|column| match column.origin {
            Origin::Sensor(name) => Some(program.str(name).into()),
            _ => None,
        });
        let counted = program.rules.iter().filter(|rule| rule.counters.len > 0);
        let fields = counted.flat_map(|rule| rule.fields.of(program.rule_fields));
        Precedence {
            keys: keys.collect(),
            fields: fields.map(|field| program.columns[field.column as usize].field).collect(),
        }
    }

    /// The message's readings begin at `first`.
    pub fn apply(&self, batch: &mut Batch, first: usize) {
        if batch.items.len() > first + 1 && !(self.keys.is_empty() && self.fields.is_empty()) {
            batch.rank_ties(first, |key, mut values| {
                (!self.keys.contains(key), !values.any(|(field, _)| self.fields.contains(&field)))
            });
        }
    }
}
