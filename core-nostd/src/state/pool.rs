//! Fixed pools of items that can be linked into lists.
//!
//! Zeroed memory is an empty pool and an empty list, and a pool hands out its items from the front.
//! So an operating system backs only the part that has been in use.

use core::ops::{Index, IndexMut};

use bytemuck::{Pod, Zeroable};

use crate::Usage;

/// An item of a pool. Item 0 is never handed out.
pub(crate) type ItemId = u32;

pub(crate) const NONE: ItemId = 0;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Links {
    pub previous: ItemId,
    pub next: ItemId,
}

/// One owner's part of a pool.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Quota {
    pub first: ItemId,
    pub capacity: u32,
    pub used: u32,
    /// The most that were ever in use at once.
    pub peak: u32,
    free: ItemId,
    _padding: u32,
}

impl Quota {
    pub fn new(first: ItemId, capacity: u32) -> Quota {
        Quota { first, capacity, ..Quota::zeroed() }
    }

    pub fn usage(&self) -> Usage {
        Usage { used: self.used, peak: self.peak, capacity: self.capacity }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.used == self.capacity
    }

    #[inline]
    pub fn allocate(&mut self, links: &[Links]) -> Option<ItemId> {
        if self.is_full() {
            return None;
        }
        self.used += 1;
        if self.free == NONE {
            self.peak += 1;
            return Some(self.first + self.peak - 1);
        }
        let id = self.free;
        self.free = links[id as usize].next;
        Some(id)
    }

    #[inline]
    pub fn release(&mut self, links: &mut [Links], id: ItemId) {
        links[id as usize].next = self.free;
        self.free = id;
        self.used -= 1;
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct List {
    pub head: ItemId,
    pub tail: ItemId,
    pub len: u32,
}

impl List {
    /// Puts `id` before `next`, or last if that is [`NONE`].
    #[inline]
    pub fn insert(&mut self, links: &mut [Links], id: ItemId, next: ItemId) {
        let slot = if next == NONE { &mut self.tail } else { &mut links[next as usize].previous };
        let previous = core::mem::replace(slot, id);
        *(if previous == NONE { &mut self.head } else { &mut links[previous as usize].next }) = id;
        links[id as usize] = Links { previous, next };
        self.len += 1;
    }

    #[inline]
    pub fn remove(&mut self, links: &mut [Links], id: ItemId) {
        let Links { previous, next } = links[id as usize];
        *(if previous == NONE { &mut self.head } else { &mut links[previous as usize].next }) = next;
        *(if next == NONE { &mut self.tail } else { &mut links[next as usize].previous }) = previous;
        self.len -= 1;
    }
}

pub(crate) struct Pool<'m, T> {
    pub links: &'m mut [Links],
    pub items: &'m mut [T],
}

impl<T> Pool<'_, T> {
    #[inline]
    pub fn next(&self, id: ItemId) -> ItemId {
        self.links[id as usize].next
    }

    #[inline]
    pub fn previous(&self, id: ItemId) -> ItemId {
        self.links[id as usize].previous
    }

    /// Adds an item to a list, before `next`.
    #[inline]
    pub fn insert(&mut self, quota: &mut Quota, list: &mut List, item: T, next: ItemId) -> Option<ItemId> {
        let id = quota.allocate(self.links)?;
        list.insert(self.links, id, next);
        self[id] = item;
        Some(id)
    }

    #[inline]
    pub fn remove(&mut self, quota: &mut Quota, list: &mut List, id: ItemId) {
        list.remove(self.links, id);
        quota.release(self.links, id);
    }

    pub fn ids(&self, list: List) -> impl Iterator<Item = ItemId> {
        core::iter::successors(Some(list.head), |&id| Some(self.next(id))).take(list.len as usize)
    }
}

impl<T> Index<ItemId> for Pool<'_, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: ItemId) -> &T {
        &self.items[id as usize]
    }
}

impl<T> IndexMut<ItemId> for Pool<'_, T> {
    #[inline]
    fn index_mut(&mut self, id: ItemId) -> &mut T {
        &mut self.items[id as usize]
    }
}
