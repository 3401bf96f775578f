//! Getting one file's bytes into the cache.

use std::fs;
use std::io::{Read, Seek, SeekFrom, Write};

use super::cache::{Cache, has_hash, open_to_write};
use super::client::Client;
use crate::{Algorithm, Checksum, FormatError};

/// How far a download has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The file's name in its repository.
    pub file: String,
    /// The bytes on disk so far, counting those of an earlier, interrupted download.
    pub done: u64,
    /// The file's size in bytes.
    pub total: u64,
}

/// Makes sure that the cache has the file's content, and gives the name of its blob.
pub(super) fn download(
    client: &Client,
    cache: &Cache,
    commit: &str,
    file: &str,
    progress: &mut dyn FnMut(Progress),
) -> Result<String, FormatError> {
    let blob = client.describe(commit, file)?;
    let _lock = cache.lock(&blob.id)?;
    let whole = cache.blob(&blob.id);
    if let Ok(found) = whole.metadata() {
        if found.len() == blob.size && has_hash(&whole, &blob.id)? {
            return Ok(blob.id);
        }
        // Someone may have edited it through a snapshot's link.
        if let Some(snapshot) = cache.snapshot_that_links(file, &blob.id) {
            return Err(cache.differs(&snapshot, file, &blob.id));
        }
    }
    let path = whole.with_added_extension("incomplete");
    let unwritable = |error| FormatError::io("write", &path)(error);
    let mut partial = open_to_write(&path)?;
    let mut done = partial.metadata().map_err(unwritable)?.len();
    let mut buffer = vec![0; 1 << 18];
    while done != blob.size {
        let resumed = if done < blob.size { done } else { 0 };
        let (start, mut body) = client.read(commit, file, resumed, None)?;
        partial.set_len(start).and_then(|()| partial.seek(SeekFrom::Start(start))).map_err(unwritable)?;
        done = start;
        let cause = loop {
            progress(Progress { file: file.into(), done, total: blob.size });
            let len = match body.read(&mut buffer) {
                Ok(0) => break "the connection closed".into(),
                Ok(len) => len,
                Err(error) => break error.to_string(),
            };
            done += len as u64;
            if done > blob.size {
                partial.set_len(0).map_err(unwritable)?;
                return Err(client.bad_reply(format!("more than the {} bytes of {file}", blob.size)));
            }
            partial.write_all(&buffer[..len]).map_err(unwritable)?;
        };
        // A broken connection is tried again for as long as each try gets further.
        if done <= resumed {
            return Err(client.unreachable(format!("{file} stopped at {done} of {} bytes: {cause}", blob.size)));
        }
    }
    // Read back from disk, so that it covers the bytes of earlier tries too.
    if !has_hash(&path, &blob.id)? {
        fs::remove_file(&path).map_err(unwritable)?;
        let hash = if blob.id.len() == 64 { "SHA-256" } else { "git SHA-1" };
        return Err(client.bad_reply(format!("a damaged {file}, whose {hash} is not the stated one; try again")));
    }
    partial.sync_all().map_err(unwritable)?;
    Checksum::keep_across(&partial, Algorithm::Sha256, || fs::rename(&path, &whole)).map_err(unwritable)?;
    Ok(blob.id)
}
