//! The boards, as their `board.toml` files describe them.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Board {
    /// The name of its folder.
    #[serde(skip)]
    pub id: String,
    pub name: String,
    pub target: String,
    /// The architecture of its package, if it has one.
    pub debian: Option<String>,
    /// The emulator and its arguments. None means that its programs run as they are.
    pub qemu: Vec<String>,
    pub max_binary_bytes: Option<u64>,
    pub firmware: Option<Firmware>,
}

#[derive(Deserialize)]
pub struct Firmware {
    pub flash_bytes: u64,
    pub rules_bytes: u64,
}

/// The top of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("xtask lies two folders down")
}

/// Where finished binaries, packages and images go.
pub fn dist() -> PathBuf {
    root().join("target/dist")
}

impl Board {
    /// The boards with these ids, or all if there are none.
    pub fn select(ids: &[String]) -> anyhow::Result<Vec<Board>> {
        let mut boards = Vec::new();
        for folder in root().join("boards").read_dir()? {
            let folder = folder?;
            let Ok(text) = std::fs::read_to_string(folder.path().join("board.toml")) else { continue };
            let board: Board = toml::from_str(&text).with_context(|| format!("in {}", folder.path().display()))?;
            boards.push(Board { id: folder.file_name().to_string_lossy().into(), ..board });
        }
        boards.sort_by(|a, b| a.id.cmp(&b.id));
        if let Some(unknown) = ids.iter().find(|id| !boards.iter().any(|board| board.id == **id)) {
            bail!(
                "there is no board `{unknown}`; there are {}",
                boards.iter().map(|board| board.id.as_str()).collect::<Vec<_>>().join(", ")
            );
        }
        boards.retain(|board| ids.is_empty() || ids.contains(&board.id));
        Ok(boards)
    }

    pub fn folder(&self) -> PathBuf {
        root().join("boards").join(&self.id)
    }
}
