//! The most memory that the whole process takes: the engine, and a reserve for each thing beside it.

use edgecep_core::program::{Limits, Program, RuleKind};

use super::{Compiled, FieldOrigin, room};
use crate::alert::MAX_READINGS;
use crate::config::input::Format;
use crate::config::{Config, LimitSettings};
use crate::status::{MAX_LISTED, MAX_VALUES};

const MIB: u64 = 1 << 20;
/// The default of `memory`.
pub const DEFAULT_MEMORY: u64 = 96 * MIB;
/// Code and stacks, TLS, and the buffers of fixed size: journal, checkpoint, outbox, status.
const PROGRAM_BYTES: u64 = 9 * MIB;
/// A reload has the old rules, the new ones, and the syntax tree of those.
const BYTES_PER_SOURCE_BYTE: u64 = 100;
const BYTES_PER_RULE: u64 = 4096;
/// An alert is rendered, queued, framed, and sent to two brokers.
const COPIES_OF_AN_ALERT: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub struct MemoryPlan {
    pub limits: Limits,
    pub engine_bytes: u64,
    /// All but the engine.
    pub reserve_bytes: u64,
    /// The most that the readings of one message may take.
    pub batch_bytes: usize,
    /// The same for what Sparkplug devices have said of their metrics.
    pub birth_bytes: usize,
}

impl MemoryPlan {
    pub const EMPTY: MemoryPlan =
        MemoryPlan { limits: Limits::DEFAULT, engine_bytes: 0, reserve_bytes: 0, batch_bytes: 0, birth_bytes: 0 };

    pub fn total_bytes(&self) -> u64 {
        self.engine_bytes + self.reserve_bytes
    }

    /// It may come to more than `memory`, if the least limits take that.
    pub fn new(
        config: &Config,
        settings: &LimitSettings,
        compiled: &Compiled,
        program: &Program<'_>,
    ) -> Result<MemoryPlan, edgecep_core::SetupError> {
        let (memory, message) = (settings.memory.unwrap_or(DEFAULT_MEMORY), settings.message_bytes as u64);
        let batch = (MIB + 4 * message).min(memory / 48).max(2 * message);
        let has_births = config.inputs.iter().any(|input| input.format == Format::Sparkplug);
        let births = if has_births { (memory / 4).min(256 * MIB) + 2 * MIB } else { 0 };
        let text: usize = config.sources.files.iter().map(|file| file.text.len()).sum();
        let rules = BYTES_PER_SOURCE_BYTE * text as u64
            + BYTES_PER_RULE * program.rules.len() as u64
            + 3 * table_bytes(compiled, program);
        // A message is received and parsed. Its readings are drafted, put in order and journalled.
        let messages = 3 * message + 3 * batch;
        let alerts = COPIES_OF_AN_ALERT * largest_alert(compiled, program, settings.text_bytes);
        let reserve_bytes =
            (PROGRAM_BYTES + rules + messages + births + alerts + page(config, compiled)).next_multiple_of(MIB);

        let named_keys = program.named_keys.len;
        let least = match settings.memory {
            Some(_) => Limits { keys: named_keys + 1, runs: 1, points: 1, held: 1, ..Limits::DEFAULT },
            None => Limits { keys: Limits::DEFAULT.keys.max(named_keys + 1), ..Limits::DEFAULT },
        };
        let limits = room::share_out(program, settings, least, memory.saturating_sub(reserve_bytes));
        Ok(MemoryPlan {
            limits,
            engine_bytes: room::engine_bytes(program, limits)?,
            reserve_bytes,
            batch_bytes: batch as usize,
            birth_bytes: births.saturating_sub(2 * MIB) as usize,
        })
    }
}

/// The tables that can be far larger than the text that they come from.
fn table_bytes(compiled: &Compiled, program: &Program<'_>) -> u64 {
    let texts: usize = compiled.distinct_texts.iter().map(|text| text.len() + 64).sum();
    let conditions = size_of_val(program.exprs) + 16 * program.exprs.len() + texts;
    (conditions + size_of_val(program.transitions) + size_of_val(program.guards) + size_of_val(program.counters)) as u64
}

/// Text may be escaped, at six bytes for one.
fn largest_alert(compiled: &Compiled, program: &Program<'_>, text_bytes: u16) -> u64 {
    let size = |rule: &edgecep_core::program::Rule| {
        let fields = rule.fields.range().map(|field| {
            let holds_text = program.columns[program.rule_fields[field].column as usize].holds_text;
            compiled.field_labels[field].len() as u64 + 32 + u64::from(holds_text) * 6 * u64::from(text_bytes)
        });
        let readings = match rule.kind {
            RuleKind::Pattern(pattern) if pattern.events_per_run >= super::pattern::EVENTS_PER_RUN => MAX_READINGS,
            _ => 10,
        };
        readings as u64 * (128 + fields.sum::<u64>())
    };
    program.rules.iter().map(size).max().unwrap_or(0)
}

/// The live page lists sensors with their values: gathered, and as JSON for the last few clients.
fn page(config: &Config, compiled: &Compiled) -> u64 {
    let values = compiled.fields_from(FieldOrigin::Payload).count().min(MAX_VALUES) as u64;
    let sensor = u64::from(config.limits.key_bytes) + values * (64 + u64::from(config.limits.text_bytes));
    if config.status_listen.is_some() { MAX_LISTED as u64 * (1024 + 4 * sensor) } else { 0 }
}
