//! The table of sensors.

use core::ops::{Index, IndexMut};

use bytemuck::{Pod, Zeroable};

use super::{Arena, Flag, Ghosts, tournament};
use crate::program::Program;
use crate::time::{SensorClock, SourceClock};
use crate::{InputId, Micros};

/// One record in this many keeps a one-off for much longer, so that some are heard again however many are polled.
const LONG_STAY_EVERY: usize = 16;
const LONG_STAY_TURNOVERS: u64 = 1024;
const FIRST_BUCKETS: usize = 1024;
/// Comes before every admission, so a vacant record is the first to be used again.
const VACANT: u64 = 1;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Key {
    /// See [`head`].
    head: u64,
    /// One more than the index of the next key in its bucket.
    next: u32,
    name_len: u16,
    /// The rules expect it, so it is never forgotten.
    pub is_pinned: Flag,
    /// Rules read it through `of`.
    pub is_shared: Flag,
    /// By the site's listening time.
    pub last_heard: Micros,
    /// The longest that it has said nothing and then spoken again.
    pub longest_pause: Micros,
    /// Its place in the order of admission, 0 once it has been heard again, or [`VACANT`].
    pub one_off: u64,
    pub clock: SensorClock,
    /// The greatest `forget_after` of the inputs that it has come through, or 0 if there are none.
    pub forget_after: Micros,
}

impl Key {
    pub fn is_vacant(&self) -> bool {
        self.one_off == VACANT
    }
}

pub(crate) struct Keys<'m> {
    /// How many records have ever been used. A forgotten key leaves a vacant one among them.
    pub len: usize,
    pub vacancies: usize,
    /// How many keys have ever been admitted.
    pub admitted: u64,
    /// Where the search for an abandoned key goes on.
    pub probe: u32,
    pub ghosts: Ghosts<'m>,
    /// The key that was admitted last.
    newest: usize,
    records: &'m mut [Key],
    names: &'m mut [u8],
    pub name_bytes: usize,
    buckets: &'m mut [u32],
    /// The buckets in use grow with the keys, so that a few keys touch few pages.
    bucket_count: usize,
    /// The tournament for the oldest key that was heard only once.
    one_offs: &'m mut [u64],
    sources: &'m mut [SourceClock],
}

impl<'m> Keys<'m> {
    pub fn allocate(program: &Program<'_>, arena: &mut Arena<'m>) -> Self {
        let keys = u64::from(program.limits.keys);
        Keys {
            len: 0,
            vacancies: 0,
            admitted: 0,
            probe: 0,
            ghosts: Ghosts::allocate(keys, arena),
            newest: 0,
            records: arena.take(keys),
            names: arena.take(keys * u64::from(program.limits.key_bytes)),
            name_bytes: program.limits.key_bytes.into(),
            buckets: arena.take(2 * keys),
            bucket_count: (2 * keys as usize).min(FIRST_BUCKETS),
            one_offs: arena.take(tournament::words(keys as usize) as u64),
            sources: arena.take(keys * program.inputs.len() as u64),
        }
    }

    #[inline]
    pub fn name_as_bytes(&self, key: usize) -> &[u8] {
        &self.names[key * self.name_bytes..][..self.records[key].name_len as usize]
    }

    pub fn name(&self, key: usize) -> &str {
        core::str::from_utf8(self.name_as_bytes(key)).unwrap_or_default()
    }

    #[inline]
    fn bucket(&self, name: &[u8], head: u64) -> usize {
        ((u64::from(hash_with(name, head)) * self.bucket_count as u64) >> 32) as usize
    }

    #[inline]
    pub fn find(&self, name: &str) -> Option<usize> {
        let (name, head) = (name.as_bytes(), head(name.as_bytes()));
        let mut link = self.buckets[self.bucket(name, head)];
        loop {
            let key = (link as usize).wrapping_sub(1);
            let record = self.records.get(key)?;
            if (record.head, usize::from(record.name_len)) == (head, name.len())
                && (name.len() <= 8 || self.has_tail_of(key, name))
                && !record.is_vacant()
            {
                return Some(key);
            }
            link = record.next;
        }
    }

    /// Keys are short, and comparing them here is quicker than a call to `memcmp`.
    fn has_tail_of(&self, key: usize, name: &[u8]) -> bool {
        let own = self.name_as_bytes(key);
        own.last_chunk::<8>() == name.last_chunk() && middle(own).iter().zip(middle(name)).all(|(a, b)| a == b)
    }

    pub fn used(&self) -> usize {
        self.len - self.vacancies
    }

    /// A record that no key has: a vacant one, or else the next.
    pub fn free(&self) -> Option<usize> {
        if self.vacancies > 0 { self.oldest_one_off() } else { self.unused() }
    }

    pub fn unused(&self) -> Option<usize> {
        (self.len < self.records.len()).then_some(self.len)
    }

    pub fn oldest_one_off(&self) -> Option<usize> {
        tournament::winner(self.one_offs)
    }

    /// The key that was admitted last, unless it has been heard again.
    pub fn newest_one_off(&self) -> Option<usize> {
        (self.records[self.newest].one_off == VACANT + self.admitted).then_some(self.newest)
    }

    /// Each key in its turn, from one call to the next.
    pub fn next_probe(&mut self) -> usize {
        let key = self.probe as usize % self.len;
        self.probe = key as u32 + 1;
        key
    }

    /// The record of a key that has just been heard.
    pub fn newcomer(&mut self, listened: Micros, is_steady: bool) -> Key {
        self.admitted += 1;
        Key { last_heard: listened, one_off: if is_steady { 0 } else { VACANT + self.admitted }, ..Key::zeroed() }
    }

