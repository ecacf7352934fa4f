//! Compiled rules, as plain data.
//!
//! A [`Program`] is a set of flat tables that refer to each other by index. `edgecep compile` writes
//! one as an [`Image`]; firmware can also spell one out in constants.

mod expression;
mod image;
mod pattern;
mod verify;

use serde::{Deserialize, Serialize};

pub use self::expression::*;
pub use self::image::{IMAGE_VERSION, Image, ImageError, write_image};
pub use self::pattern::*;
pub use self::verify::Invalid;
use crate::{FieldId, Micros, glob};

/// An index into [`Program::rules`].
pub type RuleId = u16;

/// The most inputs in a program.
pub const MAX_INPUTS: usize = 64;
/// The most rules in a program.
pub const MAX_RULES: usize = 4096;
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
    /// All text, end to end.
    pub text: &'a str,
    /// Where readings come from.
    pub inputs: &'a [Input],
    /// The name of each field that a reading can carry.
    pub fields: &'a [Span],
    /// The rules, in the order in which they see a reading.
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
    pub waits: &'a [Wait],
    /// The guards of every wait.
    pub guards: &'a [Guard],
    /// Key globs and expected keys.
    pub names: &'a [Span],
}

impl<'a> Program<'a> {
    /// No rules, and the default limits.
    pub const EMPTY: Self = Program {
        limits: Limits::DEFAULT,
        text: "",
        inputs: &[],
        fields: &[],
        rules: &[],
        rule_fields: &[],
        exprs: &[],
        trackers: &[],
        steps: &[],
        waits: &[],
        guards: &[],
        names: &[],
    };

    /// The text that a span refers to.
    pub fn str(&self, span: Span) -> &'a str {
        self.text.get(span.range()).unwrap_or_default()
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
    /// Window samples per rule, beyond the two that every window of every key may keep.
    pub points: u32,
    /// Readings waiting out their input's lateness.
    pub held: u32,
    /// The longest key.
    pub key_bytes: u16,
    /// The longest text value.
    pub text_bytes: u16,
}

impl Limits {
    /// Sizes for a gateway.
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
    /// How long the deadlines of its keys wait: the greatest lateness of any input in a pattern with it.
    pub patience: Micros,
    /// How long a sensor may say nothing before it is forgotten, or 0 for ever.
    pub forget_after: Micros,
    /// Its sensors report only changes.
    pub hold: bool,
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
    /// Its part of [`Program::rule_fields`], with their cells end to end from word 1.
    pub fields: Span,
    /// Its part of [`Program::trackers`].
    pub trackers: Span,
    /// It sees every reading, whatever fields that carries.
    pub sees_all: bool,
    /// Its conditions read [`Source::Previous`].
    pub keeps_previous: bool,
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

/// An alarm that is raised while a condition holds. A duration of 0 is not set.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct When {
    /// What raises it.
    pub condition: ExprId,
    /// On how many readings in a row the condition must hold.
    pub count: u32,
    /// For how long the condition must hold.
    pub lasting: Micros,
    /// What ends it, if not the condition being false.
    pub clear: Option<ExprId>,
    /// For how long that must hold.
    pub clear_lasting: Micros,
    /// The interval between reminders.
    pub repeat: Micros,
}

/// An alarm that is raised while a sensor says nothing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Silence {
    /// How long is too long.
    pub after: Micros,
    /// Keys in [`Program::names`] that are watched before they have spoken.
    pub expect: Span,
    /// The interval between reminders, or 0.
    pub repeat: Micros,
}

/// A field as one rule uses it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RuleField {
    /// The field in readings.
    pub field: FieldId,
    /// Where the rule keeps it.
    pub cell: Cell,
    /// What its arrival does.
    pub role: Role,
}

/// What the arrival of a field does to a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// The rule sees the reading.
    Trigger,
    /// The rule only keeps the value.
    Kept,
    /// If it comes from the key named, it becomes the value for all keys, and their conditions are
    /// judged again. With no name, it comes from [`Engine::share`](crate::Engine::share).
    Shared(Span),
}
