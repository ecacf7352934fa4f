//! Configurations in TOML and JSON, with their conditions, topics, messages, schedules and tests.
#![no_main]

use edgecep::compile::Rulebook;
use edgecep::config::Sources;

/// Larger rulebooks are valid, but more than the fuzzer may map.
const MOST_BYTES: u64 = 128 << 20;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let name = if text.starts_with('{') { "fuzz.json" } else { "fuzz.toml" };
    let Ok(book) = Rulebook::from_sources(&Sources::from_text(name, text)) else { return };
    // A test may rightly ask for years of reminders.
    if book.memory.engine_bytes <= MOST_BYTES && !text.contains("repeat") {
        book.config.tests.iter().take(1).for_each(|test| drop(edgecep::tools::rule_test::run(&book, test)));
    }
});
