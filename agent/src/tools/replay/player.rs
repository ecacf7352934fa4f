//! Feeds a pipeline from a recording, with the recording's times for the gateway's clocks.

use std::sync::Arc;

use edgecep_core::{Micros, Timestamp};

use super::{Observer, Summary};
use crate::compile::Rulebook;
use crate::decode::{Batch, Decoded, Decoder, Message, Outcome};
use crate::pipeline::Pipeline;

pub struct Player<O> {
    pub pipeline: Pipeline,
    pub observer: O,
    /// The recording's time, less the pipeline's. It changes where a capture's clock steps back.
    offset: Option<Micros>,
    now: Micros,
    readings: u64,
    batch: Batch,
    /// A table's times are right however old. A capture's can be those of a clock that was never set.
    trusts_clock: bool,
}

impl<O: Observer> Player<O> {
    pub fn new(book: &Arc<Rulebook>, observer: O, trusts_clock: bool) -> anyhow::Result<Self> {
        let mut pipeline = Pipeline::new(book.clone())?;
        if observer.wants_trace() {
            pipeline.trace();
        }
        Ok(Player { pipeline, observer, offset: None, now: 0, readings: 0, batch: Batch::default(), trusts_clock })
    }

    /// Sets the clock, which lets no time pass until the next reading or [`Player::advance`].
    #[inline]
    pub fn set_time(&mut self, time: Timestamp) {
        match self.offset {
            Some(offset)
                if time.0 - offset >= self.now
                    && (self.trusts_clock || self.pipeline.clock_is_set() == crate::clock::is_plausible(time)) =>
            {
                self.now = time.0 - offset
            }
            _ => self.step_clock(time),
        }
    }

    #[cold]
    fn step_clock(&mut self, time: Timestamp) {
        let is_set = self.trusts_clock || crate::clock::is_plausible(time);
        self.pipeline.set_wall_clock(self.now, time, is_set);
        // The keys that rules expect are watched from the start.
        if self.offset.replace(time.0 - self.now).is_none() {
            self.advance();
        }
    }

    pub fn advance(&mut self) {
        self.pipeline.advance(self.now, &mut self.observer);
        self.pipeline.send_notices(self.now, &mut self.observer);
    }

    #[inline]
    fn read(&mut self, reading: Decoded<'_>, arrival: Timestamp) {
        self.readings += 1;
        self.observer.reading(self.pipeline.book(), &reading, arrival);
        self.pipeline.read(self.now, reading, &mut self.observer);
        self.pipeline.send_notices(self.now, &mut self.observer);
    }

    /// Plays the rows of a table, which are in time order. Their stamps are the gateway's clock, so they move every key.
    pub fn play_rows(&mut self, batch: &Batch) {
        for reading in batch.readings() {
            let time = reading.stamp.unwrap_or_default();
            self.set_time(time);
            self.read(Decoded { stamp: None, ..reading }, time);
        }
    }

    /// Plays one message of traffic.
    pub fn play_message(&mut self, decoder: &mut Decoder, message: Message<'_>, arrival: Timestamp) -> Outcome {
        self.set_time(arrival);
        // The agent would have woken for the deadlines until then.
        self.advance();
        let mut batch = std::mem::take(&mut self.batch);
        batch.clear();
        let outcome = decoder.decode(message, arrival, &mut batch);
        decoder.formats.learnt.clear();
        if let Some(problem) = &outcome.problem {
            self.pipeline.notices().note_problem(message.topic, problem);
        }
        batch.of_message(false, outcome.digest).for_each(|reading| self.read(reading, arrival));
        self.batch = batch;
        self.advance();
        outcome
    }

    pub fn finish(mut self, drain: bool, mut summary: Summary) -> (O, Summary) {
        self.pipeline.finish(drain, &mut self.observer);
        summary.unseen.extend(self.pipeline.unheard_sensors());
        let summary = Summary {
            readings: self.readings,
            sensors: self.pipeline.engine().key_usage().peak,
            troubles: self.pipeline.troubles(),
            ..summary
        };
        (self.observer, summary)
    }
}
