//! The store as an engine uses it: reads at once, and writes on a thread of their own.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use super::entry::{EntryKey, EntryKind};
use super::folder::Folder;
use crate::FormatError;

/// The entries that may wait to be written. Past that, the engine waits for the disk, so that memory stays bounded.
const QUEUE: usize = 8;

enum Task {
    Write(EntryKey, Vec<u8>),
    Touch(Vec<EntryKey>),
}

/// Entries on disk. Dropping it waits until all that it was given has been written.
pub struct PrefixStore {
    folder: Arc<Folder>,
    /// `None` only while it is dropped.
    writer: Option<(SyncSender<Task>, JoinHandle<()>)>,
}

impl PrefixStore {
    /// Opens the store in `folder`, which is made if need be. The entries that were used longest ago are evicted to keep
    /// it within `max_bytes`.
    pub fn open(folder: &Path, max_bytes: u64) -> Result<Self, FormatError> {
        let unwritable = |error| FormatError::io("keep prefixes in", folder)(error);
        let opened = Arc::new(Folder::open(folder, max_bytes).map_err(unwritable)?);
        let (sender, tasks) = sync_channel(QUEUE);
        let for_writer = opened.clone();
        let thread = thread::Builder::new().name("laminar-prefixes".into()).spawn(move || serve(&for_writer, tasks));
        Ok(Self { folder: opened, writer: Some((sender, thread.map_err(unwritable)?)) })
    }

    /// The limit on the size of all its entries.
    pub fn max_bytes(&self) -> u64 {
        self.folder.max_bytes
    }

    /// Whether it has the entry, as far as is known without reading it.
    pub fn contains(&self, key: &EntryKey) -> bool {
        self.folder.keys().contains(key)
    }

    /// The positions at which any prefix has an entry of this `kind`.
    pub fn positions(&self, kind: EntryKind) -> BTreeSet<usize> {
        self.folder.keys().iter().filter(|key| key.kind == kind).map(|key| key.position).collect()
    }

    /// What was stored under `key`. An entry that is damaged or gone is passed over, and forgotten.
    pub fn read(&self, key: &EntryKey) -> Option<Vec<u8>> {
        self.folder.read(key)
    }

    /// Stores `payload` soon. If that fails, the entry is only absent.
    pub fn write(&self, key: EntryKey, payload: Vec<u8>) {
        self.folder.keys().insert(key);
        self.send(Task::Write(key, payload));
    }

    /// Marks these entries of one prefix as used.
    pub fn touch(&self, keys: Vec<EntryKey>) {
        self.send(Task::Touch(keys));
    }

    fn send(&self, task: Task) {
        if let Some((sender, _)) = &self.writer {
            _ = sender.send(task);
        }
    }
}

impl Drop for PrefixStore {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.writer.take() {
            drop(sender);
            _ = thread.join();
        }
    }
}

fn serve(folder: &Folder, tasks: Receiver<Task>) {
    let mut room = 0;
    for task in tasks {
        match task {
            Task::Write(key, payload) => folder.write(key, &payload, &mut room),
            Task::Touch(keys) => folder.touch(&keys),
        }
    }
}
