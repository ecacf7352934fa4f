//! Compiled rules, as plain data.
//!
//! A [`Program`] is a set of flat tables that refer to each other by index. `edgecep compile` writes
//! one as an [`Image`]; firmware can also spell one out in constants.

mod expression;
mod image;
mod pattern;
mod site;
mod verify;

use serde::{Deserialize, Serialize};

pub use self::expression::*;
pub use self::image::{IMAGE_VERSION, IMAGE_YEARS, Image, ImageError, write_image};
pub use self::pattern::*;
pub use self::site::*;
pub use self::verify::Invalid;
use crate::{FieldId, Micros, Value, glob};

/// An index into [`Program::rules`].
pub type RuleId = u16;

/// An index into [`Program::stages`].
pub type StageId = u8;

/// An index into [`Program::columns`].
pub type ColumnId = u32;

/// The most inputs in a program.
pub const MAX_INPUTS: usize = 64;
/// The most stages in a program.
pub const MAX_STAGES: usize = 64;
/// The most rules in a program.
pub const MAX_RULES: usize = 4096;
/// The most fields that one rule can name.
pub const MAX_RULE_FIELDS: usize = 4096;
/// The most of any one resource in [`Limits`].
pub const MAX_ROOM: u32 = 1 << 24;
/// The most bytes that [`Limits`] can allow a key or a text value.
pub const MAX_TEXT_BYTES: u16 = 1024;
/// The longest duration in a rule: ten years.
pub const MAX_DURATION: Micros = 3653 * 86_400 * crate::SECOND;

/// Rules, and everything that they refer to.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Program<'a> {
    /// The sizes from which all memory follows.
    pub limits: Limits,
    /// The keys that are never displaced, as a sorted part of `names`.
    pub named_keys: Span,
    /// All text, end to end.
    pub text: &'a str,
    /// Where readings come from.
    pub inputs: &'a [Input],
    /// The groups of rules that wait for late readings together.
    pub stages: &'a [Stage],
    /// The name of each field.
    pub fields: &'a [Span],
    /// The latest values that are kept, in the order of their fingerprints.
    pub columns: &'a [Column],
    /// The rules, in the order in which they are judged: one that counts another comes after it.
    pub rules: &'a [Rule],
    /// The fields of every rule.
    pub rule_fields: &'a [RuleField],
    /// The nodes of every condition.
    pub exprs: &'a [Expr],
    /// The window functions of every rule.
    pub trackers: &'a [Tracker],
    /// The steps of every pattern.
    pub steps: &'a [Step],
    /// What can follow each step.
    pub transitions: &'a [Transition],
    /// The guards of every transition.
    pub guards: &'a [Guard],
    /// Key globs and expected keys.
    pub names: &'a [Span],
    /// The counts that each rule's alarms go into.
    pub counters: &'a [Counter],
    /// The sensors' settings.
    pub settings: &'a [Setting],
    /// The periods of every calendar.
    pub periods: &'a [Period],
    /// The history of every calendar's time zone.
    pub zone_offsets: &'a [ZoneOffset],
}

impl<'a> Program<'a> {
    /// No rules, and the default limits.
    pub const EMPTY: Self = Program {
        limits: Limits::DEFAULT,
        named_keys: Span::EMPTY,
        text: "",
        inputs: &[],
        stages: &[Stage::Arrival],
        fields: &[],
        columns: &[],
        rules: &[],
        rule_fields: &[],
        exprs: &[],
        trackers: &[],
        steps: &[],
        transitions: &[],
        guards: &[],
        names: &[],
        counters: &[],
        settings: &[],
        periods: &[],
        zone_offsets: &[],
    };

    /// The text that a span refers to.
    pub fn str(&self, span: Span) -> &'a str {
        self.text.get(span.range()).unwrap_or_default()
    }

    /// Whether a key is one of [`Program::named_keys`].
    pub fn names_key(&self, key: &str) -> bool {
        self.named_keys.of(self.names).binary_search_by_key(&key, |&name| self.str(name)).is_ok()
    }

    /// Finds a field by name.
    pub fn field_id(&self, name: &str) -> Option<FieldId> {
        self.fields.iter().position(|&field| self.str(field) == name).map(|index| index as FieldId)
    }
}

/// A stretch of one of the program's tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The first index.
    pub start: u32,
    /// How many entries.
    pub len: u32,
}

impl Span {
    /// No entries.
    pub const EMPTY: Span = Span { start: 0, len: 0 };

    /// The indexes in the span.
    #[inline]
    pub fn range(self) -> core::ops::Range<usize> {
        self.start as usize..(self.start as usize).saturating_add(self.len as usize)
    }

    /// The entries of `table` in the span.
    #[inline]
    pub fn of<T>(self, table: &[T]) -> &[T] {
        table.get(self.range()).unwrap_or_default()
    }
}

/// How much the engine makes room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Sensors tracked.
    pub keys: u32,
    /// Partial matches per rule.
    pub runs: u32,
    /// Window samples per rule, beyond the three that every window of every key may keep.
    pub points: u32,
    /// Readings waiting out their input's lateness.
    pub held: u32,
    /// The longest key.
    pub key_bytes: u16,
    /// The most that is kept of a text value.
    pub text_bytes: u16,
}

impl Limits {
    /// The least that a gateway has, unless it is told otherwise.
    pub const DEFAULT: Limits =
        Limits { keys: 1024, runs: 1024, points: 16_384, held: 4096, key_bytes: 128, text_bytes: 64 };
}

