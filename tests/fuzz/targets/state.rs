//! A state directory with one file replaced. Its frames are given right checksums, so that their bodies are read.
#![no_main]

use std::sync::{Arc, LazyLock};

use edgecep::compile::Rulebook;
use edgecep::durable::format::FORMAT_VERSION;
use edgecep_tests::simulation::World;
use edgecep_tests::{book, files, path};

const HEADER_BYTES: usize = 12;

type Files = Vec<(String, Vec<u8>)>;

static BOOK: LazyLock<Arc<Rulebook>> = LazyLock::new(|| book(include_str!("../../golden/edgecep.toml")));
/// The files of each format version, as name and content.
static GOLDEN: LazyLock<Vec<Files>> = LazyLock::new(|| {
    let read =
        |file: std::path::PathBuf| (file.file_name().unwrap().to_str().unwrap().into(), std::fs::read(file).unwrap());
    (1..=FORMAT_VERSION)
        .map(|version| files(&path(&format!("tests/golden/v{version}")), "").into_iter().map(read).collect())
        .collect()
});

fn seal(mut rest: &mut [u8]) {
    while let Some((header, after)) = rest.split_first_chunk_mut::<HEADER_BYTES>() {
        let length = u32::from_le_bytes(header[3..7].try_into().unwrap()) as usize;
        let Some((body, after)) = after.split_at_mut_checked(length) else { return };
        header[7] = crc32fast::hash(&header[..7]) as u8;
        header[8..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        rest = after;
    }
}

fn open_with(bytes: &[u8]) {
    let mut world = World::new(BOOK.clone());
    // The file that is replaced is the one of its version and of the nearest size.
    let golden = &GOLDEN[usize::from(bytes.get(2).map_or(1, |version| *version).clamp(1, FORMAT_VERSION)) - 1];
    let (replaced, _) = golden.iter().min_by_key(|(_, golden)| golden.len().abs_diff(bytes.len())).unwrap();
    golden.iter().for_each(|(name, content)| world.disk.platter().file_mut(name).clone_from(content));
    *world.disk.platter().file_mut(replaced) = bytes.into();
    seal(world.disk.platter().file_mut(replaced));
    // State of a later version is refused.
    let _ = world.try_start();
    world.publish("sensors/a", r#"{"v":9,"state":"busy"}"#);
    if let Some(durable) = world.agent.as_mut().map(|agent| &mut agent.durable) {
        while let Some(entry) = durable.store.outbox.entry_from(0) {
            durable.store.outbox.acknowledge(entry.number + 1);
        }
    }
    world.upstream.is_down = true;
    world.turn(true);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| open_with(bytes));
