//! Shares memory out: how many sensors, runs, window samples and held readings fit.

use edgecep_core::program::{Limits, MAX_ROOM, Program};
use edgecep_core::{Engine, MAX_FOOTPRINT, SetupError};

use crate::config::LimitSettings;

/// A sensor with no key gets no alert at all. So this many come before all else, in up to this share of the room.
const FIRST_KEYS: u32 = 12_000;
const FIRST_KEYS_PERCENT: u64 = 60;
/// Beyond that, each key comes with so much of the rest. A run takes several times the bytes of a point,
/// and so gets the larger share: a dropped run is a lost alert, and a thinned window is only less exact.
const RUNS_PER_KEY: u32 = 32;
const POINTS_PER_KEY: u32 = 64;
const HELD_PER_KEY_WITH_LATENESS: u32 = 4;

/// The bytes of an engine for a program, with other limits.
pub fn engine_bytes(program: &Program<'_>, limits: Limits) -> Result<u64, SetupError> {
    match Engine::footprint(&Program { limits, ..*program }) {
        Ok(footprint) | Err(SetupError::Needs(footprint)) => Ok(footprint.bytes()),
        Err(error) => Err(error),
    }
}

/// The limits that are set, and the others as they are in `unset`.
fn with_settings(settings: &LimitSettings, unset: Limits) -> Limits {
    Limits {
        keys: settings.keys.unwrap_or(unset.keys),
        runs: settings.runs.unwrap_or(unset.runs),
        points: settings.points.unwrap_or(unset.points),
        held: settings.held.unwrap_or(unset.held),
        key_bytes: settings.key_bytes,
        text_bytes: settings.text_bytes,
    }
}

/// The greatest number up to `most` that fits, or else 0. It has two digits that count, so that it is easy
/// to read and a small edit seldom moves it.
fn greatest(most: u32, fits: impl Fn(u32) -> bool) -> u32 {
    let tens = std::iter::successors(Some(10), |unit| Some(unit * 10)).take(6);
    let numbers = (1..100).chain(tens.flat_map(|unit| (10..100).map(move |digits| digits * unit)));
    let numbers: Vec<u32> = numbers.take_while(|&number| number <= most).collect();
    numbers[..numbers.partition_point(|&number| fits(number))].last().copied().unwrap_or(0)
}

/// Fills in the limits that are not set, so that the engine takes up to `bytes`. None is below its value in
/// `least`, even if that takes more.
pub fn share_out(program: &Program<'_>, settings: &LimitSettings, least: Limits, bytes: u64) -> Limits {
    let has_lateness = program.inputs.iter().any(|input| input.lateness > 0);
    let held_per_key = if has_lateness { HELD_PER_KEY_WITH_LATENESS } else { least.held.min(1) };
    let limits = |keys: u32, scale: u32| {
        let room = |least: u32, count: u32, each: u32| count.saturating_mul(each).clamp(least, MAX_ROOM);
        let keys = settings.keys.unwrap_or(room(least.keys, keys.max(scale), 1));
        let unset = Limits {
            keys,
            runs: room(least.runs, scale, RUNS_PER_KEY),
            points: room(least.points, scale, POINTS_PER_KEY),
            held: room(least.held, if settings.keys.is_some() { scale } else { keys }, held_per_key),
            ..least
        };
        with_settings(settings, unset)
    };
    let bytes = bytes.min(MAX_FOOTPRINT.bytes());
    let fits = |limits, bytes| engine_bytes(program, limits).is_ok_and(|needed| needed <= bytes);
    let first_keys = greatest(FIRST_KEYS, |keys| fits(limits(keys, 0), bytes / 100 * FIRST_KEYS_PERCENT));
    let limits = limits(first_keys, greatest(MAX_ROOM, |scale| fits(limits(first_keys, scale), bytes)));
    // In little room, one step of that scale is a large one.
    let more = |each: u32| Limits { runs: limits.runs.max(each), points: limits.points.max(2 * each), ..limits };
    with_settings(settings, more(greatest(RUNS_PER_KEY * 100, |each| fits(with_settings(settings, more(each)), bytes))))
}
