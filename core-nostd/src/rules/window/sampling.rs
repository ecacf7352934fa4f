//! Gives trackers their samples, and moves their windows on.

use super::{Moments, Sample, Track, TrackState, extra_points, lasting, median, queue, settle, slide};
use crate::Micros;
use crate::program::{Expr, Extent, Function, Input, Source, Statistic, Tracker};
use crate::rules::Context;
use crate::rules::number::Number;
use crate::state::{Flag, NONE};
use crate::time::{self, TOLERANCE};

/// Whether a track's output changes with the clock alone.
#[inline]
pub(crate) fn moves(function: Function, track: &Track) -> bool {
    let is_timed = matches!(function, Function::Window(_, Extent::Time(_)) | Function::KnownFor);
    is_timed && track.state.count > 0 && (track.state.hold.is_on() || function.takes_truth())
}

/// Whether a tracker takes a sample whenever its subject changes, with a reading or without.
pub(crate) fn follows(tracker: &Tracker, hold: bool) -> bool {
    use Statistic::{Count, Slope, Sum, TimeTrue};
    match tracker.function {
        _ if tracker.is_of_site => true,
        Function::Window(TimeTrue, _) => true,
        Function::Window(Sum | Count | Slope, _) => false,
        Function::Window(_, Extent::Time(_)) | Function::KnownFor => hold,
        _ => false,
    }
}

/// How far a tracker's times are ahead of the sensor's timeline.
#[inline]
pub(super) fn shift(function: Function, stretch: Micros) -> Micros {
    if matches!(function, Function::Window(statistic, _) if statistic.needs_short_time()) { stretch } else { 0 }
}

/// Why trackers are brought up to date.
#[derive(Clone, Copy)]
pub(crate) enum Occasion<'a> {
    Reading(&'a Input),
    /// A deadline, or a change elsewhere.
    Time,
    /// After an edit, new trackers begin with the latest values.
    Edit,
}

impl<'a> Occasion<'a> {
    #[inline]
    fn input(self) -> Option<&'a Input> {
        if let Occasion::Reading(input) = self { Some(input) } else { None }
    }
}

/// A tracker's next sample, if there is one, and whether that lasts until the one after.
#[inline]
fn next_sample(
    cx: &Context<'_, '_>,
    tracker: &Tracker,
    state: &TrackState,
    occasion: Occasion<'_>,
) -> Option<(f64, bool)> {
    let (values, function, input) = (&cx.rules.values, tracker.function, occasion.input());
    if let (Some(input), Expr::Field(Source::Latest, field), false) = (
        input,
        cx.rules.program.exprs[usize::from(tracker.subject)],
        tracker.is_of_site || function.takes_truth() || function == Function::KnownFor,
    ) {
        // That of another input may be newer, and so the latest.
        return Some((Number::read(values.current_number(&values.bindings[field as usize])).get()?, input.hold));
    }
    let scope = cx.scope(NONE);
    let input = input.filter(|_| scope.is_touched(tracker.subject));
    let hold = match input {
        Some(input) => input.hold,
        None if state.count > 0 => state.hold.is_on(),
        None => tracker.is_of_site || cx.rules.holds_values(cx.rule_index, cx.key),
    };
    let is_tally = matches!(function, Function::Window(Statistic::Sum | Statistic::Count, _));
    let value = match function {
        _ if matches!(occasion, Occasion::Edit) && (state.count > 0 || tracker.is_of_site || is_tally) => None,
        _ if input.is_none() && !follows(tracker, hold) && !matches!(occasion, Occasion::Edit) => {
            (function.takes_truth() && state.count == 0).then_some(0.0)
        }
        _ if function.takes_truth() => Some(f64::from(u8::from(scope.holds(tracker.subject)))),
        Function::KnownFor => scope.value(tracker.subject).map(|_| 0.0),
        _ => scope.number(tracker.subject).get(),
    };
    value.filter(|&value| input.is_some() || state.count == 0 || value != state.latest.value).map(|value| (value, hold))
}

