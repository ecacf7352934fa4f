//! Holds the functions of time to a naive computation: between readings too, and through restarts.

use edgecep_core::SECOND;
use edgecep_tests::START_MS;
use fastrand::Rng;

use crate::storage::{restart, say, started, story};

/// Milliseconds, and a value.
type Sample = (i64, f64);

const WINDOW: i64 = 60_000;

/// Each value of the history that lasted into the window, with for how many seconds.
fn stretches(history: &[Sample], now: i64) -> Vec<(f64, f64)> {
    let ends = history.iter().skip(1).map(|next| next.0).chain([now]);
    let inside = history.iter().zip(ends).filter(|(_, end)| *end > now - WINDOW);
    inside.map(|(&(start, value), end)| (value, (end - start.max(now - WINDOW)) as f64 / 1000.0)).collect()
}

fn weighed(history: &[Sample], now: i64, of: impl Fn(f64) -> f64) -> f64 {
    let (sum, total) = stretches(history, now)
        .iter()
        .fold((0.0, 0.0), |(sum, total), &(value, length)| (sum + of(value) * length, total + length));
    if total > 0.0 { sum / total } else { of(history[history.len() - 1].1) }
}

fn time_above(history: &[Sample], now: i64, limit: f64) -> f64 {
    stretches(history, now).iter().filter(|stretch| stretch.0 > limit).map(|stretch| stretch.1).sum()
}

fn extreme(history: &[Sample], now: i64, pick: fn(f64, f64) -> f64) -> f64 {
    stretches(history, now).iter().map(|stretch| stretch.0).reduce(pick).unwrap()
}

fn inside(history: &[Sample], now: i64) -> impl Iterator<Item = f64> {
    history.iter().filter(move |sample| sample.0 >= now - WINDOW).map(|sample| sample.1)
}

fn increase(history: &[Sample], now: i64) -> f64 {
    let (mut gained, (mut since, mut level)) = (0.0, history[0]);
    for pair in history.windows(2) {
        let (before, (time, value)) = (pair[0], pair[1]);
        let is_reset = value < level && value != 0.0 && before.1 < 0.9 * level;
        if value >= level || is_reset {
            let start = if is_reset && before.1 == 0.0 { before.0 } else { since };
            let share = (time - start.max(now - WINDOW)).max(0) as f64 / (time - start) as f64;
            gained += share * if is_reset { value } else { value - level };
            level = value;
        }
        since = if value >= 0.9 * level { time } else { since };
    }
    gained
}

type Naive = fn(&[Sample], i64) -> f64;

/// Each with whether its input holds, and the range of the limits that it is tried against.
const FUNCTIONS: [(&str, bool, f64, Naive); 14] = [
    ("time_true(v > 4, 1m) / (known_for(v) + 1)", false, 0.7, |history, now| {
        time_above(history, now, 4.0) / ((now - history[0].0) as f64 / 1000.0 + 1.0)
    }),
    ("time_true(v > 4, 1m)", false, 60.0, |history, now| time_above(history, now, 4.0)),
    ("time_true(v > 2, 1m) - 2 * time_true(v > 6, 1m)", false, 30.0, |history, now| {
        time_above(history, now, 2.0) - 2.0 * time_above(history, now, 6.0)
    }),
    ("count(v > 4, 1m)", false, 5.0, |history, now| inside(history, now).filter(|&value| value > 4.0).count() as f64),
    ("avg(v, 1m)", true, 9.0, |history, now| weighed(history, now, |value| value)),
    ("avg(if(v > 4, v % 3, sqrt(v)), 1m)", true, 2.0, |history, now| {
        weighed(history, now, |value| if value > 4.0 { value % 3.0 } else { value.sqrt() })
    }),
    ("stddev(v, 1m)", true, 3.0, |history, now| {
        let mean = weighed(history, now, |value| value);
        weighed(history, now, |value| (value - mean).powi(2)).sqrt()
    }),
    ("max(v, 1m)", true, 9.0, |history, now| extreme(history, now, f64::max)),
    ("min(v, 1m)", true, 6.0, |history, now| extreme(history, now, f64::min)),
    ("rise(v, 1m)", true, 7.0, |history, now| history[history.len() - 1].1 - extreme(history, now, f64::min)),
    ("sum(v, 1m)", true, 30.0, |history, now| inside(history, now).sum()),
    ("known_for(v)", true, 300.0, |history, now| (now - history[0].0) as f64 / 1000.0),
    ("increase(v, 1m)", true, 12.0, increase),
    ("increase(v, 1m)", false, 12.0, |history, _| increase(history, history[history.len() - 1].0)),
];

