//! `edgecep test`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::bail;

use crate::compile::Rulebook;
use crate::config::Sources;
use crate::diagnostic::UsageError;
use crate::tools::rule_test;
use crate::units::counted;

#[derive(clap::Args)]
pub struct Arguments {
    /// The configuration. Tests in NAME.test.toml beside it run too
    config: PathBuf,
    /// More files of tests
    files: Vec<PathBuf>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut sources = Sources::load(&arguments.config)?;
    let beside = Some(arguments.config.with_extension("test.toml")).filter(|path| path.exists());
    for path in beside.iter().chain(&arguments.files) {
        if !sources.files.iter().any(|file| std::fs::canonicalize(&file.path).ok() == path.canonicalize().ok()) {
            sources.add(path)?;
        }
    }
    let book = Rulebook::from_sources(&sources)?;
    if book.config.tests.is_empty() {
        let example = "[[test]]\nname = \"too hot\"\nreadings = '''\n0s sensors/boiler {\"temperature\": 70}\n'''\nalerts = [\"0s raised overheat boiler\"]";
        return Err(UsageError::new(format!(
            "{} has no tests. One looks like this:\n\n{example}",
            arguments.config.display()
        ))
        .into());
    }
    let (mut stdout, mut failed) = (std::io::stdout(), 0);
    for test in &book.config.tests {
        let failure = rule_test::run(&book, test)?;
        writeln!(stdout, "{} {}", if failure.is_some() { "FAIL" } else { "ok  " }, test.name.value)?;
        failed += usize::from(failure.is_some());
        failure.iter().try_for_each(|failure| writeln!(stdout, "{failure}\n"))?;
    }
    writeln!(stdout, "{} passed, {failed} failed", book.config.tests.len() - failed)?;
    if failed > 0 {
        bail!("{} failed", counted(failed, "test"));
    }
    Ok(())
}
