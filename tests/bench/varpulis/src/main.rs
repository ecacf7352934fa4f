//! Times the two-hot rule on varpulis-sase, as `engine.rs` does on edgecep. Usage: varpulis-bench FILE.csv

use std::sync::Arc;
use std::time::Instant;

use varpulis_core::{Event, Value};
use varpulis_sase::{CompareOp, Predicate, SaseEngine, SasePattern, SelectionStrategy};

fn hot(alias: &str) -> SasePattern {
    let above = Predicate::Compare { field: "temperature".into(), op: CompareOp::Gt, value: Value::Float(60.0) };
    SasePattern::Event { event_type: "Reading".into(), predicate: Some(above), alias: Some(alias.into()) }
}

fn main() {
    let text = std::fs::read_to_string(std::env::args().nth(1).expect("a file from workload.py")).unwrap();
    let event = |line: &str| {
        let cells: Vec<_> = line.split(',').collect();
        let temperature: f64 = cells[2].parse().unwrap();
        Arc::new(Event::new("Reading").with_field("sensor", cells[1]).with_field("temperature", temperature))
    };
    let events: Vec<_> = text.lines().skip(1).map(event).collect();
    let runs = (0..5).map(|_| {
        let mut engine = SaseEngine::new(SasePattern::Seq(vec![hot("a"), hot("b")]))
            .with_strategy(SelectionStrategy::StrictContiguous)
            .with_partition_by("sensor".into());
        let began = Instant::now();
        let matches: usize = events.iter().map(|event| engine.process_shared(event.clone()).len()).sum();
        (began.elapsed(), matches)
    });
    let (best, matches) = runs.min().unwrap();
    println!("two-hot {matches} {:.0}", events.len() as f64 / best.as_secs_f64());
}
