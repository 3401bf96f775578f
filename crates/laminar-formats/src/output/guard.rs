//! The files that no output may replace: a command's inputs, and any model, program or card.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use crate::FormatError;
use crate::checkpoint::folder::{CONFIG, INDEX, TEXT_FILES, WEIGHTS};

/// How far down an input folder is searched for links. A model's files lie at most one folder deep.
const DEPTH: usize = 2;

/// Refuses the existing file `path` if it is an input, a model's or a program.
pub(super) fn check(path: &Path, inputs: &[&Path]) -> Result<(), FormatError> {
    let real = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
    for input in inputs {
        if is_same_file(path, input) {
            return Err(FormatError::kept(path, format!("it is the input {}", input.display())));
        }
        if fs::canonicalize(input).is_ok_and(|folder| real.starts_with(folder)) || holds(input, path, DEPTH) {
            return Err(FormatError::kept(path, format!("it is a file of the input {}", input.display())));
        }
    }
    if has_weights(real) || is_in_model(path) || is_in_model(real) {
        return Err(FormatError::kept(path, "it is a model's file"));
    }
    if is_program(real) {
        return Err(FormatError::kept(path, "it is a program's text"));
    }
    Ok(())
}

/// Whether `folder` has `file` under any name, as a hub snapshot has its blobs.
fn holds(folder: &Path, file: &Path, depth: usize) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.any(|entry| is_same_file(&entry, file) || (depth > 1 && holds(&entry, file, depth - 1)))
}

#[cfg(unix)]
pub(super) fn inode(found: &fs::Metadata) -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    (found.dev(), found.ino())
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    // Opening a pipe would wait for a writer, so where an inode says enough, no file is opened.
    #[cfg(unix)]
    let identity = |path| fs::metadata(path).map(|found| inode(&found));
    #[cfg(not(unix))]
    let identity = same_file::Handle::from_path;
    matches!((identity(a), identity(b)), (Ok(a), Ok(b)) if a == b)
}

/// Up to `len` bytes from the start of a file.
fn front(path: &Path, len: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(len).read_to_end(&mut bytes));
    bytes
}

/// Whether a file starts as GGUF does, or as safetensors do: with a length under 2³², and then JSON.
fn has_weights(path: &Path) -> bool {
    matches!(front(path, 9)[..], [b'G', b'G', b'U', b'F', ..] | [_, _, _, _, 0, 0, 0, 0, b'{'])
}

/// Whether a file's place makes it part of a checkpoint, a bundle or the hub's cache.
fn is_in_model(path: &Path) -> bool {
    let has_beside = |name: &str| path.with_file_name(name).exists();
    let is_named = [CONFIG, INDEX].iter().chain(&TEXT_FILES).any(|name| path.ends_with(name));
    let is_blob =
        path.parent().is_some_and(|blobs| blobs.ends_with("blobs") && blobs.with_file_name("snapshots").exists());
    (is_named && (has_beside(WEIGHTS) || has_beside(INDEX))) || has_beside("bundle.blake3") || is_blob
}

/// Whether a file has the line that gives a program's version, such as `laminar 1`.
fn is_program(path: &Path) -> bool {
    let version = |line: &str| line.strip_prefix("laminar ")?.split_whitespace().next()?.parse::<u32>().ok();
    has_line(path, |line| version(line).is_some())
}

/// Whether a file reads as a card: TOML that gives the size of a memory.
pub(super) fn is_card(path: &Path) -> bool {
    has_line(path, |line| line.trim_start_matches('[').starts_with("memory_gib"))
}

/// Whether a line near the start of a file, without its indent, is as `wanted`.
fn has_line(path: &Path, wanted: impl Fn(&str) -> bool) -> bool {
    let text = front(path, 1 << 16);
    String::from_utf8_lossy(&text).lines().any(|line| wanted(line.trim_start_matches(['\u{feff}', ' ', '\t'])))
}
