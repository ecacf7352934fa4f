//! Finds the highest of many scores without a scan: the earliest deadline, or the key that holds most.
//!
//! A tournament is a binary tree in a slice, in which each node holds the greater of its two children. A score
//! of 0 does not compete, and ties go to the lowest index. Nodes lie in order, from left to right, and the tree
//! is only as high as its entrants so far need. So room that is not used costs neither steps nor pages.

use crate::Micros;
use crate::time::NEVER;

const BEST: usize = 0;
/// Holds the root's position among the nodes, which follow this word and count from 1.
const ROOT: usize = 1;

/// The length of a tournament between `entrants`.
pub(crate) fn words(entrants: usize) -> usize {
    2 * entrants.next_power_of_two() + 1
}

#[inline]
pub(crate) fn set(tree: &mut [u64], entrant: usize, mut score: u64) {
    let (nodes, mut at, mut bit) = (&mut tree[ROOT..], 2 * entrant + 1, 1);
    while nodes[at] != score {
        if at >= 2 * nodes[0] as usize {
            grow(nodes, at);
        }
        nodes[at] = score;
        if at == nodes[0] as usize {
            tree[BEST] = score;
            return;
        }
        score = score.max(nodes[at ^ (2 * bit)]);
        (at, bit) = ((at ^ bit) | (2 * bit), 2 * bit);
    }
}

#[cold]
fn grow(nodes: &mut [u64], leaf: usize) {
    let mut root = (nodes[0] as usize).max(1);
    while leaf >= 2 * root {
        (nodes[2 * root], root) = (nodes[root], 2 * root);
    }
    nodes[0] = root as u64;
}

#[inline]
pub(crate) fn score(tree: &[u64], entrant: usize) -> u64 {
    tree[ROOT + 2 * entrant + 1]
}

#[inline]
pub(crate) fn best(tree: &[u64]) -> u64 {
    tree[BEST]
}

pub(crate) fn winner(tree: &[u64]) -> Option<usize> {
    let (best, nodes) = (Some(tree[BEST]).filter(|&best| best > 0)?, &tree[ROOT..]);
    let (mut at, mut step) = (nodes[0] as usize, nodes[0] as usize / 2);
    while step > 0 {
        (at, step) = (if nodes[at - step] == best { at - step } else { at + step }, step / 2);
    }
    Some(at / 2)
}

/// Enters a deadline, so that the earliest wins and [`NEVER`] does not compete.
#[inline]
pub(crate) fn set_deadline(tree: &mut [u64], entrant: usize, deadline: Micros) {
    set(tree, entrant, NEVER.wrapping_sub(deadline) as u64);
}

#[inline]
pub(crate) fn earliest(tree: &[u64]) -> Micros {
    NEVER.wrapping_sub(best(tree) as Micros)
}

pub(crate) fn deadline(tree: &[u64], entrant: usize) -> Micros {
    NEVER.wrapping_sub(score(tree, entrant) as Micros)
}
