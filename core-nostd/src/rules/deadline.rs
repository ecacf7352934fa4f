//! What each rule is waiting for, when that is due, and what happens then.

use super::{Context, Rules, alarm, condition, pattern, silence, window};
use crate::program::RuleKind;
use crate::site::{CountChanges, Edge};
use crate::state::Flag;
use crate::time::{Moment, NEVER, SECOND, TOLERANCE, Time};
use crate::{Cause, Micros, Sink};

/// After an outage in which readings may have been lost, a timer waits at least this long for the next.
const LEAST_WAIT_FOR_READING: Micros = 60 * SECOND;

/// Those of one instant fire in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    /// Opening hours begin or end.
    Edge,
    /// Windows that move with the clock may have changed a condition.
    Turn,
    /// A silence's change is counted by rules that run behind it.
    Count,
    /// A `for`, a `clear_for`, a silence or a run is out of time.
    Lapse,
    Unshelve,
    /// A cooldown ends, or a reminder is due.
    Announce,
}

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    pub purpose: Purpose,
    pub time: Time,
    /// If it says that something did not come, its length. Otherwise 0.
    pub length: Micros,
}

impl Timer {
    #[inline]
    pub fn lapse(since: Time, length: Micros) -> Timer {
        Timer { purpose: Purpose::Lapse, time: since + length, length }
    }

    #[inline]
    pub fn at(purpose: Purpose, time: Time) -> Timer {
        Timer { purpose, time, length: 0 }
    }
}

/// When a timer fires.
#[derive(Clone, Copy)]
struct Due {
    /// On the site's clock, before and after its delay.
    site: Micros,
    delayed: Micros,
    /// On the sensor's timeline with the slot's own delay, or never if stamps cannot fire it.
    by_stamps: Micros,
}

