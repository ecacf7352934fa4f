//! Where an engine's state waits during a reload: a little in memory, and more in a file with no name.

use std::io;
use std::sync::Arc;

use super::{Disk, Handle, frame};
use crate::durable::format::Piece;
use crate::pipeline::{Spool, TakePiece};

const FILE: &str = "reload";
pub const SPOOL_MEMORY_BYTES: usize = 512 << 10;

pub struct DiskSpool {
    disk: Arc<dyn Disk>,
    file: Option<(Handle, frame::Writer)>,
    written: u64,
    /// The pieces that are not in the file. If the disk fails, all the rest stay here.
    newest: Vec<Vec<u8>>,
    newest_bytes: usize,
    has_failed: bool,
}

impl DiskSpool {
    pub fn new(disk: Arc<dyn Disk>) -> DiskSpool {
        DiskSpool { disk, file: None, written: 0, newest: Vec::new(), newest_bytes: 0, has_failed: false }
    }

    fn write_newest(&mut self) -> io::Result<()> {
        let (_, writer) = match &mut self.file {
            Some(open) => open,
            None => {
                let file = self.disk.create(FILE)?;
                self.disk.remove(FILE)?;
                self.file.insert((file.clone(), frame::Writer::new(file)))
            }
        };
        self.newest.iter().try_for_each(|piece| writer.append(&Piece::Engine(piece)))?;
        writer.flush()?;
        (self.written, self.newest_bytes) = (writer.written, 0);
        self.newest.clear();
        Ok(())
    }
}

impl Spool for DiskSpool {
    fn push(&mut self, piece: &[u8]) {
        self.newest.push(piece.to_vec());
        self.newest_bytes += piece.len();
        if self.newest_bytes > SPOOL_MEMORY_BYTES && !self.has_failed {
            self.has_failed = self.write_newest().is_err();
        }
    }

    fn drain(&mut self, take: TakePiece<'_>) {
        if let Some((file, _)) = self.file.take() {
            frame::Reader::new(file).read_up_to(self.written, |frame| match frame.map(postcard::from_bytes) {
                Some(Ok(Piece::Engine(piece))) => take(Some(piece)),
                _ => take(None),
            });
        }
        Spool::drain(&mut self.newest, take);
    }
}
