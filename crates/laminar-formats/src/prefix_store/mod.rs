//! The folder in which prefixes of the KV cache outlast a restart: private, checksummed, and within a size limit.
//!
//! An entry is one file, which is drafted under another name and then renamed. Nothing is synced to the disk: a killed
//! process leaves whole entries or none, and what a power cut tears fails its checksum.

mod entry;
mod folder;
mod store;

pub use entry::{EntryKey, EntryKind};
pub use store::PrefixStore;
