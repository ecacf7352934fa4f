//! Brokers that misbehave at random, and what docs/durability.md promises of delivery.

use std::collections::{BTreeMap, BTreeSet};

use edgecep::decode::Message;
use edgecep::durable::Receipt;
use edgecep::units::{HOUR, MINUTE};
use edgecep_core::SECOND;
use edgecep_tests::simulation::{Manners, World};
use edgecep_tests::{INPUT, Json, book};
use fastrand::Rng;

use crate::storage::{restart, say, started, story};

const RULES: &str = "
[[rule]]
name = 'high'
when = 'value > 8'
[[rule]]
name = 'long'
within = '1h'
steps = [{ begin = 'a', where = 'n >= 0', times = 40 }]
after_match = 'skip_past_last'
";

fn manners(random: &mut Rng) -> Manners {
    let quota_begins = random.i64(0..2 * MINUTE);
    let mut sometimes = || random.u8(..3) == 0;
    let [limits, denies, throttles, has_quota, is_slow, breaks] = [(); 6].map(|()| sometimes());
    Manners {
        explains: random.bool(),
        is_curt: random.bool(),
        max_payload_bytes: limits.then(|| random.usize(700..8000)),
        denied: if denies { &["/secret"] } else { &[] },
        throttle: if throttles { random.i64(0..2 * SECOND) } else { 0 },
        over_quota: quota_begins..quota_begins + if has_quota { random.i64(0..20 * MINUTE) } else { 0 },
        bytes_per_second: is_slow.then(|| random.i64(200..2000)),
        breaks_every: breaks.then(|| random.u32(5..30)),
    }
}

