//! What the file system says of a file, which changes whenever its bytes do.

use std::fs::Metadata;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// One state of one file. Equal stamps mean equal bytes, but a `touch`, a `chmod` or a rename changes a stamp too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The numbers of its device and its inode. Windows gives those only of an open file, so there it is when the file was made.
    pub(super) identity: (u64, u64),
    pub(super) len: u64,
    pub(super) modified: SystemTime,
    /// When its inode last changed. Unlike `modified`, no program can set it back.
    pub(super) changed: SystemTime,
}

impl Stamp {
    /// The stamp of the file that `found` describes.
    pub fn of(found: &Metadata) -> Stamp {
        let modified = found.modified().unwrap_or(UNIX_EPOCH);
        #[cfg(unix)]
        let (identity, changed) = {
            use std::os::unix::fs::MetadataExt;
            let since_epoch = Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
            ((found.dev(), found.ino()), UNIX_EPOCH + since_epoch)
        };
        #[cfg(not(unix))]
        let identity = {
            let made = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
            (made.as_secs(), made.subsec_nanos().into())
        };
        #[cfg(not(unix))]
        let changed = modified;
        Stamp { identity, len: found.len(), modified, changed }
    }

    /// Whether this is the file of an `earlier` stamp, and has been written to since.
    pub(crate) fn is_rewrite_of(&self, earlier: &Stamp) -> bool {
        self.identity == earlier.identity && (self.len, self.modified) != (earlier.len, earlier.modified)
    }

    /// Waits until the file system's clock has moved on, since a write within the same tick would keep this stamp.
    pub(crate) fn settle(&self) {
        let has_fractions = self.changed.duration_since(UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() > 0);
        let tick = Duration::from_millis(if has_fractions { 20 } else { 2000 });
        thread::sleep(tick.saturating_sub(self.changed.elapsed().unwrap_or_default()));
    }
}
