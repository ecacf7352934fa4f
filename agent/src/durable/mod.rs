//! The pipeline, made durable: all that decides an alert is journalled first, and alerts go to the outbox.
//!
//! It has no socket, thread or clock, so a simulation can crash it at any write.

pub mod format;
mod queue;
mod recovery;
mod router;
pub mod store;

use std::io;
use std::sync::Arc;

use edgecep_core::snapshot::Bounded;
use edgecep_core::{Micros, SECOND, Timestamp};

use self::format::Record;
pub use self::queue::Queue;
pub use self::router::{RecentAlert, Router, Watcher};
use self::store::{Disk, DiskSpool, SPOOL_MEMORY_BYTES, Session, Store, SyncJob};
use crate::alert::Notice;
use crate::compile::Rulebook;
use crate::decode::{Batch, Decoder, Message};
use crate::pipeline::Pipeline;
use crate::units::{MILLISECOND, MINUTE, counted};

/// The wall clock has been stepped, if it is further than this from where it should be.
const WALL_TOLERANCE: Micros = 20 * MILLISECOND;
/// A damaged frame costs all its records, so a busy source is journalled in pieces of this size.
const FRAME_BYTES: usize = 32 << 10;
/// The bounds of [`DurablePipeline::alive_interval`].
const ALIVE_INTERVALS: (Micros, Micros) = (2 * SECOND, MINUTE);

/// What the gateway's clocks show.
#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    pub uptime: Micros,
    pub wall: Timestamp,
    pub wall_is_set: bool,
}

/// How the broker marked a message that needs acknowledging.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub packet_id: u16,
    /// It may have been sent before.
    pub is_repeat: bool,
}

/// All that a journal's records act on.
pub struct State {
    pub pipeline: Pipeline,
    pub decoder: Decoder,
    pub session: Session,
    /// See [`format::Header::numbering`].
    numbering: u16,
}

impl State {
    fn new(book: &Arc<Rulebook>) -> anyhow::Result<State> {
        Ok(State {
            pipeline: Pipeline::new(book.clone())?,
            decoder: Decoder::new(book),
            session: Session::default(),
            numbering: present_numbering(book),
        })
    }

    /// New rules need compiling, so they come through [`State::reconfigure`] instead.
    #[inline]
    fn apply(&mut self, now: Micros, record: Record<'_>, output: &mut router::Routing<'_>) {
        match record {
            Record::Reading(reading) => self.pipeline.read(now, reading.into(), output),
            Record::Advance => self.pipeline.advance(now, output),
            Record::WallClock { time, is_set } => self.pipeline.set_wall_clock(now, Timestamp(time), is_set),
            Record::SourceLost { since } => self.pipeline.source_lost(since, now),
            Record::SourceStalled => self.pipeline.backlog_unordered(),
            Record::BacklogLost => self.pipeline.backlog_lost(),
            Record::SourceRestored => self.pipeline.source_restored(now, output),
            Record::Shelve { rule, key, length, reason } => {
                self.pipeline.shelve(now, (rule, key), length.0, reason, output)
            }
            Record::Delivery(delivery) => self.session.note(delivery),
            Record::Confirmed { unconfirmed } => self.session.keep_latest(unconfirmed as usize),
            Record::NewSession => {
                self.session.start_afresh();
                self.pipeline.backlog_lost();
            }
            Record::Subscribed(filters) => self.session.subscribed = filters,
            Record::Birth(birth) => self.decoder.formats.births.learn(birth.into()),
            Record::Boot(boot) => self.session.boot = boot,
            Record::Rules(_) => {}
        }
    }

    fn reconfigure(
        &mut self,
        book: Arc<Rulebook>,
        disk: Arc<dyn Disk>,
        output: &mut router::Routing<'_>,
    ) -> anyhow::Result<()> {
        self.pipeline.reconfigure(book, &mut DiskSpool::new(disk), output)?;
        self.follow_pipeline();
        Ok(())
    }

