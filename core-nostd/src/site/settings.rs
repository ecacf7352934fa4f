//! The values that a key has before it has spoken: its settings, and counts of 0.

use crate::program::{Constant, MAX_DURATION, Origin, Program, SettingTable, Wait};
use crate::rules::Rules;
use crate::state::NotANumber;
use crate::{Loss, LossKind, Micros, SECOND, Sink, Value, glob};

impl SettingTable {
    /// Its value in the rules of a key.
    pub fn get<'a>(&self, program: &Program<'a>, key: &str) -> Option<Value<'a>> {
        let key = self.of.map_or(key, |other| program.str(other));
        let (by_key, by_glob) = (self.by_key.of(program.settings), self.by_glob.of(program.settings));
        let own =
            by_key.binary_search_by_key(&key, |setting| program.str(setting.keys)).ok().map(|index| &by_key[index]);
        let setting = own.or_else(|| by_glob.iter().find(|setting| glob::matches(program.str(setting.keys), key)))?;
        Some(match setting.value {
            Constant::Number(number) => Value::Number(number),
            Constant::Bool(flag) => Value::Bool(flag),
            Constant::Text(text, Some(number)) => Value::Spelled(program.str(text), number),
            Constant::Text(text, None) => Value::Text(program.str(text)),
        })
    }
}

impl Rules<'_> {
    /// How long a wait is for a key.
    #[inline]
    pub fn length(&self, wait: Wait, key: usize) -> Micros {
        match wait {
            Wait::Fixed(length) => length,
            Wait::Setting(field) => {
                let seconds = self.values.latest(&self.values.bindings[field as usize], key).number();
                ((seconds * SECOND as f64 + 0.5) as Micros).clamp(0, MAX_DURATION)
            }
        }
    }

    #[cold]
    pub fn report_missing_settings(&self, rule: usize, key: usize, sink: &mut dyn Sink) {
        for field in self.program.rules[rule].fields.of(self.program.rule_fields) {
            if field.is_needed && !self.values.latest_in(field.column as usize, key).has_value() {
                let kind = LossKind::SettingMissing(self.program.columns[field.column as usize].field);
                sink.loss(Loss { key: self.keys.name(key), kind });
            }
        }
    }

    pub fn prepare_site_values(&mut self) {
        for (index, column) in self.program.columns.iter().enumerate() {
            let value = match column.origin {
                Origin::SiteCount => Some(Value::Number(0.0)),
                Origin::Setting(table @ SettingTable { of: Some(_), .. }) => table.get(&self.program, ""),
                _ => None,
            };
            // What does not fit is missing.
            let _ = value.map(|value| self.values.set(index, 0, column.filter.apply(&self.program, value)));
        }
    }

    /// Gives a key that has just been admitted its values, in place of any that its record had before.
    pub fn prepare_key_values(&mut self, key: usize, sink: &mut dyn Sink) {
        let program = self.program;
        for (index, column) in program.columns.iter().enumerate() {
            self.values.clear(index, key);
            let value = match column.origin {
                Origin::KeyCount => Some(Value::Number(0.0)),
                Origin::Setting(table @ SettingTable { of: None, .. }) => table.get(&program, self.keys.name(key)),
                Origin::Sensor(name) if program.str(name) == self.keys.name(key) => {
                    self.keys[key].is_shared = true.into();
                    None
                }
                _ => None,
            };
            if let Some(Err(NotANumber)) =
                value.map(|value| self.values.set(index, key, column.filter.apply(&program, value)))
            {
                self.report_misfit(key, column.field, sink);
            }
        }
    }
}
