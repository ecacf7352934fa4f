//! Takes a reading to each stage that has a use for it, at once or through the reorder buffer.

use super::Engine;
use crate::program::Stage;
use crate::rules::{RuleHashes, Waited};
use crate::state::{ItemId, bits};
use crate::time::Placed;
use crate::{Loss, LossKind, Micros, Sink, Values};

/// One that was placed by its arrival in a backlog goes where it came.
fn order_on_timeline(reading: &Placed) -> Micros {
    reading.time - if reading.is_stamped.is_on() { 0 } else { reading.at - reading.turn }
}

impl Engine<'_> {
    #[inline]
    pub(super) fn route<'a>(&mut self, key: usize, reading: &Placed, values: impl Values<'a>, sink: &mut dyn Sink) {
        if matches!(self.rules.program.stages, [Stage::Arrival]) && !self.rules.clock.outage.is_unordered {
            self.rules.deliver((0, key), reading, Waited::No, values, sink);
        } else {
            self.route_through_stages(key, reading, values, sink);
        }
    }

    fn route_through_stages<'a>(&mut self, key: usize, reading: &Placed, values: impl Values<'a>, sink: &mut dyn Sink) {
        let audience = self.rules.audience(reading.input, self.rules.keys.name(key), values.clone());
        let lateness = self.rules.program.inputs[usize::from(reading.input)].lateness;
        for stage in bits(audience.all) {
            if audience.judging >> stage & 1 == 1 && lateness > self.rules.shared_delay(stage, key) {
                self.wait_longer(stage, key, lateness);
            }
            if self.delay(stage, key, reading) == 0 && !self.rules.clock.outage.is_unordered {
                let queue = self.rules.timeline_index(stage, key);
                if self.buffer.first(queue).is_some() {
                    let rules = self.rules.concerned(stage, key, reading, values.clone());
                    self.release_earlier(queue, order_on_timeline(reading), rules, sink);
                }
                self.rules.deliver((stage, key), reading, Waited::No, values.clone(), sink);
            } else {
                self.hold(stage, key, reading, values.clone(), sink);
            }
        }
    }

    /// A slower input than any before has come to a stage.
    #[cold]
    fn wait_longer(&mut self, stage: usize, key: usize, lateness: Micros) {
        match self.rules.program.stages[stage] {
            Stage::Sensor => {
                self.rules.timelines[self.rules.timeline_index(stage, key)].delay = lateness;
                self.rules.reschedule_timeline(stage, key);
            }
            Stage::Site => {
                self.rules.stages[stage].delay = lateness;
                self.rules.schedule_all();
            }
            Stage::Arrival | Stage::Input => {}
        }
    }

    fn delay(&self, stage: usize, key: usize, reading: &Placed) -> Micros {
        self.rules.own_delay(stage, reading.input) + self.rules.shared_delay(stage, key)
    }

    /// Holds a reading for as long as its stage waits. For want of room, readings are matched sooner; none is dropped.
    pub(crate) fn hold<'a>(
        &mut self,
        stage: usize,
        key: usize,
        reading: &Placed,
        values: impl Values<'a>,
        sink: &mut dyn Sink,
    ) {
        let queue = self.rules.timeline_index(stage, key);
        let order = order_on_timeline(reading) + self.rules.own_delay(stage, reading.input);
        let has_earlier = |engine: &Engine<'_>| engine.buffer.first(queue).is_some_and(|(.., first)| first <= order);
        if let Some(longest) = self.buffer.longest_queue().filter(|_| self.buffer.quota.is_full())
            && (longest != queue || has_earlier(self))
        {
            self.buffer.degrade_first(longest);
            self.release(longest, sink);
            self.report_rushed(self.stage_and_key(longest).1, sink);
        }
        if self.buffer.insert(queue, *reading, order, values.clone()) {
            return self.schedule_queue(queue);
        }
        while has_earlier(self) {
            self.release(queue, sink);
        }
        let mut rushed = *reading;
        rushed.is_degraded = true.into();
        self.rules.deliver((stage, key), &rushed, Waited::Yes, values, sink);
        self.report_rushed(key, sink);
    }

    fn report_rushed(&self, key: usize, sink: &mut dyn Sink) {
        sink.loss(Loss { key: self.rules.keys.name(key), kind: LossKind::Rushed });
    }

    /// A backlog that is larger than the buffer is sorted within a sliding window: the earliest go, with time.
    #[cold]
    pub(super) fn make_room(&mut self, sink: &mut dyn Sink) {
        while !self.buffer.has_room(self.rules.stages.len()) && self.buffer.earliest() <= self.rules.clock.now {
            self.run(self.buffer.earliest(), sink);
        }
    }

    fn stage_and_key(&self, queue: usize) -> (usize, usize) {
        (queue / self.rules.store.keys, queue % self.rules.store.keys)
    }

    fn due(&self, queue: usize) -> Option<Micros> {
        let (stage, key) = self.stage_and_key(queue);
        self.buffer.first(queue).map(|(_, reading, _)| reading.turn + self.delay(stage, key, reading))
    }

    /// Of readings with one stamp, those that other sensors are judged by go first.
    fn schedule_queue(&mut self, queue: usize) {
        let is_shared = self.rules.keys[self.stage_and_key(queue).1].is_shared.is_on();
        self.buffer.schedule(queue, self.due(queue), is_shared);
    }

    /// Matches a queue's first reading.
    fn release(&mut self, queue: usize, sink: &mut dyn Sink) {
        let (stage, key) = self.stage_and_key(queue);
        let Some((id, reading, _)) = self.buffer.first(queue) else { return };
        if self.rules.own_delay(stage, reading.input) < self.rules.longest_own_delay(stage) {
            let rules = self.rules.concerned(stage, key, reading, self.buffer.values(id));
            self.release_earlier(queue, order_on_timeline(reading), rules, sink);
        }
        self.release_one(queue, id, sink);
    }

    fn release_one(&mut self, queue: usize, id: ItemId, sink: &mut dyn Sink) {
        let (stage, key) = self.stage_and_key(queue);
        let (reading, values) = self.buffer.remove(queue, id);
        self.rules.deliver((stage, key), &reading, Waited::Yes, values, sink);
        self.schedule_queue(queue);
    }

    /// Some rules are about to pass `time` on a sensor's timeline, so the earlier readings that are held for them
    /// can wait no longer: those of a slower input, or an upload. Returns whether there were any.
    fn release_earlier(&mut self, queue: usize, time: Micros, rules: RuleHashes, sink: &mut dyn Sink) -> bool {
        let stage = self.stage_and_key(queue).0;
        let end = time + self.rules.longest_own_delay(stage);
        let needed = self.buffer.before(queue, end).filter(|&(id, reading, _)| {
            order_on_timeline(reading) < time
                && self.rules.readers(stage, reading.input, self.buffer.values(id)).meets(rules)
        });
        let Some(last) = needed.map(|(_, reading, _)| order_on_timeline(reading)).max() else { return false };
        self.rules.settle(sink);
        loop {
            let held = self.buffer.before(queue, end).map(|(id, reading, _)| (order_on_timeline(reading), id));
            match held.min_by_key(|&(time, _)| time) {
                Some((time, id)) if time <= last => self.release_one(queue, id, sink),
                _ => return true,
            }
        }
    }

    /// Matches the reading whose turn has come, unless its stage has begun to wait for longer.
    pub(super) fn release_next(&mut self, sink: &mut dyn Sink) {
        match self.buffer.next_queue() {
            Some(queue) if self.due(queue) <= Some(self.rules.clock.watermark) => self.release(queue, sink),
            Some(queue) => self.schedule_queue(queue),
            None => {}
        }
    }

    /// What a timer is waiting for may be held. Returns whether a reading went.
    pub(super) fn release_before_timer(&mut self, rule: usize, key: usize, sink: &mut dyn Sink) -> bool {
        let queue = self.rules.timeline_index(self.rules.program.rules[rule].stage.into(), key);
        self.buffer.first(queue).is_some()
            && (self.rules.next_timer_on_timeline(rule, key))
                .is_some_and(|time| self.release_earlier(queue, time, RuleHashes::of(rule), sink))
    }

    pub(super) fn release_key(&mut self, key: usize, sink: &mut dyn Sink) {
        self.forget_suspects(key);
        for stage in 0..self.rules.stages.len() {
            let queue = self.rules.timeline_index(stage, key);
            while self.buffer.first(queue).is_some() {
                self.release(queue, sink);
            }
        }
    }

    /// Matches all held readings now, in their order.
    pub fn release_held(&mut self, sink: &mut dyn Sink) {
        while let Some(queue) = self.buffer.next_queue() {
            // One of the backlog might have overtaken it.
            if self.rules.clock.is_cut_off() && self.due(queue) > Some(self.rules.clock.watermark) {
                self.buffer.degrade_first(queue);
            }
            self.release(queue, sink);
        }
        self.rules.settle_deferred(sink);
    }
}
