//! The site that the simulation runs: rules of every kind, and two minutes of its sensors.
//!
//! Sensors `a`, `b`, `c` and `shop` are stamped, publish at QoS 1 and say random things. Those whose names begin
//! with `well` are in perfect health, and their rules are made to fire if time is misjudged. `dead` fails once.

use std::sync::{Arc, LazyLock};

use edgecep::compile::Rulebook;
use edgecep_core::{Micros, SECOND};
use edgecep_tests::{START_MS, book, json};
use fastrand::Rng;

/// All sensors have spoken by then.
pub const WARM_UP: Micros = 9 * SECOND;
/// Faults and random readings end here. The healthy sensors go on for the tail, in which all settles.
pub const END: Micros = 130 * SECOND;
const TAIL: Micros = 25 * SECOND;

const LINKED: &str = r#"
[sensors]
"*" = { limit = 6 }
a = { limit = 3, aliases = ["spare"] }
[[rule]]
name = "two-alarms"
when = "v > 1 and alarms('over-its-limit') >= 2"
[[rule]]
name = "over-its-limit"
when = "v > limit"
for = "1500ms"
[[rule]]
name = "beside-another"
when = "v - of('a', v) > 2"
[[rule]]
name = "armed"
when = "v > 2 and of('shop', armed)"
for = "4s"
clear_for = "1s"
[[rule]]
name = "many"
when = "alarms('armed') >= 2"
for = "2s"
repeat = "3s"
[[rule]]
name = "own"
when = "v > 4 and not alarms('count', '{key}')"
[[rule]]
name = "chain"
within = "9s"
steps = [{ begin = "a", where = "alarms('armed') >= 1" }, { not_followed_by = "b", where = "not of('shop', armed)" }]
[[rule]]
name = "hours"
when = "v > 3 and during('12:01-12:02', 'UTC')"
for = "2s"
"#;

const HEALTH: &str = r#"
[[rule]]
name = "no-flow"
within = "6s"
steps = [{ begin = "a", where = "start" }, { not_followed_by = "b", where = "flow > 5" }]
[[rule]]
name = "no-answer"
within = "6s"
alert_on = ["timeout"]
steps = [{ begin = "a", where = "start" }, { followed_by = "b", where = "flow > 5" }]
[[rule]]
name = "warm"
when = "warm"
for = "6s"
[[rule]]
name = "climb"
when = "rise(level, 2s) > 4"
[[rule]]
name = "burst"
within = "2s"
steps = [{ begin = "a", where = "level >= 0", times = 5 }]
[[rule]]
name = "quiet"
silent_for = "5s"
field = "n"
"#;

pub const HEALTH_RULES: [&str; 6] = ["no-flow", "no-answer", "warm", "climb", "burst", "quiet"];

/// The lateness of the inputs `near` and `far`, in seconds.
const LATENESSES: [[i64; 2]; 3] = [[0, 0], [2, 2], [0, 2]];

/// The same rules in the opposite order and in other words, behind one that never fires.
fn edited(rules: &str) -> String {
    let mut parts: Vec<_> = rules.split("[[rule]]\n").collect();
    parts[1..].reverse();
    parts.insert(1, "name = 'new'\nwhen = 'max(unheard_of, 1m) > 1'\n");
    parts.join("[[rule]]\nseverity = 'critical'\nmessage = 'see to {key}'\n").replace(" > ", ">")
}

static BOOKS: LazyLock<[[Arc<Rulebook>; 2]; 3]> = LazyLock::new(|| {
    LATENESSES.map(|[near, far]| {
        let input = |name, lateness| format!("[[input]]\nname = '{name}'\ntopic = '{name}/{{key}}'\ntime = 't'\nlateness = '{lateness}s'\n");
        let settings = "sync_interval = '2s'\n[upstream]\noutbox_size = '2MiB'\n[limits]\nkeys = 12\nruns = 256\npoints = 512\nheld = 256\n";
        let (inputs, (sensors, linked)) = (input("near", near) + &input("far", far), LINKED.split_at(LINKED.find("[[rule]]").unwrap()));
        let rules = format!("{sensors}{}{linked}{HEALTH}", crate::properties::RULES);
        [rules.clone(), edited(&rules)].map(|rules| book(&format!("{settings}{inputs}{rules}")))
    })
});

