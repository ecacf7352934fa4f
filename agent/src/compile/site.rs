//! The functions that look beyond a sensor's own readings, and the tables that they need.

use edgecep_core::Value;
use edgecep_core::program::{Calendar, Constant, CountFor, Expr, Origin, Setting, SettingTable, Source};
use jiff::tz::TimeZone;

use super::builder::Need;
use super::columns::CountNeed;
use super::functions::text;
use super::lexer::Mistake;
use super::lower::Lowering;
use super::order::Dependency;
use super::syntax::Syntax;
use super::{Compiled, FieldOrigin, schedule, span_from};
use crate::config::rule::Watch;
use crate::config::sensors::{Sensors, is_glob};
use crate::config::time_zone;
use crate::diagnostic::nearest;

/// Stands for the key of the rule that counts, in the glob of `alarms`.
const OWN_KEY: &str = "{key}";

impl Compiled {
    pub(super) fn setting_table(&mut self, sensors: &Sensors, name: &str) -> SettingTable {
        if let Some(&table) = self.setting_tables.get(name) {
            return table;
        }
        let [by_key, by_glob] = sensors.values_of(name).map(|values| {
            let first = self.settings.len();
            for (keys, value) in values {
                let value = match value {
                    Value::Number(number) => Constant::Number(number),
                    Value::Bool(flag) => Constant::Bool(flag),
                    _ => Constant::Text(self.intern(value.text().unwrap_or_default()), value.number()),
                };
                let keys = self.intern(keys);
                self.settings.push(Setting { keys, value });
            }
            span_from(first, &self.settings)
        });
        *self.setting_tables.entry(name.into()).or_insert(SettingTable { by_key, by_glob, of: None })
    }
}

impl Lowering<'_, '_> {
    pub fn of(&mut self, key: &Syntax, field: &Syntax, call: &Syntax, need: Need) -> Result<Expr, Mistake> {
        let (name, field) = (self.builder.config.sensors.key_of(text(key)?), self.field_name(field)?);
        if name.is_empty() || is_glob(&name) || name.contains(OWN_KEY) {
            return Err(Mistake::new(&key.at, "expected the key of one sensor"));
        }
        let name = self.builder.out.intern(&name);
        let (source, origin) = match self.builder.origin_of(field) {
            Origin::Setting(table) => (FieldOrigin::Setting, Origin::Setting(SettingTable { of: Some(name), ..table })),
            _ => (FieldOrigin::Payload, Origin::Sensor(name)),
        };
        Ok(Expr::Field(Source::Latest, self.builder.use_field((field, source), origin, self.text_of(call), need)))
    }

    pub fn alarms(&mut self, rule: &Syntax, keys: &str, call: &Syntax) -> Result<Expr, Mistake> {
        let (config, name) = (self.builder.config, text(rule)?);
        let Some(counted) = config.rule_names().position(|known| known == name) else {
            let near = nearest(name, config.rule_names()).map(|near| format!("did you mean '{near}'?"));
            return Err(near
                .into_iter()
                .fold(Mistake::new(&rule.at, format!("there is no rule `{name}`")), Mistake::help));
        };
        if matches!(config.rules[counted].watch, Watch::Pattern(_)) {
            return Err(Mistake::new(&rule.at, format!("`{name}` is a pattern, so it has no alarms that stay raised")));
        }
        let (own_keys, is_per_key) = (&self.builder.rule.keys, keys.contains(OWN_KEY));
        let listed = if is_per_key && !own_keys.iter().any(|key| is_glob(key)) { &own_keys[..] } else { &[] };
        if is_per_key && keys != OWN_KEY && listed.is_empty() {
            return Err(Mistake::new(
                &call.at,
                "this glob is built from the rule's own keys, which must then be listed",
            )
            .help("add keys = [\"room-1\", \"room-2\"]"));
        }
        let (field_name, origin) = (
            format!("alarms({name:?}, {keys:?}, {listed:?})"),
            if is_per_key { Origin::KeyCount } else { Origin::SiteCount },
        );
        let field = self.builder.use_field((&field_name, FieldOrigin::Site), origin, self.text_of(call), Need::Number);

        let (span, out) = (self.span_of(call), &mut *self.builder.out);
        let targets: Vec<(String, CountFor)> = match keys {
            OWN_KEY => vec![("*".into(), CountFor::OwnKey)],
            _ if !is_per_key => vec![(keys.into(), CountFor::Site)],
            _ => {
                let listed = std::collections::BTreeSet::from_iter(listed.iter().map(|key| config.sensors.key_of(key)));
                listed.into_iter().map(|key| (keys.replace(OWN_KEY, &key), CountFor::Key(out.intern(&key)))).collect()
            }
        };
        if !out.count_needs.iter().any(|need| need.field == field as usize) {
            for (glob, target) in targets {
                let keys = out.intern(&glob);
                out.count_needs.push(CountNeed { rule: counted, field: field as usize, keys, target });
            }
        }
        out.dependencies.push(Dependency { counting: out.rules.len(), counted, span });
        Ok(Expr::Field(Source::Latest, field))
    }

    pub fn during(&mut self, hours: &Syntax, zone: Option<&Syntax>, call: &Syntax) -> Result<Expr, Mistake> {
        let zone_name = zone.map(text).transpose()?;
        let zone = match zone.zip(zone_name) {
            Some((syntax, name)) => time_zone(name).map_err(|message| Mistake::new(&syntax.at, message))?,
            None => TimeZone::system(),
        };
        let periods = schedule::periods(text(hours)?).map_err(|message| Mistake::new(&hours.at, message))?;
        let (when_unsure, out) = (!self.place.inverted, &mut *self.builder.out);
        let name = format!("during({:?}, {zone_name:?}, {when_unsure})", text(hours)?);
        let zone = *out.zones.entry(zone_name.map(str::to_owned)).or_insert_with(|| {
            let first = out.zone_offsets.len();
            out.zone_offsets.extend(schedule::offsets(&zone));
            span_from(first, &out.zone_offsets)
        });
        let calendar = *out.calendars.entry(name.clone()).or_insert_with(|| {
            let first = out.periods.len();
            out.periods.extend(periods);
            Calendar { periods: span_from(first, &out.periods), zone, when_unsure }
        });
        let field = self.builder.use_field(
            (&name, FieldOrigin::Site),
            Origin::Calendar(calendar),
            self.text_of(call),
            Need::Number,
        );
        Ok(Expr::Field(Source::Latest, field))
    }
}
