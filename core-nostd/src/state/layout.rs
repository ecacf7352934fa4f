//! Where each rule's state lies, and how much of it there is.

use bytemuck::{Pod, Zeroable};

use super::{Arena, Flag, ItemId, LatestValues, Links, Pool, Quota, Slot, tournament};
use crate::program::{Function, Origin, Program, Rule, RuleKind, Wait, When};
use crate::rules::Prefilter;
use crate::rules::pattern::{MatchedEvent, Ranking, Run};
use crate::rules::window::{Moments, Point, RESERVED_POINTS, Track};
use crate::site::{CountChanges, Edge};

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

    /// The part of a program's footprint that one of its rules accounts for, beside the values and timers that rules share.
    pub fn of_rule(program: &Program<'_>, rule: &Rule) -> Footprint {
        let words = |rules| {
            let mut arena = Arena::new(&mut []);
            RuleStore::allocate(&Program { rules, ..*program }, &mut arena);
            arena.words_asked
        };
        Footprint { words: words(core::slice::from_ref(rule)) - words(&[]) }
    }
}

/// One rule's part of each table, and what it keeps for all its keys.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RuleLayout {
    pub prefilter: Prefilter,
    /// Readings that the rule has seen, and that came too late for it.
    pub seen: u64,
    pub late: u64,
    pub runs: Quota,
    pub events: Quota,
    pub points: Quota,
    /// Points in use beyond each window's reserve, and the most there have been.
    pub extra_points: u32,
    pub peak_extra_points: u32,
    /// One more than the first key that is to be judged again.
    pub first_pending: u32,
    /// All its keys are.
    pub is_all_pending: Flag,
    pub has_calendars: Flag,
    /// Nothing in a key's own readings has it judged.
    pub needs_no_reading: Flag,
    _padding: u8,
    /// The length of its copies of a reading: see [`LatestValues::row_words`].
    pub row_words: u32,
    /// A key's record is its trail, its medians' values, then an [`Edge`] or [`CountChanges`] if it has one.
    record_words: u32,
    pub trail_rows: u32,
    medians_end: u32,
    records: u32,
    event_rows: u32,
    tracks: u32,
    moments: u32,
    rankings: u32,
    point_holdings: u32,
}

impl RuleLayout {
    #[inline]
    fn record(&self, key: usize) -> usize {
        self.records as usize + key * self.record_words as usize
    }

    pub fn record_range(&self, key: usize) -> core::ops::Range<usize> {
        self.record(key)..self.record(key + 1)
    }

    #[inline]
    pub fn trail_row(&self, key: usize, index: u32) -> usize {
        self.record(key) + (index * self.row_words) as usize
    }

    #[inline]
    pub fn medians(&self, key: usize) -> core::ops::Range<usize> {
        self.trail_row(key, self.trail_rows)..self.record(key) + self.medians_end as usize
    }

    #[inline]
    fn site_part(&self, key: usize) -> core::ops::Range<usize> {
        self.medians(key).end..self.record(key + 1)
    }

    /// Whether each key has an [`Edge`], or in a silence [`CountChanges`].
    #[inline]
    pub fn has_site_part(&self) -> bool {
        self.medians_end < self.record_words
    }

