//! A naive model of `when` rules with site features. After every event it judges every rule for every key,
//! in order of dependency, and it counts alarms afresh each time. The engine must agree with it on random sites.

use std::collections::BTreeMap;

use edgecep_tests::{INPUT, START_MS, book, briefs, captured, json, replay};
use fastrand::Rng;

const KEYS: [&str; 4] = ["a1", "a2", "b1", "shop"];
const LIMITS: [i64; 4] = [3, 5, 5, 7];
const SETTINGS: &str = "[sensors]\n'*' = { limit = 5 }\na1 = { limit = 3 }\n'sh*' = { limit = 7 }\n";
const FIELDS: [&str; 2] = ["x", "y"];
const END: i64 = 600_000;

#[derive(Clone, Copy)]
enum Test {
    /// A field is above a number, or the sensor's limit.
    Own(usize, Option<i64>),
    Of(usize, usize, i64),
    /// So many alarms of a rule, among keys that begin so.
    Alarms(usize, &'static str, usize),
    OwnAlarm(usize),
    /// Between these minutes past noon.
    During(i64, i64),
}

struct Rule {
    /// Each with whether it is negated. They are joined by `and`, or else by `or`.
    tests: Vec<(Test, bool)>,
    is_all: bool,
    count: u32,
    lasting: i64,
    clear_lasting: i64,
    repeat: i64,
}

#[derive(Clone, Default)]
struct State {
    streak: u32,
    since: Option<i64>,
    last_raised: Option<i64>,
}

impl Rule {
    fn random(index: usize, random: &mut Rng) -> Rule {
        let is_on_site = index > 0 && random.u8(..4) == 0;
        let own = |random: &mut Rng| Test::Own(random.usize(..2), random.bool().then(|| random.i64(2..8)));
        let other = |random: &mut Rng| match random.u8(..5) {
            0 | 1 if index > 0 => {
                Test::Alarms(random.usize(..index), random.choice(["", "a"]).unwrap(), random.usize(1..3))
            }
            2 if index > 0 && !is_on_site => Test::OwnAlarm(random.usize(..index)),
            3 => Test::During(random.i64(0..5), random.i64(5..10)),
            _ => Test::Of(random.usize(..4), random.usize(..2), random.i64(2..8)),
        };
        let mut tests = vec![(if is_on_site { other(random) } else { own(random) }, false)];
        for _ in 0..random.u8(..3) {
            tests.push((if !is_on_site && random.u8(..4) == 0 { own(random) } else { other(random) }, random.bool()));
        }
        let (is_all, count) = (random.u8(..4) > 0, if is_on_site { 1 } else { random.u32(..4).max(1) });
        let [lasting, clear_lasting, repeat] = [(); 3].map(|()| random.choice([0, 0, 10_000, 25_000]).unwrap());
        Rule { tests, is_all, count, lasting, clear_lasting, repeat }
    }

    fn text(&self, index: usize) -> String {
        let text = |&(test, is_negated): &(Test, bool)| {
            let text = match test {
                Test::Own(field, limit) => {
                    format!("{} > {}", FIELDS[field], limit.map_or("limit".into(), |limit| limit.to_string()))
                }
                Test::Of(key, field, limit) => format!("of('{}', {}) > {limit}", KEYS[key], FIELDS[field]),
                Test::Alarms(rule, start, least) => format!("alarms('r{rule}', '{start}*') >= {least}"),
                Test::OwnAlarm(rule) => format!("alarms('r{rule}', '{{key}}')"),
                Test::During(from, until) => format!("during('12:0{from}-12:0{until}', 'UTC')"),
            };
            if is_negated { format!("not ({text})") } else { text }
        };
        let when = self.tests.iter().map(text).collect::<Vec<_>>().join(if self.is_all { " and " } else { " or " });
        let lengths = [("for", self.lasting), ("clear_for", self.clear_lasting), ("repeat", self.repeat)];
        let lengths =
            lengths.map(|(name, length)| if length > 0 { format!("{name} = '{length}ms'\n") } else { String::new() });
        format!("[[rule]]\nname = 'r{index}'\nwhen = \"{when}\"\ncount = {}\n{}", self.count, lengths.concat())
    }

