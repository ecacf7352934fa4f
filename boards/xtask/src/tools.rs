//! Runs cargo and other programs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};

use crate::board::{Board, root};

/// A command that runs at the top of the repository.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    // Cargo describes this package to it, and build scripts that watch those variables would run again.
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    command
}

pub fn run(command: &mut Command) -> anyhow::Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let status =
        command.status().with_context(|| format!("cannot run {program}; docs/boards.md lists what to install"))?;
    ensure!(status.success(), "{program} failed: {status}");
    Ok(())
}

pub fn sysroot() -> anyhow::Result<PathBuf> {
    Ok(String::from_utf8(command("rustc").args(["--print", "sysroot"]).output()?.stdout)?.trim().into())
}

pub fn rustc_version() -> anyhow::Result<String> {
    let line = String::from_utf8(command("rustc").arg("-V").output()?.stdout)?;
    Ok(line.split(' ').nth(1).context("rustc gives no version")?.into())
}

/// Cargo for a board. If the board's standard library is not installed, it is built from source.
pub fn cargo_for(board: &Board, action: &str) -> anyhow::Result<Command> {
    let mut cargo = command(if board.firmware.is_some() { "cargo" } else { "cargo-zigbuild" });
    cargo.args([action, "--locked", "--target", &board.target]);
    let libraries = sysroot()?.join("lib/rustlib");
    if libraries.join(&board.target).exists() {
        return Ok(cargo);
    } else if !libraries.join("src").exists() {
        bail!("Rust has no standard library for this board: run `rustup target add {}`", board.target);
    }
    cargo.env("RUSTC_BOOTSTRAP", "1");
    if board.firmware.is_some() {
        cargo.arg("-Zbuild-std=core");
    } else {
        // The installed target would have brought musl's start-up files. Zig has its own.
        cargo
            .arg(if action == "test" { "-Zbuild-std" } else { "-Zbuild-std=std,panic_abort" })
            .env(format!("{}_RUSTFLAGS", target_variable(&board.target)), "-C link-self-contained=no");
    }
    Ok(cargo)
}

/// The stem of cargo's environment variables for a target.
pub fn target_variable(target: &str) -> String {
    format!("CARGO_TARGET_{}", target.to_uppercase().replace('-', "_"))
}

/// Writes a file, and makes its folder if need be.
pub fn put(path: &Path, content: impl AsRef<[u8]>) -> anyhow::Result<()> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    std::fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}

pub fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    to.parent().map(std::fs::create_dir_all).transpose()?;
    std::fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}
