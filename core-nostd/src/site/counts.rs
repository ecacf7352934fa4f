//! The counts behind `alarms(..)`. They follow from the alarms, so a snapshot leaves them out.

use bytemuck::{Pod, Zeroable};

use crate::program::{CountFor, Program, Rule, StageId};
use crate::rules::{Context, Rules};
use crate::time::{Moment, Time};
use crate::{Micros, Value, glob};

/// A silence goes by arrival, and the rules that count it may run behind that. These are the times, on the
/// site's clock, of its changes that they have yet to reach.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct CountChanges {
    times: [Micros; 2],
    len: u64,
}

impl CountChanges {
    /// The stage of the rules that count this one, if it is not its own.
    pub fn stage(program: &Program<'_>, rule: &Rule) -> Option<StageId> {
        let first = rule.counters.of(program.counters).first()?;
        Some(program.columns[first.column as usize].stage).filter(|&stage| stage != rule.stage)
    }

    pub fn times(&self) -> &[Micros] {
        &self.times[..self.len as usize]
    }

    pub fn next(&self) -> Option<Micros> {
        self.times().first().copied()
    }

    /// With no room, the change undoes the last, and those rules miss a short spell of life or silence.
    pub fn push(&mut self, site: Micros) {
        match self.times.get_mut(self.len as usize) {
            Some(place) => (*place, self.len) = (site, self.len + 1),
            None => self.len -= 1,
        }
    }

    fn pop(&mut self) -> Option<Micros> {
        let first = self.next()?;
        (self.times[0], self.len) = (self.times[1], self.len - 1);
        Some(first)
    }
}

impl Context<'_, '_> {
    pub fn set_raised(&mut self, is_raised: bool) {
        self.slot().is_announced = is_raised.into();
        let (stage, key) = (self.rule.stage.into(), self.key);
        if let Some(changes) = self.rules.store.site_part_mut::<CountChanges>(self.rule_index, key) {
            // The reading that ends a silence is to be judged before the silence's end is.
            changes.push(self.moment.time.site + Micros::from(!is_raised));
        } else if self.rule.counters.len > 0 {
            let site = self.moment.time.site.max(self.rules.present(stage, key).time.site);
            let cause = Moment { time: Time { site, ..self.moment.time }, ..self.moment };
            self.rules
                .changes
                .set_cause(cause, Some(self.rules.timeline_index(stage, key)).filter(|_| self.follows_timeline()));
            self.rules.count(self.rule_index, key, is_raised, true);
        }
    }

    fn follows_timeline(&self) -> bool {
        !matches!(self.rule.kind, crate::program::RuleKind::Silence(_))
    }

    /// Lets the rules that count a silence know of its next change. Returns whether there was one.
    pub fn pass_on_count_change(&mut self) -> bool {
        let (rule, key) = (self.rule_index, self.key);
        let was_counted = self.rules.is_counted(rule, key);
        let Some(site) = self.rules.store.site_part_mut(rule, key).and_then(CountChanges::pop) else { return false };
        let wall = self.rules.clock.wall_at(site - Micros::from(was_counted));
        let is_degraded = site <= self.slot().degraded_until;
        self.rules.changes.set_cause(Moment { time: Time::both(site), wall, is_degraded, ..self.moment }, None);
        self.rules.count(rule, key, !was_counted, true);
        true
    }
}

impl Rules<'_> {
    fn is_counted(&self, rule: usize, key: usize) -> bool {
        let to_come = self.store.site_part::<CountChanges>(rule, key).map_or(0, |changes| changes.len);
        self.store.slot(rule, key).is_announced.is_on() ^ (to_come % 2 == 1)
    }

    /// Adds an alarm to its counts or takes it out, and if it `is_news`, has the rules that read them judged again.
    fn count(&mut self, rule: usize, key: usize, is_raised: bool, is_news: bool) {
        let program = self.program;
        for counter in program.rules[rule].counters.of(program.counters) {
            if !glob::matches(program.str(counter.keys), self.keys.name(key)) {
                continue;
            }
            let target = match counter.target {
                CountFor::Site => None,
                CountFor::OwnKey => Some(key),
                CountFor::Key(name) => match self.keys.find(program.str(name)) {
                    None => continue,
                    target => target,
                },
            };
            let (column, place) = (counter.column as usize, target.unwrap_or(0));
            let count = self.values.latest_in(column, place).number() + if is_raised { 1.0 } else { -1.0 };
            // A number always fits.
            let _ = self.values.set(column, place, Value::Number(count.max(0.0)));
            if is_news {
                self.mark_readers(column, target);
            }
        }
    }

    /// Counts the alarms that a snapshot has brought.
    pub fn recount(&mut self) {
        for (rule, _) in self.program.rules.iter().enumerate().filter(|(_, rule)| rule.counters.len > 0) {
            for key in 0..self.keys.len {
                if self.is_counted(rule, key) {
                    self.count(rule, key, true, false);
                }
            }
        }
    }
}