    fn names(&self, field: usize) -> bool {
        self.tests.iter().any(|(test, _)| matches!(test, Test::Own(own, _) if *own == field))
    }

    fn deadline(&self, state: &State) -> Option<i64> {
        match state.last_raised {
            None => state.since.filter(|_| state.streak >= self.count).map(|since| since + self.lasting),
            Some(last) => state
                .since
                .map(|since| since + self.clear_lasting)
                .into_iter()
                .chain((self.repeat > 0).then_some(last + self.repeat))
                .min(),
        }
    }
}

type Reading = (i64, usize, [Option<i64>; 2]);

struct Model<'a> {
    rules: &'a [Rule],
    latest: [[Option<i64>; 2]; 4],
    /// For each rule, the keys that it has judged.
    states: Vec<BTreeMap<&'static str, State>>,
    alerts: Vec<String>,
}

impl Model<'_> {
    fn is_raised(&self, rule: usize, key: &str) -> bool {
        self.states[rule].get(key).is_some_and(|state| state.last_raised.is_some())
    }

    fn holds(&self, rule: &Rule, key: &str, time: i64) -> bool {
        let place = KEYS.iter().position(|own| *own == key);
        let mut truths = rule.tests.iter().map(|&(test, is_negated)| {
            is_negated
                != match test {
                    Test::Own(field, limit) => {
                        place.is_some_and(|key| self.latest[key][field] > limit.or(Some(LIMITS[key])))
                    }
                    Test::Of(key, field, limit) => self.latest[key][field] > Some(limit),
                    Test::Alarms(rule, start, least) => {
                        self.states[rule]
                            .keys()
                            .filter(|key| key.starts_with(start) && self.is_raised(rule, key))
                            .count()
                            >= least
                    }
                    Test::OwnAlarm(rule) => self.is_raised(rule, key),
                    Test::During(from, until) => (from..until).contains(&(time / 60_000)),
                }
        });
        if rule.is_all { truths.all(|truth| truth) } else { truths.any(|truth| truth) }
    }

    /// Without a reading, it is only the time that has come.
    fn event(&mut self, time: i64, reading: Option<&Reading>) {
        if let Some(&(_, key, values)) = reading {
            (0..2).for_each(|field| self.latest[key][field] = values[field].or(self.latest[key][field]));
        }
        for (index, rule) in self.rules.iter().enumerate() {
            let seen = reading.filter(|(.., values)| (0..2).any(|field| values[field].is_some() && rule.names(field)));
            let seen = seen.map(|&(_, key, _)| KEYS[key]);
            let has_own_alarm = |key: &&str| {
                rule.tests.iter().any(|(test, _)| matches!(test, Test::OwnAlarm(other) if self.is_raised(*other, key)))
            };
            let mut keys: Vec<_> = KEYS.into_iter().chain(["site"]).filter(has_own_alarm).chain(seen).collect();
            keys.extend((!rule.names(0) && !rule.names(1)).then_some("site"));
            keys.into_iter().for_each(|key| _ = self.states[index].entry(key).or_default());
            for (key, state) in self.states[index].clone() {
                let state = self.judge(index, key, state, time, seen == Some(key));
                self.states[index].insert(key, state);
            }
        }
    }

    fn judge(&mut self, index: usize, key: &str, mut state: State, time: i64, is_reading: bool) -> State {
        let (rule, was_raised) = (&self.rules[index], state.last_raised.is_some());
        if self.holds(rule, key, time) == was_raised {
            (state.streak, state.since) = (0, None);
        } else {
            state.streak += u32::from(is_reading || state.streak == 0);
            state.since.get_or_insert(time);
        }
        if rule.deadline(&state).is_some_and(|deadline| deadline <= time) {
            let clears = was_raised && state.since.is_some_and(|since| since + rule.clear_lasting <= time);
            let (minute, second, milli) = (time / 60_000, time / 1000 % 60, time % 1000);
            self.alerts.push(format!(
                "12:{minute:02}:{second:02}.{milli:03} {} r{index} {key}",
                if clears { "cleared" } else { "raised" }
            ));
            state.last_raised = (!clears).then_some(time);
            if clears || !was_raised {
                (state.streak, state.since) = (0, None);
            }
        }
        state
    }
}

