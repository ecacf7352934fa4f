//! Compiles one rule.

use std::collections::BTreeSet;

use edgecep_core::program::{self as core, Origin, RuleKind};

use super::builder::{Need, RuleBuilder};
use super::lower::Place;
use super::{RuleInfo, SITE_KEY, fingerprint, message, pattern};
use crate::config::rule::{Audience, Wait, Watch};
use crate::config::sensors::is_glob;
use crate::diagnostic::{Diagnostic, Located};
use crate::units::parse_duration;

pub fn compile(
    mut builder: RuleBuilder<'_>,
    silent_numbers: &BTreeSet<String>,
) -> Result<(core::Rule, RuleInfo), Diagnostic> {
    let rule = builder.rule;
    let steps =
        if let Watch::Pattern(pattern) = &rule.watch { pattern::step_names(&pattern.steps)? } else { Vec::new() };
    let mut expects = core::Span::EMPTY;
    let kind = match &rule.watch {
        Watch::When { condition, count, lasting, clear, clear_lasting, repeat } => RuleKind::When(core::When {
            condition: builder.condition(condition, Place::default())?,
            count: *count,
            lasting: wait(&mut builder, lasting)?,
            clear: clear
                .as_ref()
                .map(|clear| builder.condition(clear, Place { inverted: true, ..Place::default() }))
                .transpose()?,
            clear_lasting: wait(&mut builder, clear_lasting)?,
            repeat: *repeat,
        }),
        Watch::Silence { after, field, expect, repeat } => {
            if let Some(field) = field {
                builder.field(field, if silent_numbers.contains(field) { Need::Number } else { Need::Anything });
            }
            expects = expected_keys(&mut builder, expect)?;
            RuleKind::Silence(core::Silence { after: wait(&mut builder, after)?, repeat: *repeat })
        }
        Watch::Pattern(settings) => RuleKind::Pattern(pattern::compile(&mut builder, settings, &steps)?),
    };

    let config = builder.config;
    let mut keys: Vec<_> = rule.keys.iter().map(|key| config.sensors.key_of(key)).collect();
    let needs_no_reading = match kind {
        RuleKind::When(when) => {
            for condition in [Some(when.condition), when.clear].into_iter().flatten() {
                builder.follow_changes(condition, false);
            }
            builder.uses().any(|(_, _, known)| known.origin.is_site_wide() || known.origin == Origin::KeyCount)
        }
        RuleKind::Pattern(pattern) => pattern.steps.of(&builder.out.steps).iter().all(|step| step.takes_changes),
        RuleKind::Silence(_) => false,
    };
    let is_triggered_by =
        |from: fn(Origin) -> bool| builder.uses().any(|(_, _, known)| known.triggers && from(known.origin));
    let reads_payload = is_triggered_by(|origin| matches!(origin, Origin::Readings(_)));
    let counts_by_key = needs_no_reading && is_triggered_by(|origin| origin == Origin::KeyCount);
    // A rule that needs nothing from a key's own readings is judged for keys that never speak.
    let mut site_mark = None;
    if needs_no_reading && !reads_payload && !keys.iter().any(|key| is_glob(key)) {
        keys.extend((keys.is_empty() && !counts_by_key).then_some(SITE_KEY.into()));
        expects = builder.out.add_names(&keys);
        site_mark = (expects.len > 0 && matches!(kind, RuleKind::When(_))).then(|| builder.uses().count());
    }
    let sees_all = !(reads_payload || counts_by_key || (needs_no_reading && expects.len > 0));
    if let (RuleKind::When(core::When { count: 2.., .. }), false, false) = (kind, reads_payload, sees_all) {
        return Err(rule
            .name
            .span
            .error("`count` counts readings, and this rule's condition names no field of them")
            .help("use `for`"));
    }

    let meaning = fingerprint::of_meaning(&builder);
    builder.is_only_showing = true;
    rule.include.iter().for_each(|field| _ = builder.shown_field(field));
    let [message, clear_message] = [&rule.message, &rule.clear_message]
        .map(|text| text.as_ref().map(|text| message::compile(&mut builder, text, &steps)).transpose());
    let (message, clear_message) = (message?, clear_message?);
    let (fingerprint, inputs) = (fingerprint::of_rule(&builder, site_mark), input_set(&builder)?);
    let (fields, trackers) =
        builder.finish(inputs).ok_or_else(|| rule.name.span.error("this rule names too many fields"))?;
    let compiled = core::Rule {
        name: builder.out.intern(&rule.name),
        fingerprint,
        inputs,
        keys: builder.out.add_names(keys),
        expects,
        stage: 0,
        counters: core::Span::EMPTY,
        fields,
        trackers,
        sees_all,
        keeps_previous: builder.keeps_previous,
        publish: rule.audience != Audience::Rules,
        cooldown: rule.cooldown,
        kind,
    };
    let step_names = steps.iter().filter(|(_, id)| id.is_some()).map(|&(name, _)| name.to_owned()).collect();
    Ok((compiled, RuleInfo { meaning, message, clear_message, step_names, site_mark, trackers: builder.trackers }))
}

