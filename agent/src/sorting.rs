//! One stable sort for all that is off the path of a reading.
//!
//! The standard sort adds some 10 KB of code for each place that calls it, and all code counts
//! towards a gateway's resident memory.

use std::cmp::Ordering;

/// The swaps that put the things at the places `0..count` in order.
#[inline(never)]
fn swaps(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    let mut sources: Vec<usize> = (0..count).collect();
    sources.sort_by(|&a, &b| compare(a, b));
    let mut swaps = Vec::new();
    for start in 0..count {
        let mut place = start;
        while sources[place] != start && sources[place] != place {
            swaps.push((place, sources[place]));
            place = std::mem::replace(&mut sources[place], place);
        }
        sources[place] = place;
    }
    swaps
}

pub fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    swaps(items.len(), &|a, b| compare(&items[a], &items[b])).into_iter().for_each(|(a, b)| items.swap(a, b));
}

pub fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    sort_by(items, |a, b| key(a).cmp(&key(b)));
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_sort() {
        for count in 0..60u32 {
            let mut expected: Vec<_> = (0..count).map(|place| ((place * place + count) * 7 % 11, place)).collect();
            let mut items = expected.clone();
            expected.sort_by_key(|item| item.0);
            super::sort_by_key(&mut items, |item| item.0);
            assert_eq!(items, expected);
        }
    }
}
