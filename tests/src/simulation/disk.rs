//! A disk that keeps only its promises: what was not synced may be lost or torn at a power cut.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};

use edgecep::durable::store::{Disk, DiskFile, Handle};
use fastrand::Rng;

/// Far smaller than a real one, so that most writes can be torn.
const SECTOR: usize = 64;

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
}

#[derive(Default)]
pub struct Platter {
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    /// The directory as it was last synced, and after each change since.
    name_history: Vec<BTreeMap<String, usize>>,
    /// The process dies after this many more changes, and nothing that it does from then on counts.
    pub life: Option<u32>,
    pub is_full: bool,
    /// Every read of a file fails.
    pub is_unreadable: bool,
    /// As if the agent had left out its syncs.
    pub ignores_syncs: bool,
}

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<Platter>>);

struct SimulatedFile(SimulatedDisk, usize);

impl Platter {
    pub fn is_dead(&self) -> bool {
        self.life == Some(0)
    }

    fn change(&mut self) -> io::Result<()> {
        self.life = self.life.map(|life| life.saturating_sub(1));
        if self.is_dead() { Err(ErrorKind::Interrupted.into()) } else { Ok(()) }
    }

    fn change_names(&mut self, change: impl FnOnce(&mut BTreeMap<String, usize>)) -> io::Result<()> {
        self.change()?;
        self.name_history.push(self.names.clone());
        change(&mut self.names);
        Ok(())
    }

    /// Unless it `tears`, none of what was not synced survives.
    pub fn cut_power(&mut self, random: &mut Rng, tears: bool) {
        self.name_history.push(self.names.clone());
        self.names = self.name_history.swap_remove(random.usize(..self.name_history.len()));
        self.name_history.clear();
        let luck = if tears { random.f32() } else { 0.0 };
        for Inode { cached, durable } in &mut self.inodes {
            durable.resize(if tears && random.bool() { cached.len() } else { durable.len() }, 0);
            let sectors = durable.chunks_mut(SECTOR).zip(cached.chunks(SECTOR)).filter(|_| random.f32() < luck);
            sectors.for_each(|(old, new)| old.iter_mut().zip(new).for_each(|(old, new)| *old = *new));
            cached.clone_from(durable);
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.names.iter().map(|(name, &inode)| (name.as_str(), &self.inodes[inode].cached[..]))
    }

    pub fn file_mut(&mut self, name: &str) -> &mut Vec<u8> {
        let inode = self.inode(name);
        &mut self.inodes[inode].cached
    }

    fn inode(&mut self, name: &str) -> usize {
        *self.names.entry(name.into()).or_insert_with(|| {
            self.inodes.push(Inode::default());
            self.inodes.len() - 1
        })
    }
}

impl SimulatedDisk {
    pub fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().unwrap()
    }
}

impl Disk for SimulatedDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.platter().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Handle> {
        self.open(name).or_else(|_| {
            let mut platter = self.platter();
            if platter.is_full {
                return Err(ErrorKind::StorageFull.into());
            }
            platter.change_names(|_| {})?;
            Ok(Arc::new(SimulatedFile(self.clone(), platter.inode(name))))
        })
    }

    fn open(&self, name: &str) -> io::Result<Handle> {
        Ok(Arc::new(SimulatedFile(self.clone(), *self.platter().names.get(name).ok_or(ErrorKind::NotFound)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.platter()
            .change_names(|names| names.remove(from).into_iter().for_each(|inode| _ = names.insert(to.into(), inode)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.platter().change_names(|names| _ = names.remove(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut platter = self.platter();
        platter.change().map(|()| platter.name_history.clear())
    }
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.platter().inodes[self.1].cached.len() as u64)
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if self.0.platter().is_unreadable {
            return Err(io::Error::other("Input/output error"));
        }
        io::Read::read(&mut self.0.platter().inodes[self.1].cached.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut platter = self.0.platter();
        let (was_dead, start, length) = (platter.is_dead(), offset as usize, platter.inodes[self.1].cached.len());
        // A kill can fall inside a long write, and a full disk still has the rest of the last sector.
        let (room, result) = match platter.change() {
            Err(error) => (if was_dead { 0 } else { bytes.len() / 2 }, Err(error)),
            Ok(()) if platter.is_full && start + bytes.len() > length.next_multiple_of(SECTOR) => {
                (length.next_multiple_of(SECTOR).saturating_sub(start), Err(ErrorKind::StorageFull.into()))
            }
            Ok(()) => (bytes.len(), Ok(())),
        };
        if room > 0 {
            let file = &mut platter.inodes[self.1].cached;
            file.resize(length.max(start + room), 0);
            file[start..start + room].copy_from_slice(&bytes[..room]);
        }
        result
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut platter = self.0.platter();
        platter.change().map(|()| platter.inodes[self.1].cached.resize(size as usize, 0))
    }

    fn sync(&self) -> io::Result<()> {
        let mut platter = self.0.platter();
        platter.change()?;
        if !platter.ignores_syncs {
            let Inode { cached, durable } = &mut platter.inodes[self.1];
            durable.clone_from(cached);
        }
        Ok(())
    }
}
