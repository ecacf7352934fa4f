//! Functions of a value's history: windows, medians and baselines.

mod course;
mod lasting;
mod moments;
mod queue;
mod sampling;

use bytemuck::{Pod, Zeroable};

pub(crate) use self::course::{Bounds, Course, hull};
pub(crate) use self::moments::Moments;
use self::queue::View;
pub(crate) use self::queue::{Point, Queue};
pub(crate) use self::sampling::{Occasion, follows, moves, update};
use super::Context;
use super::number::{Number, ROUNDING};
use crate::program::{Arithmetic, Extent, Function, MAX_MEDIAN, Statistic, Tracker};
use crate::state::{Flag, ItemId, List, RuleStore, tournament};
use crate::time::LONG_AGO;
use crate::{LossKind, Micros, Timestamp};

/// The points that every window may keep, however full its rule is: its newest, and two for the rest, so that
/// the older of them can leave.
pub(crate) const RESERVED_POINTS: u32 = 3;

/// One tracker's state for one key.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Track {
    pub state: TrackState,
    /// The summary of the queue's back part, or of all that a baseline has seen.
    pub back: Moments,
    pub points: List,
    pub first_of_back: ItemId,
}

impl Track {
    #[inline]
    pub fn output(&self) -> Number {
        if self.state.count == 0 { Number::NONE } else { self.state.output }
    }
}

/// Its times are on the sensor's timeline, with the stretch if its statistic needs a short time.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TrackState {
    pub output: Number,
    /// How many values it has been given.
    pub count: i64,
    pub latest: Sample,
    pub latest_time: Micros,
    pub previous: Sample,
    /// The earlier sample that the output rests on.
    pub witness_value: f64,
    pub witness_wall: Micros,
    /// Points up to here may stand for samples that have left the window.
    pub thinned_until: i64,
    /// The time that the output is for, without the stretch.
    pub present: Micros,
    pub has_witness: Flag,
    pub blurred: Flag,
    /// The latest value lasts until the next.
    pub hold: Flag,
    /// Its points are stretches of time.
    pub is_lasting: Flag,
    /// The reading being matched has given it a sample.
    pub is_fresh: Flag,
    _padding: [u8; 3],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Sample {
    pub value: f64,
    pub wall: Micros,
    /// The earliest that it can have been taken.
    pub earliest: Micros,
}

impl TrackState {
    pub fn witness(&self) -> Option<(Timestamp, f64)> {
        self.has_witness.is_on().then_some((Timestamp(self.witness_wall), self.witness_value))
    }

    fn accept(&mut self, sample: Sample, time: Micros) {
        if self.count == 0 {
            (self.latest_time, self.latest.earliest, self.thinned_until) = (LONG_AGO, LONG_AGO, LONG_AGO);
        }
        self.count += 1;
        self.previous = self.latest;
        self.latest = Sample { earliest: sample.earliest.max(self.previous.earliest), ..sample };
        self.latest_time = self.latest_time.max(time);
    }
}

#[inline]
pub(crate) fn queue<'a, 'm>(
    store: &'a mut RuleStore<'m>,
    rule: usize,
    track: usize,
    tracker: &Tracker,
) -> Queue<'a, 'm> {
    Queue {
        track: &mut store.tracks[track],
        layout: &mut store.layouts[rule],
        points: &mut store.points,
        moments: tracker.function.keeps_moments().then_some(store.moments),
    }
}

/// Moves a window up to `time`, takes in the track's latest value if it is `fresh`, and sets the output.
fn slide(mut queue: Queue<'_, '_>, statistic: Statistic, extent: Extent, time: Micros, fresh: bool) {
    let state = queue.track.state;
    let latest = state.latest;
    let (edge, until, latest_is_inside) = match extent {
        Extent::Time(length) => (time - length, latest.earliest, state.latest_time >= time - length),
        Extent::Count(values) => (state.count + 1 - i64::from(values), state.count, true),
    };
    if fresh {
        let lasts = state.hold.is_on() && !statistic.needs_moments() && matches!(extent, Extent::Time(_));
        if let Some(before) = queue.tail().filter(|_| lasts) {
            *before = Point::new(before.value, before.wall, before.until.max(until - 1));
        }
        match statistic {
            Statistic::Rise | Statistic::Min => queue.supersede(|older| older >= latest.value),
            Statistic::Fall | Statistic::Max => queue.supersede(|older| older <= latest.value),
            _ => {}
        }
        queue.append(Point::new(latest.value, latest.wall, until), Moments::of(latest.value, state.latest_time), true);
    }
    // The latest value always stays, so that a probe that falls silent clears no alarm.
    queue.evict(edge, 1);

    let mut witness = queue.view().head().filter(|_| queue.track.points.len > 1).map(|head| (head.wall, head.value));
    let pick = if let Statistic::Rise | Statistic::Min = statistic { f64::min } else { f64::max };
    let extreme = sample(witness.map_or(latest.value, |_| queue.view().extreme(edge, pick)));
    let output = match statistic {
        Statistic::Min | Statistic::Max => extreme,
        Statistic::Rise | Statistic::Fall => {
            let change_from = |from: Number| match statistic {
                Statistic::Rise => sample(latest.value).apply(Arithmetic::Subtract, from),
                _ => from.apply(Arithmetic::Subtract, sample(latest.value)),
            };
            let step = change_from(sample(state.previous.value));
            match extent {
                Extent::Time(length)
                    if state.count > 1 && state.previous.earliest < edge && latest_is_inside && step.value > 0.0 =>
                {
                    witness = Some((state.previous.wall, state.previous.value));
                    let apart = if state.hold.is_on() {
                        length
                    } else {
                        length.max(state.latest_time - state.previous.earliest)
                    };
                    step.apply(Arithmetic::Multiply, Number::read(length as f64 / apart as f64))
                }
                _ => change_from(extreme),
            }
        }
        Statistic::Sum | Statistic::Count if !latest_is_inside => Number::read(0.0),
        Statistic::Count => Number::read(libm::round(queue.view().summary(edge).sum)),
        Statistic::Avg => queue.view().summary(edge).mean(),
        Statistic::Stddev => queue.view().summary(edge).stddev(),
        Statistic::Slope => {
            let span = queue.view().head().map_or(0, |head| state.latest_time - head.first_until.max(edge));
            let is_narrow = matches!(extent, Extent::Time(length) if span < length / 4);
            if is_narrow { Number::NONE } else { queue.view().summary(edge).slope() }
        }
        _ => queue.view().summary(edge).sum(),
    };
    let state = &mut queue.track.state;
    state.output = output;
    state.blurred = (edge <= state.thinned_until).into();
    state.has_witness = (witness.is_some() && statistic != Statistic::Count).into();
    (state.witness_wall, state.witness_value) = witness.unwrap_or_default();
}

