//! Cuts the caller's memory into typed tables and pools.

use bytemuck::{Pod, Zeroable};

use super::Pool;

/// A `bool` that can live in plain memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Flag(u8);

impl Flag {
    pub const ON: Flag = Flag(1);
    pub const OFF: Flag = Flag(0);

    #[inline]
    pub fn is_on(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Flag {
    #[inline]
    fn from(on: bool) -> Flag {
        Flag(on.into())
    }
}

/// Hands out slices of the caller's memory, and counts what was asked for even when it has run out.
/// Sizing and allocating are thus the same code, and cannot disagree.
pub(crate) struct Arena<'m> {
    free: &'m mut [u64],
    pub words_asked: u64,
}

impl<'m> Arena<'m> {
    pub fn new(memory: &'m mut [u64]) -> Self {
        Arena { free: memory, words_asked: 0 }
    }

    pub fn take<T: Pod>(&mut self, count: u64) -> &'m mut [T] {
        let bytes = count * size_of::<T>() as u64;
        let words = self.take_words(bytes.div_ceil(8));
        bytemuck::cast_slice_mut::<u64, u8>(words)
            .get_mut(..bytes as usize)
            .and_then(|bytes| bytemuck::try_cast_slice_mut(bytes).ok())
            .unwrap_or_default()
    }

    fn take_words(&mut self, words: u64) -> &'m mut [u64] {
        self.words_asked += words;
        self.free.split_off_mut(..usize::try_from(words).unwrap_or(usize::MAX)).unwrap_or_default()
    }

    /// A pool whose quotas can cover items 1 to `count`.
    pub fn pool<T: Pod>(&mut self, count: u64) -> Pool<'m, T> {
        Pool { links: self.take(count + 1), items: self.take(count + 1) }
    }
}
