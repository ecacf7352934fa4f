//! Hands a reading's fields to the rules that name them, and to no others.

use bytemuck::{Pod, Zeroable};

use crate::pattern::bits;
use crate::program::{Program, Role};
use crate::row::{self, Misfit};
use crate::rules::Rules;
use crate::storage::Arena;
use crate::timeline::{Held, Novelty};
use crate::{FieldId, InputId, Loss, LossKind, Rejudge, Sink, Value, Values};

/// An entry of the program's `rule_fields`, in the list of all that name the same field.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Use {
    rule: u32,
    /// One more than the index of the next.
    next: u32,
}

/// Sets of 64 rules.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Marks {
    /// These name no field, and so see every reading.
    sees_all: u64,
    /// These have a value of the reading in their row.
    given: u64,
    /// These have one that their conditions name.
    triggered: u64,
    /// These have a new value that all keys share.
    pub shared: u64,
}

/// Where values come from.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    /// A key's reading, in its turn.
    Reading(usize, &'a Held),
    /// A late reading or the caller, for a key. They count as coming through this set of inputs.
    Aside(usize, u64),
    /// The caller, for all keys.
    Caller(Rejudge),
}

impl Origin<'_> {
    #[inline]
    fn inputs(&self) -> u64 {
        match *self {
            Origin::Reading(_, reading) => 1 << reading.input,
            Origin::Aside(_, inputs) => inputs,
            Origin::Caller(_) => 0,
        }
    }
}

pub(crate) struct Dispatch<'m> {
    /// For each field, one more than the index of its first use.
    first_use: &'m mut [u32],
    uses: &'m mut [Use],
    pub marks: &'m mut [Marks],
    has_sees_all: bool,
}

impl Marks {
    /// The rules that the staged reading concerns, each with whether it sees it. This set is number `word`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn take(&mut self, word: usize) -> impl Iterator<Item = (usize, bool)> + use<> {
        let seeing = core::mem::take(&mut self.triggered) | self.sees_all;
        bits(core::mem::take(&mut self.given) | self.sees_all).map(move |bit| (word * 64 + bit, seeing >> bit & 1 == 1))
    }
}

impl<'m> Dispatch<'m> {
    pub fn carve(program: &Program<'_>, arena: &mut Arena<'m>) -> Self {
        Dispatch {
            first_use: arena.take(program.fields.len() as u64),
            uses: arena.take(program.rule_fields.len() as u64),
            marks: arena.take(program.rules.len().div_ceil(64) as u64),
            has_sees_all: program.rules.iter().any(|rule| rule.sees_all),
        }
    }

    pub fn index(&mut self, program: &Program<'_>) {
        for (rule_index, rule) in program.rules.iter().enumerate() {
            for index in rule.fields.range() {
                let first = &mut self.first_use[usize::from(program.rule_fields[index].field)];
                self.uses[index] = Use { rule: rule_index as u32, next: core::mem::replace(first, index as u32 + 1) };
            }
            if rule.sees_all {
                self.marks[rule_index / 64].sees_all |= 1 << (rule_index % 64);
            }
        }
    }

    #[inline]
    fn first_link(&self, field: FieldId) -> u32 {
        self.first_use.get(usize::from(field)).copied().unwrap_or(0)
    }

    /// The rule and the index of the use that `link` leads to. Moves `link` on to the next of that field.
    #[inline]
    fn follow(&self, link: &mut u32) -> Option<(usize, usize)> {
        let index = (*link as usize).wrapping_sub(1);
        let Use { rule, next } = *self.uses.get(index)?;
        *link = next;
        Some((rule as usize, index))
    }