fn check(seed: u64) -> usize {
    let (random, (call, hold, range, naive)) = (&mut Rng::with_seed(seed), FUNCTIONS[seed as usize % FUNCTIONS.len()]);
    let (limit, is_above) = (range * random.f64(), random.bool());
    let condition = format!("{call} {} {limit}", if is_above { ">" } else { "<" });
    let mut world = started(&format!("time = 't'\nhold = {hold}\n[[rule]]\nname = 'r'\nwhen = '{condition}'"));
    let (mut history, mut value) = (Vec::<Sample>::new(), 0.0);
    for _ in 0..30 {
        value = match random.u8(..10) {
            _ if !call.starts_with("increase") => random.u8(..10).into(),
            0 => 0.0,
            1 => value * random.choice([0.25, 0.96875]).unwrap(),
            _ => value + f64::from(random.u8(..5)),
        };
        history.push((world.time / 1000, value));
        let (payload, wait) = (
            format!(r#"{{"t":{},"v":{value}}}"#, START_MS + world.time / 1000),
            random.choice([2, 7, 13, 31, 97]).unwrap() * SECOND + 3000,
        );
        say(&mut world, "a", payload, wait / 2);
        if random.u8(..4) == 0 {
            restart(&mut world, 0);
        }
        world.run_for(wait - wait / 2);
    }
    let time_of = |alert: &edgecep_tests::Json| {
        let clock = alert["time"].as_str().unwrap()[11..23].split(':').map(|part| part.parse::<f64>().unwrap());
        ((clock.fold(0.0, |total, part| 60.0 * total + part) - 12.0 * 3600.0) * 1000.0).round() as i64
    };
    let changes: Vec<i64> = world.alerts().unwrap().iter().map(time_of).collect();
    let around_changes = changes.iter().flat_map(|change| [change - 3, change + 3]);
    for now in (history[0].0..world.time / 1000).step_by(211).chain(around_changes) {
        let known = &history[..history.partition_point(|sample| sample.0 <= now)];
        if !known.is_empty() && !changes.iter().any(|change| (change - 2..change + 2).contains(&now)) {
            let is_raised = changes.partition_point(|&change| change <= now) % 2 == 1;
            let value = naive(known, now);
            assert_eq!(
                is_raised,
                (value > limit) == is_above,
                "seed {seed}: {condition} is {value} at {now}, after {known:?}; {changes:?}"
            );
        }
    }
    changes.iter().filter(|&&change| !history.iter().any(|sample| sample.0 == change)).count()
}

#[test]
fn alarms_follow_the_naive_value_at_every_moment() {
    let seeds: u64 = std::env::var("SEEDS").map_or(260, |seeds| seeds.parse().unwrap());
    let without_a_reading: usize = (0..seeds).map(check).sum();
    assert!(without_a_reading as u64 > seeds);
}

#[test]
fn a_rule_that_is_far_from_its_limit_sets_no_timer_to_speak_of() {
    let rules = "hold = true\n[[rule]]\nname = 'r'\nwhen = 'avg(value, 1h) > 50 or time_true(value > 5, 1d) > 2h or max(value, 5m) > 50'";
    let mut world = started(rules);
    (0..100).for_each(|n| say(&mut world, "a", 9 - 8 * (n % 2), SECOND));
    assert_eq!(world.durable().state.pipeline.engine().next_deadline(), None);
}

#[test]
fn a_message_works_out_its_expressions_and_an_all_clear_has_its_own_words() {
    let message = "{v * 2} {v/1000} {if(v > 8, 'high', 'low')} {v > 8} {max(v, 1m) - v} {pm2-5} {fault}";
    let rules = format!("[[rule]]\nname = 'r'\nwhen = 'v > 8'\nmessage = \"{message}\"\n");
    let cases = [("", "no longer v > 8"), ("clear_message = 'down by {max(v, 1m) - v}'", "down by 8")];
    for (clear_message, all_clear) in cases {
        let mut world = started(&format!("{rules}{clear_message}\n[limits]\ntext_bytes = 4"));
        [r#"{"v":9,"pm2-5":7,"fault":"étuve"}"#, r#"{"v":1}"#]
            .into_iter()
            .for_each(|payload| say(&mut world, "a", payload, SECOND));
        let alerts = world.alerts().unwrap();
        assert_eq!(alerts[0]["message"], "18 0.009 high true 0 7 étu…");
        assert!(alerts[1]["message"].as_str().unwrap().starts_with(all_clear), "{}", alerts[1]);
    }
}

#[test]
fn long_text_is_known_again_after_a_restart() {
    let mut world = started("[[rule]]\nname = 'r'\nwhen = \"like(value, '*z') and not changed(value)\"");
    for end in ["yz", "yz", "zz"] {
        say(&mut world, "a", "x".repeat(100) + end, SECOND);
        restart(&mut world, 0);
    }
    assert_eq!(story(&world).concat().replace('?', ""), "12:00:01 raised r a12:00:03 cleared r a");
}
