//! The files of the store, and the eviction that keeps them within the limit.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use super::entry::{EntryKey, file_bytes};
use crate::output::access;

/// The store's own folder within the user's, so that it never changes the mode of another, or deletes a file there.
const NAME: &str = "prefixes";
const DRAFT_PREFIX: &str = ".draft-";
/// The folder is measured each time that this share of the limit has been written, since other processes may write to it
/// too. Eviction frees as much, so that it is seldom needed.
const STEPS: u64 = 16;

pub(super) struct Folder {
    path: PathBuf,
    pub max_bytes: u64,
    /// The entries that are there, or on their way.
    keys: Mutex<HashSet<EntryKey>>,
}

/// An entry's file.
struct Found {
    key: EntryKey,
    bytes: u64,
    last_used: SystemTime,
}

impl Folder {
    /// Makes or finds the store's folder in `parent`, and clears away the drafts of killed writers.
    pub fn open(parent: &Path, max_bytes: u64) -> io::Result<Self> {
        let path = std::path::absolute(parent)?.join(NAME);
        access::create_private_folders(&path)?;
        if !access::is_own(&fs::symlink_metadata(&path)?) {
            return Err(io::Error::other(format!("its folder `{NAME}` belongs to another user")));
        }
        access::make_private(&path)?;
        for file in fs::read_dir(&path)?.flatten() {
            if file.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
                // If its writer lives, that loses one entry.
                _ = fs::remove_file(file.path());
            }
        }
        let folder = Self { path, max_bytes, keys: Mutex::default() };
        folder.draft()?;
        folder.make_room(0);
        Ok(folder)
    }

    pub fn keys(&self) -> MutexGuard<'_, HashSet<EntryKey>> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn path_of(&self, key: &EntryKey) -> PathBuf {
        self.path.join(key.to_string())
    }

    /// A new file that only its owner can read.
    fn draft(&self) -> io::Result<tempfile::NamedTempFile> {
        tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(&self.path)
    }

    /// The payload of an entry. One that cannot be read, or is damaged, is removed.
    pub fn read(&self, key: &EntryKey) -> Option<Vec<u8>> {
        let payload = fs::read(self.path_of(key)).ok().and_then(|file| key.decode(file));
        if payload.is_none() {
            self.remove(key);
        }
        payload
    }

    fn remove(&self, key: &EntryKey) {
        self.keys().remove(key);
        _ = fs::remove_file(self.path_of(key));
    }

    /// Writes an entry. `room` is what may still be written before the folder is measured again.
    pub fn write(&self, key: EntryKey, payload: &[u8], room: &mut u64) {
        let bytes = file_bytes(payload.len());
        if bytes > *room {
            *room = self.make_room(bytes);
        }
        let write = || -> io::Result<()> {
            let mut draft = self.draft()?;
            key.encode(payload, &mut draft)?;
            Ok(draft.persist(self.path_of(&key)).map(drop)?)
        };
        // A full disk costs only the entry, which can be computed again.
        if bytes <= *room && write().is_ok() {
            *room -= bytes;
            self.keys().insert(key);
        } else {
            self.keys().remove(&key);
        }
    }

    /// Marks entries as used, all at one time.
    pub fn touch(&self, keys: &[EntryKey]) {
        let now = SystemTime::now();
        for key in keys {
            _ = File::options().write(true).open(self.path_of(key)).and_then(|file| file.set_modified(now));
        }
    }

    /// Measures the folder, and evicts entries until `bytes` more fit. Gives how much may be written before the next call.
    fn make_room(&self, bytes: u64) -> u64 {
        if bytes > self.max_bytes {
            return 0;
        }
        let mut entries = self.list();
        // Of one prefix, the end goes first, since a page is of no use without those before it.
        entries.sort_by_key(|entry| (entry.last_used, Reverse(entry.key.position)));
        let mut total: u64 = entries.iter().map(|entry| entry.bytes).sum();
        let step = bytes.max(self.max_bytes / STEPS);
        let is_full = total + bytes > self.max_bytes;
        for entry in entries {
            if is_full && total + step > self.max_bytes {
                self.remove(&entry.key);
                total -= entry.bytes;
            } else {
                self.keys().insert(entry.key);
            }
        }
        step.min(self.max_bytes - total)
    }

    fn list(&self) -> Vec<Found> {
        let describe = |file: fs::DirEntry| {
            let key = EntryKey::of_file(file.file_name().to_str()?)?;
            let metadata = file.metadata().ok().filter(|found| found.is_file() && access::is_own(found))?;
            Some(Found { key, bytes: metadata.len(), last_used: metadata.modified().ok()? })
        };
        fs::read_dir(&self.path).into_iter().flatten().flatten().filter_map(describe).collect()
    }
}
