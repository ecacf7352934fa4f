//! Hands a reading's fields to the rules that name them, and to no others.

use bytemuck::{Pod, Zeroable};

use crate::program::{Program, Role, RuleField};
use crate::row::{self, Misfit, Row};
use crate::storage::{Arena, RuleStore};
use crate::{FieldId, InputId, LossKind, Values, visit};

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
pub(crate) struct Origin<'a> {
    /// The inputs that they count as coming through, as a set.
    pub inputs: u64,
    /// The name under which they may replace shared values. Stale ones have none.
    pub name: Option<&'a [u8]>,
}

pub(crate) struct Dispatch<'m> {
    /// For each field, one more than the index of its first use.
    first_use: &'m mut [u32],
    uses: &'m mut [Use],
    pub marks: &'m mut [Marks],
}

impl Marks {
    /// Returns the rules that the staged reading concerns, and those of them that see it.
    #[inline]
    pub fn take(&mut self) -> (u64, u64) {
        (core::mem::take(&mut self.given) | self.sees_all, core::mem::take(&mut self.triggered) | self.sees_all)
    }
}

impl<'m> Dispatch<'m> {
    pub fn carve(program: &Program<'_>, arena: &mut Arena<'m>) -> Self {
        Dispatch {
            first_use: arena.take(program.fields.len() as u64),
            uses: arena.take(program.rule_fields.len() as u64),
            marks: arena.take(program.rules.len().div_ceil(64) as u64),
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
    fn uses_of<'a>(
        first_use: &[u32],
        uses: &'a [Use],
        field: FieldId,
    ) -> impl Iterator<Item = (usize, usize)> + Clone + use<'a> {
        let mut link = first_use.get(usize::from(field)).copied().unwrap_or(0);
        core::iter::from_fn(move || {
            let index = (link as usize).checked_sub(1)?;
            link = uses[index].next;
            Some((uses[index].rule as usize, index))
        })
    }

    /// Whether any rule has a use for this reading, which makes its key worth tracking.
    pub fn wants<'a>(&self, program: &Program<'_>, input: InputId, key: &str, values: impl Values<'a>) -> bool {
        let naming = values.flat_map(|(field, _)| Self::uses_of(self.first_use, self.uses, field));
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
            .flat_map(|(word, marks)| crate::pattern::bits(marks.sees_all).map(move |bit| word * 64 + bit));
        let mut rules = naming.chain(seeing_all).map(|rule| &program.rules[rule]);
        rules.any(|rule| rule.inputs >> input & 1 == 1 && visit::watches(program, rule, key))
    }

    /// Writes a reading's values into the at-hand row of each rule that names them, and marks those rules.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn stage<'a>(
        &mut self,
        program: &Program<'_>,
        store: &mut RuleStore<'_>,
        origin: Origin<'_>,
        values: impl Values<'a>,
        mut report: impl FnMut(LossKind),
    ) {
        for (id, value) in values {
            let mut misfit = None;
            for (rule, index) in Self::uses_of(self.first_use, self.uses, id) {
                let field = &program.rule_fields[index];
                let accepted = match field.role {
                    Role::Shared(name) => origin.name == Some(name.of(program.text.as_bytes())),
                    Role::Trigger | Role::Kept => program.rules[rule].inputs & origin.inputs != 0,
                };
                if !accepted {
                    continue;
                }
                let row = &mut store.words[store.rooms[rule].at_hand()..];
                let (marks, bit) = (&mut self.marks[rule / 64], rule % 64);
                match row::store(row, field.cell, value, program.limits.text_bytes.into()) {
                    Ok(()) if matches!(field.role, Role::Shared(_)) => {
                        marks.shared |= u64::from(share(store, rule, field)) << bit
                    }
                    Ok(()) => {
                        marks.given |= 1 << bit;
                        marks.triggered |= u64::from(field.role == Role::Trigger) << bit;
                    }
                    Err(Misfit::TextTooLong) => misfit = Some(LossKind::TextTooLong(id)),
                    Err(Misfit::NotANumber) => misfit = Some(LossKind::NotANumber(id)),
                }
            }
            if let Some(loss) = misfit {
                report(loss);
            }
        }
    }
}

/// Moves a value from a rule's at-hand row to its shared one. Returns whether that changed it.
fn share(store: &mut RuleStore<'_>, rule: usize, field: &RuleField) -> bool {
    let (at_hand, shared) = (store.rooms[rule].at_hand(), store.rooms[rule].shared());
    let changed = !Row(&store.words[at_hand..]).same(Row(&store.words[shared..]), field.cell);
    row::copy_cell(store.words, field.cell, at_hand, shared);
    row::clear(&mut store.words[at_hand..], field.cell);
    changed
}
