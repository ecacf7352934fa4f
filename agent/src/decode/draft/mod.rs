//! Builds readings from the fields that a format finds.

mod commit;
mod workspace;

use std::num::{NonZeroU32, NonZeroU64};

use edgecep_core::{FieldId, Timestamp, Value};
use xxhash_rust::xxh64::xxh64;

pub use self::workspace::Workspace;
use super::batch::{self, Batch, Extent, Item, Place};
use super::plan::{Path, Plan, Target};
use super::stamp;
use super::{Collector, Interest, Problem, Raw, Spelling};
use crate::compile::{Rulebook, Words};
use crate::config::input::Cleaning;
use crate::units::{Size, excerpt};

/// The most readings in one message.
pub const MAX_RECORDS: usize = 10_000;
const MAX_TAG_BYTES: usize = 1024;

/// A reading so far. Its values are at the end of the batch's, and its text is somewhere among the batch's keys.
#[derive(Clone, Copy, Default)]
struct Draft {
    first_value: usize,
    /// The key that the format gives.
    own_key: Place,
    tag: Option<NonZeroU32>,
    is_bad_quality: bool,
    stamp: Option<Timestamp>,
    unique: Option<NonZeroU64>,
    has_value: bool,
}

/// What a message says outside its records, all of which inherit it.
#[derive(Clone, Copy, Default)]
struct Envelope {
    values: Place,
    key_parts: usize,
    own_key: Place,
    stamp: Option<Timestamp>,
}

pub fn too_many_records() -> String {
    format!("it has more than {MAX_RECORDS} readings")
}

/// A name is cut just past its limit, which is enough for the engine to refuse it.
#[inline]
fn cut(text: &str, limit: usize) -> &str {
    if text.len() <= limit { text } else { &text[..text.ceil_char_boundary(limit + 1)] }
}

/// Collects one message, or one row of a table.
pub struct Drafting<'a> {
    book: &'a Rulebook,
    plan: &'a Plan,
    workspace: &'a mut Workspace,
    pub batch: &'a mut Batch,
    /// How much the batch had before this message.
    start: Extent,
    draft: Draft,
    envelope: Envelope,
    /// The key if nothing else gives one.
    default_key: &'a str,
    /// The name of a bare value.
    pub bare_name: &'a str,
    pub retained: bool,
    /// The message is refused if its records take the batch beyond this.
    pub most_bytes: usize,
    /// When it arrived, or about when a row is expected to be.
    pub near: Timestamp,
    pub problem: Option<Problem>,
    /// A field that has text where rules need a number.
    pub stray_text: Option<FieldId>,
    records: usize,
}

impl<'a> Drafting<'a> {
    #[inline]
    pub fn new(
        book: &'a Rulebook,
        plan: &'a Plan,
        workspace: &'a mut Workspace,
        batch: &'a mut Batch,
        default_key: &'a str,
        near: Timestamp,
    ) -> Self {
        workspace.forget_draft(0);
        Drafting {
            book,
            plan,
            workspace,
            start: batch.extent(),
            draft: Draft { first_value: batch.values.len(), ..Draft::default() },
            envelope: Envelope::default(),
            batch,
            default_key,
            bare_name: "value",
            retained: false,
            most_bytes: usize::MAX,
            near,
            problem: None,
            stray_text: None,
            records: 0,
        }
    }

    /// Takes all that came of the message out of the batch, and is ready for its fields.
    pub fn restart(&mut self) {
        self.batch.truncate(self.start);
        self.workspace.forget_draft(0);
        (self.draft, self.records) = (Draft { first_value: self.start.values, ..Draft::default() }, 0);
    }

    /// The readings that the message has given.
    #[inline]
    pub fn readings(&self) -> &[Item] {
        &self.batch.items[self.start.items..]
    }

    #[inline]
    pub fn has_value(&self) -> bool {
        self.draft.has_value
    }

