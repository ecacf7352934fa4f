//! The agent's log, on standard error.

use std::io::Write;

use edgecep_core::{Micros, SECOND};
use log::{Level, Log, Metadata, Record};

use crate::alert::Published;
use crate::clock;
use crate::durable::Watcher;
use crate::units::{Printable, Rfc3339};

/// A storm of alerts goes to the outbox in full, but to the log only this many in each period.
const ALERTS_PER_PERIOD: u32 = 20;
const PERIOD: Micros = 10 * SECOND;

struct Stderr {
    /// systemd's journal adds the time itself, and reads the level from a prefix.
    is_journal: bool,
}

impl Log for Stderr {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("edgecep")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (priority, level) = match record.level() {
            Level::Error => (3, "error"),
            Level::Warn => (4, "warning"),
            _ => (6, "info"),
        };
        let prefix =
            if self.is_journal { format!("<{priority}>") } else { format!("{} {level}: ", Rfc3339(clock::wall())) };
        // A log that nobody reads must not stop the agent.
        let _ = std::io::stderr().write_all(format!("{prefix}{}\n", record.args()).as_bytes());
    }

    fn flush(&self) {}
}

pub fn start(level: log::LevelFilter) {
    if log::set_boxed_logger(Box::new(Stderr { is_journal: std::env::var_os("JOURNAL_STREAM").is_some() })).is_ok() {
        log::set_max_level(level);
    }
}

/// Logs notices, and alerts at a bounded rate.
pub fn watcher() -> Watcher {
    let (mut period_ends, mut count) = (0, 0);
    Box::new(move |alert: &Published<'_>| {
        if alert.is_notice() {
            return log::log!(
                if alert.severity == "info" { Level::Info } else { Level::Warn },
                "{}",
                Printable(alert.message)
            );
        }
        if clock::uptime() >= period_ends {
            (period_ends, count) = (clock::uptime() + PERIOD, 0);
        }
        count += 1;
        if count <= ALERTS_PER_PERIOD {
            log::info!(
                "{} {} for {}: {}",
                alert.kind,
                Printable(alert.rule),
                Printable(alert.key),
                Printable(alert.message)
            );
        } else if count == ALERTS_PER_PERIOD + 1 {
            log::info!("more alerts are coming; all are sent, but not all are logged");
        }
    })
}
