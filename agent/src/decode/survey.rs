//! Notices fields that rules name and no reading carries, since such a rule is silent for no good reason.

use std::collections::BTreeSet;

use edgecep_core::FieldId;

use crate::compile::{FieldOrigin, Rulebook};
use crate::diagnostic::{nearest, quoted_list};
use crate::units::excerpt;

const MAX_NAMES: usize = 512;
const MAX_SHOWN: usize = 30;
/// After this many messages, only one in [`SAMPLE_EVERY`] is searched for names.
const SEARCH_FIRST: u64 = 1000;
const SAMPLE_EVERY: u64 = 61;

#[derive(Clone)]
pub struct FieldSurvey {
    awaited: Vec<bool>,
    awaited_count: usize,
    names: BTreeSet<String>,
    messages: u64,
    is_looking: bool,
}

impl FieldSurvey {
    pub fn new(book: &Rulebook) -> FieldSurvey {
        let awaited: Vec<_> =
            book.compiled.field_infos.iter().map(|info| info.origin == FieldOrigin::Payload).collect();
        let awaited_count = awaited.iter().filter(|&&awaited| awaited).count();
        FieldSurvey { awaited, awaited_count, names: BTreeSet::new(), messages: 0, is_looking: true }
    }

    /// Has the next message searched for names, however many have been.
    pub fn search_next(&mut self) {
        self.messages = 0;
    }

    pub fn has_seen_messages(&self) -> bool {
        self.messages > 0
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    pub fn next_message(&mut self) {
        self.messages += 1;
        let is_sampled = self.messages <= SEARCH_FIRST || self.messages.is_multiple_of(SAMPLE_EVERY);
        self.is_looking = self.awaited_count > 0 && self.names.len() < MAX_NAMES && is_sampled;
    }

    #[inline]
    pub fn is_looking(&self) -> bool {
        self.is_looking
    }

    #[inline]
    pub fn note_carried(&mut self, field: FieldId) {
        if self.awaited_count > 0 {
            self.awaited_count -= usize::from(std::mem::take(&mut self.awaited[usize::from(field)]));
        }
    }

    #[inline]
    pub fn note_name(&mut self, name: &str) {
        if self.is_looking && self.names.len() < MAX_NAMES && name.len() <= 256 && !self.names.contains(name) {
            self.names.insert(name.into());
        }
    }

    /// A sentence on each field that has not been seen.
    pub fn findings(&self, book: &Rulebook) -> Vec<String> {
        let program = book.program();
        let unseen =
            book.compiled.fields_from(FieldOrigin::Payload).filter(|&(field, _)| self.awaited[usize::from(field)]);
        let finding = |(field, name): (FieldId, &str)| {
            let naming = program.rules.iter().filter(|rule| book.columns_of(rule).any(|column| column.field == field));
            let rules = quoted_list(naming.take(5).map(|rule| program.str(rule.name)));
            let short = book.config.inputs.iter().flat_map(|input| &input.fields).find(|short| short.name == name);
            let path = short.map_or(name, |short| &short.path);
            let hint = match nearest(path, self.names.iter().map(String::as_str)) {
                Some(near) if near == path => "it came, but never with a value".into(),
                Some(near) => format!("did you mean `{}`?", excerpt(near)),
                None if self.names.is_empty() => "no field was seen at all".into(),
                None => {
                    let (shown, more) = (self.names.iter().take(MAX_SHOWN), self.names.len().saturating_sub(MAX_SHOWN));
                    let more = if more > 0 { format!(", and {more} more") } else { String::new() };
                    format!("the fields seen are {}{more}", quoted_list(shown.map(|name| excerpt(name))))
                }
            };
            format!("no reading has carried the field `{name}`, which is named by {rules}; {hint}")
        };
        unseen.take(20).map(finding).collect()
    }
}
