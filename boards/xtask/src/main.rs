//! `cargo xtask`: the one door to all that is built for, or tested on, a board.

mod binary;
mod board;
mod cross;
mod package;
mod tools;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use clap::Parser;

use self::board::{Board, dist, root};
use self::tools::{cargo_for, command, run};

/// Results go to target/dist. With no board named, a task is for all: each folder of boards/ with a board.toml.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the static agent, or the firmware
    Build { boards: Vec<String> },
    /// Build .deb packages and tarballs
    Package { boards: Vec<String> },
    /// Build the SD-card image for the Pi 3 and 4 (as root)
    Image,
    /// Build, and test in QEMU against Mosquitto
    Test { boards: Vec<String> },
    /// Build the image, boot it in QEMU and pull its plug (as root)
    TestImage,
    /// Install a release's .deb in a Debian root, and upgrade it to this one (as root)
    TestUpgrade { commit: String },
    /// Build and test with cross, in a container image made here (as root)
    Cross,
    /// Do all of the above but `test-upgrade` (as root)
    All,
}

/// Runs one file of the tests that need more than Rust.
fn suite(name: &str) -> Command {
    let mut cargo = command("cargo");
    cargo.args(["test", "--locked", "--package", "edgecep-tests", "--features", "system", "--test", name]);
    cargo
}

fn test(board: &Board) -> anyhow::Result<()> {
    let (program, runner) = (binary::build(board)?, board.qemu.join(" "));
    if let Some(firmware) = &board.firmware {
        let rules_at = (firmware.flash_bytes - firmware.rules_bytes).to_string();
        return run(suite("firmware")
            .env("EDGECEP_PROGRAM", program)
            .env("EDGECEP_RUNNER", runner)
            .env("EDGECEP_RULES_AT", rules_at));
    }
    let mut core_tests = cargo_for(board, "test")?;
    core_tests.args(["--package", "edgecep-core", "--tests", "--target-dir"]).arg(root().join("target/boards"));
    core_tests.env(
        format!("{}_RUNNER", tools::target_variable(&board.target)),
        if runner.is_empty() { "env" } else { &runner },
    );
    run(&mut core_tests)?;
    run(suite("board").env("EDGECEP_PROGRAM", program).env("EDGECEP_RUNNER", runner))
}

fn package(ids: &[String]) -> anyhow::Result<Vec<PathBuf>> {
    let boards = Board::select(ids)?.into_iter().filter(|board| board.firmware.is_none());
    boards
        .filter_map(|board| binary::build(&board).and_then(|program| package::package(&board, &program)).transpose())
        .collect()
}

fn image() -> anyhow::Result<PathBuf> {
    let deb = package(&["aarch64".into()])?.pop().context("the aarch64 board has no package")?;
    let (base, draft, image) =
        (root().join("target/image/base"), root().join("target/image/base.new"), dist().join("edgecep-pi.img"));
    run(&mut command("boards/pi-image/emulate.sh"))?;
    // Installing Debian under emulation is slow, so it is kept until target/image is removed.
    if !base.exists() {
        run(command("rm").args(["-rf", "--one-file-system"]).arg(&draft))?;
        std::fs::create_dir_all(&draft)?;
        run(command("boards/pi-image/base.sh").arg(&draft))?;
        std::fs::rename(draft, &base)?;
    }
    run(command("boards/pi-image/assemble.sh").arg(base).arg(deb).arg(&image))?;
    println!("{}", image.display());
    Ok(image)
}

fn test_upgrade(commit: &str) -> anyhow::Result<()> {
    let (folder, archive) = (root().join("target/released").join(commit), root().join("target/released.tar"));
    std::fs::create_dir_all(&folder)?;
    run(command("git").args(["archive", "--output"]).arg(&archive).args(["--end-of-options", commit]))?;
    run(command("tar").arg("-xf").arg(archive).current_dir(&folder))?;
    run(command("cargo").args(["xtask", "package", "x86_64"]).current_dir(&folder))?;
    let mut files = std::fs::read_dir(folder.join("target/dist"))?.flatten().map(|entry| entry.path());
    let released = files.find(|file| file.extension() == Some("deb".as_ref())).context("the release has no package")?;
    let deb = package(&["x86_64".into()])?.pop().context("the x86_64 board has no package")?;
    run(suite("package").env("EDGECEP_RELEASED_DEB", released).env("EDGECEP_DEB", deb))
}

fn perform(task: Task) -> anyhow::Result<()> {
    match task {
        Task::Build { boards } => Board::select(&boards)?.iter().try_for_each(|board| binary::build(board).map(drop)),
        Task::Package { boards } => package(&boards).map(drop),
        Task::Image => image().map(drop),
        Task::Test { boards } => Board::select(&boards)?.iter().try_for_each(test),
        Task::TestImage => run(suite("image").env("EDGECEP_IMAGE", image()?)),
        Task::TestUpgrade { commit } => test_upgrade(&commit),
        Task::Cross => cross::build_and_test(),
        Task::All => {
            [Task::Test { boards: Vec::new() }, Task::Package { boards: Vec::new() }, Task::Cross, Task::TestImage]
                .into_iter()
                .try_for_each(perform)
        }
    }
}

fn main() -> anyhow::Result<()> {
    perform(Task::parse())
}
