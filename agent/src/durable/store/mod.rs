//! What the agent keeps on disk: a journal, a checkpoint and an outbox.
//!
//! The agent's own thread only writes. Whatever has to wait for the card is handed out as a [`SyncJob`].

mod checkpoint;
mod disk;
mod frame;
mod journal;
mod outbox;
mod session;
mod spool;

use std::io;
use std::sync::Arc;

use edgecep_core::{Micros, SECOND};

pub use self::checkpoint::{Checkpoint, Draft, write as write_checkpoint};
pub use self::disk::{Directory, Disk, DiskFile, Handle};
pub use self::frame::OpenError;
pub use self::journal::{Journal, Replayed};
pub use self::outbox::Outbox;
pub use self::session::{RECEIVE_MAXIMUM, Session, delivery};
pub use self::spool::{DiskSpool, SPOOL_MEMORY_BYTES};
use super::format::OutboxEntry;
use crate::units::MILLISECOND;

/// Half of the 100 ms in which an alert is to be synced. The rest is for the card.
const ALERT_SYNC_DELAY: Micros = 50 * MILLISECOND;
/// An acknowledgement that is not stored costs only a repeat, so it can wait for company.
const PROGRESS_DELAY: Micros = 200 * MILLISECOND;
const RETRY_DELAY: Micros = 5 * SECOND;
/// A checkpoint is due when the journal has this size, or a few times that of the last checkpoint.
pub const JOURNAL_BYTES: u64 = 1 << 20;
const REFUSED_FILE: &str = "refused.jsonl";
const REFUSED_BYTES: u64 = 1 << 20;

/// Work that waits for the card, in the order in which it must be done.
pub struct SyncJob {
    disk: Arc<dyn Disk>,
    syncs_names: bool,
    files: Vec<Handle>,
    /// Files of the outbox. A storm may have written more of them than can be open at once.
    names: Vec<String>,
    checkpoint: Option<io::Result<Draft>>,
}

impl SyncJob {
    pub fn run(self) -> io::Result<()> {
        // One file's failure is no reason to leave the others unsynced.
        let named = self.names.iter().map(|name| match self.disk.open(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            file => file?.sync(),
        });
        let synced = self.files.iter().map(|file| file.sync()).chain(named).fold(Ok(()), Result::and);
        if self.syncs_names {
            self.disk.sync_names()?;
        }
        synced?;
        self.checkpoint.map_or(Ok(()), |draft| draft?.put_in_place(&*self.disk))
    }
}

pub struct Store {
    pub disk: Arc<dyn Disk>,
    pub journal: Journal,
    pub outbox: Outbox,
    pub sync_interval: Micros,
    least_journal_bytes: u64,
    checkpoint_bytes: u64,
    /// A durable checkpoint covers the frames before this number.
    covered: u64,
    sync_due: Option<Micros>,
    progress_due: Option<Micros>,
    wants_checkpoint: bool,
    /// After a failure, the disk is left alone until then.
    retry_at: Micros,
    /// A sync job is out, and this is what its checkpoint will cover.
    running: Option<Option<u64>>,
    /// What is wrong with the disk. It stands until a checkpoint has made up for all that was not written.
    pub fault: Option<String>,
}

impl Store {
    pub fn new(disk: Arc<dyn Disk>, journal: Journal, outbox: Outbox, covered: u64, least_journal_bytes: u64) -> Store {
        Store {
            disk,
            journal,
            outbox,
            sync_interval: 0,
            least_journal_bytes,
            checkpoint_bytes: 0,
            covered,
            sync_due: None,
            progress_due: None,
            wants_checkpoint: true,
            retry_at: 0,
            running: None,
            fault: None,
        }
    }

    fn journal_bytes(&self) -> u64 {
        self.least_journal_bytes.max(4 * self.checkpoint_bytes)
    }

    fn fail(&mut self, now: Micros, error: &io::Error) {
        if self.fault.is_none() || self.retry_at <= now {
            self.retry_at = now + RETRY_DELAY;
        }
        (self.fault, self.wants_checkpoint) = (Some(error.to_string()), true);
    }

    fn sync_by(&mut self, due: Micros) {
        self.sync_due = Some(self.sync_due.map_or(due, |earlier| earlier.min(due)));
    }

