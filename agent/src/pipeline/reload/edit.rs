//! What two configurations have in common: which inputs, rules, fields and windows of the old are which of the new.

use std::collections::BTreeSet;

use edgecep_core::program::{Extent, Filter, Function, Origin, StageId, Tracker};
use edgecep_core::{Micros, Review};
use foldhash::HashMap;

use crate::compile::Rulebook;
use crate::config::input::Input;

pub struct Edit<'a> {
    pub old: &'a Rulebook,
    pub new: &'a Rulebook,
    /// For each old input, the new ones that its sensors may now come through.
    inputs: Vec<Vec<usize>>,
    /// For each old rule, what it becomes.
    pub rules: Vec<Option<Successor>>,
    /// For each new column, the old ones of the same field.
    pub columns: Vec<Vec<usize>>,
    /// For each old field, the set of the core's old inputs on which it is now scaled otherwise.
    pub rescaled: Vec<u64>,
    /// One for each new rule.
    pub reviews: Vec<Review>,
}

pub struct Successor {
    pub rule: usize,
    pub has_same_meaning: bool,
    /// For each of the old rule's fields, its place in the new.
    pub fields: Vec<Option<u16>>,
    /// The same for its trackers, each with whether its length is the same too.
    pub trackers: Vec<Option<(u16, bool)>>,
}

/// Pairs old things with new ones, each at most once: first by one test, then what is left by the next.
fn pair_up<K: std::hash::Hash + Eq>(
    counts: [usize; 2],
    tests: usize,
    key: impl Fn(usize, usize, usize) -> Option<K>,
) -> Vec<Option<usize>> {
    let (mut pairs, mut is_taken) = (vec![None; counts[0]], vec![false; counts[1]]);
    for test in 0..tests {
        let mut free = HashMap::<K, Vec<usize>>::default();
        for new in (0..counts[1]).rev().filter(|&new| !is_taken[new]) {
            if let Some(key) = key(test, 1, new) {
                free.entry(key).or_default().push(new);
            }
        }
        for (old, pair) in pairs.iter_mut().enumerate().filter(|(_, pair)| pair.is_none()) {
            *pair = key(test, 0, old).and_then(|key| free.get_mut(&key)?.pop());
            pair.inspect(|&new| is_taken[new] = true);
        }
    }
    pairs
}

/// An input with no name of its own is named by its place, so its topic says more.
fn pair_inputs(books: [&Rulebook; 2]) -> Vec<Vec<usize>> {
    let pairs = pair_up(books.map(|book| book.config.inputs.len()), 3, |test, side, index| {
        let input = &books[side].config.inputs[index];
        Some((
            (test != 1).then_some(input.name.as_str()),
            (test != 2).then(|| input.topic.as_ref().map(|topic| topic.filter())),
        ))
    });
    let unpaired: Vec<usize> = (0..books[1].config.inputs.len()).filter(|&new| !pairs.contains(&Some(new))).collect();
    pairs.into_iter().map(|pair| pair.map_or_else(|| unpaired.clone(), |new| vec![new])).collect()
}

/// By name and kind. A rule that is gone is also paired with a new one of the same meaning: it was renamed.
fn pair_rules(books: [&Rulebook; 2]) -> Vec<Option<usize>> {
    pair_up(books.map(|book| book.config.rules.len()), 2, |test, side, index| {
        let (book, kind) = (books[side], books[side].program().rules[index].kind);
        match test {
            0 => Some((std::mem::discriminant(&kind), Some(book.config.rules[index].name.as_str()), 0)),
            _ => Some((std::mem::discriminant(&kind), None, book.compiled.rule_infos[index].meaning)),
        }
    })
}

fn scaling(input: &Input, field: &str) -> (f64, f64) {
    let known = input.fields.iter().find(|known| known.name == field);
    known.map_or((1.0, 0.0), |known| (known.cleaning.scale, known.cleaning.offset))
}

fn field_name(book: &Rulebook, column: usize) -> &str {
    &book.compiled.field_infos[usize::from(book.program().columns[column].field)].name
}

pub fn glob_of(book: &Rulebook, column: usize) -> Option<&str> {
    let program = book.program();
    if let Filter::Like(pattern) = program.columns[column].filter { Some(program.str(pattern)) } else { None }
}

fn is_read(origin: Origin) -> bool {
    matches!(origin, Origin::Readings(_) | Origin::Sensor(_))
}

