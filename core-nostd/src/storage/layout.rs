//! Where each rule's state lies, and how much of it there is.

use bytemuck::{Pod, Zeroable};

use super::{Arena, ItemId, Links, Pool, Share, tournament};
use crate::calm::Calm;
use crate::pattern::{Run, Take};
use crate::program::{Function, Program, Rule, RuleKind, When};
use crate::slot::Slot;
use crate::window::{Moments, Point, RESERVED_POINTS, Track};

/// The most readings of a `count` that are kept as evidence, the latest aside.
const MAX_TRAIL: u32 = 7;

/// The memory that a program needs. All of it is taken at the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Footprint {
    /// The length of the `u64` slice to give the engine.
    pub words: u64,
}

impl Footprint {
    /// The same, in bytes.
    pub fn bytes(self) -> u64 {
        self.words * 8
    }

    /// The part of a program's footprint that one of its rules accounts for.
    pub fn of_rule(program: &Program<'_>, rule: &Rule) -> Footprint {
        let words = |rules| {
            let mut arena = Arena::new(&mut []);
            RuleStore::carve(&Program { rules, ..*program }, &mut arena);
            arena.words_asked
        };
        Footprint { words: words(core::slice::from_ref(rule)) - words(&[]) }
    }
}

/// One rule's part of each table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Room {
    pub runs: Share,
    pub takes: Share,
    pub points: Share,
    pub calm: Calm,
    /// Readings that the rule has seen.
    pub seen: u64,
    /// Points in use beyond each window's reserve, and the most there have been.
    pub extra_points: u32,
    pub peak_extra_points: u32,
    pub row_words: u32,
    /// A key's record is its latest row, its previous row if kept, its trail, then its medians' values.
    record_words: u32,
    pub trail_offset: u32,
    pub trail_rows: u32,
    pub medians_offset: u32,
    at_hand: u32,
    records: u32,
    take_rows: u32,
    tracks: u32,
    moments: u32,
    run_holdings: u32,
    point_holdings: u32,
}

impl Room {
    /// Where the row of the reading being matched begins.
    #[inline]
    pub fn at_hand(&self) -> usize {
        self.at_hand as usize
    }

    /// Where the row of the values that all keys share begins.
    #[inline]
    pub fn shared(&self) -> usize {
        (self.at_hand + self.row_words) as usize
    }

    /// Where a key's record, and so its latest row, begins.
    #[inline]
    pub fn record(&self, key: usize) -> usize {
        self.records as usize + key * self.record_words as usize
    }

    pub fn record_range(&self, key: usize) -> core::ops::Range<usize> {
        self.record(key)..self.record(key + 1)
    }

    pub fn trail_row(&self, key: usize, index: u32) -> usize {
        self.record(key) + (self.trail_offset + index * self.row_words) as usize
    }

    #[inline]
    pub fn take_row(&self, take: ItemId) -> usize {
        (self.take_rows + (take - self.takes.first) * self.row_words) as usize
    }

    #[inline]
    pub fn tracks(&self, rule: &Rule, key: usize) -> core::ops::Range<usize> {
        let first = self.tracks as usize + key * rule.trackers.len as usize;
        first..first + rule.trackers.len as usize
    }

    #[inline]
    pub fn moments(&self, point: ItemId) -> usize {
        (self.moments + point - self.points.first) as usize
    }

    /// The tournament for the key that holds most of the rule's runs.
    #[inline]
    pub fn run_holdings(&self, keys: usize) -> core::ops::Range<usize> {
        self.run_holdings as usize..self.run_holdings as usize + tournament::words(keys)
    }

    /// The tournament for the key that holds most of the rule's points.
    #[inline]
    pub fn point_holdings(&self, keys: usize) -> core::ops::Range<usize> {
        self.point_holdings as usize..self.point_holdings as usize + tournament::words(keys)
    }
}

/// How much of each table the rules so far have claimed.
#[derive(Default)]
struct Claims {
    words: u64,
    tracks: u64,
    points: u64,
    moments: u64,
    runs: u64,
    takes: u64,
}

/// Returns where the claim begins. An engine too large for `u32` offsets is never built.
fn claim(total: &mut u64, count: u64) -> u32 {
    *total += count;
    (*total - count) as u32
}

fn claim_share(total: &mut u64, count: u64) -> Share {
    Share::new(claim(total, count).wrapping_add(1), count as u32)
}

