//! One repository's place in the cache, laid out as Python's `huggingface_hub` does it.
//!
//! ```text
//! .locks/models--owner--name/<blob>.lock
//! models--owner--name/
//!     refs/<revision>               the commit of a branch or a tag, such as `main`
//!     blobs/<blob>                  content; <blob>.incomplete while it arrives
//!     snapshots/<commit>/<file>     a link to a blob, or the blob itself where there are no links
//!     .no_exist/<commit>/<file>     an empty mark: the commit has no such file
//!     trees/<commit>.json           the commit's files; only Python writes this
//!     .was_main/<commit>            an empty mark: `refs/main` has named this commit; only Laminar writes this
//! ```

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use same_file::is_same_file;

use super::client::is_hash;
use super::name::MAIN;
use crate::output::Draft;
use crate::{Algorithm, Checksum, FormatError, read_json, read_text};

const WAS_MAIN: &str = ".was_main";

pub(super) struct Cache {
    root: PathBuf,
    locks: PathBuf,
    /// The branch, tag or commit that is wanted.
    revision: String,
}

impl Cache {
    pub fn new(cache: &Path, repo: &str, revision: &str) -> Cache {
        let name = format!("models--{}", repo.replace('/', "--"));
        Cache { root: cache.join(&name), locks: cache.join(".locks").join(name), revision: revision.into() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    fn ref_path(&self) -> PathBuf {
        self.root.join("refs").join(&self.revision)
    }

    /// The commit that the revision was at when it was last fetched. Python writes no ref for a revision that is a commit.
    pub fn commit(&self) -> Option<String> {
        let named = read_text(self.ref_path()).ok().map(|commit| commit.trim().to_owned());
        let itself = || self.snapshot(&self.revision).is_dir().then(|| self.revision.clone());
        named.or_else(itself).filter(|commit| is_hash(commit))
    }

    pub fn set_commit(&self, commit: &str) -> Result<(), FormatError> {
        let has_ref = self.ref_path().exists();
        let previous = self.commit().filter(|_| has_ref);
        if previous.as_deref() == Some(commit) {
            return Ok(());
        }
        for commit in previous.as_deref().into_iter().chain([commit]).filter(|_| self.revision == MAIN) {
            create(&self.root.join(WAS_MAIN).join(commit), |path| File::create(path))?;
        }
        let written = create(&self.ref_path(), |path| {
            // The draft is not in `refs`, where Python would take its files for branches.
            let draft = Draft::within(&self.root)?;
            draft.fill_file(previous.is_some().then_some(path), |out| out.write_all(commit.as_bytes()))?;
            draft.replace_file(path)
        });
        // A commit's own ref only keeps it from being taken for one of main's, so a cache that cannot be written does without.
        if self.revision == commit { Ok(()) } else { written }
    }

    pub fn remove_ref(&self) -> Result<(), FormatError> {
        remove_if_there(&self.ref_path())
    }

    /// The commits that the revision is known to have been at, from the latest back.
    pub fn known_commits(&self) -> impl Iterator<Item = String> {
        let earlier = if self.revision == MAIN { newest_first(&self.root.join(WAS_MAIN)) } else { Vec::new() };
        self.commit().into_iter().chain(earlier)
    }

    /// The commits of all snapshots, from the latest back.
    pub fn commits(&self) -> Vec<String> {
        newest_first(&self.root.join("snapshots"))
    }

    /// Each branch and tag, with its commit.
    pub fn refs(&self) -> Vec<(String, String)> {
        let folder = self.root.join("refs");
        let with_commit = |name: String| Some((name.clone(), read_text(folder.join(name)).ok()?.trim().to_owned()));
        files_under(&folder).into_iter().filter_map(with_commit).collect()
    }

    /// The commits that main may have been at: those of the snapshots that no branch or tag names, which Python leaves behind.
    pub fn unnamed_commits(&self) -> impl Iterator<Item = String> {
        let refs = self.refs();
        let commits = if self.revision == MAIN { self.commits() } else { Vec::new() };
        commits.into_iter().filter(move |commit| refs.iter().all(|(_, named)| named != commit))
    }

    /// The names of the files that any of these snapshots has, in order.
    pub fn files(&self, commits: &[String]) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter(commits.iter().flat_map(|commit| files_under(&self.snapshot(commit)))))
    }

    /// Removes `files` from these snapshots, and then those of their blobs that no snapshot links to.
    pub fn remove_files(&self, commits: &[String], files: &[String]) -> Result<(), FormatError> {
        let mut blobs = BTreeSet::new();
        for commit in commits {
            let snapshot = self.snapshot(commit);
            for file in files {
                blobs.extend(self.blob_of(commit, file));
                remove_if_there(&snapshot.join(file))?;
                // Only empty folders go. A ref must keep its snapshot, or Python takes the cache for damaged.
                let is_named = self.refs().iter().any(|(_, named)| named == commit);
                let folders =
                    Path::new(file).ancestors().skip(1).filter(|folder| !is_named || *folder != Path::new(""));
                folders.for_each(|folder| _ = fs::remove_dir(snapshot.join(folder)));
            }
        }
        for commit in self.commits() {
            for id in files_under(&self.snapshot(&commit)).iter().filter_map(|file| self.blob_of(&commit, file)) {
                blobs.remove(&id);
            }
        }
        blobs.iter().try_for_each(|id| remove_if_there(&self.blob(id)))
    }

