//! Tells the engine what site rules need besides readings: opening hours, and counts of alarms.

use edgecep_core::{FieldId, Rejudge, Timestamp, Value};

use super::{Output, Pipeline};
use crate::compile::{FieldOrigin, SITE_MARKER};

impl Pipeline {
    /// Has the calendars read again as soon as time passes.
    pub(super) fn doubt_calendars(&mut self) {
        self.next_edge = (!self.book().compiled.calendars.is_empty()).then(|| self.now());
    }

    /// Brings the calendars up to the present. While the source is away no key is judged again, since its
    /// latest values may be out of date.
    pub(super) fn update_calendars(&mut self, rejudge: Rejudge, output: &mut dyn Output) {
        let wall = self.engine().wall_clock();
        let edges = self.book().compiled.calendars.iter().map(|calendar| calendar.schedule.at(wall).1);
        self.next_edge = edges.min().filter(|_| self.clock_is_set()).map(|edge| self.now() + edge.0 - wall.0);
        self.share_calendars(wall, if self.engine().is_listening() { rejudge } else { Rejudge::Never }, output);
    }

    pub(super) fn share_calendars(&mut self, at: Timestamp, rejudge: Rejudge, output: &mut dyn Output) {
        let is_set = self.clock_is_set();
        self.with_engine(output, |engine, relay| {
            let values = relay.book.compiled.calendars.iter().map(|calendar| {
                (calendar.field, Value::Bool(if is_set { calendar.schedule.at(at).0 } else { calendar.when_unsure }))
            });
            engine.share(values, rejudge, relay);
        });
    }

    /// Gives rules that may be new all that they need.
    pub(super) fn prime(&mut self, output: &mut dyn Output) {
        let book = self.book().clone();
        self.update_calendars(Rejudge::IfChanged, output);
        self.periphery.alarm_counts.mark_all(&book.compiled.counters);
        self.pass_on_counts(output);
        if let Some(marker) = book.compiled.find_field(SITE_MARKER) {
            book.compiled.site_keys.iter().for_each(|key| self.tell(key, &[(marker, Value::Bool(true))], output));
        }
        self.pass_on_counts(output);
    }

    /// Counts lead to alerts and those to counts, but never in a cycle.
    pub(super) fn pass_on_counts(&mut self, output: &mut dyn Output) {
        while let Some((key, values)) = self.periphery.alarm_counts.next_changes() {
            match key {
                Some(key) => self.tell(&key, &values, output),
                None => self
                    .with_engine(output, |engine, relay| engine.share(values.into_iter(), Rejudge::IfChanged, relay)),
            }
        }
    }

    fn tell(&mut self, key: &str, values: &[(FieldId, Value<'_>)], output: &mut dyn Output) {
        self.with_engine(output, |engine, relay| {
            let book = relay.book;
            let setting = |(field, name)| (field, book.config.sensors.get(key, name).unwrap_or(Value::Unset));
            let settings = book.compiled.fields_from(FieldOrigin::Setting).map(setting);
            engine.tell(key, values.iter().copied().chain(settings), relay);
        });
    }
}