impl Claims {
    fn add(&mut self, program: &Program<'_>, rule: &Rule) -> Room {
        let keys = u64::from(program.limits.keys);
        let (mut windows, mut median_words, mut needs_moments) = (0, 0, false);
        for tracker in rule.trackers.of(program.trackers) {
            match tracker.function {
                Function::Window(statistic, _) => {
                    windows += 1;
                    needs_moments |= statistic.needs_moments();
                }
                Function::Median(values) => median_words += u32::from(values),
                Function::Baseline => {}
            }
        }
        // One spare point lets a window grow first and be thinned afterwards.
        let points = u64::from(program.limits.points) + 1 + keys * windows * u64::from(RESERVED_POINTS);
        let points = if windows == 0 { 0 } else { points };
        let (runs, takes, trail_rows) = match rule.kind {
            RuleKind::When(When { count, lasting, .. }) => (0, 0, (count - 1).clamp(u32::from(lasting > 0), MAX_TRAIL)),
            RuleKind::Silence(_) => (0, 0, 0),
            RuleKind::Pattern(pattern) => {
                let runs = u64::from(program.limits.runs);
                // The spare take holds the last reading of a match that needs no run.
                (runs, runs * u64::from(pattern.takes_per_run) + 1, 0)
            }
        };
        let row_words = rule.fields.of(program.rule_fields).last().map_or(1, |field| field.cell.end() as u32);
        let trail_offset = row_words * (1 + u32::from(rule.keeps_previous));
        let medians_offset = trail_offset + row_words * trail_rows;
        let record_words = medians_offset + median_words;
        let holdings = |items: u64| items.min(1) * tournament::words(keys as usize) as u64;
        Room {
            runs: claim_share(&mut self.runs, runs),
            takes: claim_share(&mut self.takes, takes),
            points: claim_share(&mut self.points, points),
            calm: Calm::of(program, rule),
            seen: 0,
            extra_points: 0,
            peak_extra_points: 0,
            row_words,
            record_words,
            trail_offset,
            trail_rows,
            medians_offset,
            at_hand: claim(&mut self.words, 2 * u64::from(row_words)),
            run_holdings: claim(&mut self.words, holdings(runs)),
            point_holdings: claim(&mut self.words, holdings(points)),
            records: claim(&mut self.words, keys * u64::from(record_words)),
            take_rows: claim(&mut self.words, takes * u64::from(row_words)),
            tracks: claim(&mut self.tracks, keys * u64::from(rule.trackers.len)),
            moments: claim(&mut self.moments, if needs_moments { points } else { 0 }),
        }
    }
}

/// The state of every rule.
pub(crate) struct RuleStore<'m> {
    pub keys: usize,
    pub rooms: &'m mut [Room],
    /// One for each rule and key: see [`RuleStore::slot_index`].
    pub slots: &'m mut [Slot],
    /// Rows, medians' values and tournaments.
    pub words: &'m mut [u64],
    pub tracks: &'m mut [Track],
    pub points: Pool<'m, Point>,
    pub moments: &'m mut [Moments],
    pub runs: Pool<'m, Run>,
    pub takes: Pool<'m, Take>,
}

impl<'m> RuleStore<'m> {
    pub fn carve(program: &Program<'_>, arena: &mut Arena<'m>) -> Self {
        const { assert!(size_of::<Links>() == 8, "rule footprints add up only if no table needs padding") };
        let rooms: &mut [Room] = arena.take(program.rules.len() as u64);
        let mut claims = Claims::default();
        for (index, rule) in program.rules.iter().enumerate() {
            let room = claims.add(program, rule);
            if let Some(place) = rooms.get_mut(index) {
                *place = room;
            }
        }
        RuleStore {
            keys: program.limits.keys as usize,
            rooms,
            slots: arena.take(program.rules.len() as u64 * u64::from(program.limits.keys)),
            words: arena.take(claims.words),
            tracks: arena.take(claims.tracks),
            points: arena.pool(claims.points),
            moments: arena.take(claims.moments),
            runs: arena.pool(claims.runs),
            takes: arena.pool(claims.takes),
        }
    }

    /// A rule's slots lie together, so a rule that sees few keys touches few pages.
    #[inline]
    pub fn slot_index(&self, rule: usize, key: usize) -> usize {
        rule * self.keys + key
    }
}