fn expected(rules: &[Rule], readings: &[Reading]) -> Vec<String> {
    let mut model =
        Model { rules, latest: Default::default(), states: vec![BTreeMap::new(); rules.len()], alerts: Vec::new() };
    let (mut time, mut readings) = (0, readings.iter().peekable());
    while time < END {
        model.event(time, None);
        while let Some(reading) = readings.next_if(|reading| reading.0 == time) {
            model.event(time, Some(reading));
        }
        let deadlines = rules
            .iter()
            .zip(&model.states)
            .flat_map(|(rule, states)| states.values().filter_map(|state| rule.deadline(state)));
        time = deadlines.chain(readings.peek().map(|reading| reading.0)).fold((time / 60_000 + 1) * 60_000, i64::min);
    }
    model.alerts
}

#[test]
fn the_engine_agrees_on_random_sites() {
    let mut alerts = 0;
    for seed in 0..600 {
        let random = &mut Rng::with_seed(seed);
        let rules: Vec<_> = (0..random.usize(2..7)).map(|index| Rule::random(index, random)).collect();
        // With a lateness, readings come in any order, so no two have one stamp. Without, much falls on one instant.
        let (lateness, mut time) = (if seed % 2 == 0 { 0 } else { 20_000 }, 0);
        let mut reading = || {
            time += 5000 * random.i64(0..3) + i64::from(lateness > 0);
            (time, random.usize(..4), [(); 2].map(|()| (random.u8(..3) > 0).then(|| random.i64(0..10))))
        };
        let readings: Vec<Reading> =
            std::iter::repeat_with(&mut reading).take_while(|reading| reading.0 < END).collect();

        let mut texts: Vec<_> = rules.iter().enumerate().map(|(index, rule)| rule.text(index)).collect();
        random.shuffle(&mut texts);
        let config = format!("{INPUT}time = 't'\nlateness = '{lateness}ms'\n{SETTINGS}{}", texts.concat());
        let mut lines: Vec<_> =
            readings.iter().map(|reading| (reading.0 + random.i64(0..=lateness), reading)).collect();
        lines.sort_by_key(|line| line.0);
        let line = |&(arrival, &(time, key, [x, y])): &(i64, &Reading)| {
            captured(arrival, &format!("sensors/{}", KEYS[key]), json!({ "t": START_MS + time, "x": x, "y": y }))
        };
        let capture = captured(0, "tick", 0)
            + &lines.iter().map(line).collect::<String>()
            + &captured(END + 2 * lateness, "tick", 0);

        let mut found = briefs(&replay(&book(&config), &capture).alerts);
        found.retain(|alert| alert.as_str() < "12:10");
        assert!(found.is_sorted_by_key(|alert| &alert[..12]), "seed {seed}: {found:?}");
        let mut wanted = expected(&rules, &readings);
        [&mut found, &mut wanted].into_iter().for_each(|alerts| alerts.sort());
        let first_difference = (0..found.len().max(wanted.len())).find(|&index| found.get(index) != wanted.get(index));
        assert_eq!(first_difference.map(|index| (found.get(index), wanted.get(index))), None, "seed {seed}:\n{config}");
        alerts += wanted.len();
    }
    assert!(alerts > 30_000, "{alerts}");
}
