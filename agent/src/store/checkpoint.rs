//! All state at one point of the journal. It replaces the one before by a rename, so there is always a whole one.

use std::borrow::Cow;
use std::io;

use serde::{Deserialize, Serialize};

use super::{Disk, Session, frame};
use crate::config::Sources;
use crate::decode::Birth;
use crate::pipeline::{Memory, Pipeline};

const FILE: &str = "checkpoint";
const DRAFT: &str = "checkpoint.new";

/// Each is a frame of its own, behind the number of the first journal frame that is not covered.
/// Their order and fields are a stored format.
#[derive(Serialize, Deserialize)]
enum Piece<'a> {
    Rules(Cow<'a, Sources>),
    Session(Cow<'a, Session>),
    Memory(Cow<'a, Memory>),
    Birth(Cow<'a, Birth>),
    Engine(#[serde(with = "bytes")] &'a [u8]),
    End,
}

/// Serde would otherwise write a slice one byte at a time.
mod bytes {
    pub fn serialize<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytes)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<&'de [u8], D::Error> {
        serde::Deserialize::deserialize(deserializer)
    }
}

pub fn encode<'a>(
    next_frame: u64,
    pipeline: &Pipeline,
    session: &Session,
    births: impl Iterator<Item = &'a Birth>,
) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut add = |piece: Piece<'_>| frame::append(&mut bytes, &(next_frame, piece));
    add(Piece::Rules(Cow::Borrowed(&pipeline.book().config.sources)));
    add(Piece::Session(Cow::Borrowed(session)));
    add(Piece::Memory(Cow::Borrowed(pipeline.memory())));
    births.for_each(|birth| add(Piece::Birth(Cow::Borrowed(birth))));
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
    pub engine: Vec<Vec<u8>>,
    pub is_damaged: bool,
}

impl Checkpoint {
    pub fn read(disk: &dyn Disk) -> Checkpoint {
        let mut checkpoint = Checkpoint::default();
        let Ok(file) = disk.open(FILE) else { return checkpoint };
        let (mut reader, mut has_end) = (frame::Reader::new(file), false);
        while let Some(body) = reader.next_body() {
            let Ok((next_frame, piece)) = postcard::from_bytes::<(u64, Piece<'_>)>(body) else {
                checkpoint.is_damaged = true;
                continue;
            };
            checkpoint.next_frame = Some(next_frame);
            match piece {
                Piece::Rules(sources) => checkpoint.sources = Some(sources.into_owned()),
                Piece::Session(session) => checkpoint.session = session.into_owned(),
                Piece::Memory(memory) => checkpoint.memory = memory.into_owned(),
                Piece::Birth(birth) => checkpoint.births.push(birth.into_owned()),
                Piece::Engine(piece) => checkpoint.engine.push(piece.to_vec()),
                Piece::End => has_end = true,
            }
        }
        checkpoint.is_damaged |= !has_end || reader.met_damage();
        checkpoint
    }
}