    /// Has the decoder follow the pipeline's rules, and what it knows.
    fn follow_pipeline(&mut self) {
        let known = self.pipeline.engine().sensors().flat_map(|(.., values)| values).map(|latest| latest.field);
        self.decoder.reconfigure(self.pipeline.book(), known);
        self.numbering = present_numbering(self.pipeline.book());
    }
}

/// See [`format::Header::numbering`].
fn numbering<'a>(book: &'a Rulebook, fields: impl Iterator<Item = &'a str>) -> u16 {
    let program = book.program();
    let names = fields.chain(program.inputs.iter().map(|input| program.str(input.name)));
    names.fold(0, |hash, name| xxhash_rust::xxh64::xxh64(name.as_bytes(), hash)) as u16
}

fn present_numbering(book: &Rulebook) -> u16 {
    numbering(book, book.compiled.field_infos.iter().map(|info| info.name.as_str()))
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Traffic {
    pub messages: u64,
    pub readings: u64,
    /// Messages that the broker sent again, and that were not counted again.
    pub repeats: u64,
}

pub struct DurablePipeline {
    pub state: State,
    pub store: Store,
    pub router: Router,
    pub traffic: Traffic,
    /// If state was found: the last time at which the agent before is known to have run.
    pub stopped_at: Option<Micros>,
    /// The engine's clock.
    now: Micros,
    last_journalled: Micros,
    /// While timers run, the journal says this often that the source is still heard. A kill forgets no more of a silence.
    alive_interval: Micros,
    batch: Batch,
    disk_fault_is_told: bool,
    /// How many given-up alerts the last notice counted, and when the next may be made.
    reported_losses: (u64, Micros),
}

impl DurablePipeline {
    pub fn book(&self) -> &Arc<Rulebook> {
        self.state.pipeline.book()
    }

    pub fn now(&self) -> Micros {
        self.now
    }

    /// The engine's clock at this uptime.
    pub fn time_at(&self, uptime: Micros) -> Micros {
        uptime + self.state.session.boot.offset
    }

    /// Reads the clocks. All that follows happens at this time.
    pub fn set_time(&mut self, clocks: Clocks) {
        // A frame has one time.
        self.store.commit(self.now);
        self.now = self.now.max(self.time_at(clocks.uptime));
        // A clock that is not set and shows an earlier time than is known to have passed has nothing to say.
        let ahead = clocks.wall.0 - self.wall().0;
        let is_stepped = ahead > WALL_TOLERANCE || (clocks.wall_is_set && ahead < -WALL_TOLERANCE);
        if is_stepped || clocks.wall_is_set != self.state.pipeline.clock_is_set() {
            self.record(Record::WallClock { time: clocks.wall.0, is_set: clocks.wall_is_set });
        }
    }

    #[inline]
    fn record(&mut self, record: Record<'_>) {
        self.record_all([record].into_iter());
    }

    /// All are in the journal's frame before any is acted on, so that it can be written at any alert.
    #[inline]
    fn record_all<'a>(&mut self, records: impl Iterator<Item = Record<'a>> + Clone) {
        for record in records.clone() {
            self.store.journal.push(self.now, self.state.numbering, &record);
            self.last_journalled = self.now;
        }
        let output = &mut self.router.of_next_frame(&mut self.store, self.now);
        records.for_each(|record| self.state.apply(self.now, record, output));
    }

    /// Lets time pass.
    pub fn advance(&mut self) {
        self.record(Record::Advance);
    }

    pub fn source_lost(&mut self, since: Micros) {
        self.record(Record::SourceLost { since });
    }

    /// The outage may be a stall of the broker itself.
    pub fn source_stalled(&mut self) {
        self.record(Record::SourceStalled);
    }

    /// Another client has had some of the readings of the outage.
    pub fn backlog_lost(&mut self) {
        self.record(Record::BacklogLost);
    }

    pub fn source_restored(&mut self) {
        self.record(Record::SourceRestored);
    }

    /// Takes in a message, unless it is one that the broker repeats after a lost acknowledgement.
    pub fn receive(&mut self, message: Message<'_>, receipt: Option<Receipt>) {
        let identity = receipt.map(|receipt| store::delivery(receipt.packet_id, message));
        let is_id_reused = receipt.is_some_and(|receipt| self.state.session.knows(receipt.packet_id));
        if receipt
            .zip(identity)
            .is_some_and(|(receipt, identity)| receipt.is_repeat && self.state.session.has_had(identity))
        {
            self.traffic.repeats += 1;
            return;
        }
        let mut batch = std::mem::take(&mut self.batch);
        batch.clear();
        let outcome = self.state.decoder.decode(message, self.wall(), &mut batch);
        self.traffic.messages += u64::from(outcome.is_wanted);
        self.traffic.readings += batch.items.len() as u64;
        if let Some(problem) = &outcome.problem {
            self.state.pipeline.notices().note_problem(message.topic, problem);
        }
        while let Some(birth) = self.state.decoder.formats.learnt.pop() {
            self.record(Record::Birth(birth.into()));
        }
        let readings =
            batch.of_message(receipt.is_none(), outcome.digest).map(|reading| Record::Reading(reading.into()));
        self.record_all(
            readings.chain(identity.filter(|_| is_id_reused || !batch.items.is_empty()).map(Record::Delivery)),
        );
        self.batch = batch;
        if self.store.journal.pending_bytes() > FRAME_BYTES {
            self.store.commit(self.now);
        }
    }

    /// A message has come that counts for nothing, and must not if it comes again.
    pub fn pass_over(&mut self, message: Message<'_>, packet_id: u16) {
        let delivery = store::delivery(packet_id, message);
        if !self.state.session.has_had(delivery) {
            self.record(Record::Delivery(delivery));
        }
    }

    /// The broker has the acknowledgements of all but so many of the latest messages.
    pub fn confirm_deliveries(&mut self, unconfirmed: u32) {
        if self.state.session.has_ambiguous_before(unconfirmed) {
            self.record(Record::Confirmed { unconfirmed });
        }
    }

    #[inline]
    pub fn wall(&self) -> Timestamp {
        self.state.pipeline.wall_at(self.now)
    }

    /// The source broker has kept nothing for this agent.
    pub fn begin_session(&mut self) {
        self.record(Record::NewSession);
    }

    pub fn note_subscriptions(&mut self, filters: &[String]) {
        if self.state.session.subscribed != filters {
            self.record(Record::Subscribed(filters.to_vec()));
        }
    }

    /// When time should next be let pass, with [`DurablePipeline::advance`].
    pub fn next_deadline(&self) -> Option<Micros> {
        let alive = self.state.pipeline.engine().next_deadline().map(|_| self.last_journalled + self.alive_interval);
        self.state.pipeline.next_deadline().into_iter().chain(alive).min()
    }

    /// When [`DurablePipeline::commit`] or [`DurablePipeline::sync_job`] next has something to do.
    pub fn next_duty(&mut self) -> Option<Micros> {
        self.state.pipeline.notices().next_due().into_iter().chain(self.store.next_due()).min()
    }

    pub fn reload(&mut self, book: Arc<Rulebook>) -> anyhow::Result<()> {
        // The journal must not promise rules for which there turns out to be no memory.
        self.state.pipeline.check_room_for(&book)?;
        if let Some(fault) = &self.store.fault {
            let mut bytes = 0;
            self.state.pipeline.save_engine(|piece| bytes += piece.len());
            anyhow::ensure!(
                bytes <= SPOOL_MEMORY_BYTES,
                "a reload needs the state directory, which cannot be written: {fault}"
            );
        }
        self.advance();
        self.store.commit(self.now);
        self.store.journal.push(self.now, self.state.numbering, &Record::Rules((&book.config.sources).into()));
        self.state.reconfigure(
            book,
            self.store.disk.clone(),
            &mut self.router.of_next_frame(&mut self.store, self.now),
        )?;
        self.adopt_settings();
        self.store.commit(self.now);
        Ok(())
    }

    fn adopt_settings(&mut self) {
        let config = &self.state.pipeline.book().config;
        (self.store.sync_interval, self.store.outbox.limit) = (config.sync_interval, config.upstream.outbox_size);
        let (least, most) = ALIVE_INTERVALS;
        self.alive_interval =
            self.book().shortest_silence().map_or(most, |shortest| (shortest / 20).clamp(least, most));
    }

    /// Shelves alarms for `length`, or with 0 ends that.
    pub fn shelve(&mut self, rule: String, key: String, length: Micros, reason: String) {
        self.advance();
        self.record(Record::Shelve { rule, key, length: Bounded(length), reason });
    }

    pub fn announce(&mut self, notice: &Notice) {
        self.state.pipeline.announce(self.now, notice, &mut self.router.of_next_frame(&mut self.store, self.now));
    }

    /// A notice with the alarms that are raised, for an upstream that may have missed some.
    fn announce_with_alarms(&mut self, notice: Notice) {
        let alarms = || self.state.pipeline.alarms().map(|(rule, key)| (rule.name.as_str(), key));
        let notice = notice.with("alarms_raised", alarms().count()).with_alarms(alarms());
        self.announce(&notice.severity("critical"));
    }

    fn has_losses_to_report(&self) -> bool {
        let is_on_its_way = self.router.urgent.iter().any(|(code, _)| *code == router::OUTBOX_FULL);
        self.store.outbox.lost() > 0 && !is_on_its_way && self.reported_losses.1 <= self.now
    }

    /// Tells of alerts that were given up. They stay counted on disk until upstream has the notice.
    fn report_losses(&mut self) {
        if self.has_losses_to_report() {
            let lost = self.store.outbox.lost();
            self.reported_losses = (lost, self.now + MINUTE);
            let message =
                format!("the outbox was full, and gave up {}, the least important first", counted(lost, "alert"));
            self.announce_with_alarms(Notice::new(router::OUTBOX_FULL, message).with("count", lost));
        }
    }

    /// Sends the notices that are due, and writes all that has happened. Only after this may the
    /// source be acknowledged.
    pub fn commit(&mut self) {
        self.state.pipeline.send_notices(self.now, &mut self.router.of_next_frame(&mut self.store, self.now));
        self.store.commit(self.now);
        let mut notices = Vec::new();
        if std::mem::replace(&mut self.disk_fault_is_told, self.store.fault.is_some()) != self.store.fault.is_some() {
            notices.push(match &self.store.fault {
                Some(fault) => Notice::new(
                    router::DISK_FAILED,
                    format!(
                        "cannot write to the state directory ({fault}); alerts go on, but would not survive a restart"
                    ),
                )
                .severity("critical"),
                None => Notice::new("disk-restored", "the state directory can be written again").severity("info"),
            });
        }
        if std::mem::take(&mut self.store.outbox.met_damage) {
            self.state.pipeline.notices().note(("outbox-damaged", 0), || {
                "part of the outbox is damaged; the alerts in that part are lost".into()
            });
        }
        for notice in notices {
            if let Some((_, failed)) = self.router.urgent.iter().find(|(code, _)| *code == router::DISK_FAILED) {
                // Upstream has yet to hear of it, and now it can be made to last.
                self.store.outbox.push(None, failed.topic.clone(), failed.payload.clone());
            }
            self.announce(&notice);
            self.store.commit(self.now);
        }
    }

    /// Work for the thread that waits for the card. Call it just after [`DurablePipeline::commit`].
    pub fn sync_job(&mut self) -> Option<SyncJob> {
        let State { pipeline, session, decoder, .. } = &self.state;
        self.store.sync_job(self.now, |disk, next_frame| {
            store::write_checkpoint(disk, next_frame, pipeline, session, decoder.formats.births.iter())
        })
    }

    pub fn sync_done(&mut self, result: io::Result<()>) {
        self.store.sync_done(self.now, result);
    }

    /// Before a clean stop. A commit and a sync job must follow.
    pub fn wind_up(&mut self) {
        self.state.pipeline.flush_notices(self.now, &mut self.router.of_next_frame(&mut self.store, self.now));
        self.store.wind_up();
    }
}
