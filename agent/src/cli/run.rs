//! `edgecep run`.

use std::path::PathBuf;
use std::sync::Arc;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::compile::Rulebook;
use crate::daemon::{self, Controls, Daemon};

#[derive(clap::Args)]
pub struct Arguments {
    /// The configuration, in TOML or JSON
    config: PathBuf,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let controls = Controls::new()?;
    controls.reload.make_on(SIGHUP)?;
    [SIGTERM, SIGINT].into_iter().try_for_each(|signal| controls.stop.make_on(signal))?;
    // A limit on file sizes is to be an error like a full disk, and not the end of the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    daemon::log::start(log::LevelFilter::Info);
    let load = || Rulebook::load(&arguments.config);
    Daemon::start(load()?, controls, daemon::log::watcher())?.run(load);
    Ok(())
}