fn wait(builder: &mut RuleBuilder<'_>, wait: &Wait) -> Result<core::Wait, Diagnostic> {
    let (sensors, name) = match wait {
        Wait::Fixed(length) => return Ok(core::Wait::Fixed(*length)),
        Wait::Setting(name) => (&builder.config.sensors, name),
    };
    if !sensors.names.contains(name.as_str()) {
        let error =
            name.span.error(format!("`{}` is neither a duration such as 5m nor a setting under [sensors]", name.value));
        return Err(error.suggest(name, sensors.names.iter().map(String::as_str)));
    }
    let mut values = sensors.values_of(name).into_iter().flatten();
    if let Some((keys, _)) = values.find(|(_, value)| value.text().is_none_or(|text| parse_duration(text).is_err())) {
        return Err(name.span.error(format!("the `{}` of `{keys}` is not a duration such as \"5m\"", name.value)));
    }
    let field = builder.field(name, Need::Number);
    builder.use_of(field).is_needed = true;
    Ok(core::Wait::Setting(field))
}

fn expected_keys(builder: &mut RuleBuilder<'_>, expect: &[Located<String>]) -> Result<core::Span, Diagnostic> {
    let (config, globs) = (builder.config, &builder.rule.keys);
    for (index, key) in expect.iter().enumerate() {
        let name = config.sensors.key_of(key);
        if is_glob(&name) || name.is_empty() {
            return Err(key
                .span
                .error("`expect` lists whole keys, since a glob names no sensor that has never spoken"));
        } else if name.len() > config.limits.key_bytes.into()
            || config.limits.keys.is_some_and(|keys| index >= keys as usize)
        {
            return Err(key
                .span
                .error("there is no room for this key")
                .help("raise `keys` or `key_bytes` under [limits]"));
        } else if !globs.is_empty()
            && !globs.iter().any(|glob| edgecep_core::glob::matches(&config.sensors.key_of(glob), &name))
        {
            return Err(key.span.error("this key is expected, but the rule's `keys` leave it out"));
        }
    }
    Ok(builder.out.add_names(expect.iter().map(|key| config.sensors.key_of(key))))
}

/// The set of the core's inputs that the rule sees.
fn input_set(builder: &RuleBuilder<'_>) -> Result<u64, Diagnostic> {
    let (config, wanted) = (builder.config, &builder.rule.inputs);
    if let Some(unknown) = wanted.iter().find(|name| !config.input_names().any(|known| known == name.value)) {
        return Err(unknown
            .span
            .error(format!("there is no input `{}`", unknown.value))
            .suggest(unknown, config.input_names()));
    }
    let sees = |source: &usize| {
        wanted.is_empty()
            || wanted.iter().any(|name| name.value == config.inputs[source % config.inputs.len()].name.value)
    };
    Ok((0..super::source_count(config)).filter(sees).fold(0, |set, source| set | 1 << source))
}
