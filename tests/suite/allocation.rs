//! The engine takes the memory that `check` prints, and after that none. Nor does decoding a message take any.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use edgecep::decode::{Batch, Decoder, Message};
use edgecep_core::{Alert, Engine, Evidence, Loss, Reading, SetupError, Sink, Timestamp, Value, WireReading};
use edgecep_tests::{INPUT, START_MS, book, json};
use embassy_time::Instant;

use crate::payloads::{self, ARRIVAL};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Default)]
struct Tally {
    exhibits: usize,
    losses: usize,
}

impl Sink for Tally {
    fn alert(&mut self, _: &Alert<'_>, evidence: &Evidence<'_>) {
        evidence.for_each(|item| self.exhibits += item.values().count());
    }

    fn loss(&mut self, _: Loss<'_>) {
        self.losses += 1;
    }
}

#[test]
fn nothing_is_allocated_even_with_every_pool_full() {
    let config = format!(
        "[limits]\nkeys = 8\nruns = 8\npoints = 8\nheld = 8\n{INPUT}time = 't'\nlateness = '1s'\n{}",
        crate::properties::RULES
    );
    let (book, keys) = (book(&config), (0..40).map(|key| key.to_string()).collect::<Vec<_>>());
    let mut memory = vec![u64::MAX; book.memory.engine_bytes as usize / 8];
    assert!(matches!(Engine::new(book.program(), &mut memory[1..]), Err(SetupError::Needs(_))));

    let (before, mut random, mut tally) = (ALLOCATIONS.get(), fastrand::Rng::with_seed(1), Tally::default());
    let mut engine = Engine::new(book.program(), &mut memory).unwrap();
    engine.set_wall_clock(Instant::from_secs(0), Timestamp(START_MS * 1000));
    for millis in (0..200_000).map(|tick| 20 * tick) {
        let (key, stamp) = (
            &keys[random.usize(..6) * random.usize(1..2 + usize::from(millis % 1000 == 0) * 6)],
            Timestamp((START_MS + millis - random.i64(0..1500)) * 1000),
        );
        let values = [(0, Value::Number(random.u8(0..10).into()))].into_iter();
        engine.handle(
            Instant::from_millis(millis as u64),
            Reading { stamp: Some(stamp), ..Reading::new(0, key, values) },
            &mut tally,
        );
    }
    engine.snapshot(|_| {});
    assert_eq!(ALLOCATIONS.get(), before);
    assert!(tally.exhibits > 1000 && tally.losses > 1000);
}

/// Decodes messages until the buffers have their size, and then again. Returns how many readings they give.
fn decode_without_allocating(inputs: &str, fields: &[&str], messages: &[(String, Vec<u8>)]) -> usize {
    let book = book(&format!("{inputs}\n[[rule]]\nname = 'r'\nsilent_for = '1h'\ninclude = {}", json!(fields)));
    let (mut decoder, mut batch, mut readings) = (Decoder::new(&book), Batch::default(), 0);
    for round in 0..10 {
        // A birth message is stored, so it comes only once.
        for (topic, payload) in messages.iter().filter(|(topic, _)| round == 0 || !topic.contains("BIRTH")) {
            let (before, message) = (ALLOCATIONS.get(), Message { topic, payload, retained: false });
            batch.clear();
            assert_eq!(decoder.decode(message, Timestamp(ARRIVAL.0 + round * 60_000_000), &mut batch).problem, None);
            assert!(round < 5 || ALLOCATIONS.get() == before, "{topic} allocates");
            readings += if round == 0 { batch.items.len() } else { 0 };
        }
    }
    readings
}

#[test]
fn no_real_message_is_decoded_with_an_allocation() {
    for (source, cases) in payloads::by_source() {
        let fields = cases.iter().flat_map(|(.., case)| case["readings"].as_object().unwrap().keys());
        let fields: Vec<_> = fields.map(String::as_str).collect();
        let messages: Vec<_> = cases.iter().map(|(topic, payload, _)| (topic.clone(), payload.clone())).collect();
        let readings = decode_without_allocating(&payloads::inputs(&source), &fields, &messages);
        assert!(readings > 0 || fields.is_empty(), "{source}");
    }
}

#[test]
fn nor_are_escapes_aliases_numeric_keys_or_long_lists() {
    let list = |record: fn(usize) -> String| format!("[{}]", (0..300).rev().map(record).collect::<Vec<_>>().join(","));
    let fields = [("id", Value::Number(7.0)), ("t", Value::Number(4.5))].into_iter().collect();
    let cases: [(&str, Vec<u8>, usize); 6] = [
        ("key = 'id'\n[sensors.a]\naliases = ['b/1']", br#"{"id":"b\/1","\u00b0":nan,"t":1}"#.into(), 1),
        ("time = 'at'", list(|n| format!(r#"{{"at":{n},"t":{n}}}"#)).into(), 300),
        ("tags = { name = 'n', value = 'v' }", list(|n| format!(r#"{{"n":"f{n}","v":{n}}}"#)).into(), 1),
        ("format = 'senml'", list(|n| format!(r#"{{"bn":"a\/{n}","n":"t","vs":"\u00e9","t":-{n}}}"#)).into(), 300),
        ("format = 'influx'", b"a\\ b,c\\,d=e\\=f t=\"\\\"\",u=1i 1\nc t=2".into(), 2),
        (
            "format = 'postcard'\nkey = 'id'",
            postcard::to_stdvec(&WireReading { key: "n1", stamp: None, fields }).unwrap(),
            1,
        ),
    ];
    for (settings, payload, readings) in cases {
        let input = format!("[[input]]\ntopic = 'x'\n{settings}");
        assert_eq!(decode_without_allocating(&input, &["t"], &[("x".into(), payload)]), readings, "{settings}");
    }
}
