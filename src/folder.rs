//! The data folder: its lock, its format version and what lives where.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

use crate::error::{AtPath, Error, Result};

const FORMAT: &str = "shardgate data folder, format 2";
/// Its files open as they are. It is relabelled, because its release could not read what is written next.
const FIRST_FORMAT: &str = "shardgate data folder, format 1";
const SYNC_THREADS: usize = 32;
const SYNCS_PER_THREAD: usize = 8;

const LOCAL: &str = "local";
const GATEWAY_STATE: &str = "gateway-state";
const CACHE: &str = "cache";

/// A data folder that no other process is using. Dropping it releases the folder.
#[derive(Debug)]
pub struct DataFolder {
    path: PathBuf,
    _lock: File,
    _temporary: Option<TempDir>,
}

impl DataFolder {
    pub fn open(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).at(path)?;
        let path = std::path::absolute(path).at(path)?;
        let lock_path = path.join("lock");
        let lock = File::options().append(true).create(true).open(&lock_path).at(&lock_path)?;
        match lock.try_lock() {
            Ok(()) => check_format(&path)?,
            Err(TryLockError::Error(error)) => return Err(error).at(&lock_path),
            Err(TryLockError::WouldBlock) => {
                return Err(Error::Failed(format!("{} is in use by another shardgate process", path.display())));
            }
        }
        Ok(Self { path, _lock: lock, _temporary: None })
    }

    /// A folder that is deleted on drop.
    pub fn temporary() -> Result<Self> {
        let temporary = TempDir::with_prefix("shardgate-").at(&std::env::temp_dir())?;
        let folder = Self::open(temporary.path())?;
        Ok(Self { _temporary: Some(temporary), ..folder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The records and state of the local backend.
    pub fn local(&self) -> PathBuf {
        self.path.join(LOCAL)
    }

    /// The state of the Kinesis backend, where that is not in DynamoDB.
    pub fn gateway_state(&self) -> PathBuf {
        self.path.join(GATEWAY_STATE)
    }

    /// The self-signed certificate and its key.
    pub fn tls(&self) -> PathBuf {
        self.path.join("tls")
    }

    /// The Kinesis backend's cache, emptied.
    pub fn fresh_cache(&self) -> Result<PathBuf> {
        let path = self.path.join(CACHE);
        ignore_absent(fs::remove_dir_all(&path)).at(&path)?;
        Ok(path)
    }
}

pub fn ignore_absent(result: std::io::Result<()>) -> std::io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Makes a file's contents durable, or a folder's names.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

/// Flushes that are under way together share the file system's commits.
pub fn sync_many<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let paths = Vec::from_iter(paths);
    let mut shares = paths.chunks(paths.len().div_ceil(SYNC_THREADS).max(SYNCS_PER_THREAD));
    let sync_share = |share: &[&Path]| share.iter().copied().try_for_each(sync);
    std::thread::scope(|scope| {
        let own = shares.next();
        let others: Vec<_> = shares.map(|share| scope.spawn(move || sync_share(share))).collect();
        own.map_or(Ok(()), sync_share)?;
        others.into_iter().try_for_each(|thread| thread.join().expect("a flush does not panic"))
    })
}

fn check_format(folder: &Path) -> Result<()> {
    let path = folder.join("format");
    match fs::read_to_string(&path) {
        Ok(found) if found.trim() == FORMAT => Ok(()),
        Ok(found) if found.trim() == FIRST_FORMAT => write_format(folder, &path),
        Ok(found) => Err(Error::Unreadable(format!(
            "{} says '{}', and this release reads up to '{FORMAT}'",
            path.display(),
            found.trim().escape_debug()
        ))),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // These get cleaned up later, so somebody else's folder of the same name must not be taken over.
            if let Some(name) = [LOCAL, GATEWAY_STATE, CACHE].iter().find(|name| folder.join(name).exists()) {
                let folder = folder.display();
                return Err(Error::Failed(format!("{folder} holds '{name}' but is not a shardgate data folder")));
            }
            write_format(folder, &path)
        }
        Err(error) => Err(error).at(&path),
    }
}

fn write_format(folder: &Path, path: &Path) -> Result<()> {
    let mut file = NamedTempFile::new_in(folder).at(folder)?;
    writeln!(file, "{FORMAT}").and_then(|()| file.as_file().sync_all()).at(path)?;
    file.persist(path).map_err(|error| error.error).at(path)?;
    sync(folder)
}
