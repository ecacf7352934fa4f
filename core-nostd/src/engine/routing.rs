//! Takes a reading to each stage that has a use for it, at once or through the reorder buffer.

use super::Engine;
use crate::program::Stage;
use crate::state::{Flag, bits};
use crate::time::Placed;
use crate::{Micros, Sink, Values};

impl Engine<'_> {
    #[inline]
    pub(super) fn route<'a>(&mut self, key: usize, reading: &Placed, values: impl Values<'a>, sink: &mut dyn Sink) {
        if let [Stage::Arrival] = self.rules.program.stages {
            self.rules.deliver(0, key, reading, values, sink);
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
            if self.delay(stage, key, reading) == 0 {
                self.rules.deliver(stage, key, reading, values.clone(), sink);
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
        // One that was placed by its arrival in a backlog goes where it came.
        let early_by = if reading.is_stamped.is_on() { 0 } else { reading.at - reading.turn };
        let (queue, order) = (
            self.rules.timeline_index(stage, key),
            reading.time - early_by + self.rules.own_delay(stage, reading.input),
        );
        let has_earlier = |engine: &Engine<'_>| engine.buffer.first(queue).is_some_and(|(_, first)| first <= order);
        if let Some(longest) = self.buffer.longest_queue().filter(|_| self.buffer.quota.is_full())
            && (longest != queue || has_earlier(self))
        {
            self.release(longest, sink);
        }
        if self.buffer.insert(queue, *reading, order, values.clone()) {
            return self.schedule_queue(queue);
        }
        while has_earlier(self) {
            self.release(queue, sink);
        }
        self.rules.deliver(stage, key, reading, values, sink);
    }

    fn stage_and_key(&self, queue: usize) -> (usize, usize) {
        (queue / self.rules.store.keys, queue % self.rules.store.keys)
    }

    fn due(&self, queue: usize) -> Option<Micros> {
        let (stage, key) = self.stage_and_key(queue);
        self.buffer.first(queue).map(|(reading, _)| reading.turn + self.delay(stage, key, reading))
    }

    /// Of readings with one stamp, those that other sensors are judged by go first.
    fn schedule_queue(&mut self, queue: usize) {
        let is_shared = self.rules.keys[self.stage_and_key(queue).1].is_shared.is_on();
        self.buffer.schedule(queue, self.due(queue), is_shared);
    }

    fn release(&mut self, queue: usize, sink: &mut dyn Sink) {
        let ((stage, key), due) = (self.stage_and_key(queue), self.due(queue));
        if let Some((mut reading, values)) = self.buffer.pop(queue) {
            // One of the backlog might have overtaken it.
            if self.rules.clock.is_cut_off() && due > Some(self.rules.clock.watermark) {
                reading.is_degraded = Flag::ON;
            }
            self.rules.deliver(stage, key, &reading, values, sink);
        }
        self.schedule_queue(queue);
    }

    /// Matches the reading whose turn has come, unless its stage has begun to wait for longer.
    pub(super) fn release_next(&mut self, sink: &mut dyn Sink) {
        match self.buffer.next_queue() {
            Some(queue) if self.due(queue) <= Some(self.rules.clock.watermark) => self.release(queue, sink),
            Some(queue) => self.schedule_queue(queue),
            None => {}
        }
    }

    /// An upload is held from its arrival, and may have what a timer is waiting for. Returns whether a reading went.
    pub(super) fn release_before_timer(&mut self, rule: usize, key: usize, sink: &mut dyn Sink) -> bool {
        let queue = self.rules.timeline_index(self.rules.program.rules[rule].stage.into(), key);
        let Some((_, first)) = self.buffer.first(queue) else { return false };
        let is_earlier = self.rules.next_due_by_stamps(rule, key).is_some_and(|timer| first < timer);
        if is_earlier {
            self.rules.settle(sink);
            self.release(queue, sink);
        }
        is_earlier
    }

    pub(super) fn release_key(&mut self, key: usize, sink: &mut dyn Sink) {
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
            self.release(queue, sink);
        }
    }
}
