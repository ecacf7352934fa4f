//! The little that the store asks of a file system, so that tests can put a treacherous one in its place.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// A directory. Names and contents are durable only once they are synced.
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens a file to write, and creates it if need be.
    fn create(&self, name: &str) -> io::Result<Handle>;
    fn open(&self, name: &str) -> io::Result<Handle>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_names(&self) -> io::Result<()>;
}

pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

pub type Handle = Arc<dyn DiskFile>;

/// A real directory, which one agent at a time can hold.
pub struct Directory {
    path: PathBuf,
    /// The lock is on the directory itself, so it works on a disk that is full or read-only.
    lock: Mutex<Option<File>>,
}

impl Directory {
    /// Fails only if another agent holds it. One that cannot be made now is tried again with each write.
    pub fn claim(path: &Path) -> anyhow::Result<Directory> {
        let directory = Directory { path: path.into(), lock: Mutex::new(None) };
        match directory.hold() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                anyhow::bail!(
                    "another edgecep is using the state directory {}; stop it, or set another `state_dir`",
                    path.display()
                )
            }
            _ => Ok(directory),
        }
    }

    fn hold(&self) -> io::Result<&Path> {
        let mut lock = self.lock.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if lock.is_none() {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
            let directory = File::open(&self.path)?;
            directory.try_lock()?;
            *lock = Some(directory);
        }
        Ok(&self.path)
    }
}

impl Disk for Directory {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Handle> {
        Ok(Arc::new(
            OpenOptions::new()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(self.hold()?.join(name))?,
        ))
    }

    fn open(&self, name: &str) -> io::Result<Handle> {
        Ok(Arc::new(File::open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        // The directory's own name must last too, if it is new.
        if let Some(parent) = self.path.parent().and_then(|parent| File::open(parent).ok()) {
            let _ = parent.sync_all();
        }
        File::open(&self.path)?.sync_all()
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.read_at(buffer, offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
