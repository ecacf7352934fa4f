//! Each sensor's latest values, with their times, and those of the reading being matched.
//!
//! They are kept by column, so a field that few sensors have touches few pages. An entry is a [`Stamp`], a
//! cell, and if the column keeps the previous value, that one's calendar time and cell.

use bytemuck::{Pod, Zeroable};

use super::{Arena, Cell, Flag, NotANumber};
use crate::program::{ColumnId, Origin, Program, Rule};
use crate::{FieldId, Micros, Value};

const STAMP_WORDS: usize = size_of::<Stamp>() / 8;

/// When a latest value was taken.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Stamp {
    /// On the sensor's timeline.
    pub time: Micros,
    pub wall: Micros,
    /// The digest of the last retained message that had the field.
    pub retained: u64,
}

/// Lists are linked by one more than an index, so that 0 ends them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ColumnLayout {
    first_entry: u32,
    /// From one key's entry to the next. 0 if they all share one.
    stride: u32,
    current: u32,
    cell_words: u32,
    next_of_field: u32,
    first_binding: u32,
    next_given: u32,
    /// The reading being matched has a value for it.
    pub is_given: Flag,
    /// That value has become the latest.
    pub is_fresh: Flag,
    /// It is not the same as the latest before it. This is known only for a retained reading.
    pub differs: Flag,
    keeps_previous: Flag,
    /// Timers wait for its next value, after an outage.
    pub is_awaited: Flag,
    _padding: [u8; 7],
}

/// Where one of the program's `rule_fields` is found.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Binding {
    latest: u32,
    stride: u32,
    current: u32,
    cell_words: u32,
    /// Where it is in the rule's own copies of a reading.
    pub in_row: u32,
    pub column: ColumnId,
    next: u32,
    pub rule: u16,
    pub triggers: Flag,
    /// Its values come from the key's own readings.
    pub is_read: Flag,
}

impl Binding {
    pub fn is_site_wide(&self) -> bool {
        self.stride == 0
    }

    #[inline]
    pub fn row_range(&self, row: usize) -> core::ops::Range<usize> {
        row + self.in_row as usize..row + (self.in_row + self.cell_words) as usize
    }
}

pub(crate) struct LatestValues<'m> {
    pub columns: &'m mut [ColumnLayout],
    pub bindings: &'m mut [Binding],
    first_of_field: &'m mut [u32],
    first_given: u32,
    words: &'m mut [u64],
    text_bytes: u16,
}

impl<'m> LatestValues<'m> {
    pub fn allocate(program: &Program<'_>, arena: &mut Arena<'m>) -> Self {
        let columns: &mut [ColumnLayout] = arena.take(program.columns.len() as u64);
        let cell_words = program.columns.iter().map(|column| Cell::words(column.holds_text, program.limits.text_bytes));
        let (mut current, mut words) = (0, cell_words.clone().map(u64::from).sum::<u64>());
        for (index, (column, cell_words)) in program.columns.iter().zip(cell_words).enumerate() {
            let entry_words = STAMP_WORDS as u32 + cell_words + u32::from(column.keeps_previous) * (1 + cell_words);
            let stride = if column.origin.is_site_wide() { 0 } else { entry_words };
            if let Some(layout) = columns.get_mut(index) {
                // An engine too large for `u32` offsets is never built.
                (layout.first_entry, layout.stride, layout.current) = (words as u32, stride, current);
                (layout.cell_words, layout.keeps_previous) = (cell_words, column.keeps_previous.into());
            }
            current = current.wrapping_add(cell_words);
            words += u64::from(entry_words) + u64::from(stride) * u64::from(program.limits.keys - 1);
        }
        LatestValues {
            columns,
            bindings: arena.take(program.rule_fields.len() as u64),
            first_of_field: arena.take(program.fields.len() as u64),
            first_given: 0,
            words: arena.take(words),
            text_bytes: program.limits.text_bytes,
        }
    }

