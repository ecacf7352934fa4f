//! Builds the agent or the firmware for a board.

use std::path::PathBuf;

use anyhow::ensure;

use crate::board::{Board, dist, root};
use crate::tools::{self, cargo_for, run};

/// Returns the program.
pub fn build(board: &Board) -> anyhow::Result<PathBuf> {
    let (mut cargo, name) = match board.firmware {
        Some(_) => (cargo_for(board, "build")?, "edgecep-firmware"),
        None => (cargo_for(board, "zigbuild")?, "edgecep"),
    };
    cargo
        .args(["--release", "--no-default-features", "--package", name, "--target-dir"])
        .arg(root().join("target/boards"));
    if board.firmware.is_some() {
        cargo.current_dir(board.folder());
    }
    run(&mut cargo)?;
    let program = dist().join(&board.id).join(name);
    tools::copy(&root().join("target/boards").join(&board.target).join("release").join(name), &program)?;
    match board.max_binary_bytes {
        Some(most) => {
            let bytes = program.metadata()?.len();
            println!("{}: {}, {bytes} bytes", board.name, program.display());
            ensure!(bytes <= most, "that is more than the budget of {most} bytes");
        }
        None => println!("{}: {}", board.name, program.display()),
    }
    Ok(program)
}