    /// The blob that a snapshot's file is a link to, symbolic or hard.
    pub fn blob_of(&self, commit: &str, file: &str) -> Option<String> {
        let path = self.snapshot(commit).join(file);
        let Ok(target) = fs::read_link(&path) else {
            let is_linked = |id: &String| is_same_file(self.blob(id), &path).unwrap_or(false);
            return files_under(&self.root.join("blobs")).into_iter().find(is_linked);
        };
        if !target.parent()?.ends_with("blobs") {
            return None;
        }
        Some(target.file_name()?.to_str()?.into())
    }

    /// The commit of any snapshot whose `file` is the blob `id`.
    pub fn snapshot_that_links(&self, file: &str, id: &str) -> Option<String> {
        self.commits().into_iter().find(|commit| self.blob_of(commit, file).as_deref() == Some(id))
    }

    /// Refuses a snapshot's file that no longer has the hash that its blob is named for.
    pub fn check(&self, commit: &str, file: &str) -> Result<(), FormatError> {
        match self.blob_of(commit, file).filter(|id| self.blob(id).is_file()) {
            Some(id) if !has_hash(&self.blob(&id), &id)? => Err(self.differs(commit, file, &id)),
            _ => Ok(()),
        }
    }

    pub fn differs(&self, commit: &str, file: &str, id: &str) -> FormatError {
        let snapshot = self.snapshot(commit);
        let model = if file.ends_with(".gguf") { snapshot.join(file) } else { snapshot };
        FormatError::CacheDiffers { file: file.into(), blob: self.blob(id), model }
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

    /// The mark only saves a request, so a cache that cannot be written does without.
    pub fn set_absent(&self, commit: &str, file: &str) {
        let _ = create(&self.absence_mark(commit, file), |path| File::create_new(path));
    }

    fn absence_mark(&self, commit: &str, file: &str) -> PathBuf {
        self.root.join(".no_exist").join(commit).join(file)
    }

    /// Waits for other processes, Python's too, to finish with a blob. Dropping the file unlocks it.
    pub fn lock(&self, id: &str) -> Result<File, FormatError> {
        let path = self.locks.join(format!("{id}.lock"));
        let file = open_to_write(&path)?;
        file.lock().map_err(FormatError::io("lock", &path))?;
        Ok(file)
    }

    /// Makes a whole blob appear in a snapshot. Windows allows symbolic links only to developers, and exFAT has no links at all.
    pub fn link(&self, commit: &str, file: &str, id: &str) -> Result<(), FormatError> {
        create(&self.snapshot(commit).join(file), |path| {
            #[cfg(unix)]
            {
                let up = "../".repeat(Path::new(file).components().count() + 1);
                _ = std::os::unix::fs::symlink(format!("{up}blobs/{id}"), path);
            }
            if path.symlink_metadata().is_ok() {
                return Ok(());
            }
            fs::hard_link(self.blob(id), path).or_else(|_| fs::rename(self.blob(id), path))
        })
    }
}

/// Makes the folders above `path`, then has `make` create it.
pub(super) fn create<T>(path: &Path, make: impl FnOnce(&Path) -> io::Result<T>) -> Result<T, FormatError> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| make(path)).map_err(FormatError::io("write", path))
}

/// Opens or makes a file, and keeps what it holds. Windows would neither lock nor shorten one that was opened to append.
pub(super) fn open_to_write(path: &Path) -> Result<File, FormatError> {
    create(path, |path| File::options().write(true).create(true).truncate(false).open(path))
}

fn remove_if_there(path: &Path) -> Result<(), FormatError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(FormatError::io("remove", path)(error)),
        _ => Ok(()),
    }
}

/// The paths of the files and links under `folder`, from there, with `/` between their parts. Links to folders are not followed.
pub(super) fn files_under(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            files.extend(files_under(&entry.path()).into_iter().map(|inner| format!("{name}/{inner}")));
        } else {
            files.push(name);
        }
    }
    files
}

/// Whether a file has the hash `id`. A mirror's id of any other shape is no hash, and says nothing against the file.
pub(super) fn has_hash(path: &Path, id: &str) -> Result<bool, FormatError> {
    let algorithms: &[_] = match (id.len(), id.bytes().all(|digit| digit.is_ascii_hexdigit())) {
        (64, true) => &[Algorithm::Sha256],
        (40, true) => &[Algorithm::GitSha1, Algorithm::Sha1],
        _ => return Ok(true),
    };
    let file = File::open(path).map_err(FormatError::io("read", path))?;
    for algorithm in algorithms {
        if Checksum::of(&file, *algorithm).map_err(FormatError::io("read", path))?.hex.eq_ignore_ascii_case(id) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The names in a folder that are hashes.
fn newest_first(folder: &Path) -> Vec<String> {
    let mut entries = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten());
    entries.sort_by_cached_key(|entry| Reverse(entry.metadata().and_then(|found| found.modified()).ok()));
    entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| is_hash(name)).collect()
}
