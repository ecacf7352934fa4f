//! Which run gives way when a rule has no room.
//!
//! A sensor with far more than another gives way first. Then goes a run with no deadline that has not moved for
//! a day, and then the run that has come least far, of those the newest. So some always get to finish.
//!
//! Keys are ranked by their runs only when room runs out. Until then, a change only marks the key.

use super::{Run, first_of, transitions_after};
use crate::program::Pattern;
use crate::rules::Context;
use crate::state::{NONE, bits, tournament};
use crate::time::NEVER;
use crate::{LossKind, Micros, SECOND};

/// A key that holds over this many times as much as another has far more than its share.
const FAR_MORE: u64 = 4;
const STALE_AFTER: Micros = 86_400 * SECOND;
/// One search of a key's runs frees up to one in this many, so that a long list is seldom searched.
const BATCH: u32 = 64;

/// A weakness is how far a run has still to go to this length, and below that when it began, in about milliseconds.
const LONGEST: u32 = (1 << 19) - 1;
const TIME_BITS: u32 = 44;
/// The weakness of a key whose runs have changed.
const UNRANKED: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub(crate) enum Ranking {
    /// By how much of the room each key holds.
    Holdings,
    /// By each key's weakest run.
    Weakness,
    /// By when each key first has a stale run.
    Staleness,
}

impl Ranking {
    /// How many a pattern needs. With `within`, no run goes stale.
    pub fn count(pattern: &Pattern) -> u64 {
        if pattern.within == 0 { 3 } else { 2 }
    }
}

/// Which runs of a key are to go.
#[derive(Clone, Copy)]
enum Choice {
    /// Its weakest, if that is weaker than this.
    WeakerThan(u64),
    Stale,
}

impl Context<'_, '_> {
    #[inline]
    pub(super) fn lacks_room(&self) -> bool {
        self.layout().runs.is_full() || self.layout().events.is_full()
    }

    /// Says that a run was lost, and puts in doubt the alerts that it might have changed.
    pub fn report_dropped_run(&mut self) {
        let site = self.moment.time.site;
        self.slot().degrade_until(site);
        self.report(LossKind::RunDropped);
    }

    fn ranking(&self, ranking: Ranking) -> &[u64] {
        &self.rules.store.words[self.layout().ranking(ranking, self.rules.store.keys)]
    }

    #[inline]
    fn ranking_mut(&mut self, ranking: Ranking) -> &mut [u64] {
        let range = self.layout().ranking(ranking, self.rules.store.keys);
        &mut self.rules.store.words[range]
    }

    /// Notes that the key's runs have changed.
    #[inline]
    pub(super) fn unrank(&mut self) {
        let key = self.key;
        tournament::set(self.ranking_mut(Ranking::Weakness), key, UNRANKED);
    }

    /// A key's share of runs or of events, whichever is more.
    fn holdings(&self, pattern: &Pattern, key: usize) -> u64 {
        let slot = self.rules.store.slot(self.rule_index, key);
        (u64::from(slot.runs.len) * u64::from(pattern.events_per_run)).max(slot.events.into())
    }

    /// Whether one key is to give way to another. A run that it needs for one match is never too much.
    fn has_far_more(&self, pattern: &Pattern, key: usize, other: usize) -> bool {
        let slot = self.rules.store.slot(self.rule_index, key);
        let has_spare = slot.runs.len + u32::from(key == self.key) > 1 || slot.events > pattern.match_length;
        let others = self.holdings(pattern, other).max(pattern.events_per_run.into());
        has_spare && self.holdings(pattern, key) > FAR_MORE * others
    }

    /// Of two runs, the one with more gives way.
    fn weakness(&self, run: &Run) -> u64 {
        let events = &self.rules.store.events;
        let to_go = if run.waiting == 0 { 0 } else { LONGEST.saturating_sub(events[run.event].length) };
        let began = (first_of(events, run.event).time.site >> 10) + (1 << (TIME_BITS - 1));
        u64::from(to_go) << TIME_BITS | began.clamp(1, (1 << TIME_BITS) - 1) as u64
    }

    fn stale_at(&self, pattern: &Pattern, run: &Run) -> Micros {
        let event = &self.rules.store.events[run.event];
        let transitions = transitions_after(&self.rules.program, pattern, event.step);
        let is_endless = pattern.within == 0 && bits(run.waiting).any(|index| transitions[index].limit == 0);
        if is_endless { event.time.site + STALE_AFTER } else { NEVER }
    }

