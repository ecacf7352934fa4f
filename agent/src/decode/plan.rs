//! For one input, what to do with each path in a payload.

use edgecep_core::FieldId;
use foldhash::HashMap;
use jiff::tz::TimeZone;

use super::stamp::StampReader;
use crate::compile::{FieldOrigin, Rulebook, Words};
use crate::config::input::{Cleaning, Input};

#[derive(Clone, Debug)]
pub enum Target {
    /// With no `field`, no rule names it, but its cleaning still says whether there is a value.
    Field {
        field: Option<FieldId>,
        words: Words,
        cleaning: Option<Box<Cleaning>>,
    },
    KeyPart(usize),
    Time,
    Unique,
    TagName,
    TagValue,
    TagQuality,
}

#[derive(Clone, Debug, Default)]
pub struct Path {
    pub targets: Vec<Target>,
    /// It says which reading this is, and is no measurement.
    pub is_label: bool,
    /// Some wanted path lies below it.
    pub leads_on: bool,
    pub holds_records: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub index: usize,
    pub input: Input,
    pub stamps: StampReader,
    pub key_parts: usize,
    paths: HashMap<Box<str>, Path>,
    /// In a table, the paths that may come in any letter case.
    folded: HashMap<String, Path>,
    /// What each of the topic's placeholders is for.
    pub placeholders: Vec<Path>,
    /// Which placeholder names the field of a bare payload.
    pub field_placeholder: Option<usize>,
}

impl Plan {
    pub fn new(book: &Rulebook, index: usize, input: Input) -> Plan {
        let placeholders: Vec<String> = input.topic.iter().flat_map(|topic| topic.names()).map(str::to_owned).collect();
        let key = if input.key.is_empty() {
            placeholders.iter().filter(|name| *name == "key").cloned().collect()
        } else {
            input.key.clone()
        };
        let mut plan = Plan {
            index,
            stamps: StampReader {
                zone: input.time_zone.clone().unwrap_or_else(TimeZone::system),
                order: input.date_order,
            },
            key_parts: key.len(),
            paths: HashMap::default(),
            folded: HashMap::default(),
            placeholders: Vec::new(),
            field_placeholder: placeholders.iter().position(|name| name == "field"),
            input: input.clone(),
        };

        let target = |field: Option<FieldId>, cleaning: &Cleaning| Target::Field {
            field,
            words: field.map_or(Words::Kept, |field| book.compiled.field_infos[usize::from(field)].words),
            cleaning: (*cleaning != Cleaning::NONE).then(|| cleaning.clone().into()),
        };
        let payload_fields = book.compiled.fields_from(FieldOrigin::Payload);
        for (field, name) in
            payload_fields.clone().filter(|(_, name)| !input.fields.iter().any(|short| short.name == *name))
        {
            plan.add(name, target(Some(field), &Cleaning::NONE));
        }
        for short in &input.fields {
            plan.add(
                &short.path,
                target(
                    payload_fields.clone().find(|(_, name)| *name == short.name).map(|(field, _)| field),
                    &short.cleaning,
                ),
            );
        }
        let path_of =
            |name| input.fields.iter().find(|short| short.name == name).map_or(name, |short| short.path.as_str());
        key.iter().enumerate().for_each(|(part, name)| plan.add(path_of(name), Target::KeyPart(part)));
        if let Some(name) = &input.time {
            plan.add(path_of(name), Target::Time);
        }
        if let Some(name) = &input.unique {
            plan.add(path_of(name), Target::Unique);
        }
        if let Some(tags) = &input.tags {
            plan.add(&tags.name, Target::TagName);
            plan.add(&tags.value, Target::TagValue);
            if let Some(name) = &tags.quality {
                plan.add(name, Target::TagQuality);
            }
        }
        if let Some(name) = &input.records {
            plan.entry(name).holds_records = true;
        }
        if let Some(name) = &input.root {
            plan.entry(name).leads_on = true;
        }
        // The topic's word counts, whatever the payload calls by the same name.
        plan.placeholders = placeholders
            .iter()
            .map(|name| plan.paths.get_mut(name.as_str()).map_or(Path::default().surrender(), Path::surrender))
            .collect();
        plan
    }

    fn entry(&mut self, path: &str) -> &mut Path {
        for (dot, _) in path.match_indices('.') {
            self.paths.entry(path[..dot].into()).or_default().leads_on = true;
        }
        self.paths.entry(path.into()).or_default()
    }

    fn add(&mut self, path: &str, target: Target) {
        for path in
            self.input.root.clone().map(|root| format!("{root}.{path}")).iter().map(String::as_str).chain([path])
        {
            let entry = self.entry(path);
            entry.is_label |= !matches!(target, Target::Field { .. });
            entry.targets.push(target.clone());
        }
    }

    /// Lets each path match in any letter case, unless the table has it exactly.
    pub fn fold_case(&mut self, columns: &[String]) {
        for (path, entry) in self.paths.iter().filter(|(path, _)| !columns.iter().any(|column| **column == ***path)) {
            let folded = self.folded.entry(path.to_lowercase()).or_default();
            folded.targets.extend(entry.targets.iter().cloned());
            (folded.is_label, folded.leads_on) = (folded.is_label | entry.is_label, folded.leads_on | entry.leads_on);
        }
    }

    #[inline]
    pub fn path(&self, path: &str) -> Option<&Path> {
        self.paths
            .get(path)
            .or_else(|| (!self.folded.is_empty()).then(|| self.folded.get(&path.to_lowercase())).flatten())
    }
}

impl Path {
    fn surrender(&mut self) -> Path {
        Path { targets: std::mem::take(&mut self.targets), is_label: true, ..Path::default() }
    }
}
