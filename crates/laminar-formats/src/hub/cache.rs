//! One repository's place in the cache, laid out as Python's `huggingface_hub` does it.
//!
//! ```text
//! .locks/models--owner--name/<blob>.lock
//! models--owner--name/
//!     refs/main                     the commit
//!     blobs/<blob>                  content; <blob>.incomplete while it arrives
//!     snapshots/<commit>/<file>     a link to a blob
//!     .no_exist/<commit>/<file>     an empty mark: the commit has no such file
//!     trees/<commit>.json           the commit's files; only Python writes this
//! ```

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::client::is_hash;
use crate::{FormatError, read_json, read_text};

pub(super) struct Cache {
    root: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(cache: &Path, repo: &str) -> Cache {
        let name = format!("models--{}", repo.replace('/', "--"));
        Cache { root: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    /// The commit that the main branch was at when it was last fetched.
    pub fn commit(&self) -> Option<String> {
        let commit = read_text(self.root.join("refs/main")).ok()?;
        is_hash(commit.trim()).then(|| commit.trim().into())
    }

    pub fn set_commit(&self, commit: &str) -> Result<(), FormatError> {
        let _lock = self.lock("refs")?;
        // Renamed into place, so that no reader sees half of it.
        let (draft, path) = (self.locks.join("refs.incomplete"), self.root.join("refs/main"));
        create(&draft, |draft| fs::write(draft, commit))?;
        create(&path, |path| fs::rename(&draft, path))
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    pub fn blob(&self, id: &str) -> PathBuf {
        self.root.join("blobs").join(id)
    }

    /// Whether the commit is known to have no such file.
    pub fn is_absent(&self, commit: &str, file: &str) -> bool {
        let tree = || read_json(self.root.join("trees").join(format!("{commit}.json")));
        self.absence_mark(commit, file).exists()
            || tree().is_ok_and(|tree| tree["files"].as_object().is_some_and(|files| !files.contains_key(file)))
    }

    pub fn set_absent(&self, commit: &str, file: &str) -> Result<(), FormatError> {
        create(&self.absence_mark(commit, file), |path| fs::write(path, ""))
    }

    fn absence_mark(&self, commit: &str, file: &str) -> PathBuf {
        self.root.join(".no_exist").join(commit).join(file)
    }

    /// Waits for other processes, Python's too, to finish with a blob. Dropping the file unlocks it.
    pub fn lock(&self, id: &str) -> Result<File, FormatError> {
        let path = self.locks.join(format!("{id}.lock"));
        let file = create(&path, |path| File::options().append(true).create(true).open(path))?;
        file.lock().map_err(FormatError::io("lock", &path))?;
        Ok(file)
    }

    /// Makes a whole blob appear in a snapshot.
    pub fn link(&self, commit: &str, file: &str, id: &str) -> Result<(), FormatError> {
        create(&self.snapshot(commit).join(file), |path| {
            #[cfg(unix)]
            let linked = {
                let up = "../".repeat(Path::new(file).components().count() + 1);
                std::os::unix::fs::symlink(format!("{up}blobs/{id}"), path)
            };
            #[cfg(not(unix))]
            let linked = fs::hard_link(self.blob(id), path);
            linked.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
        })
    }
}

/// Makes the folders above `path`, then has `make` create it.
pub(super) fn create<T>(path: &Path, make: impl FnOnce(&Path) -> io::Result<T>) -> Result<T, FormatError> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| make(path)).map_err(FormatError::io("write", path))
}