    fn runs_of(&self, key: usize) -> impl Iterator<Item = &Run> {
        let runs = &self.rules.store.runs;
        runs.ids(self.rules.store.slot(self.rule_index, key).runs).map(move |id| &runs[id])
    }

    fn rank(&mut self, pattern: &Pattern, key: usize) {
        let (weakness, stale_at) = self.runs_of(key).fold((0, NEVER), |(weakness, stale_at), run| {
            (self.weakness(run).max(weakness), self.stale_at(pattern, run).min(stale_at))
        });
        let holdings = self.holdings(pattern, key);
        tournament::set(self.ranking_mut(Ranking::Holdings), key, holdings);
        tournament::set(self.ranking_mut(Ranking::Weakness), key, weakness);
        if pattern.within == 0 {
            tournament::set_deadline(self.ranking_mut(Ranking::Staleness), key, stale_at);
        }
    }

    /// Frees room for a run, and ranks it. Returns false if it is itself the one to give way.
    #[cold]
    pub(super) fn make_room(&mut self, pattern: &Pattern, run: &Run) -> bool {
        if !core::mem::replace(&mut self.has_ranked, true) {
            self.unrank();
        }
        let (own, weakness) = (self.key, self.weakness(run));
        while self.lacks_room() {
            while tournament::best(self.ranking(Ranking::Weakness)) == UNRANKED {
                self.rank(pattern, tournament::winner(self.ranking(Ranking::Weakness)).unwrap_or(own));
            }
            match self.choose(pattern, weakness) {
                Some((key, choice)) if key == own => self.give_up(pattern, choice),
                Some((key, choice)) => {
                    let mut victim = self.of_key(key);
                    victim.give_up(pattern, choice);
                    super::tidy(&mut victim, pattern);
                }
                None => {
                    self.report_dropped_run();
                    return false;
                }
            }
        }
        let weakest = tournament::score(self.ranking(Ranking::Weakness), own).max(weakness);
        tournament::set(self.ranking_mut(Ranking::Weakness), own, weakest);
        true
    }

    /// The key that is to make way for a run of this weakness.
    fn choose(&self, pattern: &Pattern, weakness: u64) -> Option<(usize, Choice)> {
        let (own, winner) = (self.key, |ranking| tournament::winner(self.ranking(ranking)));
        if let Some(richest) = winner(Ranking::Holdings).filter(|&key| self.has_far_more(pattern, key, own)) {
            return Some((richest, Choice::WeakerThan(0)));
        }
        let has_stale =
            pattern.within == 0 && tournament::earliest(self.ranking(Ranking::Staleness)) <= self.rules.clock.watermark;
        let choices = [
            has_stale.then(|| winner(Ranking::Staleness)).flatten().map(|key| (key, Choice::Stale)),
            winner(Ranking::Weakness).map(|key| (key, Choice::WeakerThan(weakness))),
            Some((own, Choice::WeakerThan(weakness))),
        ];
        choices.into_iter().flatten().find(|&(key, choice)| {
            let has_one = match choice {
                Choice::WeakerThan(least) => tournament::score(self.ranking(Ranking::Weakness), key) > least,
                Choice::Stale => true,
            };
            has_one && !self.has_far_more(pattern, own, key)
        })
    }

    /// Drops some of the key's runs, and ranks it anew. The rank that it was chosen by may be out of date.
    fn give_up(&mut self, pattern: &Pattern, choice: Choice) {
        let (key, now) = (self.key, self.rules.clock.watermark);
        let least = match choice {
            Choice::WeakerThan(least) => {
                let weakest = self.runs_of(key).map(|run| self.weakness(run)).max().unwrap_or(0);
                least.max((weakest >> TIME_BITS << TIME_BITS).saturating_sub(1))
            }
            Choice::Stale => 0,
        };
        // Runs are listed by when they began, so the newest are last.
        let (mut id, mut left) = (self.slot().runs.tail, 1 + self.slot().runs.len / BATCH);
        while id != NONE && left > 0 {
            let (run, before) = (&self.rules.store.runs[id], self.rules.store.runs.previous(id));
            let goes = match choice {
                Choice::WeakerThan(_) => self.weakness(run) > least,
                Choice::Stale => self.stale_at(pattern, run) <= now,
            };
            if goes {
                self.remove_run(id);
                self.report_dropped_run();
            }
            (id, left) = (before, left - u32::from(goes));
        }
        self.rank(pattern, key);
    }
}
