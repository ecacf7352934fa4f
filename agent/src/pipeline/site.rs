//! Tells the engine what site rules need besides readings: opening hours, and counts of alarms.

use edgecep_core::{FieldId, Micros, Timestamp, Value, is_believable};

use super::{Output, Pipeline};
use crate::compile::{FieldOrigin, SITE_MARKER};
use crate::decode::Decoded;
use crate::units::DAY;

/// No broker is asked to queue for longer, so nothing older says where a backlog has got to.
const LONGEST_BACKLOG: Micros = 30 * DAY;
/// As an edge, this has the calendars read afresh.
const LONG_PAST: Timestamp = Timestamp(Micros::MIN / 2);

impl Pipeline {
    /// Like deadlines, the calendars' edges wait for a backlog, whose readings belong to earlier hours.
    fn edges_wait(&self) -> bool {
        !self.engine().is_listening() && self.clock_is_set()
    }

    /// When time alone next brings an edge.
    pub(super) fn edge_due(&self) -> Option<Micros> {
        let edge = self.next_edge.filter(|_| !self.edges_wait())?;
        Some(self.now() + (edge.0 - self.engine().wall_clock().0).max(0))
    }

    pub(super) fn forget_edge(&mut self) {
        self.next_edge = (!self.book().compiled.calendars.is_empty()).then_some(LONG_PAST);
    }

    /// Takes up the calendars where a snapshot left them.
    pub(super) fn find_edge(&mut self) {
        self.forget_edge();
        if self.engine().is_listening() && self.clock_is_set() {
            self.next_edge = self.edge_after(self.engine().wall_clock());
        }
    }

    fn edge_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.book().compiled.calendars.iter().map(|calendar| calendar.schedule.at(time).1).min()
    }

    /// Moves the site's time on to a reading of a backlog. With no stamp to go by, that is the present.
    pub(super) fn follow_backlog(&mut self, reading: &Decoded<'_>, output: &mut dyn Output) {
        let wall = self.engine().wall_clock();
        let stamp = reading.stamp.filter(|&stamp| is_believable(stamp, wall) && !reading.retained);
        self.backlog_at = stamp.or(self.backlog_at);
        if !reading.retained {
            self.pass_edges(self.backlog_at.filter(|at| at.0 > wall.0 - LONGEST_BACKLOG).unwrap_or(wall), output);
        }
    }

    pub(super) fn pass_edges(&mut self, until: Timestamp, output: &mut dyn Output) {
        while let Some(edge) = self.next_edge.filter(|&edge| edge <= until) {
            let at = if edge.0 > until.0 - LONGEST_BACKLOG { edge } else { until };
            self.backlog_at = self.backlog_at.max(Some(at));
            self.update_calendars(at, output);
            self.pass_on_counts(output);
        }
    }

    fn update_calendars(&mut self, at: Timestamp, output: &mut dyn Output) {
        let (book, is_set) = (self.book().clone(), self.clock_is_set());
        self.next_edge = self.edge_after(at).filter(|_| is_set);
        let values = book.compiled.calendars.iter().map(|calendar| {
            (calendar.field, Value::Bool(if is_set { calendar.schedule.at(at).0 } else { calendar.when_unsure }))
        });
        self.with_engine(output, |engine, relay| engine.share(Some(at), values, relay));
    }

    /// Gives rules that may be new all that they need. A backlog is owed the edges from `owed` on.
    pub(super) fn prime(&mut self, owed: Option<Timestamp>, output: &mut dyn Output) {
        let (book, wall) = (self.book().clone(), self.engine().wall_clock());
        let owed = owed.filter(|edge| self.edges_wait() && (wall.0 - LONGEST_BACKLOG..=wall.0).contains(&edge.0));
        self.update_calendars(owed.map_or(wall, |edge| Timestamp(edge.0 - 1)), output);
        self.periphery.alarm_counts.mark_all(&book.compiled.counters);
        self.pass_on_counts(output);
        if let Some(marker) = book.compiled.find_field(SITE_MARKER) {
            book.compiled.site_keys.iter().for_each(|key| self.tell(key, None, &[(marker, Value::Bool(true))], output));
        }
        self.pass_on_counts(output);
    }

    /// Counts lead to alerts and those to counts, but never in a cycle.
    pub(super) fn pass_on_counts(&mut self, output: &mut dyn Output) {
        while let Some((key, values)) = self.periphery.alarm_counts.next_changes() {
            // In a backlog, an alert that is dated past the latest stamp has only the time at which it was read.
            let is_known = |at: &Timestamp| self.engine().is_listening() || Some(*at) <= self.backlog_at;
            let at = self.periphery.alarm_counts.changed_at.filter(is_known);
            match key {
                Some(key) => self.tell(&key, at, &values, output),
                None => self.with_engine(output, |engine, relay| engine.share(at, values.into_iter(), relay)),
            }
        }
    }

    fn tell(&mut self, key: &str, at: Option<Timestamp>, values: &[(FieldId, Value<'_>)], output: &mut dyn Output) {
        self.with_engine(output, |engine, relay| {
            let book = relay.book;
            let setting = |(field, name)| (field, book.config.sensors.get(key, name).unwrap_or(Value::Unset));
            let settings = book.compiled.fields_from(FieldOrigin::Setting).map(setting);
            engine.tell(key, at, values.iter().copied().chain(settings), relay);
        });
    }
}