/// Brings the rule's trackers up to the moment.
pub(crate) fn update(cx: &mut Context<'_, '_>, occasion: Occasion<'_>) {
    let (first, moment, input) = (cx.layout().tracks(cx.rule, cx.key).start, cx.moment, occasion.input());
    let mut median_values = cx.layout().medians(cx.key).start;
    for (index, tracker) in (first..).zip(cx.rule.trackers.of(cx.rules.program.trackers)) {
        // A slope needs true times, which a retained or queued reading lacks.
        let usable = !(moment.uncertainty > 0 && matches!(tracker.function, Function::Window(Statistic::Slope, _)));
        let next = next_sample(cx, tracker, &cx.rules.store.tracks[index].state, occasion).filter(|_| usable);
        let time = moment.time.sensor + shift(tracker.function, moment.stretch);
        let sample = next.map(|(value, _)| Sample { value, wall: moment.wall, earliest: time - moment.uncertainty });
        let track = &mut cx.rules.store.tracks[index];
        track.state.is_fresh = (input.is_some() && next.is_some()).into();
        if let Some((_, hold)) = next {
            track.state.hold = hold.into();
        }
        match (tracker.function, sample) {
            (Function::Window(statistic, extent), _) => {
                let slides = match occasion {
                    Occasion::Reading(_) => track.state.count > 0,
                    Occasion::Time => moves(tracker.function, track),
                    Occasion::Edit => false,
                };
                if sample.is_some() || slides {
                    update_window(cx, (index, tracker), (statistic, extent), sample);
                }
            }
            (Function::Median(length), Some(sample)) => {
                track.state.accept(sample, time);
                let ring = &mut cx.rules.store.words[median_values..][..usize::from(length)];
                track.state.output = median(ring, track.state.count, sample.value);
            }
            (Function::Baseline, Some(sample)) => {
                track.state.accept(sample, time);
                track.state.output = track.back.mean();
                track.back = track.back.then(Moments::of(sample.value, time));
            }
            (Function::KnownFor, _) => {
                if let Some(sample) = sample.filter(|_| track.state.count == 0) {
                    track.state.accept(sample, time);
                    track.state.present = time;
                }
                track.state.present = track.state.present.max(time);
                track.state.output = Number::read(time::seconds(track.state.present - track.state.latest_time));
            }
            _ => {}
        }
        if let Function::Median(length) = tracker.function {
            median_values += usize::from(length);
        }
    }
}

#[inline]
fn update_window(
    cx: &mut Context<'_, '_>,
    (index, tracker): (usize, &Tracker),
    (statistic, extent): (Statistic, Extent),
    sample: Option<Sample>,
) {
    let (moment, track) = (cx.moment, &cx.rules.store.tracks[index]);
    let (before, shift) = (extra_points(track), shift(tracker.function, moment.stretch));
    let is_lasting = match (statistic, extent) {
        (Statistic::TimeTrue | Statistic::Increase, _) => true,
        // A sensor that comes through both kinds of input keeps to one kind of window.
        (Statistic::Avg | Statistic::Stddev, Extent::Time(_)) => {
            track.state.hold.is_on() || (track.state.is_lasting.is_on() && cx.rules.holds_values(cx.rule_index, cx.key))
        }
        _ => false,
    };
    // A queued reading says only that its value held when the outage began.
    let now = moment.time.sensor - if statistic == Statistic::TimeTrue { moment.uncertainty } else { 0 };
    // One that the network held up must not take the window back across a deadline.
    let is_held_up = moves(tracker.function, track) && (now..now + TOLERANCE).contains(&track.state.present);
    let present = if is_held_up { track.state.present } else { now };

    let mut queue = queue(&mut cx.rules.store, cx.rule_index, index, tracker);
    if queue.track.state.is_lasting.is_on() != is_lasting {
        lasting::recast(&mut queue, is_lasting);
    }
    let (time, is_timed) = (moment.time.sensor + shift, matches!(extent, Extent::Time(_)));
    let mut is_fresh = false;
    match sample {
        Some(sample) if statistic == Statistic::Increase => lasting::take_count(&mut queue, sample, time),
        Some(sample) if is_lasting => lasting::take(&mut queue, statistic, sample, time),
        Some(Sample { value: 0.0, .. }) if statistic == Statistic::Count && is_timed && queue.track.state.count > 0 => {
            queue.track.state.latest.value = 0.0;
        }
        Some(sample) => {
            queue.track.state.accept(sample, time);
            is_fresh = true;
        }
        None => {}
    }
    let time = (present + shift).max(queue.track.state.latest_time);
    queue.track.state.present = time - shift;
    match extent {
        Extent::Time(length) if is_lasting => {
            queue.evict(time - length, 0);
            queue.ensure_front();
            let output =
                lasting::output(queue.view(), statistic, lasting::summary(queue.view(), statistic, length, time));
            let state = &mut queue.track.state;
            (state.output, state.has_witness) = (output, Flag::OFF);
            state.blurred = (time - length <= state.thinned_until).into();
        }
        _ => slide(queue, statistic, extent, time, is_fresh),
    }
    settle(cx, index, before);
}
