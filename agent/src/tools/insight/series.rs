//! A series of any length in bounded room. Each stretch of time keeps its lowest and highest
//! sample, so no spike is lost.

use edgecep_core::Micros;

pub type Sample = (Micros, f64);

#[derive(Clone, Copy)]
struct Bucket {
    low: Sample,
    high: Sample,
}

impl Bucket {
    fn absorb(&mut self, other: Bucket) {
        self.low = if other.low.1 < self.low.1 { other.low } else { self.low };
        self.high = if other.high.1 >= self.high.1 { other.high } else { self.high };
    }
}

#[derive(Default)]
pub struct Series {
    /// In time order. A bucket is as long as two to the power of `grain`, in microseconds.
    buckets: Vec<Bucket>,
    grain: u32,
    pub count: u64,
}

impl Series {
    #[inline]
    pub fn add(&mut self, sample: Sample, most_buckets: usize) {
        let (new, grain) = (Bucket { low: sample, high: sample }, self.grain);
        let cell = |bucket: &Bucket| bucket.low.0 >> grain;
        self.count += 1;
        match self.buckets.last_mut() {
            Some(last) if cell(last) == cell(&new) => last.absorb(new),
            _ => match self.buckets.binary_search_by_key(&cell(&new), cell) {
                Ok(index) => self.buckets[index].absorb(new),
                Err(index) => self.buckets.insert(index, new),
            },
        }
        self.coarsen(most_buckets);
    }

    #[inline]
    pub fn coarsen(&mut self, most_buckets: usize) {
        while self.buckets.len() > most_buckets.max(2) {
            self.grain += 1;
            let grain = self.grain;
            self.buckets.dedup_by(|later, earlier| {
                (later.low.0 >> grain == earlier.low.0 >> grain).then(|| earlier.absorb(*later)).is_some()
            });
        }
    }

    /// In time order.
    pub fn samples(&self) -> impl Iterator<Item = Sample> + Clone {
        self.buckets.iter().flat_map(|&Bucket { low, high }| {
            let (first, second) = if low.0 <= high.0 { (low, high) } else { (high, low) };
            [Some(first), (second != first).then_some(second)].into_iter().flatten()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_spike_in_a_million_samples_survives() {
        let mut series = Series::default();
        (0..1_000_000).for_each(|time| series.add((time, if time == 654_321 { 99.0 } else { (time % 7) as f64 }), 100));
        assert!(series.samples().count() <= 200 && series.samples().is_sorted_by_key(|sample| sample.0));
        assert!(series.samples().any(|sample| sample == (654_321, 99.0)));
    }
}
