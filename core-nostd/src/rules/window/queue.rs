//! The samples in one window, oldest first, at constant amortised cost.
//!
//! For an extreme, the queue keeps only samples that may yet become it, so its head is the answer.
//! For sums, it is in two parts: each point of the front holds the summary from itself to the end
//! of the front, and the back has one running summary. When the front runs out, the back becomes it.

use bytemuck::{Pod, Zeroable};

use super::{Moments, Track};
use crate::Micros;
use crate::state::{ItemId, NONE, Pool, RuleLayout};

/// A sample or a stretch of time, or several that were thinned into one.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Point {
    pub value: f64,
    pub wall: Micros,
    /// It leaves when the window's far edge passes this: a time, or in a counted window an ordinal.
    pub until: i64,
    /// The same for its first sample, whose `value` and `wall` it has.
    pub first_until: i64,
    /// From that value to the last sample's.
    pub change: f32,
    pub samples: u32,
}

impl Point {
    pub fn new(value: f64, wall: Micros, until: i64) -> Point {
        Point { value, wall, until, first_until: until, change: 0.0, samples: 1 }
    }

    fn last(&self) -> f64 {
        self.value + f64::from(self.change)
    }

    fn absorb(&mut self, later: Point) {
        self.change = ((later.last() - self.value) as f32).clamp(f32::MIN, f32::MAX);
        (self.until, self.samples) = (later.until, self.samples.saturating_add(later.samples));
    }

    /// How many of its samples are before `edge`, if they are evenly spread. The last never is.
    fn departed(&self, edge: i64) -> u32 {
        if self.samples <= 1 || edge <= self.first_until {
            return 0;
        }
        let inside = (self.until - edge) as f64 * f64::from(self.samples - 1) / (self.until - self.first_until) as f64;
        (self.samples - 1).saturating_sub(inside as u32)
    }
}

pub(crate) struct Queue<'a, 'm> {
    pub track: &'a mut Track,
    pub layout: &'a mut RuleLayout,
    pub points: &'a mut Pool<'m, Point>,
    /// `None` if the queue tracks an extreme.
    pub moments: Option<&'a mut [Moments]>,
}

impl Queue<'_, '_> {
    #[inline]
    pub fn view(&self) -> View<'_, '_> {
        View {
            track: self.track,
            layout: self.layout,
            points: self.points,
            moments: self.moments.as_deref().unwrap_or(&[]),
        }
    }

    pub fn tail(&mut self) -> Option<&mut Point> {
        (self.track.points.len > 0).then(|| &mut self.points[self.track.points.tail])
    }

    #[inline]
    fn remove(&mut self, id: ItemId) {
        self.points.remove(&mut self.layout.points, &mut self.track.points, id);
    }

