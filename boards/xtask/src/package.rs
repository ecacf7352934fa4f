//! Makes the .deb and the tarball from one tree of files.

use std::fs;
use std::path::{Path, PathBuf};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::board::{Board, dist, root};
use crate::tools::{command, copy, put, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/edgecep"),
    (Shell::Zsh, "zsh/vendor-completions/_edgecep"),
    (Shell::Fish, "fish/vendor_completions.d/edgecep.fish"),
];

fn stage(program: &Path, tree: &Path) -> anyhow::Result<()> {
    copy(program, &tree.join("usr/bin/edgecep"))?;
    copy(&root().join("boards/package/edgecep.service"), &tree.join("lib/systemd/system/edgecep.service"))?;
    // With the directory spelt out, `sudo edgecep status` finds the service's socket.
    let starter = fs::read_to_string(root().join("configs/starter.toml"))?.replacen(
        "[source]",
        "state_dir = \"/var/lib/edgecep\"\n\n[source]",
        1,
    );
    put(&tree.join("etc/edgecep/edgecep.toml"), starter)?;

    let share = tree.join("usr/share");
    for (shell, path) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut edgecep::cli::Cli::command(), "edgecep", &mut script);
        put(&share.join(path), script)?;
    }
    let (manual, documents) = (share.join("man/man1"), share.join("doc/edgecep"));
    fs::create_dir_all(&manual)?;
    clap_mangen::generate_to(edgecep::cli::Cli::command(), &manual)?;
    run(command("gzip").args(["-9", "--no-name", "--recursive"]).arg(&manual))?;
    copy(&root().join("LICENSE-MIT"), &documents.join("copyright"))?;
    run(command("cp").args(["-r", "README.md", "LICENSE-APACHE", "docs", "configs"]).arg(&documents))
}

/// Returns the .deb, if the board has one.
pub fn package(board: &Board, program: &Path) -> anyhow::Result<Option<PathBuf>> {
    let tree = root().join("target/packages").join(&board.id);
    if tree.exists() {
        fs::remove_dir_all(&tree)?;
    }
    stage(program, &tree)?;
    let tarball = dist().join(format!("edgecep-{VERSION}-{}.tar.gz", board.id));
    run(command("tar")
        .args(["--owner=0", "--group=0", "--sort=name", "-czf"])
        .arg(&tarball)
        .arg("-C")
        .arg(&tree)
        .args(["etc", "lib", "usr"]))?;
    println!("{}", tarball.display());
    let Some(architecture) = &board.debian else { return Ok(None) };

    let usage = String::from_utf8(command("du").args(["-sk", "--apparent-size"]).arg(&tree).output()?.stdout)?;
    let (sources, control) = (root().join("boards/package"), tree.join("DEBIAN"));
    let fields =
        [("@VERSION@", VERSION), ("@ARCHITECTURE@", architecture), ("@KIB@", usage.split('\t').next().unwrap_or("0"))];
    put(
        &control.join("control"),
        fields
            .iter()
            .fold(fs::read_to_string(sources.join("control"))?, |text, (name, value)| text.replace(name, value)),
    )?;
    ["conffiles", "postinst", "prerm", "postrm"]
        .iter()
        .try_for_each(|name| copy(&sources.join(name), &control.join(name)))?;
    let deb = dist().join(format!("edgecep_{VERSION}_{architecture}.deb"));
    run(command("dpkg-deb").args(["--root-owner-group", "-Zxz", "--build"]).arg(&tree).arg(&deb))?;
    Ok(Some(deb))
}
