//! The engine's state of format version 1, as the records of version 2.
//!
//! Version 1 had one timeline for each key, which ran with the gateway's clock at that key's offset. It
//! becomes the sensor's timeline. Each rule had its own latest values, of which the newest is taken.

use std::collections::BTreeMap;

use edgecep_core::program::{ColumnId, RuleKind, Stage};
use edgecep_core::snapshot::{self as new, Bounded, Record, Times};
use edgecep_core::{HORIZON, Micros, Value};

use crate::compile::Rulebook;
use crate::durable::format::v1::{self, EngineRecord as Old};

const NEVER: Micros = Micros::MAX;

struct Migration<'a> {
    book: &'a Rulebook,
    memory: &'a v1::Memory,
    rules: foldhash::HashMap<u64, usize>,
    /// Version 1 did not note each sensor's QoS, but no message at all has come at QoS 1.
    is_lossy: bool,
    now: Bounded,
}

/// Turns the pieces over in place. Returns whether all could be read.
pub fn engine_pieces(pieces: &mut [Vec<u8>], book: &Rulebook, memory: &v1::Memory, is_lossy: bool) -> bool {
    let rules = book.program().rules.iter().enumerate().map(|(index, rule)| (rule.fingerprint, index)).collect();
    let (mut migration, mut is_whole) = (Migration { book, memory, rules, is_lossy, now: Bounded(0) }, true);
    for piece in pieces {
        let (mut rest, mut old, mut bytes) = (&piece[..], Vec::new(), Vec::new());
        while let Ok((record, after)) = postcard::take_from_bytes(rest) {
            old.push(record);
            rest = after;
        }
        is_whole &= rest.is_empty();
        let records = match old.split_first() {
            Some((&Old::Key(name, key), of_key)) => migration.key(name, key, of_key),
            _ => migration.site(&old),
        };
        for record in records {
            // Appending to a vector cannot fail.
            let _ = postcard::to_io(&record, &mut bytes);
        }
        *piece = bytes;
    }
    is_whole
}

fn bounded(time: Micros) -> Bounded {
    Bounded(time.clamp(Bounded::LONG_AGO.0, HORIZON))
}

fn sample((value, wall, earliest): v1::Sample) -> new::Sample {
    new::Sample { value, wall, earliest }
}

fn moments((count, sum, spread, origin, mean_time, time_spread, joint_spread): v1::Moments) -> new::Moments {
    new::Moments { count, sum, spread, origin, mean_time, time_spread, joint_spread }
}

impl v1::Key {
    fn site_time(&self, time: Bounded) -> Bounded {
        bounded(time.0 - self.offset.0)
    }

    fn times(&self, time: Bounded) -> Times {
        (time, self.site_time(time))
    }
}

