//! `edgecep record`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use edgecep_core::Micros;

use super::listening::Listening;
use crate::config::broker::DEFAULT_URL;
use crate::tools::replay::capture;
use crate::units::{self, counted};
use crate::{clock, mqtt};

#[derive(clap::Args)]
pub struct Arguments {
    /// A broker's URL, or a configuration whose source and topics to record
    #[arg(default_value = DEFAULT_URL)]
    source: String,
    /// The capture to add to, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Stop after this long, such as 10m; otherwise Ctrl-C stops it
    #[arg(long = "for", value_name = "DURATION", value_parser = units::parse_positive_duration)]
    length: Option<Micros>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    listening: Listening,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let (broker, filters) = arguments.listening.resolve(&arguments.source)?;
    let mut sink: Box<dyn Write> = match &arguments.output {
        Some(path) => Box::new(
            File::options()
                .create(true)
                .append(true)
                .open(path)
                .with_context(|| format!("cannot write {}", path.display()))?,
        ),
        None => Box::new(std::io::stdout()),
    };
    eprintln!("recording {} on {broker}", filters.join(", "));
    let (mut count, mut written) = (0, Ok(()));
    let listened = mqtt::listen(&broker, &filters, arguments.length, |message, qos| {
        written = sink.write_all((capture::line(message, qos, clock::wall()) + "\n").as_bytes());
        count += 1;
        written.is_ok() && arguments.count.is_none_or(|most| count < most)
    });
    written?;
    eprintln!("{} recorded", counted(count, "message"));
    listened
}
