//! CSV, JSON Lines and captures.
#![no_main]

use std::sync::{Arc, LazyLock};

use edgecep::compile::Rulebook;
use edgecep_tests::{INPUT, book, try_replay};

static BOOK: LazyLock<Arc<Rulebook>> = LazyLock::new(|| {
    book(&format!("[limits]\nkeys = 8\npoints = 64\n{INPUT}[[rule]]\nname = 'r'\nwhen = 'rise(t, 1m) > 5'\nfor = '1s'"))
});

libfuzzer_sys::fuzz_target!(|recording: &[u8]| drop(try_replay(&BOOK, recording, &Default::default(), true)));
