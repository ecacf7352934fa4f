//! Shows on a terminal how far a long replay has come.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicU8, Ordering};

/// A smaller file is done before its progress could be read.
const LEAST_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Progress {
    /// None if nothing is shown.
    total_bytes: Option<u64>,
    percent: AtomicU8,
}

impl Progress {
    pub fn through(bytes: u64) -> Progress {
        let is_shown = bytes >= LEAST_BYTES && std::io::stderr().is_terminal();
        Progress { total_bytes: is_shown.then_some(bytes), percent: AtomicU8::new(0) }
    }

    pub fn set_position(&self, bytes: u64) {
        let Some(total) = self.total_bytes else { return };
        let percent = (100 * bytes / total).min(100) as u8;
        if self.percent.swap(percent, Ordering::Relaxed) != percent {
            // The cursor goes back, so that an alert is written over this.
            eprint!("{percent:3}% of {} MB\r", total / 1_000_000);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.total_bytes.is_some() {
            eprint!("\x1b[K");
        }
    }
}