impl Migration<'_> {
    /// Where a field of version 1 is among its rule's now.
    fn place(&self, rule: usize, field: u16) -> Option<u16> {
        match self.book.compiled.rule_infos[rule].site_mark {
            Some(mark) if usize::from(field) >= mark => field.checked_sub(1).filter(|_| usize::from(field) > mark),
            _ => Some(field),
        }
    }

    fn latest<'v>(
        &self,
        rule: usize,
        field: u16,
        (time, wall): (Bounded, Bounded),
        value: Value<'v>,
    ) -> Option<(ColumnId, new::Latest<'v>)> {
        let program = self.book.program();
        let id = program.rules[rule].fields.of(program.rule_fields).get(usize::from(self.place(rule, field)?))?.column;
        let column = &program.columns[id as usize];
        let (fingerprint, stage, holds_text) = (column.fingerprint, column.stage, column.holds_text);
        Some((
            id,
            new::Latest {
                fingerprint,
                stage,
                holds_text,
                time,
                wall,
                retained_digest: 0,
                value,
                previous: None,
                is_awaited: false,
            },
        ))
    }

    fn site<'v>(&mut self, old: &[Old<'v>]) -> Vec<Record<'v>> {
        let mut records = Vec::new();
        for &record in old {
            match record {
                Old::Gateway(gateway) => {
                    self.now = gateway.now;
                    records.push(Record::Clock(self.clock(&gateway)));
                }
                Old::Field(name) => records.push(Record::Field(name)),
                Old::Shared { fingerprint, label, field, value } => {
                    let latest = self
                        .rules
                        .get(&fingerprint)
                        .and_then(|&rule| self.latest(rule, field, (Bounded::LONG_AGO, label), value));
                    records.extend(latest.map(|(_, latest)| Record::Latest(latest)));
                }
                _ => {}
            }
        }
        records
    }

    fn clock(&self, gateway: &v1::Gateway) -> new::Clock {
        let is_cut_off = gateway.cut_off_since != NEVER;
        let since = if is_cut_off { bounded(gateway.cut_off_since) } else { Bounded::LONG_AGO };
        new::Clock {
            now: gateway.now,
            watermark: if is_cut_off { since } else { gateway.now },
            lead: Bounded(0),
            wall_offset: gateway.wall_offset,
            wall_is_set: self.memory.clock_is_set,
            reference: self.memory.clock_is_set.then_some(gateway.wall_offset),
            may_be_behind: false,
            knows_a_right_clock: false,
            outage_number: 0,
            outage_since: since,
            outage_until: (!is_cut_off).then_some(since),
            read_up_to: since,
            is_unordered: false,
            active_at: gateway.now,
            deaf_for: gateway.deaf_for,
            keys_admitted: gateway.keys_admitted,
            key_probe: gateway.key_probe,
            keys_contested: 0,
        }
    }

    fn key<'v>(&self, name: &'v str, key: v1::Key, old: &[Old<'v>]) -> Vec<Record<'v>> {
        let program = self.book.program();
        let (last_heard, one_off, gain, shift) = (key.last_heard, key.one_off, key.offset, key.stamp_shift);
        let (longest_pause, stretch) = (Bounded(0), Bounded(0));
        let mut records =
            vec![Record::Key(new::Key { name, last_heard, longest_pause, one_off, gain, stretch, shift })];
        let (mut latest, mut slots, mut lateness) = (BTreeMap::new(), Vec::new(), 0);
        for parts in old.chunk_by(|_, next| !matches!(next, Old::Lane(..) | Old::Slot(..) | Old::Held(..))) {
            match parts[0] {
                Old::Lane(input, lane) => {
                    let settings = program.inputs.iter().find(|known| program.str(known.name) == input);
                    lateness = lateness.max(settings.map_or(0, |input| input.lateness));
                    records.push(Record::Source(self.source(input, &key, &lane)));
                }
                Old::Slot(fingerprint, slot) => {
                    let Some(&rule) = self.rules.get(&fingerprint) else { continue };
                    slots.push(Record::Slot(self.slot(rule, (name, &key), &slot, &parts[1..], lateness)));
                    self.slot_parts(rule, &key, &slot, &parts[1..], &mut latest, &mut slots);
                }
                Old::Held(input, held, values) => {
                    let stages = (0..).zip(program.stages).filter(|_| program.stages != [Stage::Arrival]);
                    slots.extend(stages.map(|(stage, _)| Record::Held(self::held(stage, input, &key, &held, values))));
                }
                _ => {}
            }
        }
        let timeline = new::Timeline {
            skew: key.offset,
            scheduled_skew: key.offset,
            lag: Bounded(0),
            wall_shift: key.stamp_shift,
            stretch: Bounded(0),
            delay: Bounded(lateness),
            has_own_wall: key.stamped,
        };
        records.push(Record::Timeline(0, timeline));
        records.extend(latest.into_values().map(Record::Latest).chain(slots));
        records
    }

    fn source<'v>(&self, input: &'v str, key: &v1::Key, lane: &v1::Lane) -> new::Source<'v> {
        let stamps = new::Stamps {
            offset: key.site_time(lane.shift),
            shift: lane.shift,
            newest: lane.newest.0,
            last_stamp: lane.newest.0,
            last_arrival: lane.newest.1,
            was_believed: true,
            ..new::Stamps::default()
        };
        new::Source {
            input,
            is_lossy: self.is_lossy,
            is_unstamped: !lane.anchored,
            stamps: lane.anchored.then_some(stamps),
        }
    }

    fn slot(
        &self,
        rule: usize,
        (name, key): (&str, &v1::Key),
        slot: &v1::Slot,
        parts: &[Old<'_>],
        lateness: Micros,
    ) -> new::Slot {
        let settings = &self.book.program().rules[rule];
        let times = |time: Micros| (time != NEVER).then(|| key.times(bounded(time)));
        let (since, last_alert) = match settings.kind {
            RuleKind::Silence(_) => {
                let since = times(slot.since).map(|(_, site)| (slot.listening_since, site));
                (since, (key.site_time(slot.last_alert), key.site_time(slot.last_alert)))
            }
            _ => (times(if slot.active { slot.clearing_since } else { slot.since }), key.times(slot.last_alert)),
        };
        let is_withheld =
            self.memory.withheld.contains(&(self.book.config.rules[rule].name.value.clone(), name.into()));
        new::Slot {
            fingerprint: settings.fingerprint,
            time: slot.time,
            wall: if let Some(&Old::Row { label, .. }) = parts.first() { label } else { Bounded(0) },
            sequence: slot.sequence,
            changes: 0,
            delay: Bounded(lateness),
            streak: slot.streak,
            unsent: slot.unsent,
            serial: slot.serial,
            since,
            changed_at: Bounded(-HORIZON),
            last_alert,
            degraded_until: Some(key.site_time(Bounded(slot.doubt_until.0.max(key.doubt_until.0)))),
            // The engine asks again whether it is still shelved.
            withheld_until: is_withheld.then_some(self.now),
            is_heard: slot.heard,
            is_active: slot.active,
            is_announced: slot.announced,
            is_stale: false,
            windows_full_at: None,
            // Held windows now move with the clock, so they are looked at.
            turn: Some(slot.time),
        }
    }

    fn slot_parts<'v>(
        &self,
        rule: usize,
        key: &v1::Key,
        slot: &v1::Slot,
        parts: &[Old<'v>],
        latest: &mut BTreeMap<ColumnId, new::Latest<'v>>,
        records: &mut Vec<Record<'v>>,
    ) {
        let first_of_trail = 1 + u8::from(self.book.program().rules[rule].keeps_previous);
        let mut own_row = None;
        for &part in parts {
            let record = match part {
                Old::Row { index, label } => {
                    own_row = (index < first_of_trail).then_some((index, label));
                    index.checked_sub(first_of_trail).map(|index| Record::Trail(index, label))
                }
                Old::Value { field, value } if let Some((index, wall)) = own_row => {
                    let Some((column, own)) = self.latest(rule, field, (slot.time, wall), value) else { continue };
                    let known = latest.entry(column).or_insert(own);
                    if index > 0 {
                        known.previous = Some((wall, value));
                    } else if own.time.0 > known.time.0 {
                        *known = new::Latest { previous: known.previous, ..own };
                    }
                    None
                }
                Old::Value { field, value } => self.place(rule, field).map(|place| Record::Value(place, value)),
                Old::MedianValue { index, value } => Some(Record::MedianValue(index, value)),
                Old::Track(index, old) => Some(Record::Track(index, track(&old))),
                Old::Point { value, label, until, moments: summary, begins_back } => Some(Record::Point(new::Point {
                    value,
                    wall: label,
                    until,
                    thinned: None,
                    moments: summary.map(moments),
                    begins_back,
                })),
                Old::Take { length, step, time, sequence, label, matched, timed_out } => {
                    own_row = None;
                    Some(Record::Event(new::Event {
                        length,
                        step,
                        time: key.times(time),
                        earliest: time,
                        sequence,
                        wall: label,
                        is_matched: matched,
                        is_timed_out: timed_out,
                        is_overlong: false,
                    }))
                }
                Old::Run { length, waiting, finished, counts, .. } => {
                    Some(Record::Run(new::Run { length, waiting, finished, counts, let_go: 0 }))
                }
                _ => None,
            };
            records.extend(record);
        }
    }
}