    /// Links each field to the columns that readings fill, and each column to the rules that name it.
    pub fn link(&mut self, program: &Program<'_>) {
        for ((link, column), layout) in (1..).zip(program.columns).zip(&mut *self.columns) {
            if let Origin::Readings(_) | Origin::Sensor(_) = column.origin {
                layout.next_of_field = core::mem::replace(&mut self.first_of_field[usize::from(column.field)], link);
            }
        }
        for (id, rule) in (0..).zip(program.rules) {
            let mut in_row = 1;
            for (index, field) in rule.fields.range().zip(rule.fields.of(program.rule_fields)) {
                let column = &mut self.columns[field.column as usize];
                self.bindings[index] = Binding {
                    latest: column.first_entry + STAMP_WORDS as u32,
                    stride: column.stride,
                    current: column.current,
                    cell_words: column.cell_words,
                    in_row,
                    column: field.column,
                    next: core::mem::replace(&mut column.first_binding, index as u32 + 1),
                    rule: id,
                    triggers: field.triggers.into(),
                    is_read: matches!(program.columns[field.column as usize].origin, Origin::Readings(_)).into(),
                };
                in_row += if column.stride == 0 { 0 } else { column.cell_words };
            }
        }
    }

    /// The length of a rule's copy of a reading: its calendar time, and a cell for each field of the key's own.
    pub fn row_words(program: &Program<'_>, rule: &Rule) -> u32 {
        let columns = rule.fields.of(program.rule_fields).iter().map(|field| &program.columns[field.column as usize]);
        let own = columns.filter(|column| !column.origin.is_site_wide());
        1 + own.map(|column| Cell::words(column.holds_text, program.limits.text_bytes)).sum::<u32>()
    }

    #[inline]
    pub fn first_column_of(&self, field: FieldId) -> Option<usize> {
        (*self.first_of_field.get(usize::from(field))? as usize).checked_sub(1)
    }

    #[inline]
    pub fn next_column_of_field(&self, column: usize) -> Option<usize> {
        (self.columns[column].next_of_field as usize).checked_sub(1)
    }

    #[inline]
    pub fn bindings_of(&self, column: usize) -> impl Iterator<Item = &Binding> {
        let follow = |link: u32| self.bindings.get((link as usize).wrapping_sub(1));
        core::iter::successors(follow(self.columns[column].first_binding), move |binding| follow(binding.next))
    }

    /// The same list, for a walk that changes things on its way.
    pub fn first_binding_of(&self, column: usize) -> Option<Binding> {
        self.bindings_of(column).next().copied()
    }

    pub fn next_binding(&self, binding: &Binding) -> Option<Binding> {
        self.bindings.get((binding.next as usize).wrapping_sub(1)).copied()
    }

