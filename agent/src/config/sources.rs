//! The text of a configuration's files. A checkpoint keeps it, to rebuild the rules that made it.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::tree;
use crate::diagnostic::UsageError;
use crate::units::Size;

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    pub path: String,
    pub text: String,
}

/// The main file, then those in its `rules_dir`.
#[derive(Clone, Debug, PartialEq)]
pub struct Sources {
    pub files: Vec<SourceFile>,
    /// The default name of the gateway. It is in every alert's id, so it must not change under a journal.
    pub host_name: String,
}

impl Sources {
    pub fn from_text(path: &str, text: &str) -> Sources {
        let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Sources { files: vec![SourceFile { path: path.into(), text: text.into() }], host_name }
    }

    pub fn load(path: &Path) -> Result<Sources, UsageError> {
        let main = read(path)?;
        let mut sources = Sources::from_text(&main.path, &main.text);
        // A file that does not parse is reported in full when it is read for its settings.
        let folder = tree::parse(&sources, 0).ok().and_then(|root| Some(root.get("rules_dir")?.as_text()?.to_owned()));
        if let Some(folder) = folder.map(|folder| sources.resolve(&folder)) {
            let unreadable = |error| UsageError::new(format!("cannot read `rules_dir` {}: {error}", folder.display()));
            let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            let mut paths: Vec<PathBuf> = entries.map_err(unreadable)?;
            paths.retain(|candidate| {
                is_rule_file(candidate) && candidate.canonicalize().ok() != path.canonicalize().ok()
            });
            paths.sort();
            for path in paths {
                sources.add(&path)?;
            }
        }
        Ok(sources)
    }

    pub fn add(&mut self, path: &Path) -> Result<(), UsageError> {
        self.files.push(read(path)?);
        Ok(())
    }

    /// A relative path in a configuration starts from the main file's folder.
    pub fn resolve(&self, path: &str) -> PathBuf {
        Path::new(&self.files[0].path).parent().unwrap_or(Path::new("")).join(path)
    }
}

fn is_rule_file(path: &Path) -> bool {
    let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !hidden
        && path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml") || extension.eq_ignore_ascii_case("json"))
}

fn read(path: &Path) -> Result<SourceFile, UsageError> {
    let mut text = String::new();
    let decoded = |file| encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
    std::fs::File::open(path)
        .and_then(|file| decoded(file).take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| UsageError::new(format!("cannot read {}: {error}", path.display())))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(UsageError::new(format!(
            "{} is larger than the limit of {}",
            path.display(),
            Size(MAX_FILE_BYTES)
        )));
    }
    Ok(SourceFile { path: path.display().to_string(), text })
}
