//! `edgecep init`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use edgecep_core::Micros;

use super::listening::{self, Listening};
use crate::config::broker::DEFAULT_URL;
use crate::diagnostic::UsageError;
use crate::tools::discover::{self, Traffic};
use crate::tools::replay::{Lines, Summary, capture};
use crate::units::{self, Length, counted};
use crate::{clock, mqtt};

#[derive(clap::Args)]
pub struct Arguments {
    /// A broker's URL, or a capture
    #[arg(default_value = DEFAULT_URL)]
    source: String,
    /// The configuration to write; - is standard output
    #[arg(long, short, value_name = "FILE", default_value = "edgecep.toml")]
    output: PathBuf,
    /// Replace that file if it exists
    #[arg(long)]
    force: bool,
    /// How long to listen; Ctrl-C ends it sooner
    #[arg(long = "for", value_name = "DURATION", default_value = "30s", value_parser = units::parse_positive_duration)]
    length: Micros,
    #[command(flatten)]
    listening: Listening,
}

fn gather(arguments: &Arguments) -> anyhow::Result<Traffic> {
    let mut traffic = Traffic::default();
    if listening::is_url(&arguments.source) {
        let (broker, filters) = arguments.listening.resolve(&arguments.source)?;
        eprintln!(
            "listening to {} on {broker} for {}; Ctrl-C ends it sooner",
            filters.join(", "),
            Length(arguments.length)
        );
        mqtt::listen(&broker, &filters, Some(arguments.length), |message, _| traffic.add(message, clock::wall()))?;
        return Ok(traffic);
    }
    let lines = if arguments.source == "-" {
        Ok(Lines::new(std::io::stdin()))
    } else {
        std::fs::File::open(&arguments.source).map(Lines::new)
    };
    let lines =
        lines.with_context(|| format!("cannot read {} (a broker's URL begins with mqtt://)", arguments.source))?;
    let mut summary = Summary::default();
    capture::read(lines, &mut summary, |message, arrival, _, _| traffic.add(message, arrival))?;
    if traffic.is_empty() {
        bail!(
            "{} is not a capture, as `edgecep record` writes them. A table needs no `init`: give `replay` any configuration with the rules",
            arguments.source
        );
    }
    summary.warnings().iter().for_each(|warning| eprintln!("warning: {}: {warning}", arguments.source));
    Ok(traffic)
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let (output, is_piped) = (arguments.output.display(), arguments.output == Path::new("-"));
    if arguments.output.exists() && !arguments.force && !is_piped {
        return Err(UsageError::new(format!(
            "{output} exists: name another file with --output, or replace it with --force"
        ))
        .into());
    }
    let found = discover::study(&gather(&arguments)?)?;
    if found.inputs.is_empty() {
        let messages = counted(found.messages, "message");
        bail!(
            "no readings were found in {messages}\n{found}Listen for longer with --for, or name the topics with --topic"
        );
    }
    let url = if listening::is_url(&arguments.source) { &arguments.source } else { DEFAULT_URL };
    let text = discover::configuration(&arguments.listening.section(url), &found);
    if is_piped {
        eprintln!("{found}");
        return Ok(std::io::stdout().write_all(text.as_bytes())?);
    }
    std::fs::write(&arguments.output, text).with_context(|| format!("cannot write {output}"))?;
    Ok(writeln!(
        std::io::stdout(),
        "{found}\nWrote {output}. Set its rules' limits to what is right for your site, then: edgecep run {output}"
    )?)
}
