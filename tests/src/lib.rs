//! What the tests share.

pub mod live;
pub mod simulation;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use edgecep::alert::Published;
use edgecep::compile::Rulebook;
use edgecep::config::Sources;
use edgecep::pipeline::Output;
use edgecep::tools::replay::{Observer, Recording, Summary, TableOptions};
pub use serde_json::{Value as Json, json};

/// An input for `sensors/KEY`.
pub const INPUT: &str = "[[input]]\nname = 'sensors'\ntopic = 'sensors/{key}'\n";

/// An input of each format on all topics, and rules that read them.
pub const EVERY_FORMAT: &str = r#"
input = [
  { topic = '#', time = 'time' },
  { topic = '#', records = 'values', tags = { name = 'id', value = 'v' } },
  { topic = '#', format = 'senml' },
  { topic = '#', format = 'influx' },
  { topic = '#', format = 'sparkplug' },
  { topic = '#', format = 'postcard' },
]
rule = [
  { name = 'r', when = "rise(temperature, 1m) > slope(temp, 1h) or state == 'ON'" },
  { name = 'q', silent_for = '1s' },
]
"#;

/// A path from the top of the repository.
pub fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(relative)
}

/// All files below a folder whose names end so.
pub fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files(&path, ending) } else { vec![path] }).collect();
    found.retain(|path| path.to_string_lossy().ends_with(ending));
    found.sort();
    found
}

pub fn sources(text: &str) -> Sources {
    Sources { host_name: "test".into(), ..Sources::from_text("test.toml", text) }
}

pub fn book(text: &str) -> Arc<Rulebook> {
    Rulebook::from_sources(&sources(text)).unwrap_or_else(|error| panic!("{error}"))
}

/// Alerts and notices, as they were published.
#[derive(Default)]
pub struct Gathered {
    pub alerts: Vec<Json>,
    pub notices: Vec<Json>,
}

impl Output for Gathered {
    fn publish(&mut self, _: &Rulebook, published: &Published<'_>) {
        (if published.is_notice() { &mut self.notices } else { &mut self.alerts })
            .push(serde_json::from_slice(published.json).unwrap());
    }
}

impl Observer for Gathered {}

pub fn try_replay(
    book: &Arc<Rulebook>,
    recording: &[u8],
    options: &TableOptions,
    drain: bool,
) -> Result<(Gathered, Summary), String> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(recording).unwrap();
    Recording::File(file).replay(book, options, drain, |_| Gathered::default()).map_err(|error| format!("{error:#}"))
}

pub fn replay(book: &Arc<Rulebook>, recording: &str) -> Gathered {
    try_replay(book, recording.as_bytes(), &TableOptions::default(), true).unwrap().0
}

/// The start of made-up recordings, in epoch milliseconds: noon in UTC on 6 January 2025.
pub const START_MS: i64 = 1_736_164_800_000;

/// A line of a capture, so many milliseconds after the start.
pub fn captured(at_ms: i64, topic: &str, payload: impl ToString) -> String {
    format!("{}\n", json!({ "tst": START_MS + at_ms, "topic": topic, "payload": payload.to_string() }))
}

/// `12:00:02.000 raised rule key`
pub fn brief(alert: &Json) -> String {
    let text = |name: &str| alert[name].as_str().unwrap();
    format!("{} {} {} {}", &text("time")[11..23], text("kind"), text("rule"), text("key"))
}

pub fn briefs(alerts: &[Json]) -> Vec<String> {
    alerts.iter().map(brief).collect()
}

/// A whole-number field of each of an alert's readings.
pub fn numbers(alert: &Json, field: &str) -> Vec<i64> {
    alert["readings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|reading| reading["fields"][field].as_f64().unwrap() as i64)
        .collect()
}
