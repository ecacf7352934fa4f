//! Makes a reading of a draft: settles its key, and which of that sensor's devices it is from.

use std::mem::take;
use std::num::NonZeroU32;

use super::{Draft, Drafting};
use crate::config::input::Tags;
use crate::decode::batch::{Batch, Item, Place};
use crate::decode::{Collector, Problem, Raw};

impl Drafting<'_> {
    /// Ends the message. If it had no records, it is itself the reading.
    #[inline]
    pub fn finish(&mut self) {
        if self.records == 0 {
            self.commit();
        }
        if self.plan.input.drop_repeats > 0 {
            self.drop_repeats();
        }
        if self.records > 1 {
            self.batch.tidy(self.start.items);
        }
        if self.readings().is_empty() {
            self.batch.truncate(self.start);
        }
    }

    fn resolve_tag(&mut self, tags: &Tags) {
        let (name, value) = (take(&mut self.workspace.tag_name), take(&mut self.workspace.tag_value));
        if !self.draft.is_bad_quality && !name.is_empty() {
            let split = tags.split.as_deref().and_then(|mark| name.rsplit_once(mark));
            if let Some((sensor, _)) = split {
                self.own_key(sensor);
            }
            self.tag(split.map_or(&name, |(_, field)| field), Raw::Text(&value));
        }
        (self.workspace.tag_name, self.workspace.tag_value) = (name, value);
    }

    #[inline]
    fn key(&mut self) -> Place {
        match (self.plan.key_parts, self.workspace.key_parts.last()) {
            (0, _) if self.draft.own_key.range().is_empty() => self.keep_key(self.default_key),
            (0, _) => self.draft.own_key,
            (1, Some(&(_, place))) => place,
            _ => self.join_key_parts(),
        }
    }

    fn join_key_parts(&mut self) -> Place {
        let (start, keys) = (self.batch.keys.len(), &mut self.batch.keys);
        let places =
            (0..self.plan.key_parts).filter_map(|part| self.workspace.key_parts.iter().rfind(|own| own.0 == part));
        for (_, place) in places.filter(|(_, place)| !place.range().is_empty()) {
            if keys.len() > start {
                keys.push('/');
            }
            keys.extend_from_within(place.range());
        }
        Place::new(start..keys.len())
    }

    #[inline]
    pub(super) fn commit(&mut self) {
        if let Some(tags) = &self.plan.input.tags {
            self.resolve_tag(tags);
        }
        if !self.draft.has_value || self.draft.is_bad_quality {
            return;
        }
        let (mut key, mut device) = (self.key(), 0);
        if key.range().is_empty() {
            self.problem = Some(Problem::NoKey);
            return;
        } else if !self.book.config.sensors.aliases.is_empty()
            && let Some(sensor) = self.book.config.sensors.aliases.rename(&self.batch.keys[key.range()])
        {
            let (keys, name) = (&mut self.batch.keys, key.range().start);
            let start = keys.len();
            keys.push_str(sensor.before);
            keys.extend_from_within(name + sensor.kept.start..name + sensor.kept.end);
            keys.push_str(sensor.after);
            (key, device) = (Place::new(start..keys.len()), sensor.device);
        }
        let Draft { stamp, unique, tag, first_value, .. } = self.draft;
        let (input, values) =
            (self.book.source(self.plan.index, device), Place::new(first_value..self.batch.values.len()));
        self.batch.items.push(Item { input, retained: self.retained, stamp, unique, key, values, tag });
    }

    /// Only a message that has been read to its end can count as the last of its sensors.
    fn drop_repeats(&mut self) {
        let Batch { items, keys, values, .. } = self.batch;
        let is_repeat = |item: &mut Item| {
            let source = u64::from(item.input) << 32 | u64::from(item.tag.map_or(0, NonZeroU32::get));
            let (key, values) = (&keys[item.key.range()], &values[item.values.range()]);
            self.workspace.repeats.has(key, source, values, self.near, self.plan.input.drop_repeats)
        };
        items.extract_if(self.start.items.., is_repeat).for_each(drop);
    }
}
