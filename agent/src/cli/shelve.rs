//! `edgecep shelve` and `edgecep unshelve`.

use std::path::PathBuf;

use edgecep_core::{Micros, glob};

use super::status::{self, INSTALLED_CONFIG};
use crate::status::control::Ask;
use crate::units::{self, Length};

#[derive(clap::Args)]
pub struct Alarm {
    /// The rule, or a glob
    rule: String,
    /// The sensor, or a glob
    key: String,
    /// The running agent's configuration, or its state directory
    #[arg(long, short, default_value = INSTALLED_CONFIG)]
    config: PathBuf,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    alarm: Alarm,
    /// For how long, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = units::parse_positive_duration)]
    length: Micros,
    /// Why; it goes upstream with the announcement
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
}

pub fn shelve(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { alarm: Alarm { rule, key, config }, length, reason } = arguments;
    let before = status::ask(&config, &Ask::Status { with_sensors: true })?;
    let after = status::ask(&config, &Ask::Shelve { rule: rule.clone(), key, length, reason })?;
    let key = after.shelves.last().map_or("", |shelf| &shelf.key);
    println!("`{rule}` is shelved for `{key}` for {}", Length(length));
    if before.sensors.len() == before.keys.used as usize
        && !before.sensors.iter().any(|sensor| glob::matches(key, &sensor.key))
    {
        eprintln!("warning: the agent knows no sensor `{key}`");
    }
    Ok(())
}

pub fn unshelve(Alarm { rule, key, config }: Alarm) -> anyhow::Result<()> {
    status::ask(&config, &Ask::Shelve { rule: rule.clone(), key: key.clone(), length: 0, reason: String::new() })?;
    println!("`{rule}` is no longer shelved for `{key}`");
    Ok(())
}
