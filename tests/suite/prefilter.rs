//! The engine passes over values that cannot set a rule off, unless it is tracing. Both ways must agree.

use edgecep::compile::Rulebook;
use edgecep::decode::{Decoder, Message};
use edgecep::tools::replay::{Player, Summary};
use edgecep_core::Timestamp;
use edgecep_tests::{Gathered, START_MS, sources};
use fastrand::Rng;

const INPUTS: &str = "input = [
  { name = 'plain', topic = 'plain/{key}' },
  { name = 'stamped', topic = 'stamped/{key}', time = 't', forget_after = '20s' },
  { name = 'held', topic = 'held/{key}', time = 't', lateness = '2s' },
]\n";

fn pick<'a>(random: &mut Rng, options: &[&'a str]) -> &'a str {
    random.choice(options).unwrap()
}

fn condition(random: &mut Rng, depth: u8) -> String {
    match random.u8(0..6) {
        0 if depth < 2 => format!("({} and {})", condition(random, depth + 1), condition(random, depth + 1)),
        1 if depth < 2 => format!("({} or {})", condition(random, depth + 1), condition(random, depth + 1)),
        _ => format!("v {} {}", pick(random, &[">", ">", ">=", "<", "<=", "==", "!="]), random.u8(2..8)),
    }
}

fn rule(random: &mut Rng) -> String {
    let scope = pick(random, &["", "", "input = 'plain'\n", "keys = ['a']\n", "cooldown = '3s'\n"]);
    if random.bool() {
        let manner = pick(random, &["", "count = 2", "for = '2s'", "clear = 'v == 4'", "clear_for = '1s'"]);
        return format!("{scope}when = '{}'\n{manner}", condition(random, 0));
    }
    let mut step = |link: &[&str], name: &str| {
        let link = pick(random, link);
        let shapes = ["", "", ", times = 2", ", optional = true", ", one_or_more = true, until = 'v == 9'"];
        let shape = if link.starts_with("not") { "" } else { pick(random, &shapes) };
        format!("{{ {link} = '{name}', where = '{}'{shape} }}", condition(random, 1))
    };
    let links = ["next", "followed_by", "followed_by", "followed_by_any", "not_next", "not_followed_by"];
    let steps = [step(&["begin"], "a"), step(&links, "b"), step(&links, "c")].join(", ");
    let skip = pick(random, &["no_skip", "skip_past_last", "skip_to_next"]);
    format!("{scope}within = '6s'\nalert_on = ['match', 'timeout']\nafter_match = '{skip}'\nsteps = [{steps}]")
}

#[test]
fn the_prefilter_changes_nothing() {
    let mut alerts = 0;
    for seed in 0..1500 {
        let mut random = Rng::with_seed(seed);
        let config = format!("{INPUTS}[[rule]]\nname = 'r'\n{}", rule(&mut random));
        // Some shapes of pattern are refused.
        let Ok(book) = Rulebook::from_sources(&sources(&config)) else { continue };
        let mut players = [(); 2].map(|()| Player::new(&book, Gathered::default(), true).unwrap());
        players[1].pipeline.trace();
        let (mut decoder, mut time) = (Decoder::new(&book), START_MS);
        let inputs = &["plain", "stamped", "held"][..random.usize(1..=3)];
        for _ in 0..60 {
            time += random.i64(0..1500);
            let topic = format!("{}/{}", pick(&mut random, inputs), pick(&mut random, &["a", "a", "b"]));
            let overridden = pick(&mut random, &["", "", "", "", "", r#""v":9,"#, r#""v":0,"#]);
            let payload = format!(r#"{{{overridden}"v":{},"t":{}}}"#, random.u8(0..10), time - random.i64(0..900));
            let message = Message { topic: &topic, payload: payload.as_bytes(), retained: random.u8(0..20) == 0 };
            let states = players.each_mut().map(|player| {
                player.play_message(&mut decoder, message, Timestamp(time * 1000));
                let sensors = player.pipeline.engine().sensors();
                let latest: Vec<_> = sensors.map(|(key, _, values)| (key, values.collect::<Vec<_>>())).collect();
                format!("{latest:?} {:?}", player.pipeline.next_deadline())
            });
            assert_eq!(states[0], states[1], "seed {seed}: {config}");
        }
        let [quick, traced] = players.map(|player| player.finish(true, Summary::default()).0.alerts);
        assert_eq!(quick, traced, "seed {seed}: {config}");
        alerts += quick.len();
    }
    assert!(alerts > 10_000, "{alerts}");
}