/// A source of readings.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Input {
    /// Identifies the input in a snapshot.
    pub name: Span,
    /// How long a reading is held so that earlier ones can overtake it.
    pub lateness: Micros,
    /// How long a sensor may say nothing before it is forgotten, or 0 for ever.
    pub forget_after: Micros,
    /// Its sensors report only changes.
    pub hold: bool,
}

/// How long a group of rules waits, so that earlier readings can overtake later ones.
///
/// Each stage runs that far behind the site's clock, with latest values of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Not at all.
    Arrival,
    /// For the lateness of each reading's own input.
    Input,
    /// For the greatest lateness with which that sensor has come to these rules.
    Sensor,
    /// For the greatest lateness with which any sensor has come to these rules.
    Site,
}

/// One thing to watch for, separately for each key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rule {
    /// What alerts call it.
    pub name: Span,
    /// A hash of its settings, which matches it to its state in a snapshot.
    pub fingerprint: u64,
    /// Bit `n` is set if it sees input `n`.
    pub inputs: u64,
    /// Globs in [`Program::names`]. None means every key.
    pub keys: Span,
    /// Keys in [`Program::names`] that it watches from the start, before they have spoken.
    pub expects: Span,
    /// The stage that it runs in. A silence runs at [`Stage::Arrival`].
    pub stage: StageId,
    /// Its part of [`Program::counters`].
    pub counters: Span,
    /// Its part of [`Program::rule_fields`].
    pub fields: Span,
    /// Its part of [`Program::trackers`].
    pub trackers: Span,
    /// It sees every reading, whatever fields that carries.
    pub sees_all: bool,
    /// Its conditions read [`Source::Previous`].
    pub keeps_previous: bool,
    /// Its alerts are for people. Otherwise they are only there for other rules to count, and a sink should drop them.
    pub publish: bool,
    /// The least time between a key's alerts.
    pub cooldown: Micros,
    /// What it watches for.
    pub kind: RuleKind,
}

impl Rule {
    /// Whether its globs admit a key.
    pub fn watches(&self, program: &Program<'_>, key: &str) -> bool {
        let globs = self.keys.of(program.names);
        globs.is_empty() || globs.iter().any(|&pattern| glob::matches(program.str(pattern), key))
    }
}

/// What a rule watches for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum RuleKind {
    /// A condition that holds.
    When(When),
    /// A sensor that says nothing.
    Silence(Silence),
    /// A sequence of readings.
    Pattern(Pattern),
}

/// A length of time in a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    /// The same for every key.
    Fixed(Micros),
    /// The seconds in one of the key's settings. Without that it is 0.
    Setting(FieldRef),
}

impl Wait {
    /// No time at all.
    pub const NONE: Wait = Wait::Fixed(0);
}

/// An alarm that is raised while a condition holds. A duration of 0 is not set.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct When {
    /// What raises it.
    pub condition: ExprId,
    /// On how many readings in a row the condition must hold.
    pub count: u32,
    /// For how long the condition must hold.
    pub lasting: Wait,
    /// What ends it, if not the condition being false.
    pub clear: Option<ExprId>,
    /// For how long that must hold.
    pub clear_lasting: Wait,
    /// The interval between reminders.
    pub repeat: Micros,
}

/// An alarm that is raised while a sensor says nothing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Silence {
    /// How long is too long. A key for which that is 0 is never silent.
    pub after: Wait,
    /// The interval between reminders, or 0.
    pub repeat: Micros,
}

/// A column as one rule uses it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RuleField {
    /// Where its latest value is.
    pub column: ColumnId,
    /// A new value has the rule judged. Otherwise the rule only looks it up, or shows it.
    pub triggers: bool,
    /// It is a setting, and a key that lacks it is reported.
    pub is_needed: bool,
}

/// The latest value of one field, with its time. All rules that mean the same by the field read the same column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// A hash of what its values mean, which matches it to them in a snapshot.
    pub fingerprint: u64,
    /// The field.
    pub field: FieldId,
    /// Where its values come from.
    pub origin: Origin,
    /// The stage whose rules read it.
    pub stage: StageId,
    /// It takes text too. Otherwise text is no value.
    pub holds_text: bool,
    /// It also keeps the value before the latest.
    pub keeps_previous: bool,
    /// What it makes of the field's values.
    pub filter: Filter,
}

/// What a column makes of its field's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Filter {
    /// It takes them as they are.
    None,
    /// It takes only numbers, and holds text for the sake of their digits.
    Numbers,
    /// It keeps whether they fit this glob, which so sees the whole of a long text.
    Like(Span),
}

impl Filter {
    /// What goes into the column for a value of its field. Text that it will not have is [`Value::Unset`].
    #[inline]
    pub fn apply<'a>(self, program: &Program<'_>, value: Value<'a>) -> Value<'a> {
        match self {
            Filter::Like(pattern) => Value::Bool(value.is_like(program.str(pattern))),
            Filter::Numbers if value.number().is_none() => Value::Unset,
            _ => value,
        }
    }
}

/// Where a column's values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// Each sensor's own readings, through this set of inputs.
    Readings(u64),
    /// The readings of the sensor with this key.
    Sensor(Span),
    /// [`Program::settings`].
    Setting(SettingTable),
    /// The [`Counter`]s that name it, with one count for the site.
    SiteCount,
    /// The same, with a count for each key.
    KeyCount,
    /// Whether the time is within these hours.
    Calendar(Calendar),
}

impl Origin {
    /// Whether there is one value for the whole site, rather than one for each key.
    pub fn is_site_wide(&self) -> bool {
        !matches!(self, Origin::Readings(_) | Origin::KeyCount | Origin::Setting(SettingTable { of: None, .. }))
    }
}
