//! The manifest, which lists a bundle's files with their checksums.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::BundleError;

/// What the manifest's `format` says, in every version.
pub(super) const FORMAT: &str = "laminar-bundle";
/// The version that this release writes. It reads every earlier one.
pub(super) const VERSION: u64 = 2;

pub(super) const MANIFEST: &str = "bundle.json";
/// The manifest's own checksum.
pub(super) const SEAL: &str = "bundle.blake3";
pub(super) const PROGRAM: &str = "program.txt";
pub(super) const TABLE: &str = "weights.json";
pub(super) const WEIGHTS: &str = "weights.bin";

/// No file but the weights is read past this size.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// The name of `rank`'s own copy of the file `name`, in a bundle for so many `ranks`.
pub(super) fn of_rank(name: &str, rank: usize, ranks: usize) -> String {
    if ranks > 1 { format!("chip{rank}-{name}") } else { name.into() }
}

/// What is known of a model beyond its program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct About {
    /// Its family's name, for display only.
    pub family: String,
    /// The most positions that it was trained to reach.
    pub max_positions: usize,
    /// The context that its RoPE is for, if it was compiled with LongRoPE's short factors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub short_positions: Option<usize>,
    /// The sequences that its bundle was asked to have, which tells a choice of one from no choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequences: Option<usize>,
    /// The context that its bundle was asked to have, likewise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ctx: Option<usize>,
    /// How it makes one result of a text, if it is an embedding model or a reranker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pooling: Option<laminar_model::Pooling>,
}

impl About {
    /// What `spec` says.
    pub fn of(spec: &laminar_model::ModelSpec) -> Self {
        Self {
            family: spec.family.clone(),
            max_positions: spec.max_positions,
            short_positions: spec.long_rope.as_ref().map(|long| long.original),
            sequences: None,
            ctx: None,
            pooling: spec.pooling.clone(),
        }
    }

    /// The most positions that the program, as it was compiled, is meant for.
    pub fn intended_ctx(&self) -> usize {
        self.short_positions.unwrap_or(usize::MAX).min(self.max_positions)
    }

    /// The context that it is laid out with while no memory is known, as in a plan or a bundle.
    pub fn nominal_ctx(&self) -> usize {
        self.intended_ctx().min(4096)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub format: String,
    pub version: u64,
    pub model: About,
    /// How many ranks it is split over, if several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chips: Option<usize>,
    /// Every other file but the seal.
    pub files: BTreeMap<String, Sum>,
}

impl Manifest {
    /// The manifest in `folder`, and its bytes. Its version is read first, since a later one may differ in all else.
    pub fn read(folder: &Path) -> Result<(Self, Vec<u8>), BundleError> {
        let path = &folder.join(MANIFEST);
        let bytes = read(path)?;
        let head: serde_json::Value = parse(path, &bytes)?;
        match head["version"].as_u64().filter(|_| head["format"] == FORMAT) {
            Some(1..=VERSION) => Ok((parse(path, &bytes)?, bytes)),
            Some(version @ 1..) => Err(BundleError::Newer { path: folder.into(), version, newest: VERSION }),
            _ => Err(BundleError::damaged(path, "it does not name the format and its version")),
        }
    }

    pub fn ranks(&self) -> usize {
        self.chips.unwrap_or(1).max(1)
    }
}

/// A file's size and checksum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Sum {
    pub bytes: u64,
    pub blake3: String,
}

impl Sum {
    pub fn of(bytes: &[u8]) -> Self {
        Self { bytes: bytes.len() as u64, blake3: blake3::hash(bytes).to_hex().to_string() }
    }
}

/// The size of a regular file. Opening anything else might wait for ever.
pub(super) fn size(path: &Path) -> Result<u64, BundleError> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => Ok(found.len()),
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(BundleError::io("read", path)(cause)),
        _ => Err(BundleError::damaged(path, "it is missing")),
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, BundleError> {
    if size(path)? > MAX_FILE_BYTES {
        return Err(BundleError::damaged(path, format!("it is larger than {MAX_FILE_BYTES} bytes")));
    }
    fs::read(path).map_err(BundleError::io("read", path))
}

pub(super) fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T, BundleError> {
    serde_json::from_slice(bytes).map_err(|error| BundleError::damaged(path, error))
}
