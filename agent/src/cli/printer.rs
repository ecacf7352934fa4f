//! Prints alerts: as JSON Lines into a pipe, and for people on a terminal.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Seek, Write};

use anstyle::{AnsiColor, Style};
use jiff::tz::TimeZone;
use tempfile::SpooledTempFile;

use crate::alert::Published;
use crate::compile::Rulebook;
use crate::pipeline::Output;
use crate::tools::replay::{Observer, Standing};
use crate::units::{Printable, calendar_time};

const BUFFER_BYTES: usize = 64 << 10;
const SPOOL_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub enum Look {
    Json,
    Readable { zone: TimeZone, coloured: bool },
}

impl Look {
    pub fn for_stdout(json: bool) -> Look {
        if json || !io::stdout().is_terminal() { Look::Json } else { Look::readable() }
    }

    pub fn readable() -> Look {
        Look::Readable {
            zone: TimeZone::system(),
            coloured: io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none(),
        }
    }

    pub fn write(&self, text: &mut Vec<u8>, alert: &Published<'_>) {
        let Look::Readable { zone, coloured } = self else {
            text.extend_from_slice(alert.json);
            return text.push(b'\n');
        };
        let colour = match alert.kind {
            "cleared" => AnsiColor::Green,
            "notice" => AnsiColor::Yellow,
            _ => AnsiColor::Red,
        };
        let style = if *coloured { colour.on_default().bold() } else { Style::new() };
        let time = calendar_time(alert.time).to_zoned_datetime(zone.clone());
        let (rule, key, message) = (Printable(alert.rule), Printable(alert.key), Printable(alert.message));
        let degraded = if alert.degraded { " [degraded]" } else { "" };
        // Writing to a vector cannot fail.
        let _ = writeln!(
            text,
            "{} {style}{:7}{style:#} {rule:12} {key:12} {message}{degraded}",
            time.strftime("%F %T%.3f %Z"),
            alert.kind
        );
    }
}

pub struct Printer {
    look: Look,
    buffer: Vec<u8>,
    /// Holds the output back while it is provisional.
    spool: Option<SpooledTempFile>,
    result: io::Result<()>,
    /// How many alerts of each kind each rule has had.
    pub counts: BTreeMap<String, BTreeMap<String, u64>>,
}

impl Printer {
    pub fn new(look: Look, standing: Standing) -> Printer {
        let spool = (standing == Standing::Provisional).then(|| SpooledTempFile::new(SPOOL_BYTES));
        Printer { look, buffer: Vec::new(), spool, result: Ok(()), counts: BTreeMap::new() }
    }

    fn flush(&mut self) {
        if self.result.is_ok() {
            self.result = self
                .spool
                .as_mut()
                .map_or_else(|| io::stdout().write_all(&self.buffer), |spool| spool.write_all(&self.buffer));
        }
        self.buffer.clear();
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.flush();
        std::mem::replace(&mut self.result, Ok(()))?;
        if let Some(spool) = &mut self.spool {
            spool.rewind()?;
            io::copy(&mut io::BufReader::with_capacity(BUFFER_BYTES, spool), &mut io::stdout())?;
        }
        Ok(())
    }
}

impl Output for Printer {
    fn publish(&mut self, _: &Rulebook, alert: &Published<'_>) {
        match self.counts.get_mut(alert.rule).and_then(|kinds| kinds.get_mut(alert.kind)) {
            Some(count) => *count += 1,
            None if alert.is_notice() => {}
            None => _ = self.counts.entry(alert.rule.into()).or_default().insert(alert.kind.into(), 1),
        }
        self.look.write(&mut self.buffer, alert);
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush();
        }
    }
}

impl Observer for Printer {
    fn pause(&mut self) -> bool {
        self.flush();
        self.result.is_ok()
    }
}
