//! `edgecep status`, and how commands find a running agent.

use std::io::Write;
use std::path::PathBuf;

use crate::config::{Config, Sources};
use crate::daemon;
use crate::diagnostic::UsageError;
use crate::status::Status;
use crate::status::control::{self, Ask};

/// Where the packages put the configuration.
pub const INSTALLED_CONFIG: &str = "/etc/edgecep/edgecep.toml";

#[derive(clap::Args)]
pub struct Arguments {
    /// The running agent's configuration, or its state directory
    #[arg(default_value = INSTALLED_CONFIG)]
    config: PathBuf,
    /// Print JSON, with each sensor's last values
    #[arg(long)]
    json: bool,
}

pub fn ask(config: &std::path::Path, ask: &Ask) -> anyhow::Result<Status> {
    if config.is_dir() {
        return control::ask(config, ask);
    }
    let sources = Sources::load(config)?;
    let advice = "\nThe running agent can still be reached: give its state directory in place of this file.";
    let config = Config::read(&sources).map_err(|errors| UsageError(UsageError::of(&errors, &sources).0 + advice))?;
    control::ask(&daemon::state_dir(&config)?, ask)
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let status = ask(&arguments.config, &Ask::Status { with_sensors: arguments.json })?;
    let text = if arguments.json { serde_json::to_string(&status)? + "\n" } else { status.to_string() };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
