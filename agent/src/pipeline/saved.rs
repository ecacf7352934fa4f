//! An engine's state as pieces of bytes. A restart and a reload both go through them.

use edgecep_core::FieldId;
use edgecep_core::snapshot::{Record, Restoring};

use super::{Memory, Output, Pipeline};

/// A key's state that is longer than this goes on in another piece.
const PIECE_BYTES: usize = 32 << 10;

/// Is given the pieces of an engine's state in order, and nothing where some are lost.
pub type TakePiece<'a> = &'a mut dyn FnMut(Option<&[u8]>);

/// Each key begins a new piece, so that damage costs few.
pub(super) fn in_pieces(records: impl FnOnce(&mut dyn FnMut(Record<'_>)), mut write: impl FnMut(&[u8])) {
    let mut piece = Vec::new();
    records(&mut |record| {
        if record.begins_key() || piece.len() >= PIECE_BYTES {
            write(&piece);
            piece.clear();
        }
        // Appending to a vector cannot fail.
        let _ = postcard::to_io(&record, &mut piece);
    });
    write(&piece);
}

impl Pipeline {
    pub fn memory(&self) -> &Memory {
        &self.state.memory
    }

    pub fn save_engine(&self, write: impl FnMut(&[u8])) {
        in_pieces(|write| self.engine().snapshot(write), write);
    }

    /// Takes up saved state, in a pipeline that is new. Returns whether all could be read.
    pub fn restore(&mut self, memory: Memory, pieces: impl FnOnce(TakePiece<'_>), output: &mut dyn Output) -> bool {
        self.state.memory = memory;
        self.restore_engine(pieces, output)
    }

    pub(super) fn restore_engine(&mut self, pieces: impl FnOnce(TakePiece<'_>), output: &mut dyn Output) -> bool {
        let (mut fields, mut is_whole) = (vec![None; FieldId::MAX.into()], true);
        self.with_engine(output, |engine, sink| {
            let mut at = Restoring::new(&mut fields);
            pieces(&mut |piece| {
                let mut rest = piece.unwrap_or_default();
                let records = std::iter::from_fn(|| {
                    let (record, after) = postcard::take_from_bytes::<Record<'_>>(rest).ok()?;
                    rest = after;
                    Some(record)
                });
                engine.restore(&mut at, records, sink);
                if piece.is_none() || !rest.is_empty() {
                    engine.restore_gap(&mut at, sink);
                    is_whole = false;
                }
            });
            engine.end_restore(at, sink);
        });
        is_whole
    }
}
