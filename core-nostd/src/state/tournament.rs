//! Finds the highest of many scores without a scan: the earliest deadline, or the key that holds most.
//!
//! A tournament is a binary tree in a slice. Scores fill the second half, and each node holds the
//! greater of its two children. A score of 0 does not compete, and ties go to the lowest index.

use crate::Micros;
use crate::time::NEVER;

/// The length of a tournament between `entrants`.
pub(crate) fn words(entrants: usize) -> usize {
    2 * entrants.next_power_of_two()
}

#[inline]
pub(crate) fn set(tree: &mut [u64], entrant: usize, mut score: u64) {
    let mut at = tree.len() / 2 + entrant;
    while at > 0 && tree[at] != score {
        tree[at] = score;
        score = score.max(tree[at ^ 1]);
        at /= 2;
    }
}

#[inline]
pub(crate) fn score(tree: &[u64], entrant: usize) -> u64 {
    tree[tree.len() / 2 + entrant]
}

pub(crate) fn winner(tree: &[u64]) -> Option<usize> {
    let best = Some(tree[1]).filter(|&best| best > 0)?;
    let mut at = 1;
    while at < tree.len() / 2 {
        at = 2 * at + usize::from(tree[2 * at] != best);
    }
    Some(at - tree.len() / 2)
}

/// Enters a deadline, so that the earliest wins and [`NEVER`] does not compete.
#[inline]
pub(crate) fn set_deadline(tree: &mut [u64], entrant: usize, deadline: Micros) {
    set(tree, entrant, NEVER.wrapping_sub(deadline) as u64);
}

#[inline]
pub(crate) fn earliest(tree: &[u64]) -> Micros {
    NEVER.wrapping_sub(tree[1] as Micros)
}

pub(crate) fn deadline(tree: &[u64], entrant: usize) -> Micros {
    NEVER.wrapping_sub(score(tree, entrant) as Micros)
}
