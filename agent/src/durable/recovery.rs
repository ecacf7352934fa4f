//! Starts a pipeline from whatever the disk holds: the checkpoint, then the journal, then the present configuration.

use std::sync::Arc;

use edgecep_core::{Micros, PackedValues, Timestamp};

use super::format::migrate::Numbering;
use super::format::{Boot, Header, Reading, Record};
use super::store::{Checkpoint, Disk, Journal, Outbox, Replayed, Store};
use super::{Clocks, DurablePipeline, Router, State, Traffic};
use crate::alert::Notice;
use crate::clock;
use crate::compile::Rulebook;
use crate::config::Sources;
use crate::decode::Batch;

struct Recovery<'a> {
    book: &'a Arc<Rulebook>,
    disk: Arc<dyn Disk>,
    state: State,
    router: Router,
    outbox: Outbox,
    /// The time of the last thing that the agent is known to have done.
    now: Micros,
    found_state: bool,
    /// Frames have been lost since the last one replayed.
    is_after_gap: bool,
    damaged: Vec<&'static str>,
    /// For frames of format version 1, under the present rules of the replay.
    old_numbering: Option<Numbering>,
}

/// The rules that stored text gives. The present ones stand in if this release cannot compile it.
fn stored_rules(sources: &Sources, present: &Arc<Rulebook>) -> Arc<Rulebook> {
    if *sources == present.config.sources {
        present.clone()
    } else {
        Rulebook::from_sources(sources).unwrap_or_else(|_| present.clone())
    }
}

impl Recovery<'_> {
    fn apply(&mut self, header: Header, record: Record<'_>) {
        let output = &mut self.router.of_replayed_frame(header.number, &mut self.outbox);
        let Record::Rules(sources) = record else { return self.state.apply(header.now, record, output) };
        self.old_numbering = None;
        if self.state.reconfigure(stored_rules(&sources.into(), self.book), self.disk.clone(), output).is_err() {
            self.lose_frames();
        }
    }

    /// A reading's numbers mean something only under the rules that it was decoded by.
    fn apply_reading(&mut self, version: u8, header: Header, reading: Reading<'_>) {
        let (mut renumbered, book) = (Vec::new(), self.state.pipeline.book());
        let (numbering, values) = if version == 1 {
            let old = self.old_numbering.get_or_insert_with(|| Numbering::of(book));
            old.renumber(&reading, &mut renumbered);
            (old.hash, PackedValues(&renumbered))
        } else {
            (self.state.numbering, reading.values)
        };
        if numbering == header.numbering {
            self.apply(header, Record::Reading(Reading { values, ..reading }))
        } else {
            self.lose_frames()
        }
    }

    fn lose_frames(&mut self) {
        self.is_after_gap = true;
        if !self.damaged.contains(&"journal") {
            self.damaged.push("journal");
        }
    }

    fn replay(&mut self, replayed: Replayed<'_>) {
        let Replayed::Frame(version, header, records) = replayed else { return self.lose_frames() };
        // Lost readings are like an outage that left no backlog.
        if std::mem::take(&mut self.is_after_gap) && self.state.pipeline.engine().is_listening() {
            self.apply(header, Record::SourceLost { since: self.now });
            self.state.pipeline.backlog_lost();
            self.apply(header, Record::SourceRestored);
        }
        for record in records {
            match record {
                Record::Reading(reading) => self.apply_reading(version, header, reading),
                other => self.apply(header, other),
            }
        }
        (self.now, self.found_state) = (header.now, true);
    }
}

