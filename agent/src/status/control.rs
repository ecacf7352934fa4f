//! The socket in the state directory by which commands reach a running agent: one JSON line each way.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use edgecep_core::Micros;
use serde::{Deserialize, Serialize};

use super::Status;
use crate::diagnostic::UsageError;

#[derive(Debug, Serialize, Deserialize)]
pub enum Ask {
    Status {
        with_sensors: bool,
    },
    /// A length of 0 ends the shelving.
    Shelve {
        rule: String,
        key: String,
        length: Micros,
        reason: String,
    },
}

pub type Answer = Result<Status, String>;

/// A socket's path can have only 107 bytes, so it is reached by way of the open directory.
fn at_socket<T>(state_dir: &Path, work: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let directory = File::open(state_dir)?;
    work(format!("/proc/self/fd/{}/control", directory.as_raw_fd()).into())
}

/// The caller holds the directory's lock, so a socket that is there is a dead agent's.
pub fn bind(state_dir: &Path) -> io::Result<UnixListener> {
    at_socket(state_dir, |path| {
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600))?;
        Ok(listener)
    })
}

pub fn ask(state_dir: &Path, ask: &Ask) -> anyhow::Result<Status> {
    let mut socket = at_socket(state_dir, UnixStream::connect).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            anyhow::anyhow!("no permission for the state directory {}: try with sudo", state_dir.display())
        }
        _ => anyhow::anyhow!("no agent is running with the state directory {}", state_dir.display()),
    })?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    socket.write_all((serde_json::to_string(ask)? + "\n").as_bytes())?;
    let answer: Answer = serde_json::from_reader(BufReader::new(socket)).context("the agent does not answer")?;
    Ok(answer.map_err(UsageError)?)
}
