//! All state at one point of the journal. It replaces the one before by a rename, so there is always a whole one.

use std::io;

use edgecep_core::SiteTime;
use edgecep_core::snapshot::Bounded;

use super::{Disk, OpenError, Session, frame};
use crate::compile::Rulebook;
use crate::config::Sources;
use crate::decode::Birth;
use crate::durable::format::{self, Piece, migrate, v1};
use crate::pipeline::{Memory, Pipeline, Shelf};

const FILE: &str = "checkpoint";
const DRAFT: &str = "checkpoint.new";

pub fn encode<'a>(
    next_frame: u64,
    pipeline: &Pipeline,
    session: &Session,
    births: impl Iterator<Item = &'a Birth>,
) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut add = |piece: Piece<'_>| frame::append(&mut bytes, &(next_frame, piece));
    let stored = |Shelf { rule, key, until, reason, has_ended }| format::Shelf {
        rule,
        key,
        until: Bounded(until.0),
        reason,
        has_ended,
    };
    add(Piece::Rules((&pipeline.book().config.sources).into()));
    add(Piece::Session(session.into()));
    add(Piece::Shelves(pipeline.shelves().list.iter().cloned().map(stored).collect()));
    add(Piece::Unique(pipeline.memory().unique.iter().collect()));
    births.for_each(|birth| add(Piece::Birth(birth.clone().into())));
    pipeline.save_engine(|piece| add(Piece::Engine(piece)));
    add(Piece::End);
    bytes
}

pub fn write(disk: &dyn Disk, bytes: &[u8]) -> io::Result<()> {
    let written = disk.create(DRAFT).and_then(|draft| {
        draft.write(bytes, 0)?;
        draft.truncate(bytes.len() as u64)?;
        draft.sync()
    });
    // On a full disk, half a checkpoint would only take room from the outbox.
    written.inspect_err(|_| _ = disk.remove(DRAFT))?;
    disk.rename(DRAFT, FILE)?;
    disk.sync_names()
}

/// As much of a checkpoint as could be read.
#[derive(Default)]
pub struct Checkpoint {
    /// The first journal frame that it does not cover, if there is a checkpoint at all.
    pub next_frame: Option<u64>,
    pub sources: Option<Sources>,
    pub session: Session,
    pub memory: Memory,
    pub births: Vec<Birth>,
    engine: Vec<Vec<u8>>,
    /// If it is of format version 1, what its engine's state needs to be migrated.
    of_version_1: Option<v1::Memory>,
    pub is_damaged: bool,
}

impl Checkpoint {
    pub fn read(disk: &dyn Disk) -> Result<Checkpoint, OpenError> {
        let mut checkpoint = Checkpoint::default();
        let Some(file) = frame::open(disk, FILE)? else { return Ok(checkpoint) };
        let (mut reader, mut has_end) = (frame::Reader::new(file), false);
        while let Some((version, body)) = reader.next_body() {
            let read = match version {
                1 => postcard::from_bytes(body).map(|(next_frame, piece)| {
                    (next_frame, migrate::pieces(piece, checkpoint.of_version_1.get_or_insert_default()))
                }),
                _ => postcard::from_bytes(body).map(|(next_frame, piece)| (next_frame, vec![piece])),
            };
            let Ok((next_frame, pieces)) = read else {
                checkpoint.is_damaged = true;
                continue;
            };
            checkpoint.next_frame = Some(next_frame);
            has_end |= matches!(pieces[..], [Piece::End]);
            pieces.into_iter().for_each(|piece| checkpoint.add(piece));
        }
        reader.check_version(FILE)?;
        checkpoint.is_damaged |= !has_end || reader.met_damage();
        Ok(checkpoint)
    }

    fn add(&mut self, piece: Piece<'_>) {
        match piece {
            Piece::Rules(sources) => self.sources = Some(sources.into()),
            Piece::Session(session) => self.session = session.into(),
            Piece::Shelves(shelves) => {
                for format::Shelf { rule, key, until, reason, has_ended } in shelves {
                    self.memory.shelves.put(Shelf { rule, key, until: SiteTime(until.0), reason, has_ended });
                }
            }
            Piece::Unique(hashes) => hashes.into_iter().for_each(|hash| _ = self.memory.unique.insert(hash)),
            Piece::Birth(birth) => self.births.push(birth.into()),
            Piece::Engine(piece) => self.engine.push(piece.to_vec()),
            Piece::End => {}
        }
    }

    /// The pieces of the engine's state, in the present format. `book` is compiled from its `sources`.
    pub fn take_engine(&mut self, book: &Rulebook) -> Vec<Vec<u8>> {
        if let Some(memory) = &self.of_version_1 {
            self.is_damaged |= !migrate::engine_pieces(&mut self.engine, book, memory, !self.session.has_deliveries());
        }
        std::mem::take(&mut self.engine)
    }
}
