//! An engine's state, as the records that an engine for the edited rules is to take up.

use std::collections::{BTreeMap, BTreeSet};

use edgecep_core::program::{Function, Origin, Program, RuleKind, Span, StageId, Tracker};
use edgecep_core::snapshot::{Bounded, KeyState, Latest, Record, Slot};
use edgecep_core::{Engine, Micros, SECOND};
use foldhash::HashMap;

use super::edit::{Edit, Successor, glob_of};

/// Two keys' timelines that are further apart than this cannot share windows and runs.
const SAME_TIMELINE: Micros = 5 * SECOND;

type Write<'a> = &'a mut dyn FnMut(Record<'_>);

pub struct Transfer<'a> {
    edit: &'a Edit<'a>,
    stage_origins: Vec<StageId>,
    /// For each sensor, the other known keys that it goes on from. And the reverse.
    pub merged: BTreeMap<String, Vec<String>>,
    sensors: HashMap<String, String>,
}

/// The name that a key's readings came under, through one of the core's old inputs.
fn name_through(edit: &Edit<'_>, key: KeyState<'_>, source: usize) -> String {
    let device = source / edit.old.config.inputs.len();
    edit.old.config.sensors.aliases.name_of(key.name(), device).unwrap_or_else(|| key.name().into())
}

/// A sensor follows its devices, if they all go one way.
fn new_key(edit: &Edit<'_>, key: KeyState<'_>) -> String {
    let sensors = &edit.new.config.sensors;
    let sources = (0..u64::BITS as usize).filter(|source| key.inputs() >> source & 1 == 1);
    let ways = BTreeSet::from_iter(sources.map(|source| sensors.key_of(&name_through(edit, key, source)).into_owned()));
    match ways.first() {
        Some(way) if ways.len() == 1 && !sensors.describes(key.name()) => way.clone(),
        _ => sensors.key_of(key.name()).into_owned(),
    }
}

fn lists(program: &Program<'_>, names: Span, key: &str) -> bool {
    names.of(program.names).iter().any(|&name| program.str(name) == key)
}

/// Where each tracker's values begin among a rule's medians.
fn median_starts(trackers: &[Tracker]) -> impl Iterator<Item = u16> {
    trackers.iter().scan(0u16, |next, tracker| {
        let length = if let Function::Median(length) = tracker.function { length.into() } else { 0 };
        Some(std::mem::replace(next, next.wrapping_add(length)))
    })
}

impl<'a> Transfer<'a> {
    pub fn new(edit: &'a Edit<'a>, engine: &Engine<'_>) -> Transfer<'a> {
        let (mut merged, mut sensors) = (BTreeMap::<_, Vec<_>>::new(), HashMap::default());
        for key in engine
            .key_states()
            .filter(|key| !key.is_vacant() && edit.old.config.sensors.aliases != edit.new.config.sensors.aliases)
        {
            let sensor = new_key(edit, key);
            if sensor != key.name() {
                merged.entry(sensor.clone()).or_default().push(key.name().to_owned());
                sensors.insert(key.name().to_owned(), sensor);
            }
        }
        merged.values_mut().for_each(|names| names.sort());
        Transfer { edit, stage_origins: edit.stage_origins(), merged, sensors }
    }

    fn sensor_of<'k>(&'k self, name: &'k str) -> &'k str {
        self.sensors.get(name).map_or(name, String::as_str)
    }

    /// The known keys that make up a sensor, the last to be heard first.
    fn members<'e>(&self, engine: &'e Engine<'_>, sensor: &str) -> Vec<KeyState<'e>> {
        let names = self
            .merged
            .get(sensor)
            .into_iter()
            .flatten()
            .map(String::as_str)
            .chain((!self.sensors.contains_key(sensor)).then_some(sensor));
        let mut members: Vec<_> = names.filter_map(|name| engine.key_state(name)).collect();
        members.sort_by_key(|member| std::cmp::Reverse((member.inputs() != 0, member.record().last_heard.0)));
        members
    }

    /// What an old rule becomes, if that still covers a key.
    fn successor(&self, rule: usize, key: KeyState<'_>) -> Option<&'a Successor> {
        let (edit, successor) = (self.edit, self.edit.rules[rule].as_ref()?);
        let (old, new) = (edit.old.program(), edit.new.program());
        let (was, is) = (&old.rules[rule], &new.rules[successor.rule]);
        let (sensor, heard_through) = (self.sensor_of(key.name()), key.inputs() & was.inputs);
        let can_come = match heard_through {
            0 => !lists(&old, was.expects, key.name()),
            _ => edit.reach(key.inputs()) & is.inputs != 0,
        };
        (is.watches(&new, sensor) && (can_come || lists(&new, is.expects, sensor))).then_some(successor)
    }

    /// Whose state in a rule a sensor goes on with. An alarm stays, but for the silence of a sensor that has been heard.
    fn heir<'e>(&self, rule: usize, members: &[KeyState<'e>]) -> Option<(KeyState<'e>, Slot, &'a Successor)> {
        let is_silence = matches!(self.edit.old.program().rules[rule].kind, RuleKind::Silence(_));
        let slots = members.iter().filter_map(|&key| Some((key, key.slot(rule)?, self.successor(rule, key)?)));
        slots.min_by_key(|(_, slot, _)| (is_silence || !slot.is_active, !slot.is_heard))
    }