    #[inline]
    pub fn event_row(&self, event: ItemId) -> usize {
        (self.event_rows + (event - self.events.first) * self.row_words) as usize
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

    /// One of the tournaments by which a key is found that is to give up a run.
    #[inline]
    pub fn ranking(&self, ranking: Ranking, keys: usize) -> core::ops::Range<usize> {
        let start = self.rankings as usize + ranking as usize * tournament::words(keys);
        start..start + tournament::words(keys)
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
    events: u64,
}

/// Returns where the claim begins. An engine too large for `u32` offsets is never built.
fn claim(total: &mut u64, count: u64) -> u32 {
    *total += count;
    (*total - count) as u32
}

fn claim_quota(total: &mut u64, count: u64) -> Quota {
    Quota::new(claim(total, count).wrapping_add(1), count as u32)
}

impl Claims {
    fn add(&mut self, program: &Program<'_>, rule: &Rule) -> RuleLayout {
        let keys = u64::from(program.limits.keys);
        let (mut windows, mut median_words, mut needs_moments) = (0, 0, false);
        for tracker in rule.trackers.of(program.trackers) {
            match tracker.function {
                Function::Window(statistic, _) => {
                    windows += 1;
                    needs_moments |= statistic.needs_moments();
                }
                Function::Median(values) => median_words += u32::from(values),
                Function::Baseline | Function::KnownFor => {}
            }
        }
        // One spare point lets a window grow first and be thinned afterwards.
        let points = u64::from(program.limits.points) + 1 + keys * windows * u64::from(RESERVED_POINTS);
        let points = if windows == 0 { 0 } else { points };
        let (runs, events, trail_rows) = match rule.kind {
            RuleKind::When(When { count, lasting, .. }) => {
                (0, 0, (count - 1).clamp(u32::from(lasting != Wait::NONE), MAX_TRAIL))
            }
            RuleKind::Silence(_) => (0, 0, 0),
            RuleKind::Pattern(pattern) => {
                let runs = u64::from(program.limits.runs);
                // The spare event holds the last reading of a match that needs no run.
                (runs, (runs * u64::from(pattern.events_per_run)).max(pattern.match_length.into()) + 1, 0)
            }
        };
        let fields = rule.fields.of(program.rule_fields).iter();
        let mut origins = fields.map(|field| (program.columns[field.column as usize].origin, field.triggers));
        let has_calendars = origins.clone().any(|(origin, _)| matches!(origin, Origin::Calendar(_)));
        let needs_reading =
            rule.sees_all || origins.any(|(origin, triggers)| triggers && matches!(origin, Origin::Readings(_)));
        let site_bytes = match rule.kind {
            RuleKind::When(_) if has_calendars => size_of::<Edge>(),
            RuleKind::Silence(_) if CountChanges::stage(program, rule).is_some() => size_of::<CountChanges>(),
            _ => 0,
        };
        let row_words = LatestValues::row_words(program, rule);
        let medians_end = row_words * trail_rows + median_words;
        let record_words = medians_end + site_bytes as u32 / 8;
        let holdings = |items: u64| items.min(1) * tournament::words(keys as usize) as u64;
        let rankings = if let RuleKind::Pattern(pattern) = &rule.kind { Ranking::count(pattern) } else { 0 };
        RuleLayout {
            runs: claim_quota(&mut self.runs, runs),
            events: claim_quota(&mut self.events, events),
            points: claim_quota(&mut self.points, points),
            prefilter: Prefilter::of(program, rule),
            has_calendars: has_calendars.into(),
            needs_no_reading: (!needs_reading).into(),
            row_words,
            record_words,
            trail_rows,
            medians_end,
            rankings: claim(&mut self.words, rankings * holdings(runs)),
            point_holdings: claim(&mut self.words, holdings(points)),
            records: claim(&mut self.words, keys * u64::from(record_words)),
            event_rows: claim(&mut self.words, events * u64::from(row_words)),
            tracks: claim(&mut self.tracks, keys * u64::from(rule.trackers.len)),
            moments: claim(&mut self.moments, if needs_moments { points } else { 0 }),
            ..RuleLayout::zeroed()
        }
    }
}

/// The state of every rule.
pub(crate) struct RuleStore<'m> {
    pub keys: usize,
    pub layouts: &'m mut [RuleLayout],
    /// One for each rule and key: see [`RuleStore::slot_index`].
    pub slots: &'m mut [Slot],
    /// Rows, medians' values and tournaments.
    pub words: &'m mut [u64],
    pub tracks: &'m mut [Track],
    pub points: Pool<'m, Point>,
    pub moments: &'m mut [Moments],
    pub runs: Pool<'m, Run>,
    pub events: Pool<'m, MatchedEvent>,
}

impl<'m> RuleStore<'m> {
    pub fn allocate(program: &Program<'_>, arena: &mut Arena<'m>) -> Self {
        const { assert!(size_of::<Links>() == 8, "rule footprints add up only if no table needs padding") };
        const { assert!(size_of::<Edge>() != size_of::<CountChanges>()) };
        let layouts: &mut [RuleLayout] = arena.take(program.rules.len() as u64);
        let mut claims = Claims::default();
        for (index, rule) in program.rules.iter().enumerate() {
            let layout = claims.add(program, rule);
            if let Some(place) = layouts.get_mut(index) {
                *place = layout;
            }
        }
        RuleStore {
            keys: program.limits.keys as usize,
            layouts,
            slots: arena.take(program.rules.len() as u64 * u64::from(program.limits.keys)),
            words: arena.take(claims.words),
            tracks: arena.take(claims.tracks),
            points: arena.pool(claims.points),
            moments: arena.take(claims.moments),
            runs: arena.pool(claims.runs),
            events: arena.pool(claims.events),
        }
    }

    /// A rule's slots lie together, so a rule that sees few keys touches few pages.
    #[inline]
    pub fn slot_index(&self, rule: usize, key: usize) -> usize {
        rule * self.keys + key
    }

    #[inline]
    pub fn slot(&self, rule: usize, key: usize) -> &Slot {
        &self.slots[self.slot_index(rule, key)]
    }

    #[inline]
    pub fn slot_mut(&mut self, rule: usize, key: usize) -> &mut Slot {
        &mut self.slots[rule * self.keys + key]
    }

    /// The part of a key's record that is a `T`, if the rule has one. Their sizes tell them apart.
    #[inline]
    pub fn site_part<T: Pod>(&self, rule: usize, key: usize) -> Option<&T> {
        bytemuck::try_from_bytes(bytemuck::cast_slice(&self.words[self.layouts[rule].site_part(key)])).ok()
    }

    pub fn site_part_mut<T: Pod>(&mut self, rule: usize, key: usize) -> Option<&mut T> {
        bytemuck::try_from_bytes_mut(bytemuck::cast_slice_mut(&mut self.words[self.layouts[rule].site_part(key)])).ok()
    }
}