    /// Writes the journal's frame, then the alerts that came of it. Only then may the source be
    /// acknowledged and the alerts be sent.
    pub fn commit(&mut self, now: Micros) {
        if self.journal.pending_bytes() > 0 {
            match self.journal.commit(self.journal_bytes()) {
                Ok(()) => self.sync_by(now + self.sync_interval - self.sync_interval / 50),
                Err(error) => self.fail(now, &error),
            }
        }
        let has_alerts = self.outbox.has_unwritten();
        if has_alerts || self.progress_due.is_some_and(|due| due <= now) {
            self.progress_due = None;
            match self.outbox.commit() {
                Ok(()) if has_alerts => self.sync_by(now + ALERT_SYNC_DELAY),
                Ok(()) => {}
                Err(error) => self.fail(now, &error),
            }
        }
        if self.outbox.has_unwritten_progress() {
            self.progress_due.get_or_insert(now + if self.fault.is_some() { RETRY_DELAY } else { PROGRESS_DELAY });
        }
    }

    /// Has the next commit and job leave nothing for a later start to replay or repeat.
    pub fn wind_up(&mut self) {
        (self.progress_due, self.wants_checkpoint, self.retry_at) = (Some(0), true, 0);
    }

    /// When [`Store::commit`] or [`Store::sync_job`] next has something to do.
    pub fn next_due(&self) -> Option<Micros> {
        let checkpoint =
            (self.wants_checkpoint || self.journal.size() >= self.journal_bytes()).then_some(self.retry_at);
        let job = [self.sync_due, checkpoint].into_iter().flatten().filter(|_| self.running.is_none());
        job.chain(self.progress_due).min()
    }

    /// The work that is due, if no other is out. Call it only just after a commit, so that `snapshot`
    /// gives the state before the journal frame whose number it is passed.
    pub fn sync_job(
        &mut self,
        now: Micros,
        snapshot: impl FnOnce(&dyn Disk, u64) -> io::Result<Draft>,
    ) -> Option<SyncJob> {
        let is_full = self.journal.size() >= self.journal_bytes();
        let takes_checkpoint = (self.wants_checkpoint || is_full) && self.retry_at <= now;
        if self.running.is_some() || !(takes_checkpoint || self.sync_due.is_some_and(|due| due <= now)) {
            return None;
        }
        // The journal goes first: an alert must not outlast the knowledge that it was raised.
        let mut job = SyncJob {
            disk: self.disk.clone(),
            syncs_names: std::mem::take(&mut self.outbox.has_new_names),
            files: self.journal.take_unsynced(),
            names: self.outbox.take_unsynced(),
            checkpoint: None,
        };
        (self.sync_due, self.running) = (None, Some(None));
        // A checkpoint must not cover alerts that only a replay could bring back.
        if takes_checkpoint && self.outbox.has_unwritten() {
            self.retry_at = now + RETRY_DELAY;
        } else if takes_checkpoint {
            // If this fails, so does the checkpoint, which reports it.
            let _ = self.journal.create_files();
            if let Ok(draft) = job.checkpoint.insert(snapshot(&*self.disk, self.journal.next_number)) {
                self.checkpoint_bytes = draft.bytes;
            }
            (self.wants_checkpoint, self.running) = (false, Some(Some(self.journal.next_number)));
            if is_full {
                self.journal.turn_over(self.covered);
            }
        }
        Some(job)
    }

    pub fn sync_done(&mut self, now: Micros, result: io::Result<()>) {
        match (result, self.running.take().flatten()) {
            (Err(error), _) => {
                self.outbox.has_new_names = true;
                self.fail(now, &error);
            }
            (Ok(()), Some(covered)) => {
                self.covered = covered;
                self.fault.take_if(|_| !self.wants_checkpoint);
            }
            (Ok(()), None) => {}
        }
    }

    /// Keeps an alert that upstream will not take where an operator can find it. Returns the file's name.
    pub fn set_aside(&mut self, now: Micros, entry: &OutboxEntry) -> io::Result<&'static str> {
        let mut file = self.disk.create(REFUSED_FILE)?;
        if file.size()? > REFUSED_BYTES {
            self.disk.rename(REFUSED_FILE, &format!("{REFUSED_FILE}.old"))?;
            file = self.disk.create(REFUSED_FILE)?;
        }
        file.write(format!("{}\n", entry.payload).as_bytes(), file.size()?)?;
        self.outbox.sync_with(REFUSED_FILE);
        self.sync_by(now);
        Ok(REFUSED_FILE)
    }
}
