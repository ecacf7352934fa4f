//! One payload, through every format and the parser of time stamps.
#![no_main]

use std::sync::{Arc, LazyLock};

use edgecep::compile::Rulebook;
use edgecep_tests::{EVERY_FORMAT, book, json, try_replay};

static BOOK: LazyLock<Arc<Rulebook>> =
    LazyLock::new(|| book(&format!("{EVERY_FORMAT}[limits]\nkeys = 8\npoints = 64")));

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    let line = |topic| {
        let tst = edgecep_tests::START_MS;
        format!(
            "{}\n",
            json!({ "tst": tst, "topic": topic, "payload": hex::encode(payload), "payload_encoding": "hex" })
        )
    };
    let capture = ["spBv1.0/g/NBIRTH/n", "spBv1.0/g/NDATA/n"].map(line).concat();
    drop(try_replay(&BOOK, capture.as_bytes(), &Default::default(), true));
});
