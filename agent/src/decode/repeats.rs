//! Knows the repeats that radio sensors send of each reading.

use edgecep_core::{Micros, Timestamp};
use xxhash_rust::xxh64::xxh64;

const SLOTS: usize = 256;

/// By a hash of the sender: a hash of its last reading, and when that came.
#[derive(Default)]
pub struct Repeats(Vec<(u64, Timestamp)>);

impl Repeats {
    /// Whether a reading says just what the last one of its key and source did, less than `interval` ago.
    pub fn has(&mut self, key: &str, source: u64, values: &[u8], now: Timestamp, interval: Micros) -> bool {
        self.0.resize(SLOTS, Default::default());
        let sender = xxh64(key.as_bytes(), source);
        let (last, content) = (&mut self.0[sender as usize % SLOTS], xxh64(values, sender));
        let repeats = last.0 == content && now.0.abs_diff(last.1.0) < interval as u64;
        if !repeats {
            *last = (content, now);
        }
        repeats
    }
}
