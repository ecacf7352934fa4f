//! Rule images with a right checksum. One that loads must also run.
#![no_main]

use edgecep_core::program::Image;
use edgecep_core::{Alert, Engine, Evidence, Loss, Sink, Value, WireReading};
use embassy_time::Instant;

struct Discard;

impl Sink for Discard {
    fn alert(&mut self, _: &Alert<'_>, evidence: &Evidence<'_>) {
        evidence.for_each(|_| ());
    }

    fn loss(&mut self, _: Loss<'_>) {}
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(mut image) = bytes.get(..bytes.len().saturating_sub(4)).filter(|body| body.len() > 9).map(Vec::from)
    else {
        return;
    };
    let length = image.len() as u32;
    image[5..9].copy_from_slice(&length.to_le_bytes());
    image.extend(crc32fast::hash(&image).to_le_bytes());
    let (mut tables, mut memory) = (Image::<4, 8, 16>::default(), [0; 4096]);
    let Ok(program) = tables.load(&image) else { return };
    let Ok(mut engine) = Engine::new(program, &mut memory) else { return };
    for n in 0..12u8 {
        let fields = [("temperature", Value::Number(f64::from(n % 4) * 31.0)), ("command", Value::Text("START"))];
        let reading = WireReading { key: ["a", "b"][usize::from(n / 8)], stamp: None, fields: fields.into() };
        engine.handle(Instant::from_millis(u64::from(n) * 700), reading.resolve(&program), &mut Discard);
    }
});
