//! Windows of stretches of time: held averages, `time_true` and `increase`.
//!
//! A point is a stretch from `first_until` to `until`, weighed by its microseconds. The far edge cuts the oldest.

use bytemuck::Zeroable;

use super::queue::View;
use super::{Moments, Point, Queue, Sample};
use crate::program::Statistic;
use crate::rules::number::{Number, ROUNDING};
use crate::{Micros, SECOND};

/// A counter that falls by more than this share may have been reset.
const RESET_DROP: f64 = 0.1;

fn append(queue: &mut Queue<'_, '_>, (value, wall): (f64, Micros), start: Micros, end: Micros) {
    if end > start {
        let point = Point { first_until: start, ..Point::new(value, wall, end - 1) };
        queue.append(point, Moments::lasting(value, end - start), true);
    }
}

/// Ends the latest value's stretch at the next sample, unless that has the same value.
pub(super) fn take(queue: &mut Queue<'_, '_>, statistic: Statistic, sample: Sample, time: Micros) {
    let state = queue.track.state;
    if state.count > 0 && state.latest.value == sample.value {
        return;
    } else if state.count > 0 && statistic != Statistic::TimeTrue {
        append(queue, (state.latest.value, state.latest.wall), state.latest_time, time);
    } else if state.count > 0 && state.latest.value != 0.0 {
        append(queue, (1.0, state.latest.wall), state.latest_time, sample.earliest);
    }
    queue.track.state.accept(sample, time);
}

/// Takes a counter's reading. `previous` is the level that it must pass, with when it was last no cause for doubt.
pub(super) fn take_count(queue: &mut Queue<'_, '_>, sample: Sample, time: Micros) {
    let before = queue.track.state;
    queue.track.state.accept(sample, time);
    let (level, sample) = (before.previous, queue.track.state.latest);
    let has_dropped = |value: f64| value < level.value - level.value.abs() * RESET_DROP;
    let (gain, since, level) = match sample.value {
        _ if before.count == 0 => (0.0, sample.earliest, sample),
        value if value >= level.value => (value - level.value, level.earliest, sample),
        value if value != 0.0 && has_dropped(before.latest.value) => {
            (value, if before.latest.value == 0.0 { before.latest.earliest } else { level.earliest }, sample)
        }
        value if has_dropped(value) => (0.0, 0, level),
        _ => (0.0, 0, Sample { earliest: sample.earliest, ..level }),
    };
    queue.track.state.previous = level;
    if gain > 0.0 {
        let start = since.min(sample.earliest - 1);
        append(queue, (gain / (sample.earliest - start) as f64, sample.wall), start, sample.earliest);
    }
}

/// Turns a window of readings into one of stretches or back, once its input holds its values or no longer does.
#[cold]
pub(super) fn recast(queue: &mut Queue<'_, '_>, into_stretches: bool) {
    let state = queue.track.state;
    for left in (0..queue.track.points.len).rev() {
        let Some(point) = queue.pop() else { break };
        let (value, start) = (point.value, point.first_until);
        if !into_stretches {
            queue.append(Point::new(value, point.wall, start), Moments::of(value, start), true);
        } else if let Some(next) = queue.view().head().filter(|_| left > 0) {
            append(queue, (value, point.wall), start, next.first_until);
        }
    }
    if !into_stretches && state.count > 0 {
        let point = Point::new(state.latest.value, state.latest.wall, state.latest_time);
        queue.append(point, Moments::of(point.value, state.latest_time), true);
    }
    queue.track.state.is_lasting = into_stretches.into();
}

/// The summary of a window at `time`. Its oldest stretch must be in the front, and not be over by then.
pub(super) fn summary(view: View<'_, '_>, statistic: Statistic, length: Micros, time: Micros) -> Moments {
    let (state, edge) = (&view.track.state, time - length);
    let closed = match view.head() {
        None => Moments::zeroed(),
        Some(head) if edge <= head.first_until => view.all(),
        Some(head) => {
            let (rest, inside) = (view.without_head(), (head.until + 1 - edge).max(0));
            let part = match head.samples {
                0 | 1 => Moments::lasting(head.value, inside),
                stretches => {
                    // The first and the last value each lasted a while, so the ramp is longer than from one to the other.
                    let change = f64::from(head.change) * f64::from(stretches) / f64::from(stretches - 1);
                    let share = inside as f64 / (head.until + 1 - head.first_until) as f64;
                    view.all()
                        .without_end(rest)
                        .part(share, if statistic == Statistic::Increase { 0.0 } else { change })
                }
            };
            part.then(rest)
        }
    };
    match statistic {
        Statistic::Increase => closed,
        _ => closed.then(Moments::lasting(state.latest.value, (time - edge.max(state.latest_time)).max(0))),
    }
}

pub(super) fn output(view: View<'_, '_>, statistic: Statistic, summary: Moments) -> Number {
    let (state, roundings) = (&view.track.state, f64::from(view.track.points.len + 4) * ROUNDING);
    let (mean, deviation) = if summary.count > 0.0 {
        (summary.sum / summary.count, summary.deviation())
    } else {
        (state.latest.value, 0.0)
    };
    let error = roundings * (mean.abs() + deviation);
    match statistic {
        Statistic::TimeTrue => Number::read(summary.sum / SECOND as f64),
        Statistic::Increase if summary.sum == 0.0 => Number::read(0.0),
        Statistic::Increase => Number::with_error(summary.sum, roundings * (summary.sum + state.previous.value.abs())),
        Statistic::Stddev => Number::with_error(deviation, 2.0 * error),
        _ => Number::with_error(mean, error),
    }
}
