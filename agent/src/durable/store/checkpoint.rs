//! All state at one point of the journal. It replaces the one before by a rename, so there is always a whole one.

use std::io;

use edgecep_core::SiteTime;
use edgecep_core::snapshot::Bounded;

use super::{Disk, Handle, OpenError, Session, frame};
use crate::compile::Rulebook;
use crate::config::Sources;
use crate::decode::Birth;
use crate::durable::format::{self, Piece, migrate, v1};
use crate::pipeline::{Memory, Pipeline, Shelf, Spool, TakePiece};

const FILE: &str = "checkpoint";
const DRAFT: &str = "checkpoint.new";

/// A checkpoint that has been written, and has yet to be synced and take the place of the last.
pub struct Draft {
    file: Handle,
    pub bytes: u64,
}

/// Writes a checkpoint a piece at a time, so that the state is never in memory twice.
pub fn write<'a>(
    disk: &dyn Disk,
    next_frame: u64,
    pipeline: &Pipeline,
    session: &Session,
    births: impl Iterator<Item = &'a Birth>,
) -> io::Result<Draft> {
    let file = disk.create(DRAFT)?;
    let (mut writer, mut result) = (frame::Writer::new(file.clone()), Ok(()));
    let mut add = |piece: Piece<'_>| {
        if result.is_ok() {
            result = writer.append(&(next_frame, piece));
        }
    };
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
    let written = result.and_then(|()| writer.flush()).and_then(|()| file.truncate(writer.written));
    unless_failed(disk, written).map(|()| Draft { file, bytes: writer.written })
}

/// On a full disk, half a checkpoint would only take room from the outbox.
fn unless_failed(disk: &dyn Disk, result: io::Result<()>) -> io::Result<()> {
    result.inspect_err(|_| _ = disk.remove(DRAFT))
}

impl Draft {
    pub fn put_in_place(self, disk: &dyn Disk) -> io::Result<()> {
        unless_failed(disk, self.file.sync())?;
        disk.rename(DRAFT, FILE)?;
        disk.sync_names()
    }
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
    /// The engine's state is read from here once there is an engine to take it.
    file: Option<(Handle, u64)>,
    /// If it is of format version 1: the pieces of that, and what their migration needs.
    of_version_1: Option<(Vec<Vec<u8>>, v1::Memory)>,
    pub is_damaged: bool,
}

impl Checkpoint {
    pub fn read(disk: &dyn Disk) -> Result<Checkpoint, OpenError> {
        let mut checkpoint = Checkpoint::default();
        let Some(file) = frame::open(disk, FILE)? else { return Ok(checkpoint) };
        let (mut reader, mut has_end) = (frame::Reader::new(file.clone()), false);
        while let Some((version, body)) = reader.next_body() {
            let read = match version {
                1 => postcard::from_bytes(body).map(|(next_frame, piece)| {
                    (next_frame, migrate::pieces(piece, &mut checkpoint.of_version_1.get_or_insert_default().1))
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
        checkpoint.file = Some((file, reader.offset()));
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
            Piece::Engine(piece) => {
                if let Some((pieces, _)) = &mut self.of_version_1 {
                    pieces.push(piece.to_vec());
                }
            }
            Piece::End => {}
        }
    }

    /// Hands over the engine's state, in the present format. `book` is compiled from its `sources`.
    pub fn read_engine(&mut self, book: &Rulebook, take: TakePiece<'_>) {
        if let Some((pieces, memory)) = &mut self.of_version_1 {
            self.is_damaged |= !migrate::engine_pieces(pieces, book, memory, !self.session.has_deliveries());
            Spool::drain(pieces, take);
        } else if let Some((file, end)) = self.file.take() {
            frame::Reader::new(file).read_up_to(end, |frame| {
                match frame.map(postcard::from_bytes::<(u64, Piece<'_>)>) {
                    Some(Ok((_, Piece::Engine(piece)))) => take(Some(piece)),
                    Some(Ok(_)) => {}
                    _ => take(None),
                }
            });
        }
    }
}
