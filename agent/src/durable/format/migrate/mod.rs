//! From format version 1 to 2.

mod engine;

use edgecep_core::FieldId;
use edgecep_core::snapshot::Bounded;

pub use self::engine::engine_pieces;
use super::{Piece, Reading, Record, Shelf, v1};
use crate::compile::Rulebook;
use crate::decode::pack;

/// Version 1 gave this field to the rules that have a [`site_mark`](crate::compile::RuleInfo::site_mark).
const SITE_MARK: &str = "site()";

/// A piece of a checkpoint, but for the engine's, which needs [`engine_pieces`]. What that wants is put in `memory`.
pub fn pieces<'a>(piece: v1::Piece<'a>, memory: &mut v1::Memory) -> Vec<Piece<'a>> {
    vec![match piece {
        v1::Piece::Rules(sources) => Piece::Rules(sources),
        v1::Piece::Session(session) => Piece::Session(session),
        v1::Piece::Birth(birth) => Piece::Birth(birth),
        v1::Piece::Engine(records) => Piece::Engine(records),
        v1::Piece::End => Piece::End,
        v1::Piece::Memory(stored) => {
            *memory = stored;
            let shelves = std::mem::take(&mut memory.shelves).into_iter();
            let shelves = shelves.map(|v1::Shelf { rule, key, until, reason }| Shelf {
                rule,
                key,
                until,
                reason,
                has_ended: false,
            });
            return vec![Piece::Shelves(shelves.collect()), Piece::Unique(std::mem::take(&mut memory.unique))];
        }
    }]
}

/// The records of a frame of the journal, whose time is `now`. Its readings still have their old [`Numbering`].
pub fn records(mut body: &[u8], now: i64) -> Vec<Record<'_>> {
    let mut records = Vec::new();
    while let Ok((record, rest)) = postcard::take_from_bytes::<v1::Record<'_>>(body) {
        body = rest;
        if let v1::Record::Delivery(_) = record {
            // Only messages that the broker would keep have one.
            for earlier in records.iter_mut().rev() {
                let Record::Reading(reading) = earlier else { break };
                reading.lossy = false;
            }
        }
        records.push(self::record(record, now));
    }
    records
}

fn record(record: v1::Record<'_>, now: i64) -> Record<'_> {
    match record {
        v1::Record::Entry(v1::Entry::Reading { input, key, stamp, retained, unique, values }) => {
            Record::Reading(Reading {
                input,
                key,
                stamp,
                retained,
                lossy: true,
                unique,
                digest: 0,
                is_followed: false,
                values,
            })
        }
        v1::Record::Entry(v1::Entry::Advance | v1::Entry::Begin) => Record::Advance,
        v1::Record::Entry(v1::Entry::WallClock { time, is_set }) => Record::WallClock { time, is_set },
        v1::Record::Entry(v1::Entry::SourceLost { since }) => Record::SourceLost { since },
        v1::Record::Entry(v1::Entry::SourceRestored) => Record::SourceRestored,
        v1::Record::Entry(v1::Entry::Shelve(v1::Shelf { rule, key, until, reason })) => {
            Record::Shelve { rule, key, length: Bounded(until.0 - now.clamp(0, until.0.max(0))), reason }
        }
        v1::Record::Delivery(delivery) => Record::Delivery(delivery),
        v1::Record::NewSession => Record::NewSession,
        v1::Record::Subscribed(filters) => Record::Subscribed(filters),
        v1::Record::Birth(birth) => Record::Birth(birth),
        v1::Record::Rules(sources) => Record::Rules(sources),
        v1::Record::Boot(boot) => Record::Boot(boot),
    }
}

/// How version 1 numbered a configuration's fields: by their first mention, with the rules in the files' order.
pub struct Numbering {
    /// The present field for each number.
    fields: Vec<Option<FieldId>>,
    /// See [`Header::numbering`](super::Header::numbering).
    pub hash: u16,
}

impl Numbering {
    pub fn of(book: &Rulebook) -> Numbering {
        let program = book.program();
        let mut order: Vec<usize> = (0..program.rules.len()).collect();
        order.sort_by_key(|&rule| (book.config.rules[rule].name.span.file, book.config.rules[rule].name.span.start));
        let (mut fields, mut known) = (Vec::new(), foldhash::HashSet::default());
        for rule in order {
            let mut own: Vec<_> = book.columns_of(&program.rules[rule]).map(|column| Some(column.field)).collect();
            if let Some(place) = book.compiled.rule_infos[rule].site_mark {
                own.insert(place, None);
            }
            fields.extend(own.into_iter().filter(|&field| known.insert(field)));
        }
        let names =
            fields.iter().map(|field| field.map_or(SITE_MARK, |field| program.str(program.fields[usize::from(field)])));
        Numbering { hash: crate::durable::numbering(book, names), fields }
    }

    /// Writes a reading's values with the present numbers.
    pub fn renumber(&self, reading: &Reading<'_>, values: &mut Vec<u8>) {
        values.clear();
        for (old, value) in reading.values {
            if let Some(&Some(field)) = self.fields.get(usize::from(old)) {
                pack(values, field, value);
            }
        }
    }
}
