//! Times the engine alone, on readings that were parsed beforehand. Key look-up is included.
//!
//! `cargo bench -- FILE.csv [RULE...]` takes a file from `workload.py`; without one it makes its own readings.

use edgecep_core::{Alert, Engine, Evidence, Loss, Reading, Sink, Value};
use edgecep_tests::{book, path};
use embassy_time::Instant;

const ALARMS: [(&str, &str); 23] = [
    ("threshold", "when = 'temperature > 60'"),
    ("for", "when = 'temperature > 47'\nfor = '1s'"),
    ("rise", "when = 'rise(temperature, 2s) > 20'"),
    ("rise-1h", "when = 'rise(temperature, 1h) > 45'"),
    ("fall", "when = 'fall(temperature, 2s) > 20'"),
    ("min", "when = 'min(temperature, 5s) > 55'"),
    ("max", "when = 'max(temperature, 5s) < 40'"),
    ("sum", "when = 'sum(temperature, 10) > 600'"),
    ("stddev", "when = 'stddev(temperature, 5s) > 8'"),
    ("prev", "when = 'temperature - prev(temperature) > 20'"),
    ("avg", "when = 'avg(temperature, 5s) > 52'"),
    ("slope", "when = 'slope(temperature, 20) > 10'"),
    ("median", "when = 'median(temperature, 5) > 65'"),
    ("baseline", "when = 'temperature > 1.5 * baseline(temperature)'"),
    ("time_true", "when = 'time_true(temperature > 60, 1m) > 20s'"),
    ("count", "when = 'count(temperature > 60, 1m) > 200'"),
    ("increase", "when = 'increase(temperature, 1m) > 5000'"),
    ("known_for", "when = 'known_for(temperature) > 1m and temperature > 70'"),
    ("expression", "when = 'rise(if(temperature > 50, sqrt(temperature), temperature % 7), 2s) > 20'"),
    ("like", "when = \"like(temperature, '7*')\""),
    ("held-avg", "when = 'avg(temperature, 5s) > 52'"),
    ("held-max", "when = 'max(temperature, 5s) < 40'"),
    ("silence", "silent_for = '5s'"),
];

struct Count(u64);

impl Sink for Count {
    fn alert(&mut self, _: &Alert<'_>, _: &Evidence<'_>) {
        self.0 += 1;
    }

    fn loss(&mut self, _: Loss<'_>) {}
}

fn made_up() -> String {
    let (mut random, mut levels) = (fastrand::Rng::with_seed(1), [45.0; 100]);
    let row = |index: usize| {
        let level = &mut levels[index % 100];
        *level +=
            (45.0 - *level) * 0.08 + 4.0 * (random.f64() - 0.5) + if random.u16(..1000) == 0 { 26.0 } else { 0.0 };
        format!("\n{index},s{},{level}", index % 100)
    };
    (0..1_000_000).map(row).collect()
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let text = arguments.first().map_or_else(made_up, |file| std::fs::read_to_string(file).unwrap());
    let cells = text.lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>());
    let rows: Vec<(u64, &str, f64)> =
        cells.map(|cells| (cells[0].parse().unwrap(), cells[1], cells[2].parse().unwrap())).collect();
    let alarms = ALARMS.map(|(name, body)| format!("[[rule]]\nname = '{name}'\n{body}\n")).concat();
    let all = book(&(std::fs::read_to_string(path("tests/bench/patterns.toml")).unwrap() + &alarms));
    for name in
        all.config.rule_names().filter(|name| arguments.len() < 2 || arguments.iter().any(|wanted| wanted == name))
    {
        let book = all.narrowed_to(all.find_rule(name).unwrap()).unwrap();
        let book = book.amended(|config| config.inputs[0].hold = name.starts_with("held")).unwrap();
        let mut memory = vec![0; book.memory.engine_bytes as usize / 8];
        let runs = (0..5).map(|_| {
            let (mut engine, mut count) = (Engine::new(book.program(), &mut memory).unwrap(), Count(0));
            let began = std::time::Instant::now();
            for &(millis, key, temperature) in &rows {
                let values = [(0, Value::Number(temperature))].into_iter();
                engine.handle(Instant::from_millis(millis), Reading::new(0, key, values), &mut count);
            }
            (began.elapsed(), count.0)
        });
        let (best, alerts) = runs.min().unwrap();
        println!("{name} {alerts} {:.0}", rows.len() as f64 / best.as_secs_f64());
    }
}
