//! The engine takes the memory that `check` prints, and after that none.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use edgecep_core::{Alert, Engine, Evidence, Loss, Reading, SetupError, Sink, Timestamp, Value};
use edgecep_tests::{INPUT, START_MS, book};
use embassy_time::Instant;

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
        evidence.for_each(|exhibit| self.exhibits += exhibit.values().count());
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
    let folder = crate::commands::Folder::with(&[("a.toml", &config)]);
    let printed = folder
        .stdout("check a.toml")
        .lines()
        .last()
        .unwrap()
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<usize>()
        .unwrap();
    let mut memory = vec![u64::MAX; printed / 8];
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
            Reading { input: 0, key, stamp: Some(stamp), retained: false, values },
            &mut tally,
        );
    }
    engine.snapshot(|_| {});
    assert_eq!(ALLOCATIONS.get(), before);
    assert!(tally.exhibits > 1000 && tally.losses > 1000);
}
