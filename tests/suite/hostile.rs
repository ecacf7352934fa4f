//! Mangled configurations, messages and tables get an answer, never a panic.

use edgecep::compile::Rulebook;
use edgecep::tools::replay::TableOptions;
use edgecep_tests::{EVERY_FORMAT, Json, START_MS, book, files, json, path, sources, try_replay};
use fastrand::Rng;

const SPLINTERS: [&str; 24] = [
    "\"",
    "'",
    "`",
    "{",
    "}",
    "[",
    "]",
    "(",
    ")",
    "\\",
    "é",
    "\n",
    ",",
    ".",
    "-",
    "0",
    "1e999",
    "99999999999999999999",
    "nan",
    "\0",
    " ",
    ":",
    "=",
    "9223372036854775807",
];

fn mangle(random: &mut Rng, text: &[u8]) -> Vec<u8> {
    let mut bytes = text.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len());
        let cut = at..(at + random.usize(..4)).min(bytes.len());
        bytes.splice(cut, if random.bool() { random.choice(SPLINTERS).unwrap() } else { "" }.bytes());
    }
    bytes
}

#[test]
fn configurations() {
    let (mut random, mut refused) = (Rng::with_seed(1), 0);
    for file in files(&path("configs"), ".toml").into_iter().chain(files(&path("tests/scenarios"), ".toml")) {
        let text = std::fs::read(file).unwrap();
        for _ in 0..100 {
            match Rulebook::from_sources(&sources(&String::from_utf8_lossy(&mangle(&mut random, &text)))) {
                Ok(book) => book
                    .config
                    .tests
                    .iter()
                    .take(2)
                    .for_each(|test| _ = edgecep::tools::rule_test::run(&book, test).unwrap()),
                Err(error) => refused += usize::from(error.0.starts_with("error")),
            }
        }
    }
    assert!(refused > 1000);
}

#[test]
fn messages() {
    let mut random = Rng::with_seed(2);
    let book = book(EVERY_FORMAT);
    let mut capture = String::new();
    for (topic, payload, _) in crate::payloads::messages() {
        for _ in 0..200 {
            let line: Json = json!({ "tst": START_MS + capture.len() as i64, "topic": topic, "payload": hex::encode(mangle(&mut random, &payload)), "payload_encoding": "hex" });
            capture += &format!("{line}\n");
        }
    }
    let (found, summary) = try_replay(&book, capture.as_bytes(), &TableOptions::default(), true).unwrap();
    assert!(summary.readings > 1000 && found.notices.iter().any(|notice| notice["key"] == "message-unreadable"));
}

#[test]
fn tables() {
    let (mut random, book) =
        (Rng::with_seed(3), book("[[input]]\n[[rule]]\nname = 'r'\nwhen = 'rise(t, 1m) > 5'\nrepeat = '1d'"));
    let table =
        "time;sensor;t\n13/03/2025 10:00:00,5 PM +01:00;\"a;b\";1.234,5\n1741771800;b;7\n2025-03-14T10:00:00Z;b;70\n";
    let read = (0..2000)
        .filter(|_| try_replay(&book, &mangle(&mut random, table.as_bytes()), &TableOptions::default(), true).is_ok())
        .count();
    assert!(read > 500);
}
