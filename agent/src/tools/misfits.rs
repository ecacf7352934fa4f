//! Warnings about a window function that does not suit its field, as far as the tests' readings and the name tell.

use std::collections::BTreeMap;
use std::sync::Arc;

use edgecep_core::program::{Expr, Extent, Function, Source, Statistic};
use edgecep_core::{FieldId, Timestamp, Value};

use super::rule_test;
use crate::compile::Rulebook;
use crate::decode::{Batch, Decoder, Message};
use crate::diagnostic::Diagnostic;

const COUNTER_WORDS: [&str; 9] = ["total", "energy", "kwh", "wh", "count", "counter", "pulses", "meter", "odometer"];
const SWITCH_WORDS: [&str; 9] = ["running", "on", "open", "closed", "active", "enabled", "occupied", "motion", "is"];

#[derive(Default)]
struct Seen {
    has_switch: bool,
    /// One for each test and key.
    series: BTreeMap<(usize, String), Vec<f64>>,
}

fn values_in_tests(book: &Arc<Rulebook>) -> BTreeMap<FieldId, Seen> {
    let (mut seen, mut batch) = (BTreeMap::<_, Seen>::new(), Batch::default());
    for (index, test) in book.config.tests.iter().enumerate() {
        let mut decoder = Decoder::new(book).with_catch_all();
        batch.clear();
        for line in &test.lines {
            if let (Some(topic), Ok(payload)) = (&line.topic, rule_test::payload(line, test.start)) {
                decoder.decode(
                    Message { topic, payload: &payload, retained: false },
                    Timestamp(test.start.0 + line.at),
                    &mut batch,
                );
            }
        }
        for (key, (field, value)) in
            batch.readings().flat_map(|reading| reading.values.map(move |pair| (reading.key, pair)))
        {
            let seen = seen.entry(field).or_default();
            seen.has_switch |= matches!(value, Value::Bool(_))
                || matches!(value, Value::Spelled(word, _) if word.starts_with(char::is_alphabetic));
            seen.series.entry((index, key.into())).or_default().extend(value.number());
        }
    }
    seen
}

fn has_word(name: &str, words: &[&str]) -> bool {
    name.split(|c: char| !c.is_alphanumeric()).any(|word| crate::words::is_one_of(word, words))
}

impl Seen {
    /// It only ever climbs or starts again, and either its name or a new start says why.
    fn is_counter(&self, name: &str) -> bool {
        let steps = || self.series.values().flat_map(|values| values.windows(2));
        let restarts = |step: &[f64]| (0.0..step[0] / 10.0).contains(&step[1]);
        let climbs = steps().filter(|step| step[1] > step[0]).count();
        steps().all(|step| step[1] >= step[0] || restarts(step))
            && (has_word(name, &COUNTER_WORDS) && climbs > 0 || steps().any(restarts) && climbs > 1)
    }

    fn is_switch(&self, name: &str) -> bool {
        let numbers = || self.series.values().flatten();
        let is_binary = numbers().all(|number| [0.0, 1.0].contains(number));
        self.has_switch
            || is_binary
                && (has_word(name, &SWITCH_WORDS)
                    || numbers().any(|&number| number == 0.0) && numbers().any(|&number| number == 1.0))
    }
}

pub fn warnings(book: &Arc<Rulebook>) -> Vec<Diagnostic> {
    let (program, seen, nothing, mut warnings) = (book.program(), values_in_tests(book), Seen::default(), Vec::new());
    for (rule, info) in program.rules.iter().zip(&book.compiled.rule_infos) {
        let holds = program.inputs.iter().enumerate().any(|(index, input)| input.hold && rule.inputs >> index & 1 == 1);
        for (tracker, info) in rule.trackers.of(program.trackers).iter().zip(&info.trackers) {
            let (subject, name) = (program.exprs[usize::from(tracker.subject)], &info.subject);
            let seen = match subject {
                Expr::Field(Source::Latest, field) => {
                    let column = program.columns[program.rule_fields[field as usize].column as usize];
                    Some(seen.get(&column.field).unwrap_or(&nothing))
                }
                _ => None,
            };
            let is_switch = subject.is_truth() || seen.is_some_and(|seen| seen.is_switch(name));
            match tracker.function {
                Function::Window(Statistic::Rise, Extent::Time(_))
                    if seen.is_some_and(|seen| seen.is_counter(name)) =>
                {
                    warnings.push(
                        info.span
                            .warning(format!(
                                "`{name}` is a counter in the tests, and `rise` goes wrong when that is reset"
                            ))
                            .help(format!("use increase({name}, ...)")),
                    )
                }
                Function::Window(Statistic::Avg, Extent::Time(_)) if is_switch && !holds && !tracker.is_of_site => {
                    warnings.push(
                        info.span
                            .warning(format!(
                                "`{name}` is true or false, so this is its share of the readings, and not of the time"
                            ))
                            .help(format!("use time_true({name}, ...), or set hold = true on the input")),
                    )
                }
                _ => {}
            }
        }
    }
    warnings
}