    #[inline]
    fn cell(&self, start: usize, words: u32) -> Cell<'_> {
        Cell(&self.words[start..start + words as usize])
    }

    #[inline]
    pub fn current(&self, binding: &Binding) -> Cell<'_> {
        self.cell(binding.current as usize, binding.cell_words)
    }

    #[inline]
    pub fn current_number(&self, binding: &Binding) -> f64 {
        Cell::number_in(self.words[binding.current as usize])
    }

    #[inline]
    pub fn latest(&self, binding: &Binding, key: usize) -> Cell<'_> {
        self.cell(binding.latest as usize + key * binding.stride as usize, binding.cell_words)
    }

    #[inline]
    fn entry(&self, column: usize, key: usize) -> usize {
        self.columns[column].first_entry as usize + key * self.columns[column].stride as usize
    }

    #[inline]
    pub fn latest_in(&self, column: usize, key: usize) -> Cell<'_> {
        self.cell(self.entry(column, key) + STAMP_WORDS, self.columns[column].cell_words)
    }

    /// The value before the latest, and its calendar time.
    pub fn previous_in(&self, column: usize, key: usize) -> (Micros, Cell<'_>) {
        let layout = &self.columns[column];
        let start = self.entry(column, key) + STAMP_WORDS + layout.cell_words as usize;
        match layout.keeps_previous.is_on() {
            true => (self.words[start] as Micros, self.cell(start + 1, layout.cell_words)),
            false => (0, Cell::MISSING),
        }
    }

    #[inline]
    pub fn stamp(&self, column: usize, key: usize) -> &Stamp {
        &bytemuck::cast_slice(&self.words[self.entry(column, key)..][..STAMP_WORDS])[0]
    }

    #[inline]
    pub fn stamp_mut(&mut self, column: usize, key: usize) -> &mut Stamp {
        let entry = self.entry(column, key);
        &mut bytemuck::cast_slice_mut(&mut self.words[entry..][..STAMP_WORDS])[0]
    }

    /// Sets a latest value that comes from no reading.
    pub fn set(&mut self, column: usize, key: usize, value: Value<'_>) -> Result<(), NotANumber> {
        let start = self.entry(column, key) + STAMP_WORDS;
        Cell::store(&mut self.words[start..][..self.columns[column].cell_words as usize], value, self.text_bytes)
    }

    /// Makes the latest value the previous one, if the column keeps that.
    #[inline]
    pub fn push_down(&mut self, column: usize, key: usize) {
        if self.columns[column].keeps_previous.is_on() {
            let (cell, words) = (self.entry(column, key) + STAMP_WORDS, self.columns[column].cell_words as usize);
            self.words[cell + words] = self.stamp(column, key).wall as u64;
            self.words.copy_within(cell..cell + words, cell + words + 1);
        }
    }

    pub fn clear(&mut self, column: usize, key: usize) {
        let entry = self.entry(column, key);
        let words = &mut self.words[entry..][..self.columns[column].stride as usize];
        // A page that was never written is to stay so.
        if words.iter().any(|&word| word != 0) {
            words.fill(0);
        }
    }

    /// Adds a value to the reading being matched.
    #[inline(always)]
    pub fn give(&mut self, column: usize, value: Value<'_>) -> Result<(), NotANumber> {
        let layout = &mut self.columns[column];
        Cell::store(&mut self.words[layout.current as usize..][..layout.cell_words as usize], value, self.text_bytes)?;
        if !core::mem::replace(&mut layout.is_given, Flag::ON).is_on() {
            layout.next_given = core::mem::replace(&mut self.first_given, column as u32 + 1);
        }
        Ok(())
    }

    /// The first column that the reading being matched has a value for, or the one after `column`.
    #[inline]
    pub fn next_given(&self, column: Option<usize>) -> Option<usize> {
        (column.map_or(self.first_given, |column| self.columns[column].next_given) as usize).checked_sub(1)
    }

    pub fn current_differs(&self, column: usize, key: usize) -> bool {
        let (layout, latest) = (&self.columns[column], self.latest_in(column, key));
        !latest.has_value() || !latest.is_same(self.cell(layout.current as usize, layout.cell_words))
    }

    /// Makes the value of the reading being matched the latest.
    #[inline]
    pub fn commit(&mut self, column: usize, key: usize, time: Micros, wall: Micros) {
        self.push_down(column, key);
        let (entry, layout) = (self.entry(column, key), &self.columns[column]);
        let (current, words) = (layout.current as usize, layout.cell_words as usize);
        let number = self.words[current];
        let head = &mut self.words[entry..][..=STAMP_WORDS];
        (head[0], head[1], head[STAMP_WORDS]) = (time as u64, wall as u64, number);
        if words > 1 {
            self.words.copy_within(current..current + words, entry + STAMP_WORDS);
        }
    }

    /// Between readings there are no current values.
    #[inline]
    pub fn end_reading(&mut self) {
        while let Some(column) = self.next_given(None) {
            let layout = &mut self.columns[column];
            (self.first_given, layout.is_given) = (layout.next_given, Flag::OFF);
            self.words[layout.current as usize] = 0;
        }
    }
}