/// For how long a tracker lacks samples, if it is given those of one that was so long.
fn shortfall(tracker: &Tracker, before: Option<Function>) -> Micros {
    match (tracker.function, before) {
        (Function::Window(_, Extent::Time(length)), Some(Function::Window(_, Extent::Time(before)))) => length - before,
        (Function::Window(_, Extent::Time(length)), _) => length,
        _ => 0,
    }
}

impl<'a> Edit<'a> {
    pub fn between(old: &'a Rulebook, new: &'a Rulebook) -> Edit<'a> {
        let (books, programs) = ([old, new], [old.program(), new.program()]);
        let mut of_field = HashMap::<&str, Vec<usize>>::default();
        for (index, _) in programs[0].columns.iter().enumerate().filter(|(_, column)| is_read(column.origin)) {
            of_field.entry(field_name(old, index)).or_default().push(index);
        }
        let columns = programs[1].columns.iter().enumerate().map(|(index, column)| {
            let alike = of_field.get(field_name(new, index)).filter(|_| is_read(column.origin)).into_iter().flatten();
            alike
                .copied()
                .filter(|&before| glob_of(old, before).is_none_or(|glob| Some(glob) == glob_of(new, index)))
                .collect()
        });
        let rules = pair_rules(books).into_iter().enumerate();
        let mut edit = Edit {
            old,
            new,
            inputs: pair_inputs(books),
            rules: rules.map(|(index, pair)| Some(Successor::of(books, [index, pair?]))).collect(),
            columns: columns.collect(),
            rescaled: Vec::new(),
            reviews: Vec::new(),
        };
        edit.rescaled = old.compiled.field_infos.iter().map(|info| edit.rescaled_inputs(&info.name)).collect();
        edit.reviews = edit.review_rules();
        edit
    }

    /// The new inputs that one of the core's old ones may have become.
    pub fn inputs_after(&self, source: usize) -> &[usize] {
        &self.inputs[source % self.inputs.len()]
    }

    /// The same for a set of them.
    pub fn reach(&self, sources: u64) -> u64 {
        let sources = (0..u64::BITS as usize).filter(|source| sources >> source & 1 == 1);
        sources.flat_map(|source| self.inputs_after(source)).fold(0, |set, input| set | 1 << input)
    }

    fn rescaled_inputs(&self, field: &str) -> u64 {
        let differs = |&source: &usize| {
            let before = scaling(self.old.input_of(source as u8), field);
            let after = self.inputs_after(source);
            !after.is_empty() && after.iter().all(|&input| scaling(&self.new.config.inputs[input], field) != before)
        };
        (0..self.old.program().inputs.len()).filter(differs).fold(0, |set, source| set | 1 << source)
    }

    /// The stages that rules have gone from and to.
    pub fn moves(&self) -> BTreeSet<(StageId, StageId)> {
        let (old, new) = (self.old.program(), self.new.program());
        old.rules
            .iter()
            .zip(&self.rules)
            .filter_map(|(rule, after)| Some((rule.stage, new.rules[after.as_ref()?.rule].stage)))
            .collect()
    }

    /// For each new stage, the old one whose timelines and held readings it goes on with.
    pub fn stage_origins(&self) -> Vec<StageId> {
        let (moves, old) = (self.moves(), self.old.program().stages);
        let origin = |(stage, kind): (StageId, _)| {
            let of_its_rules = moves.iter().find(|&&(_, to)| to == stage).map(|&(from, _)| from);
            of_its_rules.or_else(|| Some(old.iter().position(|old| old == kind)? as StageId)).unwrap_or(0)
        };
        (0..).zip(self.new.program().stages).map(origin).collect()
    }

    /// Whether each rule that stays waits for late readings as it did.
    pub fn keeps_waits(&self) -> bool {
        let (origins, old, new) = (self.stage_origins(), self.old.program().stages, self.new.program().stages);
        let is_kept = |(from, to): (StageId, StageId)| {
            origins[usize::from(to)] == from && old[usize::from(from)] == new[usize::from(to)]
        };
        self.moves().into_iter().all(is_kept)
    }

    fn review_rules(&self) -> Vec<Review> {
        let program = self.new.program();
        let has_new_fields = |rule: &edgecep_core::program::Rule| {
            let mut columns = rule.fields.of(program.rule_fields).iter().map(|field| field.column as usize);
            columns.any(|column| is_read(program.columns[column].origin) && !self.keeps_all_of(column))
        };
        let fresh = |rule| Review { is_changed: true, has_new_fields: has_new_fields(rule), ..Review::default() };
        let mut reviews: Vec<_> = program.rules.iter().map(fresh).collect();
        let (before, after) = (&self.old.config.sensors, &self.new.config.sensors);
        let has_new_aliases = after.aliases != before.aliases;
        let edited_settings: BTreeSet<&str> = after
            .names
            .iter()
            .map(String::as_str)
            .filter(|name| before.values_of(name) != after.values_of(name))
            .collect();
        for (index, successor) in
            self.rules.iter().enumerate().filter_map(|(index, rule)| Some((index, rule.as_ref()?)))
        {
            let (old, new) = (&self.old.config.rules[index], &self.new.config.rules[successor.rule]);
            let (was, is) = (&self.old.program().rules[index], &program.rules[successor.rule]);
            let sees_others = (0..self.inputs.len())
                .any(|input| (was.inputs >> input & 1 == 1) != (self.reach(1 << input) & is.inputs != 0));
            let reads_edited = self
                .new
                .columns_of(is)
                .any(|column| edited_settings.contains(program.str(program.fields[usize::from(column.field)])))
                || self.old.columns_of(was).any(|column| self.rescaled[usize::from(column.field)] != 0);
            let review = &mut reviews[successor.rule];
            review.is_changed =
                !successor.has_same_meaning || old.keys != new.keys || sees_others || reads_edited || has_new_aliases;
            review.is_reissued = (old.name.as_str(), old.audience) != (new.name.as_str(), new.audience);
            review.filling =
                successor.filling(was.trackers.of(self.old.program().trackers), is.trackers.of(program.trackers));
        }
        for (counting, counted) in self.new.dependencies() {
            reviews[counting].is_changed |= reviews[counted].is_changed;
        }
        reviews
    }

    /// Whether the old rules kept a new column's field for all whom it is of.
    fn keeps_all_of(&self, column: usize) -> bool {
        let (old, new) = (self.old.program(), self.new.program());
        self.columns[column].iter().any(|&before| match (old.columns[before].origin, new.columns[column].origin) {
            (Origin::Sensor(before), Origin::Sensor(after)) => old.str(before) == new.str(after),
            (before, _) => matches!(before, Origin::Readings(_)),
        })
    }
}

