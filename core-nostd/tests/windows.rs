//! Holds every window function to a naive computation.

use edgecep_core::program::*;
use edgecep_core::{Alert, Engine, Evidence, Loss, Reading, Sink, Value};
use embassy_time::Instant;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const STATISTICS: [Statistic; 8] = [
    Statistic::Rise,
    Statistic::Fall,
    Statistic::Min,
    Statistic::Max,
    Statistic::Avg,
    Statistic::Sum,
    Statistic::Stddev,
    Statistic::Slope,
];

/// Milliseconds, and a value.
type Sample = (i64, f64);

/// The last tracker's value at each reading, and whether it is in doubt.
#[derive(Default)]
struct Outputs(Vec<(Option<f64>, bool)>, usize);

impl Sink for Outputs {
    fn alert(&mut self, alert: &Alert<'_>, evidence: &Evidence<'_>) {
        self.0.push((evidence.measure(self.1).map(|measure| measure.value), alert.degraded));
    }

    fn loss(&mut self, _: Loss<'_>) {}
}

/// Runs trackers in a pattern that matches every reading.
fn track(trackers: &[Tracker], hold: bool, points: u32, samples: &[Sample]) -> Vec<(Option<f64>, bool)> {
    let transition = |target| Transition {
        target,
        guards: Span::EMPTY,
        limit: 0,
        counts: [(1, u16::MAX); MAX_LEVELS],
        kept_levels: 0,
        repeats: false,
    };
    let span = |start, len| Span { start, len };
    let pattern = Pattern {
        steps: span(0, 1),
        starts: span(0, 1),
        within: 0,
        has_limits: false,
        events_per_run: 1,
        match_length: 1,
        after_match: AfterMatch::NoSkip,
        alert_on_match: true,
        alert_on_timeout: false,
    };
    let program = Program {
        limits: Limits { keys: 1, runs: 1, points, ..Limits::DEFAULT },
        inputs: &[Input { hold, ..Input::default() }],
        fields: &[Span::EMPTY],
        columns: &[Column {
            fingerprint: 0,
            field: 0,
            origin: Origin::Readings(1),
            stage: 0,
            holds_text: false,
            keeps_previous: false,
            filter: Filter::None,
        }],
        rule_fields: &[RuleField { column: 0, triggers: true, is_needed: false }],
        exprs: &[Expr::Field(Source::Latest, 0), Expr::Tracker(0)],
        trackers,
        steps: &[Step { condition: None, takes_changes: false, then: span(1, 1) }],
        transitions: &[transition(Target::Step(0, Link::Next)), transition(Target::End)],
        rules: &[Rule {
            name: Span::EMPTY,
            fingerprint: 0,
            inputs: 1,
            keys: Span::EMPTY,
            expects: Span::EMPTY,
            stage: 0,
            counters: Span::EMPTY,
            publish: true,
            fields: span(0, 1),
            trackers: span(0, trackers.len() as u32),
            sees_all: false,
            keeps_previous: false,
            cooldown: 0,
            kind: RuleKind::Pattern(pattern),
        }],
        ..Program::EMPTY
    };
    let mut memory = vec![0; Engine::footprint(&program).unwrap().words as usize];
    let (mut engine, mut outputs) =
        (Engine::new(program, &mut memory).unwrap(), Outputs(Vec::new(), trackers.len() - 1));
    for &(time, value) in samples {
        let values = [(0, Value::Number(value))].into_iter();
        engine.handle(Instant::from_millis(time as u64), Reading::new(0, "k", values), &mut outputs);
    }
    outputs.0
}

/// It is of the field, or with `Some(0)` of the first tracker.
fn tracker(function: Function, through: Option<u16>) -> Tracker {
    Tracker { subject: through.map_or(0, |first| first + 1), is_of_site: false, function }
}

fn mean(values: impl Iterator<Item = f64> + Clone) -> f64 {
    values.clone().sum::<f64>() / values.count() as f64
}

fn naive(statistic: Statistic, extent: Extent, hold: bool, history: &[Sample]) -> Option<f64> {
    let (now, latest) = history[history.len() - 1];
    let first = match extent {
        Extent::Count(count) => history.len().saturating_sub(count as usize),
        Extent::Time(length) => history.iter().position(|sample| (now - sample.0) * 1000 <= length)?,
    };
    let window = &history[first..];
    match (statistic, extent) {
        (Statistic::Slope, Extent::Time(length)) if (now - window[0].0) * 1000 < length / 4 => return None,
        (Statistic::Avg | Statistic::Stddev, Extent::Time(length)) if hold => {
            let edge = now - length / 1000;
            let stretches = history.windows(2).map(|pair| (pair[0].1, (pair[1].0 - pair[0].0.max(edge)).max(0) as f64));
            let total: f64 = stretches.clone().map(|stretch| stretch.1).sum();
            let weighed = |of: &dyn Fn(f64) -> f64| {
                if total == 0.0 {
                    of(latest)
                } else {
                    stretches.clone().map(|(value, length)| of(value) * length).sum::<f64>() / total
                }
            };
            let mean = weighed(&|value| value);
            return Some(if statistic == Statistic::Avg {
                mean
            } else {
                weighed(&|value| (value - mean).powi(2)).sqrt()
            });
        }
        _ => {}
    }
    let carried_in = match (extent, first.checked_sub(1).map(|before| history[before])) {
        (Extent::Time(length), Some((_, value))) if hold && (now - window[0].0) * 1000 < length => Some(value),
        (Extent::Time(length), Some((time, value)))
            if window.len() == 1 && matches!(statistic, Statistic::Rise | Statistic::Fall) =>
        {
            Some(latest - (latest - value) * length as f64 / ((now - time) * 1000) as f64)
        }
        _ => None,
    };
    let values = window.iter().map(|sample| sample.1);
    let (low, high) = values
        .clone()
        .chain(carried_in)
        .fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let (mean_value, mean_time) = (mean(values.clone()), mean(window.iter().map(|sample| sample.0 as f64)));
    let result = match statistic {
        Statistic::Rise => latest - low,
        Statistic::Fall => high - latest,
        Statistic::Min => low,
        Statistic::Max => high,
        Statistic::Avg => mean_value,
        Statistic::Sum => values.sum(),
        Statistic::Stddev => mean(values.map(|value| (value - mean_value).powi(2))).sqrt(),
        _ => {
            let joint = mean(window.iter().map(|&(time, value)| (time as f64 - mean_time) * (value - mean_value)));
            1000.0 * joint / mean(window.iter().map(|&(time, _)| (time as f64 - mean_time).powi(2)))
        }
    };
    result.is_finite().then_some(result)
}

fn naive_median(length: u8, history: &[Sample]) -> f64 {
    let mut values: Vec<f64> = history.iter().rev().take(length.into()).map(|sample| sample.1).collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

fn is_close(found: Option<f64>, expected: Option<f64>) -> bool {
    found.zip(expected).map_or(found == expected, |(found, expected)| (found - expected).abs() < 1e-6)
}

fn samples() -> impl Strategy<Value = Vec<Sample>> {
    let steps = prop::collection::vec((prop::sample::select(&[0, 100, 100, 500, 1000, 1000, 7000]), -500..500), 1..80);
    let accumulate = |time: &mut i64, (step, tenths): (i64, i32)| {
        Some((*time += step, (*time, 28_000.0 + f64::from(tenths) / 10.0)).1)
    };
    steps.prop_map(move |steps| steps.into_iter().scan(0, accumulate).collect())
}

fn extents() -> impl Strategy<Value = Extent> {
    prop_oneof![(1..12i64).prop_map(|halves| Extent::Time(halves * 500_000)), (1..12u32).prop_map(Extent::Count)]
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn statistics(samples in samples(), extent in extents(), hold in any::<bool>()) {
        for statistic in STATISTICS {
            let found = track(&[tracker(Function::Window(statistic, extent), None)], hold, 1000, &samples);
            prop_assert_eq!(found.len(), samples.len());
            for (index, (found, degraded)) in found.into_iter().enumerate() {
                let expected = naive(statistic, extent, hold, &samples[..=index]);
                prop_assert!(is_close(found, expected) && !degraded, "{statistic:?} at {index}: {found:?} for {expected:?}");
            }
        }
    }

    #[test]
    fn medians_baselines_and_windows_of_medians(samples in samples(), length in 1..8u8, extent in extents()) {
        let (median, histories) = (tracker(Function::Median(length), None), (1..=samples.len()).map(|end| &samples[..end]));
        let lacking = usize::from(length.min(3)) - 1;
        let medians: Vec<Sample> = histories.clone().map(|history| (history[history.len() - 1].0, naive_median(length, history))).collect();
        let found = [&[median][..], &[tracker(Function::Baseline, None)], &[median, tracker(Function::Window(Statistic::Rise, extent), Some(0))]].map(|trackers| track(trackers, false, 1000, &samples));
        for index in 0..samples.len() {
            let baseline = (index > 0).then(|| mean(samples[..index].iter().map(|sample| sample.1)));
            let so_far = medians.get(lacking..=index).filter(|medians| !medians.is_empty());
            let expected = [so_far.map(|_| medians[index].1), baseline, so_far.and_then(|medians| naive(Statistic::Rise, extent, false, medians))];
            prop_assert!(found.iter().zip(expected).all(|(found, expected)| is_close(found[index].0, expected)), "at {index}");
        }
    }

    /// With n points, a rise is between those of windows 4/n longer and shorter. A result that is not in doubt is exact.
    #[test]
    fn thinned_windows(climbs in prop::collection::vec(-1..4, 300..600), points in 14..40u32) {
        let samples: Vec<Sample> = (0..).zip(climbs).scan(100, |level, (tick, climb)| Some((10 * tick, f64::from((*level += climb, *level).1)))).collect();
        let (length, grain) = (2_000_000, 4 * 2_000_000 / i64::from(points));
        for statistic in [Statistic::Rise, Statistic::Sum] {
            let found = track(&[tracker(Function::Window(statistic, Extent::Time(length)), None)], false, points, &samples);
            prop_assert!(found.iter().any(|&(_, degraded)| degraded));
            for (index, (found, degraded)) in found.into_iter().enumerate() {
                let [least, exact, most] = [length - grain, length, length + grain].map(|length| naive(statistic, Extent::Time(length), false, &samples[..=index]));
                prop_assert!(is_close(found, exact) || (degraded && (least..=most).contains(&found)), "{statistic:?} at {index}");
            }
        }
    }

    #[test]
    fn on_steady_data_a_thinned_window_is_right_to_one_percent(
        (start, climb) in (200.0..400.0, prop::sample::select(&[-0.3, -0.01, 0.0, 0.01, 5.0])),
        (length, is_counted, hold) in (20..200u32, any::<bool>(), any::<bool>()),
        points in 1..20u32,
    ) {
        let samples: Vec<Sample> = (0..600).map(|tick| (700 * tick, start + climb * tick as f64)).collect();
        let extent = if is_counted { Extent::Count(length) } else { Extent::Time(i64::from(length) * 1_000_000) };
        for statistic in STATISTICS {
            let found = track(&[tracker(Function::Window(statistic, extent), None)], hold, points, &samples);
            for (index, (found, _)) in found.into_iter().enumerate().skip(1).step_by(7) {
                let Some(exact) = naive(statistic, extent, hold, &samples[..=index]) else { continue };
                let found = found.unwrap();
                prop_assert!((found - exact).abs() <= 0.01 * exact.abs() + 1e-6, "{statistic:?} at {index}: {found} for {exact}");
            }
        }
    }

    #[test]
    fn a_thinned_average_stays_among_the_values(samples in samples(), extent in extents(), points in 1..4u32) {
        let found = track(&[tracker(Function::Window(Statistic::Avg, extent), None)], false, points, &samples);
        for (index, (found, _)) in found.into_iter().enumerate() {
            let [low, high] = [Statistic::Min, Statistic::Max].map(|end| naive(end, Extent::Count(100), false, &samples[..=index]).unwrap());
            prop_assert!((low - 1e-4..=high + 1e-4).contains(&found.unwrap()), "at {index}");
        }
    }
}

#[test]
fn a_sum_does_not_drift_after_huge_values() {
    let samples: Vec<Sample> =
        (0..10_000).map(|tick| (1000 * tick, if tick < 9990 { 1e15 + tick as f64 / 7.0 } else { 0.25 })).collect();
    let found = track(&[tracker(Function::Window(Statistic::Sum, Extent::Count(4)), None)], false, 1000, &samples);
    assert_eq!(found.last(), Some(&(Some(1.0), false)));
}
