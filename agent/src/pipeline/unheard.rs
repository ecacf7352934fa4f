//! Notices sensors that rules name with `of` and that have never spoken, since such a rule is silent for no good reason.

use std::collections::BTreeSet;

use edgecep_core::program::Origin;

use super::Pipeline;
use crate::diagnostic::nearest;
use crate::units::excerpt;

impl Pipeline {
    /// A sentence on each.
    pub fn unheard_sensors(&self) -> Vec<String> {
        let (program, mut named) = (self.book().program(), BTreeSet::new());
        let keys = || self.engine().sensors().map(|(key, ..)| key);
        let uses = program.rules.iter().flat_map(|rule| self.book().columns_of(rule).map(move |column| (rule, column)));
        let finding = |(rule, key): (&str, &str)| {
            let hint =
                nearest(key, keys()).map(|near| format!("; did you mean `{}`?", excerpt(near))).unwrap_or_default();
            format!("no reading has come from the sensor `{key}`, which is named by `{rule}`{hint}")
        };
        uses.filter_map(|(rule, column)| match column.origin {
            Origin::Sensor(key) => Some((program.str(rule.name), program.str(key))),
            _ => None,
        })
        .filter(|&(_, key)| named.insert(key) && !keys().any(|known| known == key))
        .take(20)
        .map(finding)
        .collect()
    }
}