    /// Whether a raised alarm ends here, under this rule and key.
    pub fn ends(&self, engine: &Engine<'_>, rule: usize, key: KeyState<'_>) -> bool {
        let members = self.members(engine, self.sensor_of(key.name()));
        self.successor(rule, key).is_none_or(|successor| self.edit.reviews[successor.rule].is_reissued)
            || self.heir(rule, &members).is_none_or(|(_, slot, _)| !slot.is_announced)
    }

    pub fn write(&self, engine: &Engine<'_>, write: Write<'_>) {
        let (edit, program, moves) = (self.edit, self.edit.new.program(), self.edit.moves());
        engine.snapshot_site(&mut |record| match record {
            // A stage goes on waiting for as long as its rules did.
            Record::StageDelay(stage, delay) => moves
                .iter()
                .filter(|(from, _)| *from == stage)
                .for_each(|&(_, to)| write(Record::StageDelay(to, delay))),
            other => write(other),
        });
        for (index, column) in program.columns.iter().enumerate() {
            let Origin::Sensor(name) = column.origin else { continue };
            let is_same = |&&old: &&usize| edit.old.program().columns[old].fingerprint == column.fingerprint;
            let forgotten = || edit.columns[index].iter().filter(is_same).find_map(|&old| engine.shared_latest(old));
            if let Some(latest) = self.latest(index, &self.members(engine, program.str(name))).or_else(forgotten) {
                write(Record::Latest(Latest { stage: column.stage, holds_text: column.holds_text, ..latest }));
            }
        }
        for key in engine.key_states() {
            let sensor = self.sensor_of(key.name());
            if key.is_vacant() {
                write(Record::Key(key.record()));
            } else if let members @ [first, ..] = &self.members(engine, sensor)[..]
                && first.name() == key.name()
            {
                self.write_sensor(sensor, members, write);
            }
        }
    }

