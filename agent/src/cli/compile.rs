//! `edgecep compile`.

use std::path::PathBuf;

use anyhow::Context;
use edgecep_core::program::{ImageError, write_image};

use crate::compile::{FieldOrigin, Rulebook};
use crate::config::rule::Audience;
use crate::diagnostic::{Diagnostic, Span, UsageError};
use crate::units::counted;

#[derive(clap::Args)]
pub struct Arguments {
    /// The configuration, in TOML or JSON
    config: PathBuf,
    /// The rule image to write [default: the configuration's name, with .rules]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// What only the agent does would be left out in silence, and the firmware's alerts would be wrong.
fn needs_the_agent(book: &Rulebook) -> Option<Diagnostic> {
    let (config, program) = (&book.config, book.program());
    let is_of_agent = |field: u16| book.compiled.field_infos[usize::from(field)].origin != FieldOrigin::Payload;
    let mut rules = config.rules.iter().zip(program.rules);
    let rule = rules.find(|(settings, rule)| {
        settings.audience != Audience::Everyone
            || rule.fields.of(program.rule_fields).iter().any(|used| is_of_agent(used.field))
    });
    let rule = rule.map(|(rule, _)| {
        rule.name
            .span
            .error("firmware has no `during`, `alarms`, [sensors] settings, site rules, `shadow` or `publish`")
    });
    let input = config.inputs.iter().enumerate().find(|(index, input)| {
        *index > 0 || !input.fields.is_empty() || input.drop_repeats > 0 || input.unique.is_some()
    });
    let input = input.map(|(_, input)| {
        input.name.span.error("firmware has one input, with no `fields`, `drop_repeats` or `unique`")
    });
    rule.or(input).or((config.sensors.most_devices() > 1).then(|| Span::default().error("firmware has no aliases")))
}

pub fn image(book: &Rulebook) -> anyhow::Result<Vec<u8>> {
    if let Some(error) = needs_the_agent(book) {
        return Err(UsageError::of(&[error], &book.config.sources).into());
    }
    let mut buffer = vec![0; 4096];
    loop {
        match write_image(&book.program(), &mut buffer) {
            Err(ImageError::TooLarge) => buffer.resize(2 * buffer.len(), 0),
            written => return written.map(<[u8]>::to_vec).map_err(|error| anyhow::anyhow!("{error:?}")),
        }
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let book = Rulebook::load(&arguments.config)?;
    let (image, output) = (image(&book)?, arguments.output.unwrap_or_else(|| arguments.config.with_extension("rules")));
    std::fs::write(&output, &image).with_context(|| format!("cannot write {}", output.display()))?;
    let rules = counted(book.config.rules.len(), "rule");
    println!(
        "{}: {rules} in {} bytes of flash; their state takes {} bytes of RAM",
        output.display(),
        image.len(),
        book.footprint.bytes()
    );
    Ok(())
}