impl DurablePipeline {
    /// `journal_bytes` is the size at which the journal is due for a checkpoint. It starts cut off from its source.
    pub fn open(
        disk: Arc<dyn Disk>,
        book: Arc<Rulebook>,
        (boot_id, clocks): (&str, Clocks),
        mut router: Router,
        journal_bytes: u64,
    ) -> anyhow::Result<DurablePipeline> {
        let mut outbox = Outbox::recover(disk.clone(), book.config.upstream.outbox_size)?;
        let mut checkpoint = Checkpoint::read(&*disk)?;
        let covered = checkpoint.next_frame.unwrap_or(1);
        router.replaying_past = Some(outbox.position());

        let stored_book =
            checkpoint.sources.as_ref().map_or_else(|| book.clone(), |sources| stored_rules(sources, &book));
        let (mut state, memory) = (State::new(&stored_book)?, std::mem::take(&mut checkpoint.memory));
        let output = &mut router.of_replayed_frame(0, &mut outbox);
        let is_whole = state.pipeline.restore(memory, |take| checkpoint.read_engine(&stored_book, take), output);
        state.session = checkpoint.session;
        checkpoint.births.into_iter().for_each(|birth| state.decoder.formats.births.learn(birth));
        drop(stored_book);

        let (now, found_state) = (state.pipeline.now(), checkpoint.next_frame.is_some());
        let damaged = if checkpoint.is_damaged || !is_whole { vec!["checkpoint"] } else { Vec::new() };
        let mut recovery = Recovery {
            book: &book,
            disk: disk.clone(),
            state,
            router,
            outbox,
            now,
            found_state,
            is_after_gap: false,
            damaged,
            old_numbering: None,
        };
        let mut journal = Journal::recover(disk.clone(), covered, |replayed| recovery.replay(replayed))?;
        if recovery.outbox.position().0 >= journal.next_number {
            journal.next_number = recovery.outbox.position().0 + 1;
            recovery.lose_frames();
        }
        let Recovery { mut state, mut router, outbox, now, found_state, damaged, .. } = recovery;
        router.replaying_past = None;
        state.pipeline.forget_counts();
        state.follow_pipeline();

        let store = Store::new(disk, journal, outbox, covered, journal_bytes);
        let (traffic, batch) = (Traffic::default(), Batch::default());
        let mut durable = DurablePipeline {
            state,
            store,
            router,
            traffic,
            stopped_at: found_state.then_some(now),
            now,
            last_journalled: now,
            alive_interval: super::ALIVE_INTERVALS.1,
            batch,
            disk_fault_is_told: false,
            reported_losses: (0, 0),
        };
        durable.adopt_settings();
        durable.resume(book, boot_id, clocks)?;
        if !damaged.is_empty() {
            let message = format!(
                "part of the stored state is damaged or was not written before a power cut ({}); the rest was taken up",
                damaged.join(", ")
            );
            durable.announce_with_alarms(Notice::new("state-damaged", message));
        }
        durable.commit();
        Ok(durable)
    }

    fn resume(&mut self, book: Arc<Rulebook>, boot_id: &str, clocks: Clocks) -> anyhow::Result<()> {
        let (stopped, known) = (self.now, &self.state.session.boot);
        let mut boot = known.clone();
        if known.id != boot_id || known.id.is_empty() || clocks.uptime + known.offset < stopped {
            // Only the wall clock can say how long the system was off. If it cannot, the uptime is the least.
            let Timestamp(then) = self.wall();
            let is_known =
                clocks.wall_is_set && self.state.pipeline.clock_is_set() && clock::is_plausible(Timestamp(then));
            let least = if known.id.is_empty() { 0 } else { clocks.uptime };
            boot = Boot {
                id: boot_id.into(),
                offset: stopped + if is_known { least.max(clocks.wall.0 - then) } else { least } - clocks.uptime,
            };
        }
        self.now = clocks.uptime + boot.offset;
        self.record(Record::Boot(boot));
        self.source_lost(stopped);
        self.record(Record::WallClock { time: clocks.wall.0, is_set: clocks.wall_is_set });
        if self.stopped_at.is_none() || self.book().config.sources != book.config.sources {
            self.reload(book)?;
        }
        Ok(())
    }
}