    /// Drops the points that lie before `edge`, but for the newest `keep`.
    pub fn evict(&mut self, edge: i64, keep: u32) {
        while self.track.points.len > keep && self.points[self.track.points.head].until < edge {
            self.pop();
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Point> {
        let head = self.view().head()?;
        self.ensure_front();
        self.remove(self.track.points.head);
        Some(head)
    }

    /// Has the oldest point be in the front.
    #[inline]
    pub fn ensure_front(&mut self) {
        if self.track.points.head == self.track.first_of_back {
            self.join_parts();
        }
    }

    /// Drops the newest points for as long as a new one makes them pointless.
    pub fn supersede(&mut self, is_beaten: impl Fn(f64) -> bool) {
        while self.tail().is_some_and(|tail| is_beaten(tail.value)) {
            self.remove(self.track.points.tail);
        }
    }

    /// Appends a point as it is. `moments` is its summary, if the queue keeps them.
    pub fn append(&mut self, point: Point, moments: Moments, in_back: bool) {
        let Some(id) = self.points.insert(&mut self.layout.points, &mut self.track.points, point, NONE) else { return };
        let Some(table) = &mut self.moments else { return };
        table[self.layout.moments(id)] = moments;
        if in_back {
            self.track.back = self.track.back.then(moments);
            if self.track.first_of_back == NONE {
                self.track.first_of_back = id;
            }
        }
    }

    /// Makes the whole queue the front.
    fn join_parts(&mut self) {
        let Some(table) = &mut self.moments else { return };
        let (mut id, mut back, mut in_back) =
            (self.track.points.tail, Moments::zeroed(), self.track.first_of_back != NONE);
        while id != NONE {
            let summary = &mut table[self.layout.moments(id)];
            *summary = summary.then(back);
            if in_back {
                back = *summary;
                in_back = id != self.track.first_of_back;
            }
            id = self.points.previous(id);
        }
        (self.track.first_of_back, self.track.back) = (NONE, Moments::zeroed());
    }

    /// Frees about half of a queue of at least four points, by merging those in one cell of a grid.
    ///
    /// The first of them stands for the rest: it is the more extreme, or its summary includes them.
    /// Grains are powers of two, so grids nest, and no point spans more than the coarsest grain.
    pub fn thin(&mut self) {
        self.join_parts();
        let before = self.track.points;
        let newest = self.points[before.tail].until;
        let reach = newest - self.points[before.head].until;
        let mut grain_bits = ((2 * reach / i64::from(before.len)) as u64).next_power_of_two().trailing_zeros();
        // Flipping the sign bit keeps the order, and lets a coarse enough grid put all in one cell.
        let cell = |until: i64, bits| (until as u64 ^ (1 << 63)).checked_shr(bits);
        while self.track.points.len == before.len {
            let mut kept = before.head;
            while self.points.next(kept) != before.tail {
                let next = self.points.next(kept);
                if cell(self.points[kept].until, grain_bits) == cell(self.points[next].until, grain_bits) {
                    let later = self.points[next];
                    self.points[kept].absorb(later);
                    self.remove(next);
                } else {
                    kept = next;
                }
            }
            grain_bits += 1;
        }
        self.track.state.thinned_until = newest;
    }

    pub fn clear(&mut self) {
        while self.track.points.len > 0 {
            self.remove(self.track.points.head);
        }
        *self.track = Track::zeroed();
    }
}

/// A queue that is only looked at.
#[derive(Clone, Copy)]
pub(crate) struct View<'a, 'm> {
    pub track: &'a Track,
    pub layout: &'a RuleLayout,
    pub points: &'a Pool<'m, Point>,
    pub moments: &'a [Moments],
}

impl View<'_, '_> {
    pub fn head(&self) -> Option<Point> {
        (self.track.points.len > 0).then(|| self.points[self.track.points.head])
    }

    /// The extreme of the samples from `edge` on, in a queue of several points.
    pub fn extreme(&self, edge: i64, pick: fn(f64, f64) -> f64) -> f64 {
        let head = &self.points[self.track.points.head];
        match head.departed(edge) {
            0 => head.value,
            departed => {
                let estimate = head.value + f64::from(head.change) * f64::from(departed) / f64::from(head.samples - 1);
                pick(estimate, self.points[self.points.next(self.track.points.head)].value)
            }
        }
    }

    /// The summary of a point and all after it, for one that is in the front or begins the back.
    fn summary_from(&self, id: ItemId) -> Moments {
        match id == NONE || id == self.track.first_of_back {
            true => self.track.back,
            false => self.moments[self.layout.moments(id)].then(self.track.back),
        }
    }

    pub fn all(&self) -> Moments {
        self.summary_from(self.track.points.head)
    }

    /// For a queue whose oldest point is in the front.
    pub fn without_head(&self) -> Moments {
        self.summary_from(self.points.next(self.track.points.head))
    }

    /// The summary of the samples from `edge` on.
    pub fn summary(&self, edge: i64) -> Moments {
        let head = &self.points[self.track.points.head];
        match head.departed(edge) {
            0 => self.all(),
            departed => {
                let rest = self.without_head();
                self.all().without_end(rest).without_first(departed, (head.value, head.last())).then(rest)
            }
        }
    }
}