    /// Whether any rule has a use for this reading, which makes its key worth tracking.
    pub fn wants<'a>(&self, program: &Program<'_>, input: InputId, key: &str, values: impl Values<'a>) -> bool {
        let naming = values.flat_map(|(field, _)| {
            let mut link = self.first_link(field);
            core::iter::from_fn(move || self.follow(&mut link))
        });
        let is_its_source = |(_, index): (usize, usize)| matches!(program.rule_fields[index].role, Role::Shared(name) if program.str(name) == key);
        if naming.clone().any(is_its_source) {
            return true;
        }
        let naming = naming
            .filter(|&(_, index)| !matches!(program.rule_fields[index].role, Role::Shared(_)))
            .map(|(rule, _)| rule);
        let seeing_all = self
            .marks
            .iter()
            .enumerate()
            .flat_map(|(word, marks)| bits(marks.sees_all).map(move |bit| word * 64 + bit));
        let mut rules = naming.chain(seeing_all).map(|rule| &program.rules[rule]);
        rules.any(|rule| rule.inputs >> input & 1 == 1 && rule.watches(program, key))
    }
}

impl Rules<'_> {
    /// Writes values into the at-hand row of each rule that names them, and marks those rules. Returns
    /// whether any rule is to be visited.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn stage<'a>(&mut self, origin: Origin<'_>, values: impl Values<'a>, sink: &mut dyn Sink) -> bool {
        let mut is_staged = self.dispatch.has_sees_all;
        for (field, value) in values {
            let (mut link, mut loss) = (self.dispatch.first_link(field), None);
            while let Some((rule, index)) = self.dispatch.follow(&mut link) {
                let is_absorbed = match (origin, value) {
                    (Origin::Reading(key, reading), Value::Number(number)) if reading.novelty() == Novelty::Live => {
                        self.program.rules[rule].inputs & origin.inputs() != 0
                            && self.store.absorb(rule, key, number, &reading.moment)
                    }
                    _ => false,
                };
                if !is_absorbed {
                    loss = self.give(&origin, rule, index, &value).err().or(loss);
                    is_staged = true;
                }
            }
            if let Some(misfit) = loss {
                self.report_misfit(&origin, field, misfit, sink);
            }
        }
        is_staged
    }

    /// `index` is that of the rule's field in the program.
    #[inline(never)]
    fn give(&mut self, origin: &Origin<'_>, rule: usize, index: usize, value: &Value<'_>) -> Result<(), Misfit> {
        let (program, field) = (&self.program, &self.program.rule_fields[index]);
        let is_accepted = match (field.role, *origin) {
            (Role::Trigger | Role::Kept, _) => program.rules[rule].inputs & origin.inputs() != 0,
            (Role::Shared(name), Origin::Caller(_)) => name.len == 0,
            (Role::Shared(name), Origin::Reading(key, reading)) if reading.novelty() != Novelty::Outdated => {
                self.keys.name_as_bytes(key) == name.of(program.text.as_bytes())
            }
            // What is stale replaces no shared value.
            (Role::Shared(_), _) => false,
        };
        if is_accepted {
            let at_hand = self.store.rooms[rule].at_hand();
            row::store(&mut self.store.words[at_hand..], field.cell, *value, program.limits.text_bytes.into())?;
            let (marks, bit) = (&mut self.dispatch.marks[rule / 64], rule % 64);
            if let Role::Shared(_) = field.role {
                let rejudge = if let Origin::Caller(rejudge) = *origin { rejudge } else { Rejudge::IfChanged };
                self.replace_shared(rule, field.cell, rejudge);
            } else {
                marks.given |= 1 << bit;
                marks.triggered |= u64::from(field.role == Role::Trigger) << bit;
            }
        }
        Ok(())
    }

    #[cold]
    fn report_misfit(&self, origin: &Origin<'_>, field: FieldId, misfit: Misfit, sink: &mut dyn Sink) {
        let kind = match misfit {
            Misfit::TextTooLong => LossKind::TextTooLong(field),
            Misfit::NotANumber => LossKind::NotANumber(field),
        };
        let key = match *origin {
            Origin::Reading(key, _) | Origin::Aside(key, _) => self.keys.name(key),
            Origin::Caller(_) => "",
        };
        sink.loss(Loss { key, kind });
    }
}
