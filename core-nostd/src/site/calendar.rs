//! Opening hours. Each moment is judged by its own hour, and the next edge is a timer of each key.

use bytemuck::{Pod, Zeroable};

use crate::program::{Calendar, Origin, Program};
use crate::rules::{Context, Rules};
use crate::state::Stamp;
use crate::time::{NEVER, TOLERANCE, Time};
use crate::{Cause, Micros, SECOND, Timestamp, Value};

const MINUTE: Micros = 60 * SECOND;
const WEEK_MINUTES: i64 = 7 * 24 * 60;
/// The epoch was on a Thursday.
const EPOCH_MINUTE: i64 = 3 * 24 * 60;
/// An edge that the gateway has passed waits this long for the rest of an upload.
const UPLOAD_WAIT: Micros = MINUTE;
/// A jump of time over more than this goes past the edges on its way.
const LONGEST_JUMP: Micros = 53 * WEEK_MINUTES * MINUTE;

impl Calendar {
    /// Whether a time is within its hours, and the next time at which that can change.
    pub fn at(&self, program: &Program<'_>, time: Timestamp) -> (bool, Timestamp) {
        let (periods, zone) = (self.periods.of(program.periods), self.zone.of(program.zone_offsets));
        let next_offset = zone.partition_point(|offset| Micros::from(offset.from_minute) * MINUTE <= time.0).max(1);
        let local = time.0 + zone.get(next_offset - 1).map_or(0, |offset| Micros::from(offset.seconds) * SECOND);
        let minute = local.div_euclid(MINUTE) + EPOCH_MINUTE;
        let periods = periods.iter().map(|period| (i64::from(period.start), i64::from(period.length)));
        let is_within = periods.clone().any(|(start, length)| (minute - start).rem_euclid(WEEK_MINUTES) < length);
        let edges = periods.flat_map(|(start, length)| [start, start + length]);
        let minutes = edges.map(|edge| (edge - minute - 1).rem_euclid(WEEK_MINUTES) + 1).min().unwrap_or(WEEK_MINUTES);
        // The clock on the wall runs evenly only until the zone's offset next changes.
        let shift = zone.get(next_offset).map_or(NEVER, |offset| Micros::from(offset.from_minute) * MINUTE);
        (is_within, Timestamp((time.0 - local.rem_euclid(MINUTE) + minutes * MINUTE).min(shift)))
    }
}

/// When a `when` rule's hours next change for one key.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Edge {
    pub time: Time,
    /// Its calendar time, or 0 if there is none.
    pub hour: Micros,
    /// The hour by which the key was last judged.
    pub judged: Micros,
}

impl Edge {
    #[inline]
    pub fn next(&self) -> Option<Time> {
        (self.hour != 0).then_some(self.time)
    }
}

impl Rules<'_> {
    /// Sets a rule's calendars to an hour. Returns the next hour at which one can change, if the clock is set.
    pub fn read_calendars(&mut self, rule: usize, hour: Micros) -> Option<Micros> {
        let (program, mut next_edge) = (self.program, NEVER);
        for field in program.rules[rule].fields.of(program.rule_fields) {
            let column = field.column as usize;
            let Origin::Calendar(calendar) = program.columns[column].origin else { continue };
            // The column's stamp says from when and until when its value is right.
            let known = self.values.stamp(column, 0);
            if !self.clock.wall_is_set || !(known.time..known.wall).contains(&hour) {
                let (is_within, Timestamp(until)) = match self.clock.wall_is_set {
                    true => calendar.at(&program, Timestamp(hour)),
                    false => (calendar.when_unsure, Timestamp(hour)),
                };
                *self.values.stamp_mut(column, 0) = Stamp { time: hour, wall: until, retained: 0 };
                // A truth always fits.
                let _ = self.values.set(column, 0, Value::Bool(is_within));
            }
            next_edge = next_edge.min(self.values.stamp(column, 0).wall);
        }
        self.clock.wall_is_set.then_some(next_edge)
    }

    /// The wall clock has been set or stepped, so each key's hours are looked at again at the present.
    pub fn doubt_edges(&mut self, site: Micros) {
        for rule in 0..self.program.rules.len() {
            for key in 0..self.keys.len {
                if self.store.site_part::<Edge>(rule, key).is_none() {
                    break;
                } else if self.store.slot(rule, key).is_heard.is_on() {
                    self.doubt_edge(rule, key, site);
                    self.schedule(rule, key);
                }
            }
        }
    }

    pub fn doubt_edge(&mut self, rule: usize, key: usize, site: Micros) {
        let hour = self.clock.wall_at(site);
        let skew = self.timelines[self.timeline_index(self.program.rules[rule].stage.into(), key)].skew;
        let Some(edge) = self.store.site_part_mut::<Edge>(rule, key) else { return };
        // One that an outage has passed is still to be played.
        if edge.next().is_none_or(|time| time.site > site) {
            *edge = Edge { time: Time { sensor: site + skew, site }, hour: hour + Micros::from(hour == 0), judged: 0 };
        }
    }
}

impl Context<'_, '_> {
    /// Before a condition is judged: settles the hour, and sets the timer for the next edge.
    #[inline]
    pub fn follow_calendars(&mut self) {
        if self.layout().has_calendars.is_on() {
            self.set_edge();
        }
    }

    fn set_edge(&mut self) {
        let (rule, key, time) = (self.rule_index, self.key, self.moment.time);
        let Some(&Edge { judged, .. }) = self.rules.store.site_part(rule, key) else { return };
        // A reading that the network held up must not take the key back across an edge.
        let hour = if (judged - TOLERANCE..judged).contains(&self.moment.hour) { judged } else { self.moment.hour };
        let edge = self.rules.read_calendars(rule, hour).map_or(Edge::zeroed(), |next| {
            let (left, by_gateway) = (next - self.moment.hour, next - self.rules.clock.wall_offset);
            let site = by_gateway.clamp(time.site + left.min(UPLOAD_WAIT), time.site + left + TOLERANCE);
            Edge { time: Time { sensor: time.sensor + left, site }, hour: next, judged: hour }
        });
        if let Some(place) = self.rules.store.site_part_mut(rule, key) {
            *place = edge;
        }
    }

    /// Judges the key at the edge that `moment` is. If the site's clock has come to it, it is no earlier than that says.
    pub fn cross_edge(&mut self, overdue: Micros, is_by_site: bool) {
        let Some(&Edge { hour, .. }) = self.rules.store.site_part(self.rule_index, self.key) else { return };
        self.moment.hour = if is_by_site && self.moment.hour > hour + TOLERANCE { self.moment.hour } else { hour };
        // The edge is the cause, whatever the sensor's clock shows.
        self.moment.wall = self.moment.hour;
        if overdue > LONGEST_JUMP {
            self.moment = self.moment.later_by(overdue);
        }
        self.cause = Cause::Change;
        self.reconsider();
    }
}
