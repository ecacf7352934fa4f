//! Builds readings from the fields that a format finds.

use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Range;

use edgecep_core::{FieldId, Timestamp, Value};
use xxhash_rust::xxh64::xxh64;

use super::batch::{self, Batch, Item, Place};
use super::plan::{Path, Plan, Target};
use super::repeats::Repeats;
use super::stamp;
use super::{Collector, FieldSurvey, Interest, Problem, Raw, Spelling};
use crate::compile::{Rulebook, Words};
use crate::config::input::Cleaning;
use crate::units::excerpt;

/// The most readings in one message.
pub const MAX_RECORDS: usize = 10_000;
const MAX_TAG_BYTES: usize = 1024;

/// A reading so far. Its text is cut just past each limit, which is enough for the engine to refuse it.
#[derive(Default)]
struct Draft {
    values: Vec<u8>,
    text: String,
    key_parts: Vec<Range<usize>>,
    /// The key that the format gives.
    own_key: Range<usize>,
    tag_name: String,
    tag_value: String,
    tag: Option<NonZeroU32>,
    is_bad_quality: bool,
    stamp: Option<Timestamp>,
    unique: Option<NonZeroU64>,
    has_value: bool,
}

impl Draft {
    #[inline]
    fn reset(&mut self, key_parts: usize) {
        self.values.clear();
        self.text.clear();
        self.key_parts.clear();
        self.key_parts.resize(key_parts, 0..0);
        self.tag_name.clear();
        self.tag_value.clear();
        (self.own_key, self.tag) = (0..0, None);
        (self.is_bad_quality, self.stamp, self.unique, self.has_value) = (false, None, None, false);
    }

    /// Starts a record with what its envelope says.
    fn inherit(&mut self, envelope: &Draft) {
        self.reset(0);
        self.values.extend(&envelope.values);
        self.text.push_str(&envelope.text);
        self.key_parts.extend_from_slice(&envelope.key_parts);
        (self.own_key, self.stamp) = (envelope.own_key.clone(), envelope.stamp);
    }

    #[inline]
    fn keep(&mut self, text: &str, limit: usize) -> Range<usize> {
        let start = self.text.len();
        self.text.push_str(cut(text, limit));
        start..self.text.len()
    }
}

#[inline]
fn cut(text: &str, limit: usize) -> &str {
    if text.len() <= limit { text } else { &text[..text.ceil_char_boundary(limit + 1)] }
}

/// What lasts from one message to the next.
pub struct Workspace {
    draft: Draft,
    envelope: Draft,
    pub survey: FieldSurvey,
    settings: Vec<(FieldId, String)>,
    repeats: Repeats,
}

impl Workspace {
    pub fn new(book: &Rulebook) -> Workspace {
        let settings = book
            .compiled
            .fields_from(crate::compile::FieldOrigin::Setting)
            .map(|(field, name)| (field, name.into()))
            .collect();
        Workspace {
            draft: Draft::default(),
            envelope: Draft::default(),
            survey: FieldSurvey::new(book),
            settings,
            repeats: Repeats::default(),
        }
    }
}

