//! Prefix caching over the paged KV cache, so that no prefix is computed twice.
//!
//! Three things can hold a prefix. The prefix tree names the pages of the full-length caches, which sequences share with
//! no copy. Snapshots hold the sliding windows and recurrent state at chosen positions. The disk holds both across
//! restarts. Each is divided by the scope of the request that computed it.

mod cache;
mod disk;
mod keys;
mod snapshots;
mod tokens;
mod tree;

pub use cache::CacheUsage;
pub(crate) use cache::PrefixCache;
pub(crate) use keys::Disk;
pub(crate) use snapshots::{ReusePoint, Worth};
pub(crate) use tokens::common_prefix_len;
