//! The engine's memory: tables and pools, all cut from one slice of words.
//!
//! Zeroed memory is an empty state, so an operating system backs only the pages that have been in use.

mod arena;
mod cell;
mod ghosts;
mod keys;
mod layout;
mod pool;
mod slot;
pub(crate) mod tournament;
mod values;

pub(crate) use self::arena::{Arena, Flag};
pub(crate) use self::cell::{Cell, NotANumber};
pub(crate) use self::ghosts::Ghosts;
pub(crate) use self::keys::{Key, Keys, hash as key_hash};
pub use self::layout::Footprint;
pub(crate) use self::layout::{RuleLayout, RuleStore};
pub(crate) use self::pool::{ItemId, Links, List, NONE, Pool, Quota};
pub(crate) use self::slot::Slot;
pub(crate) use self::values::{LatestValues, Stamp};

/// The indexes of the set bits.
#[inline]
pub(crate) fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}