/// Collects one message, or one row of a table.
pub struct Drafting<'a> {
    book: &'a Rulebook,
    plan: &'a Plan,
    workspace: &'a mut Workspace,
    pub batch: &'a mut Batch,
    /// The key if nothing else gives one.
    default_key: &'a str,
    /// The name of a bare value.
    pub bare_name: &'a str,
    pub retained: bool,
    /// When it arrived, or the time of the row before.
    pub near: Timestamp,
    pub problem: Option<Problem>,
    /// A field that has text where rules need a number.
    pub stray_text: Option<FieldId>,
    pub records: usize,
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
        Drafting {
            book,
            plan,
            workspace,
            batch,
            default_key,
            bare_name: "value",
            retained: false,
            near,
            problem: None,
            stray_text: None,
            records: 0,
        }
    }

    #[inline]
    pub fn begin(&mut self) {
        self.workspace.draft.reset(self.plan.key_parts);
        self.records = 0;
    }

    #[inline]
    pub fn has_value(&self) -> bool {
        self.workspace.draft.has_value
    }

    #[inline]
    pub fn stamp_so_far(&self) -> Option<Timestamp> {
        self.workspace.draft.stamp
    }

    /// Takes a value for which there is a plan.
    #[inline(always)]
    pub fn apply(&mut self, path: &Path, raw: Raw<'_>) {
        let mut is_some = false;
        // A path has several targets only if several short names share it.
        match &path.targets[..] {
            [target] => is_some = self.apply_to(target, raw),
            targets => targets.iter().for_each(|target| is_some |= self.apply_rarely(target, raw)),
        }
        self.workspace.draft.has_value |= is_some && !path.is_label;
    }

    #[inline(never)]
    fn apply_rarely(&mut self, target: &Target, raw: Raw<'_>) -> bool {
        self.apply_to(target, raw)
    }

    /// Returns whether a field has been given a value.
    #[inline(always)]
    fn apply_to(&mut self, target: &Target, raw: Raw<'_>) -> bool {
        match (target, raw) {
            (Target::Field { field, words, cleaning }, _) => {
                return self.take_field(*field, *words, cleaning.as_deref(), raw);
            }
            (Target::KeyPart(part), Raw::Text(text)) => self.keep_key_part(*part, text),
            (Target::Time, Raw::Text(text)) if let Some(stamp) = stamp::from_digits(text) => self.stamp(stamp),
            _ => self.take_other(target, raw),
        }
        false
    }

    #[inline(always)]
    fn take_field(&mut self, field: Option<FieldId>, words: Words, cleaning: Option<&Cleaning>, raw: Raw<'_>) -> bool {
        let value = raw.value(words == Words::Compared);
        let Some(value) =
            (if let Some(cleaning) = cleaning { value.and_then(|value| cleaning.apply(value)) } else { value })
        else {
            return false;
        };
        let (Some(field), limit) = (field, self.book.config.limits.text_bytes.into()) else { return true };
        self.workspace.survey.note_carried(field);
        let value = match value {
            Value::Text(text) => {
                self.stray_text = self.stray_text.or((words == Words::Useless).then_some(field));
                Value::Text(cut(text, limit))
            }
            Value::Spelled(text, number) if text.len() > limit => Value::Number(number),
            other => other,
        };
        batch::pack(&mut self.workspace.draft.values, field, value);
        true
    }

    #[inline]
    fn keep_key_part(&mut self, part: usize, text: &str) {
        let draft = &mut self.workspace.draft;
        draft.key_parts[part] = draft.keep(text, self.book.config.limits.key_bytes.into());
    }

    #[inline(never)]
    fn take_other(&mut self, target: &Target, raw: Raw<'_>) {
        let mut scratch = Spelling::new();
        let (Some(text), draft) = (raw.spelling(&mut scratch), &mut self.workspace.draft) else {
            self.workspace.draft.is_bad_quality |= matches!(target, Target::TagQuality);
            return;
        };
        match target {
            Target::KeyPart(part) => self.keep_key_part(*part, text),
            Target::Time => match self.plan.stamps.read(text, self.near) {
                Ok(stamp) => draft.stamp = Some(stamp),
                Err(error) => self.problem = Some(Problem::Stamp(error, excerpt(text))),
            },
            Target::Unique => draft.unique = NonZeroU64::new(xxh64(text.as_bytes(), 0)),
            Target::TagName => cut(text, MAX_TAG_BYTES).clone_into(&mut draft.tag_name),
            Target::TagValue => cut(text, MAX_TAG_BYTES).clone_into(&mut draft.tag_value),
            Target::TagQuality => draft.is_bad_quality = !is_good_quality(raw),
            Target::Field { .. } => {}
        }
    }

    /// Takes a value for which there is none. It can still make the message a reading.
    #[inline]
    pub fn pass_over(&mut self, raw: Raw<'_>) {
        self.workspace.draft.has_value = self.has_value() || raw.value(false).is_some();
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

    /// Ends the message. If it had no records, it is itself the reading.
    #[inline(always)]
    pub fn finish(&mut self) {
        if self.records == 0 {
            self.commit();
        }
    }

    #[inline(never)]
    fn resolve_tag(&mut self) {
        let draft = &mut self.workspace.draft;
        if draft.is_bad_quality || draft.tag_name.is_empty() {
            return;
        }
        let (name, value) = (std::mem::take(&mut draft.tag_name), std::mem::take(&mut draft.tag_value));
        let split = self.plan.input.tags.as_ref().and_then(|tags| name.rsplit_once(tags.split.as_deref()?));
        split.iter().for_each(|(sensor, _)| self.own_key(sensor));
        self.tag(split.map_or(&name, |(_, field)| field), Raw::Text(&value));
        (self.workspace.draft.tag_name, self.workspace.draft.tag_value) = (name, value);
    }

    #[inline(always)]
    fn commit(&mut self) {
        if self.plan.input.tags.is_some() {
            self.resolve_tag();
        }
        let (draft, keys) = (&self.workspace.draft, &mut self.batch.keys);
        if !draft.has_value || draft.is_bad_quality {
            return;
        }
        let start = keys.len();
        for part in draft.key_parts.iter().filter(|part| !part.is_empty()) {
            if keys.len() > start {
                keys.push('/');
            }
            keys.push_str(&draft.text[part.clone()]);
        }
        if draft.key_parts.is_empty() {
            let own = &draft.text[draft.own_key.clone()];
            keys.push_str(if own.is_empty() {
                cut(self.default_key, self.book.config.limits.key_bytes.into())
            } else {
                own
            });
        }
        if keys.len() == start {
            self.problem = Some(Problem::NoKey);
            return;
        }
        let (interval, tag) = (self.plan.input.drop_repeats, draft.tag.map_or(0, NonZeroU32::get));
        if interval > 0 && self.workspace.repeats.has(&keys[start..], tag, &draft.values, self.near, interval) {
            return keys.truncate(start);
        }
        let sensors = &self.book.config.sensors;
        let device = sensors.known_as(&keys[start..]).map_or(0, |(key, device)| {
            keys.replace_range(start.., key);
            device
        });
        let first_value = self.batch.values.len();
        self.batch.values.extend_from_slice(&draft.values);
        for (field, name) in &self.workspace.settings {
            batch::pack(&mut self.batch.values, *field, sensors.get(&keys[start..], name).unwrap_or(Value::Unset));
        }
        self.batch.items.push(Item {
            input: self.book.lane(self.plan.index, device),
            retained: self.retained,
            stamp: draft.stamp,
            unique: draft.unique,
            key: Place::new(start..keys.len()),
            values: Place::new(first_value..self.batch.values.len()),
            tag: draft.tag,
        });
    }
}

/// True, a word such as `good`, 1, or the 192 and up of OPC DA.
fn is_good_quality(raw: Raw<'_>) -> bool {
    match raw.value(true) {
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
        self.workspace.draft.tag = NonZeroU32::new(xxh64(name.as_bytes(), 0) as u32 | 1);
        self.measurement(name, raw);
    }

    fn label(&mut self, name: &str, text: &str) {
        let had_value = self.has_value();
        self.field(name, Raw::Text(text));
        self.workspace.draft.has_value = had_value;
    }

    fn own_key(&mut self, key: &str) {
        self.workspace.draft.own_key = self.workspace.draft.keep(key, self.book.config.limits.key_bytes.into());
    }

    fn stamp(&mut self, stamp: Timestamp) {
        self.workspace.draft.stamp = Some(stamp);
    }

    fn begin_record(&mut self) -> Result<(), String> {
        let Workspace { draft, envelope, .. } = self.workspace;
        if self.records == 0 {
            std::mem::swap(draft, envelope);
        }
        draft.inherit(envelope);
        self.records += 1;
        if self.records > MAX_RECORDS { Err(format!("it has more than {MAX_RECORDS} readings")) } else { Ok(()) }
    }

    fn end_record(&mut self) {
        self.commit();
    }
}