fn track(old: &v1::Track) -> new::Track {
    new::Track {
        output: old.output,
        count: old.count,
        latest: sample(old.latest),
        latest_time: old.latest_time,
        previous: sample(old.previous),
        witness: old.has_witness.then_some((old.witness_label, old.witness_value)),
        thinned_until: old.thinned_until,
        is_blurred: old.blurred,
        hold: old.hold,
        back: moments(old.back),
        present: old.latest_time,
        is_lasting: false,
    }
}

fn held<'v>(
    stage: u8,
    input: &'v str,
    key: &v1::Key,
    old: &v1::Held,
    values: edgecep_core::PackedValues<'v>,
) -> new::Held<'v> {
    new::Held {
        stage,
        input,
        time: old.time,
        at: key.site_time(old.time),
        turn: key.site_time(old.time),
        wall: old.label,
        hour: old.label,
        uncertainty: bounded(old.time.0 - old.earliest.0),
        stretch: Bounded(0),
        digest: 0,
        outage: 0,
        is_stamped: old.stamped,
        has_own_wall: old.stamped,
        is_overtaken: old.outdated,
        is_set_back: false,
        is_repeat: false,
        is_part: false,
        late_after: None,
        is_retained: old.retained,
        is_degraded: old.queued,
        values,
    }
}