fn play(seed: u64, manners: Manners) -> World {
    let (mut world, random) = (started(RULES), &mut Rng::with_seed(seed));
    world.upstream.manners = manners;
    for _ in 0..60 {
        let key = random.choice(["a", "b", "secret"]).unwrap();
        match random.u8(..20) {
            0 => restart(&mut world, 0),
            1..3 => (0..40).for_each(|n| say(&mut world, key, format!(r#"{{"n":{n},"pad":"{:0300}"}}"#, 0), 0)),
            _ => say(&mut world, key, random.u8(5..13), random.choice([0, 0, SECOND, 10 * SECOND]).unwrap()),
        }
    }
    world.run_for(2 * HOUR);
    world
}

/// The ids of each key's alerts, in the order in which they first came.
fn ids_by_key(world: &World) -> BTreeMap<&str, Vec<&Json>> {
    let (mut by_key, mut known) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for alert in world.received.iter().filter(|alert| alert["kind"] != "notice" && known.insert(alert["id"].as_str())) {
        by_key.entry(alert["key"].as_str().unwrap()).or_default().push(&alert["id"]);
    }
    by_key
}

#[test]
fn whatever_the_broker_does_it_gets_all_that_it_would_take_in_order_and_the_rest_is_kept() {
    let seeds: u64 = std::env::var("SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let manners = manners(&mut Rng::with_seed(!seed));
        let (mut world, unhindered) = (play(seed, manners.clone()), play(seed, Manners::default()));
        let (mut found, mut wanted) = (ids_by_key(&world), ids_by_key(&unhindered));
        let denied = manners.denied.first().and_then(|_| wanted.remove("secret")).unwrap_or_default();
        let refused = String::from_utf8(world.disk.platter().file_mut("refused.jsonl").clone()).unwrap();
        let refused = BTreeSet::from_iter(refused.split(r#""id":""#).skip(1).map(|rest| &rest[..16]));
        let context = format!("seed {seed}, {manners:?}");
        assert_eq!(refused, denied.iter().map(|id| id.as_str().unwrap()).collect(), "{context}");
        // A broker that turns down one message of several in flight lets the others overtake it.
        if manners.explains {
            for ids in found.values_mut().chain(wanted.values_mut()) {
                ids.sort_by_key(|id| id.as_str());
            }
        }
        assert_eq!(found, wanted, "{context}");
        for key in wanted.keys() {
            let last = |world: &World| {
                world
                    .received
                    .iter()
                    .rfind(|alert| alert["key"] == *key && alert["rule"] == "high")
                    .map(|alert| alert["id"].clone())
            };
            assert_eq!(last(&world), last(&unhindered), "the last word on {key}: {context}");
        }
        for alert in world.received.iter().filter(|alert| alert["rule"] == "long") {
            let shown = alert["readings"].as_array().unwrap().len() as u64;
            assert_eq!(shown + alert["readings_omitted"].as_u64().unwrap_or(0), 40, "{context}");
        }
        assert_eq!(world.durable().store.outbox.waiting(), 0, "{context}");
    }
}

#[test]
fn a_full_outbox_gives_up_the_least_important_first_and_says_so_before_all_else() {
    let rule = |severity| format!("[[rule]]\nname = '{severity}'\nwhen = '{severity} > 8'\nseverity = '{severity}'\n");
    let rules = ["info", "warning", "critical"].map(rule).concat();
    for seed in 0..20 {
        let (mut world, random) =
            (started(&format!("{rules}[upstream]\noutbox_size = '64KiB'")), &mut Rng::with_seed(seed));
        world.upstream.is_down = true;
        let (mut made, length) = (BTreeMap::<_, usize>::new(), random.usize(400..1500));
        for _ in 0..length {
            let severity = ["critical", "warning", "info"][match random.usize(..length) {
                ..40 => 0,
                40..300 => 1,
                _ => 2,
            }];
            let count = made.entry(severity).or_default();
            *count += 1;
            say(&mut world, "a", format!(r#"{{"{severity}":{}}}"#, 1 + 8 * (*count % 2)), SECOND);
            if random.u8(..) == 0 {
                restart(&mut world, 0);
            }
        }
        let files: usize = world
            .disk
            .platter()
            .files()
            .filter(|(name, _)| name.starts_with("outbox"))
            .map(|(_, bytes)| bytes.len())
            .sum();
        assert!((32 << 10..=64 << 10).contains(&files), "seed {seed}: {files}");
        let before = world.received.len();
        world.upstream.is_down = false;
        world.run_for(SECOND);
        let (kept, notice) = (story(&world), &world.received[before]);
        let count = |severity| kept.iter().filter(|alert| alert.contains(severity)).count();
        assert!(notice["key"] == "outbox-full" && kept.is_sorted_by_key(|alert| &alert[..8]), "seed {seed}");
        assert_eq!(kept.len() + notice["count"].as_u64().unwrap() as usize, length, "seed {seed}");
        assert!(count("critical") == made["critical"] && count("info") < 40, "seed {seed}: {kept:?}");
    }
}

#[test]
fn a_new_reading_under_a_reused_packet_id_is_no_repeat() {
    let mut world = started("[[rule]]\nname = 'each'\nsteps = [{ begin = 'a', where = 'value > 8' }]");
    let receive = |world: &mut World, is_repeat| {
        let message = Message { topic: "sensors/a", payload: b"9", retained: false };
        world.durable().receive(message, Some(Receipt { packet_id: 1, is_repeat }));
        world.run_for(SECOND);
    };
    [false, false, true].into_iter().for_each(|is_repeat| receive(&mut world, is_repeat));
    assert_eq!(story(&world).len(), 2);
    // The broker has the acknowledgement, so what it repeats under that id now is another message.
    world.durable().confirm_deliveries(0);
    world.run_for(0);
    restart(&mut world, 0);
    receive(&mut world, true);
    assert_eq!(story(&world).len(), 3);
}

#[test]
fn a_broker_that_denies_the_notices_too_still_gets_the_alerts_that_it_allows() {
    for explains in [true, false] {
        let mut world = started(RULES);
        world.upstream.manners = Manners { explains, denied: &["/secret", "/edgecep/"], ..Manners::default() };
        for (key, value) in
            [("a", "{"), ("secret", "9"), ("secret2", "9"), ("a", "9"), ("secret", "1"), ("a", "1"), ("b", "9")]
        {
            say(&mut world, key, value, SECOND);
        }
        world.run_for(5 * MINUTE);
        let last_words = BTreeMap::from_iter(
            world.received.iter().filter_map(|alert| Some((alert["key"].as_str()?, alert["kind"].as_str()?))),
        );
        assert_eq!(last_words, BTreeMap::from([("a", "cleared"), ("b", "raised")]), "explains: {explains}");
        let refused = world.disk.platter().file_mut("refused.jsonl").iter().filter(|&&byte| byte == b'\n').count();
        assert_eq!((story(&world).len(), refused), (3, 3));
    }
}

#[test]
fn alerts_that_wait_on_a_mistyped_topic_go_out_once_it_is_put_right() {
    let mut world = started(&format!("{RULES}[upstream]\ntopic = 'alrts/{{key}}'"));
    world.upstream.manners = Manners { explains: true, denied: &["alrts"], ..Manners::default() };
    ["a", "b"].into_iter().for_each(|key| say(&mut world, key, 9, MINUTE));
    world.durable().reload(book(&format!("{INPUT}{RULES}"))).unwrap();
    say(&mut world, "c", 9, MINUTE);
    assert_eq!(ids_by_key(&world).into_keys().collect::<Vec<_>>(), ["a", "b", "c"]);
}