    /// The newest value that any of a sensor's keys has for a new column.
    fn latest<'e>(&self, index: usize, members: &[KeyState<'e>]) -> Option<Latest<'e>> {
        let (edit, column) = (self.edit, &self.edit.new.program().columns[index]);
        let candidates = members.iter().flat_map(|key| edit.columns[index].iter().map(move |&old| (key, old)));
        let usable = candidates.filter_map(|(key, old)| {
            let (latest, before) = (key.latest(old)?, &edit.old.program().columns[old]);
            let through = key.inputs() & if let Origin::Readings(inputs) = before.origin { inputs } else { u64::MAX };
            let is_seen =
                through == 0 || !matches!(column.origin, Origin::Readings(inputs) if inputs & edit.reach(through) == 0);
            let filter = |value| {
                if glob_of(edit.old, old).is_some() { value } else { column.filter.apply(&edit.new.program(), value) }
            };
            let (value, previous) = (filter(latest.value), latest.previous.map(|(wall, value)| (wall, filter(value))));
            let fits = value.number().is_some() || (column.holds_text && value.text().is_some());
            let time = Bounded(latest.time.0 + shift(*key, members[0]));
            (is_seen && fits && edit.rescaled[usize::from(before.field)] & through == 0).then_some(Latest {
                time,
                value,
                previous,
                ..latest
            })
        });
        let best = usable.max_by_key(|latest| {
            let is_own = (latest.fingerprint, latest.stage, latest.holds_text)
                == (column.fingerprint, self.stage_origins[usize::from(column.stage)], column.holds_text);
            (is_own && members.len() == 1, latest.time.0, latest.previous.is_some(), latest.holds_text)
        })?;
        Some(Latest { fingerprint: column.fingerprint, stage: column.stage, holds_text: column.holds_text, ..best })
    }

    fn write_sensor(&self, sensor: &str, members: &[KeyState<'_>], write: Write<'_>) {
        let (edit, program) = (self.edit, self.edit.new.program());
        write(Record::Key(edgecep_core::snapshot::Key { name: sensor, ..members[0].record() }));
        for &key in members.iter().rev() {
            for (old, mut source) in key.sources() {
                let Some(input) = self.input(key, old.into()) else { continue };
                if let Some(stamps) = &mut source.stamps {
                    stamps.shift.0 += shift(key, members[0]);
                }
                write(Record::Source(edgecep_core::snapshot::Source { input, ..source }));
            }
        }
        for (stage, &origin) in (0..).zip(&self.stage_origins) {
            write(Record::Timeline(stage, members[0].timeline(origin)));
        }
        let own = program.columns.iter().enumerate().filter(|(_, column)| !column.origin.is_site_wide());
        own.filter_map(|(index, _)| self.latest(index, members)).for_each(|latest| write(Record::Latest(latest)));
        for rule in 0..edit.rules.len() {
            if let Some((key, slot, successor)) = self.heir(rule, members) {
                self.write_slot((rule, successor), (key, shift(key, members[0])), slot, write);
            }
        }
        let old_inputs = edit.old.program();
        for &key in members {
            key.held(&mut |record| {
                let Record::Held(mut held) = record else { return };
                let old = old_inputs.inputs.iter().position(|input| old_inputs.str(input.name) == held.input);
                held.time.0 += shift(key, members[0]);
                let Some(input) = old.and_then(|old| self.input(key, old)) else { return };
                for (stage, _) in (0..).zip(&self.stage_origins).filter(|&(_, &origin)| origin == held.stage) {
                    write(Record::Held(edgecep_core::snapshot::Held { stage, input, ..held }));
                }
            });
        }
    }

    /// The name of the core's input that a key now comes through, in place of an old one.
    fn input(&self, key: KeyState<'_>, old: usize) -> Option<&'a str> {
        let (edit, program) = (self.edit, self.edit.new.program());
        let aliases = &edit.new.config.sensors.aliases;
        let device = match *aliases == edit.old.config.sensors.aliases {
            true => old / edit.old.config.inputs.len(),
            false => aliases.rename(&name_through(edit, key, old)).map_or(0, |sensor| sensor.device),
        };
        let source = edit.new.source(*edit.inputs_after(old).first()?, device);
        Some(program.str(program.inputs[usize::from(source)].name))
    }

    fn write_slot(
        &self,
        (rule, successor): (usize, &Successor),
        (key, shift): (KeyState<'_>, Micros),
        mut slot: Slot,
        write: Write<'_>,
    ) {
        let (edit, old, new) = (self.edit, self.edit.old.program(), self.edit.new.program());
        let (was, is) = (&old.rules[rule], &new.rules[successor.rule]);
        slot.fingerprint = is.fingerprint;
        if shift != 0 && !matches!(was.kind, RuleKind::Silence(_)) {
            let times = [&mut slot.time, &mut slot.changed_at, &mut slot.last_alert.0].into_iter();
            times
                .chain(slot.since.as_mut().map(|since| &mut since.0))
                .chain(&mut slot.windows_full_at)
                .chain(&mut slot.turn)
                .for_each(|time| time.0 += shift);
        }
        write(Record::Slot(slot));

        let is_rescaled = |field: usize| {
            let column = &old.columns[old.rule_fields[field].column as usize];
            edit.rescaled[usize::from(column.field)] & key.inputs() & was.inputs != 0
        };
        let follows_rescaled = |subject| {
            edit.old
                .compiled
                .fields_in(was.trackers.start as usize, subject)
                .into_iter()
                .any(|field| is_rescaled(field as usize))
        };
        let is_aligned = shift.abs() <= SAME_TIMELINE;
        let keeps_runs = is_aligned && successor.has_same_meaning && !was.fields.range().any(is_rescaled);
        let (trackers, new_trackers) = (was.trackers.of(old.trackers), is.trackers.of(new.trackers));
        let tracker = |index: usize| {
            successor.trackers[index].filter(|_| is_aligned && !follows_rescaled(trackers[index].subject))
        };
        // Values and points go with the record before them.
        let mut is_kept = true;
        key.slot_parts(rule, &mut |record| {
            let is_head = !matches!(record, Record::Value(..) | Record::Point(_));
            let record = match record {
                Record::Trail(..) | Record::Edge(_) | Record::CountChange(_) => Some(record),
                Record::Event(_) | Record::Run(_) => Some(record).filter(|_| keeps_runs),
                Record::Value(place, value) if is_kept => {
                    successor.fields[usize::from(place)].map(|place| Record::Value(place, value))
                }
                Record::MedianValue(place, value) => {
                    let (index, start) = median_starts(trackers)
                        .enumerate()
                        .take_while(|&(_, start)| start <= place)
                        .last()
                        .unwrap_or_default();
                    let new_start = tracker(index).and_then(|(index, _)| median_starts(new_trackers).nth(index.into()));
                    new_start.map(|new_start| Record::MedianValue(new_start + (place - start), value))
                }
                Record::Track(index, mut track) => tracker(index.into()).map(|(index, has_same_length)| {
                    if !has_same_length {
                        // It has the samples, and no value until the next reading slides it.
                        (track.output.0, track.witness) = (f64::NAN, None);
                    }
                    Record::Track(index, track)
                }),
                Record::Point(_) if is_kept => Some(record),
                _ => return,
            };
            is_kept = record.is_some() || !is_head;
            if let Some(record) = record {
                write(record);
            }
        });
    }
}

/// From one key's timeline to that of the key whose clock the sensor goes on with.
fn shift(key: KeyState<'_>, first: KeyState<'_>) -> Micros {
    first.record().gain.0 - key.record().gain.0
}
