//! `edgecep check`.

use std::io::Write;
use std::path::PathBuf;

use edgecep_core::Footprint;
use edgecep_core::program::{Function, Limits, Program, RuleKind};

use crate::compile::{DEFAULT_MEMORY, Rulebook};
use crate::daemon::service_limit_mib;
use crate::tools::misfits;
use crate::units::{Printable, Size, counted};

#[derive(clap::Args)]
pub struct Arguments {
    /// The configuration, in TOML or JSON
    config: PathBuf,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let book = Rulebook::load(&arguments.config)?;
    for warning in book.warnings.iter().chain(&misfits::warnings(&book)) {
        eprintln!("{}\n", warning.render(&book.config.sources));
    }
    let program = book.program();
    let mut lines: Vec<_> =
        program.rules.iter().map(|rule| (program.str(rule.name), Footprint::of_rule(&program, rule).bytes())).collect();
    let (plan, of_rules) = (&book.memory, lines.iter().map(|line| line.1).sum::<u64>());
    lines.extend([
        ("(keys, values and timers)", plan.engine_bytes - of_rules),
        ("(program and buffers)", plan.reserve_bytes),
        ("total", plan.total_bytes()),
    ]);
    let width = lines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);

    let mut stdout = std::io::stdout().lock();
    let (inputs, rules) = (counted(book.config.inputs.len(), "input"), counted(program.rules.len(), "rule"));
    writeln!(
        stdout,
        "{} is valid: {inputs}, {rules}. The most memory that the agent takes:",
        arguments.config.display()
    )?;
    for (name, bytes) in lines {
        writeln!(stdout, "  {:width$} {bytes:>10} bytes  ({})", Printable(name), Size(bytes))?;
    }
    writeln!(stdout, "That is room for {}.", room(&program))?;
    if plan.total_bytes() > DEFAULT_MEMORY {
        let (total, limit) = (Size(plan.total_bytes()), service_limit_mib(plan.total_bytes()));
        writeln!(
            stdout,
            "For {total}, raise the service's limit: sudo systemctl set-property edgecep MemoryMax={limit}M"
        )?;
    }
    Ok(())
}

fn with_commas(number: u32) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", with_commas(number / 1000), number % 1000) }
}

/// What a program's limits allow, in words.
pub fn room(program: &Program<'_>) -> String {
    let has_runs = program.rules.iter().any(|rule| matches!(rule.kind, RuleKind::Pattern(_)));
    let has_points = program.trackers.iter().any(|tracker| matches!(tracker.function, Function::Window(..)));
    let has_lateness = program.inputs.iter().any(|input| input.lateness > 0);
    let Limits { keys, runs, points, held, .. } = program.limits;
    let parts = [
        (true, keys, "sensor", ""),
        (has_runs, runs, "waiting run", " in each pattern"),
        (has_points, points, "window sample", " in each rule"),
        (has_lateness, held, "held reading", ""),
    ];
    let parts = parts.into_iter().filter(|part| part.0);
    parts
        .map(|(_, count, what, of)| format!("{} {what}{}{of}", with_commas(count), if count == 1 { "" } else { "s" }))
        .collect::<Vec<_>>()
        .join(", ")
}
