//! A stored rule image runs, here as on every board, and a damaged one never does.

use edgecep_core::program::{Image, ImageError};
use edgecep_core::snapshot::{Record, Restoring};
use edgecep_core::{Alert, Engine, Evidence, Kind, Loss, Sink, Value, WireReading};
use embassy_time::Instant;

/// `edgecep compile configs/firmware.toml`.
const STORED: &[u8] = include_bytes!("firmware.rules");

type Rules = Image<4, 8, 16>;

#[derive(Default)]
struct Log(Vec<(i64, u16, Kind, usize)>);

impl Sink for Log {
    fn alert(&mut self, alert: &Alert<'_>, evidence: &Evidence<'_>) {
        let mut readings = 0;
        evidence.for_each(|_| readings += 1);
        self.0.push((alert.time.0 / 1000, alert.rule, alert.kind, readings));
    }

    fn loss(&mut self, loss: Loss<'_>) {
        panic!("{loss:?}");
    }
}

#[test]
fn its_rules_fire_across_a_snapshot() {
    let mut image = Rules::default();
    let (program, mut log) = (image.load(STORED).unwrap(), Log::default());
    let mut memories = [(); 2].map(|()| vec![0; Engine::footprint(&program).unwrap().words as usize]);
    let [first, second] = &mut memories;
    let mut read = |engine: &mut Engine<'_>, millis, field, value| {
        let reading = WireReading { key: "s1", stamp: None, fields: [(field, value)].into_iter().collect() };
        engine.handle(Instant::from_millis(millis), reading.resolve(&program), &mut log);
    };
    let mut engine = Engine::new(program, first).unwrap();
    read(&mut engine, 0, "temperature", Value::Number(40.0));
    read(&mut engine, 100, "command", Value::Text("START"));
    read(&mut engine, 1000, "temperature", Value::Number(61.0));

    let mut stored = Vec::new();
    engine.snapshot(|record| stored.push(postcard::to_slice(&record, &mut [0; 256]).unwrap().to_vec()));
    let mut engine = Engine::new(program, second).unwrap();
    let mut at = Restoring::new(&mut []);
    for bytes in &stored {
        engine.restore(&mut at, postcard::from_bytes::<Record<'_>>(bytes).into_iter(), &mut Log::default());
    }
    engine.end_restore(at, &mut Log::default());
    read(&mut engine, 2500, "temperature", Value::Number(62.0));
    assert_eq!(
        log.0,
        [
            (1000, 1, Kind::Raised, 2),
            (2100, 2, Kind::Match, 1),
            (2500, 0, Kind::Raised, 2),
            (2500, 1, Kind::Cleared, 2)
        ]
    );
}

#[test]
fn any_damage_is_refused() {
    for at in 0..STORED.len() {
        let mut damaged = STORED.to_vec();
        damaged[at] ^= 0x10;
        assert!(Rules::default().load(&damaged).is_err() && Rules::default().load(&STORED[..at]).is_err(), "at {at}");
    }
    assert!(Rules::default().load(&[STORED, &[0xff; 100]].concat()).is_ok());
    assert_eq!(Image::<2, 8, 16>::default().load(STORED).err(), Some(ImageError::TooLarge));
}

#[test]
fn an_image_of_another_version_is_refused_by_name() {
    assert_eq!(Rules::default().load(include_bytes!("firmware-v1.rules")).err(), Some(ImageError::Version(1)));
}
