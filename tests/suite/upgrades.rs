//! State that another release has stored.

use std::collections::BTreeSet;

use edgecep::durable::format::FORMAT_VERSION;
use edgecep_core::{Micros, SECOND};
use edgecep_tests::simulation::World;
use edgecep_tests::{Json, START_MS, book, files, json, path};

use crate::storage::{restart, say};

const READING_INTERVAL: Micros = 700_000;

/// Folders with a configuration, and the files that each format version stored for it.
const PLAIN: &str = "tests/golden";
const WITH_SHELVES: &str = "tests/golden/site";

/// Its sensors' clocks are a year behind the gateway's.
fn golden_world(set: &str) -> World {
    let mut world = World::new(book(&std::fs::read_to_string(path(set).join("edgecep.toml")).unwrap()));
    (world.journal_bytes, world.wall_offset) = (1 << 20, world.wall_offset + 365 * 86_400 * SECOND);
    world
}

fn golden_readings(world: &mut World, numbers: std::ops::Range<i64>) {
    for n in numbers {
        let payload = json!({ "t": START_MS + 700 * n, "v": n * n % 11, "id": n, "state": (["idle", "busy"][n as usize / 4 % 2]) });
        say(world, ["a", "b", "c"][n as usize % 3], payload, READING_INTERVAL);
    }
}

/// A world that has just been killed, with the files that a format version left after the first 40 readings.
fn stored_by(set: &str, version: u8) -> World {
    let mut world = golden_world(set);
    for file in files(&path(&format!("{set}/v{version}")), "") {
        *world.disk.platter().file_mut(file.file_name().unwrap().to_str().unwrap()) = std::fs::read(&file).unwrap();
    }
    world.time = 40 * READING_INTERVAL;
    world
}

/// The same, with the files that this release leaves.
fn stored_now(set: &str) -> World {
    let shelve = |world: &mut World, rule: &str, key: &str, seconds, reason: &str| {
        world.run_for(0);
        if set == WITH_SHELVES {
            world.durable().shelve(rule.into(), key.into(), seconds * SECOND, reason.into());
        }
    };
    let mut world = golden_world(set);
    world.upstream.is_down = true;
    world.start();
    shelve(&mut world, "for", "a", 31, "in the checkpoint");
    golden_readings(&mut world, 0..25);
    restart(&mut world, 0);
    shelve(&mut world, "windows", "*", 20, "in the journal");
    golden_readings(&mut world, 25..40);
    world.kill();
    world
}

/// The ids in an outbox, found without the store's help.
fn undelivered_ids(world: &World) -> Vec<String> {
    let platter = world.disk.platter();
    let outbox = platter.files().find(|(name, _)| name.starts_with("outbox")).unwrap().1;
    String::from_utf8_lossy(outbox).split(r#"{"id":""#).skip(1).map(|rest| rest[..16].to_owned()).collect()
}

/// Returns the alerts that come after those that waited.
fn go_on(mut world: World) -> Vec<Json> {
    let waiting = undelivered_ids(&world);
    world.upstream.is_down = false;
    world.start();
    golden_readings(&mut world, 40..80);
    let ids: Vec<_> = world.received.iter().map(|alert| alert["id"].as_str().unwrap()).collect();
    assert!(waiting.len() > 10 && ids[..waiting.len()] == waiting && BTreeSet::from_iter(&ids).len() == ids.len());
    assert!(world.notices("state-damaged").is_empty());
    let essence =
        |alert: &Json| Json::from_iter(["time", "kind", "rule", "key", "readings"].map(|name| alert[name].clone()));
    world.received[waiting.len()..].iter().map(essence).collect()
}

/// The files hold a checkpoint, a journal and an outbox with every kind of state. `GOLDEN=write` makes those of a new format version.
#[test]
fn the_stored_state_of_every_format_version_opens_whole() {
    for set in [PLAIN, WITH_SHELVES] {
        let own = stored_now(set);
        if std::env::var("GOLDEN").is_ok_and(|action| action == "write") {
            let folder = path(&format!("{set}/v{FORMAT_VERSION}"));
            std::fs::create_dir_all(&folder).unwrap();
            own.disk.platter().files().for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes).unwrap());
        }
        let expected = go_on(own);
        let rules = BTreeSet::from_iter(expected.iter().map(|alert| alert[2].as_str().unwrap()));
        assert!(rules.is_superset(&["count", "for", "pattern", "quiet", "windows"].into()), "{rules:?}");
        for version in 1..=FORMAT_VERSION {
            let found = go_on(stored_by(set, version));
            let first_difference = found.iter().zip(&expected).find(|(found, expected)| found != expected);
            assert_eq!((first_difference, found.len()), (None, expected.len()), "{set}, version {version}");
        }
    }
}

#[test]
fn state_of_a_later_version_is_refused_by_name_and_left_as_it_is() {
    for name in ["checkpoint", "journal-a", "outbox-0000000000000000"] {
        let mut world = stored_by(PLAIN, FORMAT_VERSION);
        let mut platter = world.disk.platter();
        let header = platter.file_mut(name);
        header[2] = FORMAT_VERSION + 1;
        header[7] = crc32fast::hash(&header[..7]) as u8;
        let before: Vec<_> = platter.files().map(|(_, bytes)| bytes.to_vec()).collect();
        drop(platter);
        let error = world.try_start().unwrap_err();
        assert!(error.contains(&format!("`{name}` has format version {}", FORMAT_VERSION + 1)), "{error}");
        assert!(world.disk.platter().files().map(|(_, bytes)| bytes).eq(&before));
    }
}

#[test]
fn state_that_cannot_be_read_is_not_taken_for_none() {
    let mut world = stored_by(PLAIN, FORMAT_VERSION);
    world.disk.platter().is_unreadable = true;
    assert!(world.try_start().unwrap_err().contains("cannot be read (Input/output error)"));
    world.disk.platter().is_unreadable = false;
    assert_eq!(go_on(world), go_on(stored_by(PLAIN, FORMAT_VERSION)));
}

#[test]
fn the_firmware_image_in_the_cores_tests_is_that_of_its_configuration() {
    let image = edgecep::cli::compile::image(
        &edgecep::compile::Rulebook::load(&path("configs/firmware.toml")).unwrap(),
        edgecep::cli::compile::BOARD_RAM,
    )
    .unwrap();
    assert_eq!(image, std::fs::read(path("core-nostd/tests/firmware.rules")).unwrap());
}