impl Rules<'_> {
    #[inline]
    fn for_each_timer(&self, rule: usize, key: usize, mut each: impl FnMut(Timer)) {
        let (settings, slot) = (&self.program.rules[rule], self.store.slot(rule, key));
        let (lapse, repeat) = match &settings.kind {
            _ if !slot.is_watched.is_on() => return,
            RuleKind::Pattern(_) if slot.runs.len == 0 => return,
            RuleKind::Pattern(pattern) => (pattern::timer(self, slot, pattern), 0),
            RuleKind::When(when) => {
                if slot.turn != NEVER {
                    let skew = self.timelines[self.timeline_index(settings.stage.into(), key)].skew;
                    let (time, trackers) = (
                        Time { sensor: slot.turn, site: slot.turn - skew },
                        settings.trackers.of(self.program.trackers),
                    );
                    each(Timer { purpose: Purpose::Turn, time, length: window::longest(trackers) });
                }
                (condition::timer(self, key, slot, when), when.repeat)
            }
            RuleKind::Silence(silence) => {
                (silence::timer(&self.clock, slot, self.length(silence.after, key)), silence.repeat)
            }
        };
        if let Some(timer) = lapse {
            each(timer);
        }
        if slot.is_active.is_on() {
            if let Some(timer) = alarm::timer(slot, settings, repeat) {
                each(timer);
            }
            if slot.withheld_until != NEVER {
                let skew = self.timelines[self.timeline_index(settings.stage.into(), key)].skew;
                each(Timer::at(
                    Purpose::Unshelve,
                    Time { sensor: slot.withheld_until + skew, site: slot.withheld_until },
                ));
            }
        }
        if self.store.layouts[rule].has_site_part() {
            let edge = self.store.site_part::<Edge>(rule, key).and_then(Edge::next);
            let change = self.store.site_part::<CountChanges>(rule, key).and_then(CountChanges::next);
            if let Some(timer) = edge.map(|time| Timer::at(Purpose::Edge, time)) {
                each(timer);
            } else if let Some(site) = change {
                each(Timer::at(Purpose::Count, Time::both(site)));
            }
        }
    }

    /// Unless `exactly`, it may be sooner than the truth: it is then what the slot is scheduled by.
    #[inline]
    fn due(&self, rule: usize, key: usize, timer: &Timer, exactly: bool) -> Due {
        let (settings, slot) = (&self.program.rules[rule], self.store.slot(rule, key));
        let counting = (timer.purpose == Purpose::Count).then(|| CountChanges::stage(&self.program, settings));
        let stage = usize::from(counting.flatten().unwrap_or(settings.stage));
        let timeline = &self.timelines[self.timeline_index(stage, key)];
        let (mut site, mut by_stamps) = match settings.kind {
            RuleKind::Silence(_) => (timer.time.site, NEVER),
            _ if timer.purpose == Purpose::Unshelve => (timer.time.site, NEVER),
            _ if exactly => (timeline.due(timer.time), timer.time.sensor + slot.delay),
            _ => (timeline.schedule(timer.time), timer.time.sensor + slot.delay),
        };
        if slot.is_stale.is_on() && timer.length > 0 {
            let (end, length) = self.clock.outage_end();
            (site, by_stamps) = (site.max(end) + length.max(LEAST_WAIT_FOR_READING).min(timer.length), NEVER);
        }
        let is_over =
            site > self.stages[stage].horizon || (self.is_draining && !matches!(settings.kind, RuleKind::Pattern(_)));
        let delayed = if is_over { NEVER } else { site + slot.delay + self.stages[stage].delay + timeline.delay };
        Due { site, delayed, by_stamps }
    }

    /// The timer of a slot that is first by `order`.
    fn first_timer(&self, rule: usize, key: usize, order: impl Fn(&Due) -> Micros) -> Option<(Timer, Due)> {
        let mut first: Option<(Timer, Due)> = None;
        self.for_each_timer(rule, key, |timer| {
            let due = self.due(rule, key, &timer, true);
            if first.is_none_or(|(other, its)| (order(&due), timer.purpose) < (order(&its), other.purpose)) {
                first = Some((timer, due));
            }
        });
        first
    }

    pub fn has_timer(&self, rule: usize, key: usize) -> bool {
        self.first_timer(rule, key, |due| due.site).is_some()
    }

    /// Where on the sensor's timeline the timer is that the site's clock fires next, if stamps have a say in it.
    pub fn next_timer_on_timeline(&self, rule: usize, key: usize) -> Option<Micros> {
        let (timer, due) = self.first_timer(rule, key, |due| due.delayed)?;
        (due.by_stamps != NEVER).then_some(timer.time.sensor)
    }

    #[inline]
    pub fn schedule(&mut self, rule: usize, key: usize) {
        self.schedule_with(rule, key, false);
    }

    fn schedule_with(&mut self, rule: usize, key: usize, exactly: bool) {
        let (mut delayed, mut by_stamps) = (NEVER, NEVER);
        self.for_each_timer(rule, key, |timer| {
            let due = self.due(rule, key, &timer, exactly);
            (delayed, by_stamps) = (delayed.min(due.delayed), by_stamps.min(due.by_stamps));
        });
        if self.store.slot(rule, key).is_postponed.is_on() != exactly {
            self.store.slot_mut(rule, key).is_postponed = Flag::from(exactly);
        }
        let timeline = self.timeline_index(self.program.rules[rule].stage.into(), key);
        self.timers.set((rule, key, timeline), delayed, by_stamps);
    }

    pub fn schedule_all(&mut self) {
        for rule in 0..self.program.rules.len() {
            (0..self.keys.len).for_each(|key| self.schedule(rule, key));
        }
    }

    #[cold]
    pub fn reschedule_timeline(&mut self, stage: usize, key: usize) {
        let timeline = self.timeline_index(stage, key);
        if self.timers.first_on(timeline, NEVER).is_some() {
            for rule in 0..self.program.rules.len() {
                if self.timers.by_stamps(timeline, rule).is_some() {
                    self.schedule(rule, key);
                }
            }
        }
    }

    /// A rule that had seen nothing newer has taken the first readings of a clock set back for old ones. The
    /// timers that they began are moved up to the timeline, which now lies `skew` from the site's clock.
    #[cold]
    pub fn rejoin_timeline(&mut self, stage: usize, key: usize, skew: Micros) {
        let rejoin = |time: &mut Time| {
            if *time != Time::NEVER && time.sensor < time.site + skew - TOLERANCE {
                time.sensor = time.site + skew;
            }
        };
        for (rule, settings) in self.program.rules.iter().enumerate() {
            match settings.kind {
                _ if usize::from(settings.stage) != stage || !self.store.slot(rule, key).is_watched.is_on() => continue,
                RuleKind::Silence(_) => continue,
                RuleKind::When(_) => rejoin(&mut self.store.slot_mut(rule, key).since),
                RuleKind::Pattern(_) => {
                    for run in self.store.runs.ids(self.store.slot(rule, key).runs) {
                        let latest = self.store.runs[run].event;
                        let first = self.store.events[latest].first;
                        [first, latest].into_iter().for_each(|event| rejoin(&mut self.store.events[event].time));
                    }
                }
            }
            self.schedule(rule, key);
        }
    }

    /// Fires a slot's first timer, if the watermark has really reached it, on the way to `target`.
    pub fn expire_by_site(&mut self, rule: usize, key: usize, target: Micros, sink: &mut dyn Sink) {
        match self.first_timer(rule, key, |due| due.delayed).filter(|(_, due)| due.delayed <= self.clock.watermark) {
            Some((timer, due)) => {
                let time = Time { site: timer.time.site.min(due.site), ..timer.time };
                let moment = self.moment_of(rule, key, time);
                self.visit((rule, key), (moment, Cause::Deadline), sink, |cx| {
                    cx.expire(timer.purpose, (target - due.delayed) + (due.site - time.site), true);
                });
            }
            None => self.schedule_with(rule, key, true),
        }
    }

    /// Fires all of a sensor's timers in one stage that come before a reading, whose time with its own delay is `limit`.
    #[cold]
    pub fn expire_by_stamps(&mut self, stage: usize, key: usize, limit: Time, sink: &mut dyn Sink) {
        let (timeline, mut instant) = (self.timeline_index(stage, key), NEVER);
        loop {
            let first = self.timers.first_on(timeline, limit.sensor);
            if self.settle_for_timer(first.filter(|&(time, _)| time == instant).map(|(_, rule)| rule), sink) {
                continue;
            }
            let Some((time, rule)) = first else { return };
            instant = time;
            match self.first_timer(rule, key, |due| due.by_stamps).filter(|(_, due)| due.by_stamps <= limit.sensor) {
                Some((timer, due)) => {
                    let site = timer.time.site.min(limit.site - self.store.slot(rule, key).delay);
                    let moment = self.moment_of(rule, key, Time { site, ..timer.time });
                    self.visit((rule, key), (moment, Cause::Deadline), sink, |cx| {
                        cx.expire(timer.purpose, limit.sensor - due.by_stamps, false);
                    });
                }
                None => self.schedule(rule, key),
            }
        }
    }

    fn moment_of(&self, rule: usize, key: usize, time: Time) -> Moment {
        let settings = &self.program.rules[rule];
        let moment = self.timelines[self.timeline_index(settings.stage.into(), key)].at(time, &self.clock);
        match settings.kind {
            RuleKind::Silence(_) => silence::moment(&self.clock, time.site),
            _ => moment,
        }
    }
}

