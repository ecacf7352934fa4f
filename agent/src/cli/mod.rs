//! The command line: one file for each command.

mod check;
pub mod compile;
#[cfg(feature = "demo")]
mod demo;
mod explain;
mod init;
mod listening;
mod printer;
mod record;
mod replay;
mod run;
mod shelve;
mod status;
mod test;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::diagnostic::UsageError;

/// Finds thresholds, rapid rises, silences and sequences in MQTT sensor readings, and publishes alerts.
#[derive(Parser)]
#[command(name = "edgecep", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See it work, with a broker and sensors of its own
    #[cfg(feature = "demo")]
    Demo,
    /// Listen to a broker or read a capture, and write a first configuration
    Init(init::Arguments),
    /// Run the agent; SIGHUP reloads its configuration, and SIGTERM stops it
    Run(run::Arguments),
    /// Validate a configuration, and show the memory that its rules take
    Check(check::Arguments),
    /// Run the rules over a recording, and print their alerts
    Replay(replay::Arguments),
    /// Save a broker's traffic as a capture
    Record(record::Arguments),
    /// Run the tests written in or beside a configuration
    Test(test::Arguments),
    /// Say why a rule did or did not alert on a recording
    Explain(explain::Arguments),
    /// Turn a configuration into a rule image for firmware
    Compile(compile::Arguments),
    /// Show how the running agent is doing
    Status(status::Arguments),
    /// Have the running agent hold an alarm back for a time
    Shelve(shelve::Arguments),
    /// End that early
    Unshelve(shelve::Alarm),
}

/// Status 2 is for a wrong call or configuration, and 1 for any other failure.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        #[cfg(feature = "demo")]
        Command::Demo => demo::run(),
        Command::Run(arguments) => run::run(arguments),
        Command::Status(arguments) => status::run(arguments),
        Command::Shelve(arguments) => shelve::shelve(arguments),
        Command::Unshelve(alarm) => shelve::unshelve(alarm),
        Command::Init(arguments) => init::run(arguments),
        Command::Record(arguments) => record::run(arguments),
        Command::Test(arguments) => test::run(arguments),
        Command::Explain(arguments) => explain::run(arguments),
        Command::Compile(arguments) => compile::run(arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Replay(arguments) => replay::run(arguments),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    if let Some(usage) = error.downcast_ref::<UsageError>() {
        eprintln!("{usage}");
        return ExitCode::from(2);
    }
    // Whoever reads the output, such as `head`, has seen enough.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