    #[inline]
    pub fn stamp_so_far(&self) -> Option<Timestamp> {
        self.draft.stamp
    }

    /// Takes a value for which there is a plan.
    #[inline]
    pub fn apply(&mut self, path: &Path, raw: Raw<'_>) {
        let mut is_some = false;
        // A path has several targets only if several short names share it.
        match &path.targets[..] {
            [target] => is_some = self.apply_to(target, raw),
            targets => targets.iter().for_each(|target| is_some |= self.apply_rarely(target, raw)),
        }
        self.draft.has_value |= is_some && !path.is_label;
    }

    fn apply_rarely(&mut self, target: &Target, raw: Raw<'_>) -> bool {
        self.apply_to(target, raw)
    }

    /// Returns whether a field has been given a value.
    // Each cell of a table comes this way, and passing values between these functions costs a sixth of a replay.
    #[inline(always)]
    fn apply_to(&mut self, target: &Target, raw: Raw<'_>) -> bool {
        match (target, raw) {
            (Target::Field { field, words, cleaning }, _) => {
                return self.take_field(*field, *words, cleaning.as_deref(), raw);
            }
            (Target::KeyPart(part), Raw::Text(text) | Raw::Numeral(text)) => self.keep_key_part(*part, text),
            (Target::Time, Raw::Text(text) | Raw::Numeral(text)) if let Some(stamp) = stamp::from_digits(text) => {
                self.stamp(stamp)
            }
            _ => self.take_other(target, raw),
        }
        false
    }

    #[inline(always)]
    fn take_field(&mut self, field: Option<FieldId>, words: Words, cleaning: Option<&Cleaning>, raw: Raw<'_>) -> bool {
        let value = raw.value(words);
        let Some(value) =
            (if let Some(cleaning) = cleaning { value.and_then(|value| cleaning.apply(value)) } else { value })
        else {
            return false;
        };
        let (Some(field), limit) = (field, self.book.config.limits.text_bytes.into()) else { return true };
        self.workspace.survey.note_carried(field);
        let value = match value {
            Value::Number(_) => value,
            _ if words == Words::Whole => value,
            _ => {
                let is_stray = words == Words::Useless && value.number().is_none();
                self.stray_text = self.stray_text.or(is_stray.then_some(field));
                value.cut_to(limit)
            }
        };
        batch::pack(&mut self.batch.values, field, value);
        true
    }

    #[inline]
    fn keep_key(&mut self, text: &str) -> Place {
        let start = self.batch.keys.len();
        self.batch.keys.push_str(cut(text, self.book.config.limits.key_bytes.into()));
        Place::new(start..self.batch.keys.len())
    }

    #[inline]
    fn keep_key_part(&mut self, part: usize, text: &str) {
        let place = self.keep_key(text);
        self.workspace.key_parts.push((part, place));
    }

    fn take_other(&mut self, target: &Target, raw: Raw<'_>) {
        let mut scratch = Spelling::new();
        let (Some(text), draft) = (raw.spelling(&mut scratch), &mut self.draft) else {
            self.draft.is_bad_quality |= matches!(target, Target::TagQuality);
            return;
        };
        match target {
            Target::KeyPart(part) => self.keep_key_part(*part, text),
            Target::Time => match self.plan.stamps.read(text, self.near) {
                Ok(stamp) => draft.stamp = Some(stamp),
                Err(error) => self.problem = Some(Problem::Stamp(error, excerpt(text))),
            },
            Target::Unique => draft.unique = NonZeroU64::new(xxh64(text.as_bytes(), 0)),
            Target::TagName => cut(text, MAX_TAG_BYTES).clone_into(&mut self.workspace.tag_name),
            Target::TagValue => cut(text, MAX_TAG_BYTES).clone_into(&mut self.workspace.tag_value),
            Target::TagQuality => draft.is_bad_quality = !is_good_quality(raw),
            Target::Field { .. } => {}
        }
    }

