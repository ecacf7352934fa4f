//! Starts a station from whatever the disk holds: the checkpoint, then the journal, then the present configuration.

use std::sync::Arc;

use edgecep_core::{Micros, Timestamp};

use super::{Clocks, Post, State, Station, Traffic};
use crate::alert::Notice;
use crate::clock;
use crate::compile::Rulebook;
use crate::config::Sources;
use crate::decode::Batch;
use crate::pipeline::Entry;
use crate::store::{Boot, Checkpoint, Disk, Header, Journal, Outbox, Record, Replayed, Store};
use crate::units::HOUR;

struct Recovery<'a> {
    book: &'a Arc<Rulebook>,
    state: State,
    post: Post,
    outbox: Outbox,
    /// The time of the last thing that the agent is known to have done.
    now: Micros,
    found_state: bool,
    /// Frames have been lost since the last one replayed.
    is_after_gap: bool,
    damaged: Vec<&'static str>,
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
        let output = &mut self.post.of_frame(header.number, &mut self.outbox);
        match record {
            Record::Rules(sources) if self.state.reconfigure(stored_rules(&sources, self.book), output).is_err() => {
                self.lose_frames()
            }
            Record::Entry(Entry::Reading(_)) if header.numbering != self.state.numbering => self.lose_frames(),
            other => self.state.apply(header.now, other, output),
        }
    }

    fn lose_frames(&mut self) {
        self.is_after_gap = true;
        if !self.damaged.contains(&"journal") {
            self.damaged.push("journal");
        }
    }

    fn replay(&mut self, replayed: Replayed<'_>) {
        let Replayed::Frame(header, records) = replayed else { return self.lose_frames() };
        self.bridge_gap(header);
        for record in records {
            if self.shows_gap(header.now, &record) {
                self.lose_frames();
                self.bridge_gap(header);
            }
            self.apply(header, record);
        }
        (self.now, self.found_state) = (header.now, true);
    }

    /// An agent that listens wakes for each deadline, or else notes an outage before it lets time pass.
    fn shows_gap(&self, now: Micros, record: &Record<'_>) -> bool {
        let (engine, long_ago) = (self.state.pipeline.engine(), now - HOUR);
        matches!(record, Record::Entry(entry) if !matches!(entry, Entry::SourceLost { .. } | Entry::WallClock { .. }))
            && self.state.pipeline.now() < long_ago
            && engine.is_listening()
            && engine.next_deadline().is_some_and(|due| (due.as_micros() as Micros) < long_ago)
    }

    /// Lost readings are like an outage: what is decided across them is in doubt.
    fn bridge_gap(&mut self, header: Header) {
        if std::mem::take(&mut self.is_after_gap) && self.state.pipeline.engine().is_listening() {
            self.apply(header, Record::Entry(Entry::SourceLost { since: self.now }));
            self.apply(header, Record::Entry(Entry::SourceRestored));
        }
    }
}

impl Station {
    /// `journal_bytes` is the size at which the journal is due for a checkpoint. The station starts cut off from its source.
    pub fn open(
        disk: Arc<dyn Disk>,
        book: Arc<Rulebook>,
        (boot_id, clocks): (&str, Clocks),
        mut post: Post,
        journal_bytes: u64,
    ) -> anyhow::Result<Station> {
        let mut outbox = Outbox::recover(disk.clone(), book.config.upstream.outbox_size);
        let checkpoint = Checkpoint::read(&*disk);
        let covered = checkpoint.next_frame.unwrap_or(1);
        post.replaying_past = Some(outbox.origin());

        let mut state = State::new(
            &checkpoint.sources.as_ref().map_or_else(|| book.clone(), |sources| stored_rules(sources, &book)),
        )?;
        let pieces: Vec<&[u8]> = checkpoint.engine.iter().map(Vec::as_slice).collect();
        let is_whole = state.pipeline.restore(checkpoint.memory, &pieces, &mut post.of_frame(0, &mut outbox));
        state.session = checkpoint.session;
        checkpoint.births.into_iter().for_each(|birth| _ = state.decoder.formats.births.learn(birth));
        drop(checkpoint.engine);

        let (now, found_state) = (state.pipeline.now(), checkpoint.next_frame.is_some());
        let damaged = if checkpoint.is_damaged || !is_whole { vec!["checkpoint"] } else { Vec::new() };
        let mut recovery =
            Recovery { book: &book, state, post, outbox, now, found_state, is_after_gap: false, damaged };
        let mut journal = Journal::recover(disk.clone(), covered, |replayed| recovery.replay(replayed));
        if recovery.outbox.origin().0 >= journal.next_number {
            journal.next_number = recovery.outbox.origin().0 + 1;
            recovery.lose_frames();
        }
        let Recovery { mut state, mut post, outbox, now, found_state, damaged, .. } = recovery;
        post.replaying_past = None;
        state.pipeline.forget_counts();

        let store = Store::new(disk, journal, outbox, covered, journal_bytes);
        let (traffic, batch) = (Traffic::default(), Batch::default());
        let mut station = Station {
            state,
            store,
            post,
            traffic,
            is_new: !found_state,
            now,
            last_journalled: now,
            batch,
            disk_fault_is_told: false,
        };
        station.adopt_settings();
        station.resume(book, boot_id, clocks)?;
        if !damaged.is_empty() {
            let message = format!(
                "part of the stored state is damaged or was not written before a power cut ({}); the rest was taken up",
                damaged.join(", ")
            );
            station.announce_with_alarms(Notice::new("state-damaged", message));
        }
        station.commit();
        Ok(station)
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
        self.enter(Entry::SourceLost { since: stopped });
        self.enter(Entry::WallClock { time: clocks.wall, is_set: clocks.wall_is_set });
        if self.is_new || self.book().config.sources != book.config.sources {
            self.reload(book)?;
        }
        Ok(())
    }
}