/// A window's sample may be a median of two, so it is allowed a second rounding.
fn sample(value: f64) -> Number {
    Number::with_error(value, value.abs() * ROUNDING)
}

fn median(ring: &mut [u64], count: i64, value: f64) -> Number {
    ring[(count - 1).rem_euclid(ring.len() as i64) as usize] = value.to_bits();
    // Two values cannot outvote a spike.
    if count < ring.len().min(3) as i64 {
        return Number::NONE;
    }
    let mut sorted = heapless::Vec::<f64, MAX_MEDIAN>::new();
    for value in ring.iter().take(count.min(MAX_MEDIAN as i64) as usize).map(|&bits| f64::from_bits(bits)) {
        let _ = sorted.insert(sorted.partition_point(|&smaller| smaller < value), value);
    }
    let (low, high) = (sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]);
    Number::read(low / 2.0).apply(Arithmetic::Add, Number::read(high / 2.0))
}

pub(crate) fn extra_points(track: &Track) -> u32 {
    track.points.len.saturating_sub(RESERVED_POINTS)
}

/// Books a change in a track's size to its key and rule.
#[inline]
fn account(cx: &mut Context<'_, '_>, track: usize, before: u32) {
    let after = extra_points(&cx.rules.store.tracks[track]);
    if after != before {
        let layout = &mut cx.rules.store.layouts[cx.rule_index];
        layout.extra_points = layout.extra_points + after - before;
        let holdings = &mut cx.rules.store.words[layout.point_holdings(cx.rules.store.keys)];
        let held = tournament::score(holdings, cx.key) + u64::from(after) - u64::from(before);
        tournament::set(holdings, cx.key, held);
    }
}

/// Books a track's growth. If the rule is then over its limit, thins the largest window of the key that holds most.
pub(crate) fn settle(cx: &mut Context<'_, '_>, track: usize, before: u32) {
    account(cx, track, before);
    if cx.layout().extra_points > cx.rules.program.limits.points {
        let holdings = &cx.rules.store.words[cx.layout().point_holdings(cx.rules.store.keys)];
        let mut victim = cx.of_key(tournament::winner(holdings).unwrap_or(cx.key));
        let tracks =
            victim.layout().tracks(victim.rule, victim.key).zip(victim.rule.trackers.of(victim.rules.program.trackers));
        if let Some((track, tracker)) = tracks.max_by_key(|&(track, _)| victim.rules.store.tracks[track].points.len) {
            let before = extra_points(&victim.rules.store.tracks[track]);
            queue(&mut victim.rules.store, victim.rule_index, track, tracker).thin();
            account(&mut victim, track, before);
            victim.report(LossKind::WindowThinned);
        }
    }
    let layout = &mut cx.rules.store.layouts[cx.rule_index];
    layout.peak_extra_points = layout.peak_extra_points.max(layout.extra_points);
}

#[inline]
pub(crate) fn view<'a, 'm>(store: &'a RuleStore<'m>, rule: usize, track: &'a Track) -> View<'a, 'm> {
    View { track, layout: &store.layouts[rule], points: &store.points, moments: store.moments }
}

/// For how long the key's windows look back, and whether thinning may have changed any of them.
pub(crate) fn reach(cx: &Context<'_, '_>) -> (Micros, bool) {
    let tracks = &cx.rules.store.tracks[cx.layout().tracks(cx.rule, cx.key)];
    (longest(cx.rule.trackers.of(cx.rules.program.trackers)), tracks.iter().any(|track| track.state.blurred.is_on()))
}

pub(crate) fn longest(trackers: &[Tracker]) -> Micros {
    let lengths = trackers.iter().map(|tracker| match tracker.function {
        Function::Window(_, Extent::Time(length)) => length,
        _ => 0,
    });
    lengths.max().unwrap_or(0)
}

pub(crate) fn clear(cx: &mut Context<'_, '_>) {
    for (track, tracker) in cx.layout().tracks(cx.rule, cx.key).zip(cx.rule.trackers.of(cx.rules.program.trackers)) {
        let before = extra_points(&cx.rules.store.tracks[track]);
        queue(&mut cx.rules.store, cx.rule_index, track, tracker).clear();
        account(cx, track, before);
    }
}