impl Successor {
    fn of(books: [&Rulebook; 2], indexes: [usize; 2]) -> Successor {
        let programs = books.map(Rulebook::program);
        let rules = [0, 1].map(|side| &programs[side].rules[indexes[side]]);
        let fields = pair_up(rules.map(|rule| rule.fields.len as usize), 1, |_, side, place| {
            let field = rules[side].fields.start as usize + place;
            let column = programs[side].rule_fields[field].column as usize;
            let origin = std::mem::discriminant(&programs[side].columns[column].origin);
            Some((&books[side].compiled.field_labels[field], origin, glob_of(books[side], column)))
        });
        let trackers = [0, 1].map(|side| rules[side].trackers.of(programs[side].trackers));
        let pairs = pair_up(trackers.map(<[_]>::len), 2, |test, side, index| {
            Some(signature(
                &books[side].compiled.rule_infos[indexes[side]].trackers[index].spelling,
                trackers[side][index].function,
                test == 0,
            ))
        });
        let has_same_length = |old: usize, new: usize| trackers[0][old].function == trackers[1][new].function;
        Successor {
            rule: indexes[1],
            has_same_meaning: books[0].compiled.rule_infos[indexes[0]].meaning
                == books[1].compiled.rule_infos[indexes[1]].meaning,
            fields: fields.into_iter().map(|place| Some(place? as u16)).collect(),
            trackers: pairs
                .into_iter()
                .enumerate()
                .map(|(old, new)| Some((new? as u16, has_same_length(old, new?))))
                .collect(),
        }
    }

    /// See [`Review::filling`].
    fn filling(&self, old: &[Tracker], new: &[Tracker]) -> Option<Micros> {
        let lacks = (0..).zip(new).filter_map(|(index, tracker)| {
            let before = self.trackers.iter().zip(old).find(|(pair, _)| pair.is_some_and(|(new, _)| new == index));
            let before = before.map(|(_, before)| before.function);
            (before != Some(tracker.function)).then(|| shortfall(tracker, before).max(0))
        });
        lacks.max()
    }
}

/// What a tracker follows, and how. Unless `with_length`, windows that differ only in theirs are alike.
fn signature(subject: &str, function: Function, with_length: bool) -> String {
    match function {
        Function::Window(statistic, extent) if !with_length => {
            format!("{statistic:?} {:?} of {subject}", std::mem::discriminant(&extent))
        }
        _ => format!("{function:?} of {subject}"),
    }
}
