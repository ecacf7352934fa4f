//! `edgecep check`.

use std::io::Write;
use std::path::PathBuf;

use edgecep_core::Footprint;

use crate::compile::Rulebook;
use crate::units::{Printable, Size, counted};

#[derive(clap::Args)]
pub struct Arguments {
    /// The configuration, in TOML or JSON
    config: PathBuf,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let book = Rulebook::load(&arguments.config)?;
    for warning in &book.warnings {
        eprintln!("{}\n", warning.render(&book.config.sources));
    }
    let program = book.program();
    let mut lines: Vec<_> =
        program.rules.iter().map(|rule| (program.str(rule.name), Footprint::of_rule(&program, rule).bytes())).collect();
    let total = book.footprint.bytes();
    lines.extend([
        ("(keys, values and timers)", total - lines.iter().map(|line| line.1).sum::<u64>()),
        ("total", total),
    ]);
    let width = lines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);

    let mut stdout = std::io::stdout().lock();
    let (inputs, rules) = (counted(book.config.inputs.len(), "input"), counted(program.rules.len(), "rule"));
    writeln!(stdout, "{} is valid: {inputs}, {rules}. The engine's memory is fixed:", arguments.config.display())?;
    for (name, bytes) in lines {
        writeln!(stdout, "  {:width$} {bytes:>10} bytes  ({})", Printable(name), Size(bytes))?;
    }
    Ok(())
}