impl Context<'_, '_> {
    /// Acts on the timer whose time `moment` is. Time is being moved on until that is `overdue` by so much.
    fn expire(&mut self, purpose: Purpose, overdue: Micros, is_by_site: bool) {
        // Any other timer is still there afterwards, unless the turn has ended it.
        if let (RuleKind::When(when), true) = (&self.rule.kind, purpose != Purpose::Edge && self.rule.trackers.len > 0)
            && condition::follow_clock(self, when)
        {
            return;
        }
        match (purpose, &self.rule.kind) {
            (Purpose::Turn, _) => {}
            (Purpose::Edge, _) => self.cross_edge(overdue, is_by_site),
            (Purpose::Count, _) => _ = self.pass_on_count_change(),
            (Purpose::Unshelve, _) => alarm::unshelve(self),
            (Purpose::Announce, _) => alarm::expire(self, overdue),
            (Purpose::Lapse, RuleKind::When(_)) => condition::expire(self),
            (Purpose::Lapse, RuleKind::Silence(_)) => silence::expire(self),
            (Purpose::Lapse, RuleKind::Pattern(pattern)) => pattern::expire(self, pattern),
        }
    }

    /// Fires the timers that an edit has put in the past, at the present.
    pub fn expire_overdue(&mut self) {
        let (rule, key, moment) = (self.rule_index, self.key, self.moment);
        while let Some((timer, _)) = self.rules.first_timer(rule, key, |due| due.delayed).filter(|(timer, due)| {
            due.delayed < self.rules.clock.watermark && matches!(timer.purpose, Purpose::Lapse | Purpose::Announce)
        }) {
            // It must not stay due on a timeline that lags.
            let time =
                Time { sensor: moment.time.sensor.max(timer.time.sensor), site: moment.time.site.max(timer.time.site) };
            (self.moment, self.cause) = (Moment { time, ..moment }, Cause::Deadline);
            if let (Purpose::Lapse, RuleKind::Silence(_)) = (timer.purpose, self.rule.kind) {
                self.moment = self.moment.later_by(silence::GRACE);
            }
            self.expire(timer.purpose, 0, true);
        }
    }

    /// Fires the timers up to a `time` on the sensor's timeline, which has been reached before they were due.
    #[cold]
    pub fn expire_overtaken(&mut self, time: Micros) {
        let (rule, key) = (self.rule_index, self.key);
        let limit = time - self.moment.uncertainty + self.slot().delay;
        while let Some((timer, due)) =
            self.rules.first_timer(rule, key, |due| due.by_stamps).filter(|(_, due)| due.by_stamps <= limit)
        {
            let moment = self.rules.moment_of(rule, key, timer.time);
            Context::new(self.rules, (rule, key), (moment, Cause::Deadline), self.sink).expire(
                timer.purpose,
                limit - due.by_stamps,
                false,
            );
        }
    }
}
