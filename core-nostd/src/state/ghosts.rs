//! Hashes of keys that were displaced before they were heard again, as in the ARC cache. One that comes back
//! shows that the table turns over faster than real sensors report.

use super::Arena;

const GHOSTS_PER_KEY: u64 = 8;
/// The low bits of an entry, which count visits. An entry with none is empty.
const VISITS: u32 = 3;
/// Bits in which two hashes agree one time in 32.
const SURVIVAL: u32 = 31 << 2;

pub(crate) struct Ghosts<'m> {
    entries: &'m mut [u32],
    /// For so many more newcomers, the table counts as turning over too fast.
    pub contested: u32,
}

impl<'m> Ghosts<'m> {
    pub fn allocate(keys: u64, arena: &mut Arena<'m>) -> Self {
        Ghosts { entries: arena.take(keys * GHOSTS_PER_KEY), contested: 0 }
    }

    fn index(&self, hash: u32) -> usize {
        ((u64::from(hash & !VISITS) * self.entries.len() as u64) >> 32) as usize
    }

    /// How often a key is known to have been here before.
    pub fn visits(&self, hash: u32) -> u32 {
        let entry = self.entries[self.index(hash)];
        if entry | VISITS == hash | VISITS { entry & VISITS } else { 0 }
    }

    /// Notes that the key with this hash is leaving. One that has come back outlasts several that have not.
    pub fn note_visit(&mut self, hash: u32) {
        let (entry, visits) = (self.entries[self.index(hash)], self.visits(hash));
        if visits > 0 || entry & VISITS <= 1 || (hash ^ entry) & SURVIVAL == 0 {
            self.put(hash & !VISITS | (visits + 1).min(VISITS));
        }
    }

    pub fn put(&mut self, entry: u32) {
        self.entries[self.index(entry)] = entry;
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.entries.iter().copied().filter(|entry| entry & VISITS != 0)
    }
}