    /// Takes a value for which there is none. It can still make the message a reading.
    #[inline]
    pub fn pass_over(&mut self, raw: Raw<'_>) {
        self.draft.has_value = self.has_value() || raw.value(Words::Kept).is_some();
    }

    fn measurement(&mut self, name: &str, raw: Raw<'_>) {
        self.workspace.survey.note_name(name);
        match self.plan.path(name) {
            Some(planned) if !planned.targets.is_empty() => self.apply(planned, raw),
            _ => self.pass_over(raw),
        }
    }

    fn is_measured(&self, path: &str) -> bool {
        let is_below = |root: &str| path.strip_prefix(root).is_some_and(|rest| rest.starts_with('.'));
        self.plan.input.tags.is_none() && self.plan.input.root.as_deref().is_none_or(is_below)
    }
}

/// True, a word such as `good`, 1, or the 192 and up of OPC DA.
fn is_good_quality(raw: Raw<'_>) -> bool {
    match raw.value(Words::Compared) {
        Some(Value::Text(word)) => {
            word.eq_ignore_ascii_case("ok") || word.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("good"))
        }
        value => value.and_then(Value::number).is_some_and(|code| code == 1.0 || (192.0..256.0).contains(&code)),
    }
}

impl Collector for Drafting<'_> {
    #[inline]
    fn interest(&self, path: &str) -> Interest {
        match self.plan.path(path) {
            Some(path) if path.holds_records && self.records == 0 => Interest::Records,
            Some(path) if path.leads_on => Interest::Descend,
            _ if !self.has_value() || self.workspace.survey.is_looking() => Interest::Descend,
            _ => Interest::Skip,
        }
    }

    #[inline]
    fn field(&mut self, path: &str, raw: Raw<'_>) {
        if self.plan.input.root.as_deref() == Some(path) {
            return self.bare(raw);
        }
        self.workspace.survey.note_name(path);
        match self.plan.path(path) {
            Some(planned) if !planned.targets.is_empty() => self.apply(planned, raw),
            _ if self.is_measured(path) => self.pass_over(raw),
            _ => {}
        }
    }

    fn bare(&mut self, raw: Raw<'_>) {
        self.measurement(self.bare_name, raw);
    }

    fn tag(&mut self, name: &str, raw: Raw<'_>) {
        self.draft.tag = NonZeroU32::new(xxh64(name.as_bytes(), 0) as u32 | 1);
        self.measurement(name, raw);
    }

    fn label(&mut self, name: &str, text: &str) {
        let had_value = self.has_value();
        self.field(name, Raw::Text(text));
        self.draft.has_value = had_value;
    }

    fn own_key(&mut self, key: &str) {
        self.draft.own_key = self.keep_key(key);
    }

    fn stamp(&mut self, stamp: Timestamp) {
        self.draft.stamp = Some(stamp);
    }

    fn begin_record(&mut self) -> Result<(), String> {
        let (Draft { first_value, own_key, stamp, .. }, values) = (self.draft, &mut self.batch.values);
        if self.records == 0 {
            let (values, key_parts) = (Place::new(first_value..values.len()), self.workspace.key_parts.len());
            self.envelope = Envelope { values, key_parts, own_key, stamp };
        }
        let Envelope { own_key, stamp, .. } = self.envelope;
        self.draft = Draft { first_value: values.len(), own_key, stamp, ..Draft::default() };
        values.extend_from_within(self.envelope.values.range());
        self.workspace.forget_draft(self.envelope.key_parts);
        self.records += 1;
        if self.records > MAX_RECORDS {
            Err(too_many_records())
        } else if self.batch.bytes() > self.most_bytes {
            Err(format!(
                "its readings take more than {}: raise `memory` and `message_bytes`",
                Size(self.most_bytes as u64)
            ))
        } else {
            Ok(())
        }
    }

    fn end_record(&mut self) {
        self.commit();
    }
}