    /// Puts a key at index `key`, which is either `len` or that of a vacant record.
    pub fn put(&mut self, key: usize, name: &str, record: Key) {
        if key == self.len {
            if 2 * key >= self.bucket_count {
                self.add_buckets();
            }
            self.len += 1;
        } else {
            self.vacancies -= 1;
            self.unlink(key);
        }
        self.vacancies += usize::from(record.is_vacant());
        self.records[key] = Key { head: head(name.as_bytes()), name_len: name.len() as u16, ..record };
        self.names[key * self.name_bytes..][..name.len()].copy_from_slice(name.as_bytes());
        self.link(key);
        let stays_long =
            record.one_off > VACANT && key.is_multiple_of(LONG_STAY_EVERY) && self.records.len() >= LONG_STAY_EVERY;
        let extra = if stays_long { LONG_STAY_TURNOVERS * self.records.len() as u64 } else { 0 };
        tournament::set(self.one_offs, key, record.one_off.saturating_add(extra).wrapping_neg());
        if record.one_off == VACANT + self.admitted {
            self.newest = key;
        }
    }

    #[cold]
    fn add_buckets(&mut self) {
        self.buckets[..self.bucket_count].fill(0);
        self.bucket_count = (2 * self.bucket_count).min(self.buckets.len());
        (0..self.len).for_each(|key| self.link(key));
    }

    fn link(&mut self, key: usize) {
        let bucket = self.bucket(self.name_as_bytes(key), self.records[key].head);
        self.records[key].next = core::mem::replace(&mut self.buckets[bucket], key as u32 + 1);
    }

    pub fn vacate(&mut self, key: usize) {
        self.records[key].one_off = VACANT;
        let keys = self.records.len();
        for source in self.sources.iter_mut().skip(key).step_by(keys).filter(|source| source.is_used.is_on()) {
            *source = SourceClock::zeroed();
        }
        self.vacancies += 1;
        tournament::set(self.one_offs, key, VACANT.wrapping_neg());
    }

    fn unlink(&mut self, key: usize) {
        let (bucket, own_link, after) =
            (self.bucket(self.name_as_bytes(key), self.records[key].head), key as u32 + 1, self.records[key].next);
        if self.buckets[bucket] == own_link {
            self.buckets[bucket] = after;
            return;
        }
        let mut before = self.buckets[bucket] as usize - 1;
        while self.records[before].next != own_link {
            before = self.records[before].next as usize - 1;
        }
        self.records[before].next = after;
    }

    /// Notes that a known key has spoken, which makes it steady.
    #[inline]
    pub fn hear(&mut self, key: usize, listened: Micros) {
        let record = &mut self.records[key];
        (record.longest_pause, record.last_heard) = (record.longest_pause.max(listened - record.last_heard), listened);
        if record.one_off != 0 {
            self.make_steady(key);
        }
    }

    #[cold]
    fn make_steady(&mut self, key: usize) {
        let newcomers_since = (VACANT + self.admitted).saturating_sub(core::mem::take(&mut self.records[key].one_off));
        tournament::set(self.one_offs, key, 0);
        // In another record it would have been displaced, and so may others be before their turn comes.
        if newcomers_since >= self.records.len() as u64 {
            self.ghosts.contested = self.ghosts.contested.max(u32::try_from(2 * newcomers_since).unwrap_or(u32::MAX));
        }
    }

    pub fn source(&self, key: usize, input: InputId) -> &SourceClock {
        &self.sources[usize::from(input) * self.records.len() + key]
    }

    #[inline]
    pub fn source_mut(&mut self, key: usize, input: InputId) -> (&mut SourceClock, &mut Key) {
        (&mut self.sources[usize::from(input) * self.records.len() + key], &mut self.records[key])
    }
}

pub(crate) fn hash(name: &[u8]) -> u32 {
    hash_with(name, head(name))
}

#[inline]
fn hash_with(name: &[u8], head: u64) -> u32 {
    let hash = mix(name.len() as u64, head);
    ((if name.len() > 8 { mix_tail(hash, name) } else { hash }) >> 32) as u32
}

/// Up to eight first bytes of a name, as one word. With the length, that is all of a short name.
#[inline]
fn head(name: &[u8]) -> u64 {
    if let Some(word) = name.first_chunk() {
        u64::from_le_bytes(*word)
    } else if let (Some(first), Some(last)) = (name.first_chunk(), name.last_chunk()) {
        u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << 32
    } else if let (Some(&first), Some(&last)) = (name.first(), name.last()) {
        u64::from(first) | u64::from(name[name.len() / 2]) << 8 | u64::from(last) << 16
    } else {
        0
    }
}

/// The words of a longer name between its head and its last eight bytes, which they may overlap.
#[inline]
fn middle(name: &[u8]) -> &[[u8; 8]] {
    name.get(8..name.len().saturating_sub(1)).unwrap_or_default().as_chunks().0
}

#[inline]
fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn mix_tail(hash: u64, name: &[u8]) -> u64 {
    let hash = middle(name).iter().fold(hash, |hash, word| mix(hash, u64::from_le_bytes(*word)));
    name.last_chunk().map_or(hash, |word| mix(hash, u64::from_le_bytes(*word)))
}

impl Index<usize> for Keys<'_> {
    type Output = Key;

    #[inline]
    fn index(&self, key: usize) -> &Key {
        &self.records[key]
    }
}

impl IndexMut<usize> for Keys<'_> {
    #[inline]
    fn index_mut(&mut self, key: usize) -> &mut Key {
        &mut self.records[key]
    }
}