pub struct Sent {
    pub at: Micros,
    pub topic: String,
    pub payload: String,
    pub qos: u8,
}

pub struct Site {
    /// As they were written, and after an edit that changes no meaning.
    pub books: [Arc<Rulebook>; 2],
    pub has_lateness: bool,
    /// In order of arrival at the broker.
    pub messages: Vec<Sent>,
    /// A rule, and how long it is shelved for at the end of the warm-up.
    pub shelf: (&'static str, Micros),
}

impl Site {
    pub fn new(seed: u64) -> Site {
        let random = &mut Rng::with_seed(seed);
        let kind = random.usize(..3);
        let mut messages = random_sensors(random, LATENESSES[kind]);
        messages.extend(healthy_sensors(random));
        messages.sort_by_key(|message| message.at);
        let shelf = (random.choice(["armed", "for", "triples", "many"]).unwrap(), random.i64(5..90) * SECOND + 333);
        Site { books: BOOKS[kind].clone(), has_lateness: kind > 0, messages, shelf }
    }
}

fn random_sensors(random: &mut Rng, [near, far]: [i64; 2]) -> Vec<Sent> {
    let sensors = [("near/a", near), ("near/spare", near), ("near/b", near), ("far/c", far), ("far/shop", far)];
    let (mut messages, mut millis) = (Vec::new(), 0);
    // No two readings are a multiple of 500 ms apart, so none ties with a deadline.
    while (millis += 500 * random.i64(0..3) + 1, millis * 1000 < END).1 {
        let (topic, lateness) = sensors.get(messages.len()).copied().unwrap_or_else(|| random.choice(sensors).unwrap());
        let payload = match topic {
            "far/shop" => json!({ "t": START_MS + millis, "armed": random.u8(..3) > 0 }),
            _ => json!({ "t": START_MS + millis, "v": random.u8(0..10) }),
        };
        let at = 1000 * (millis + random.i64(0..=lateness * 1000));
        messages.push(Sent { at, topic: topic.into(), payload: payload.to_string(), qos: 1 });
    }
    messages
}

/// Each reports once a second. It starts a pump that then runs, and is warm for two seconds in 45.
fn healthy_sensors(random: &mut Rng) -> Vec<Sent> {
    let (mut messages, mut error, mut steady_until, start) = (Vec::new(), 0, 3, random.i64(0..45));
    for second in 0..(END + TAIL) / SECOND {
        if second > steady_until && second * SECOND < END && random.u8(..10) == 0 {
            (error, steady_until) =
                (random.choice([0, -30, -3600, 3600, -400 * 86_400, -30 * 365 * 86_400]).unwrap(), second + 6);
        }
        let sensors =
            [("well", Some(0), 1), ("well-lossy", Some(0), 0), ("well-unstamped", None, 1), ("well-neither", None, 0)];
        for (offset, (key, error, qos)) in (1..).zip(sensors.into_iter().chain([("well-stepping", Some(error), 1)])) {
            let (millis, phase) = (1000 * second + 17 * offset, (second + start) % 45);
            let mut payload = json!({ "n": second, "start": phase == 0, "flow": 9 * i64::from(phase > 0), "warm": phase < 2, "level": second });
            if let Some(error) = error {
                payload["t"] = (START_MS + millis + 1000 * error).into();
            }
            messages.push(Sent { at: 1000 * millis, topic: format!("near/{key}"), payload: payload.to_string(), qos });
        }
    }
    let dying = json!({ "n": 0, "start": true, "warm": true }).to_string();
    messages.push(Sent { at: WARM_UP - SECOND, topic: "near/dead".into(), payload: dying, qos: random.u8(..2) });
    messages
}
