//! Opens a bundle: checks every file but the weights against its checksum, and certifies the program again.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use laminar_check::{Certificate, Certified, certify};
use laminar_formats::Storage;
use laminar_ir::{Graphs, Layout, RecognizedProgram};
use serde::de::DeserializeOwned;

use super::{
    About, BundleError, CERTIFICATES, FORMAT, LAYOUT, MANIFEST, Manifest, SEAL, STAGES, Sum, TEXT, VERSION, WEIGHTS,
};

/// No file but the weights is read past this size.
const LARGEST_FILE: u64 = 256 << 20;

/// A bundle that has been opened and rechecked.
#[derive(Debug)]
#[non_exhaustive]
pub struct Bundle {
    /// What the model is.
    pub about: About,
    /// Its program's text.
    pub text: RecognizedProgram,
    /// The graph of each cut.
    pub graphs: Graphs,
    /// Its stored program and layout.
    pub certified: Certified,
    /// Its weight image, open since it was checked, so that a newer bundle in the same place cannot be mixed in.
    pub weights: File,
    weights_sum: (PathBuf, String),
}

/// The size of a regular file. Opening anything else might wait for ever.
fn size(path: &Path) -> Result<u64, BundleError> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => Ok(found.len()),
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(BundleError::io("read", path)(cause)),
        _ => Err(BundleError::damaged(path, "it is missing")),
    }
}

fn read(path: &Path) -> Result<Vec<u8>, BundleError> {
    if size(path)? > LARGEST_FILE {
        return Err(BundleError::damaged(path, format!("it is larger than {LARGEST_FILE} bytes")));
    }
    fs::read(path).map_err(BundleError::io("read", path))
}

fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T, BundleError> {
    serde_json::from_slice(bytes).map_err(|error| BundleError::damaged(path, error))
}

/// The manifest and its bytes. Its version is read first, since a later one may differ in all else.
pub(super) fn manifest(folder: &Path) -> Result<(Manifest, Vec<u8>), BundleError> {
    let path = &folder.join(MANIFEST);
    let bytes = read(path)?;
    let head: serde_json::Value = parse(path, &bytes)?;
    match head["version"].as_u64().filter(|_| head["format"] == FORMAT) {
        Some(VERSION) => Ok((parse(path, &bytes)?, bytes)),
        Some(version) if version > VERSION => Err(BundleError::Newer { path: folder.into(), version }),
        _ => Err(BundleError::damaged(path, "it does not name the format and its version")),
    }
}

impl Bundle {
    /// Whether `path` is a folder that means to be a bundle.
    pub fn is_at(path: &Path) -> bool {
        [MANIFEST, SEAL].iter().any(|name| path.join(name).exists())
    }

    /// The layout that the bundle in `folder` was compiled with. It is checked only when the bundle is opened.
    pub fn layout(folder: &Path) -> Result<Layout, BundleError> {
        let path = &manifest(folder).map(|_| folder.join(LAYOUT))?;
        parse(path, &read(path)?)
    }

    /// Opens the bundle in `folder`. The weights are checked by size only: see [`check_weights`](Self::check_weights).
    pub fn open(folder: &Path) -> Result<Self, BundleError> {
        let (Manifest { model, files, .. }, bytes) = manifest(folder)?;
        if read(&folder.join(SEAL))? != Sum::of(&bytes).blake3.as_bytes() {
            return Err(BundleError::damaged(&folder.join(MANIFEST), format!("its checksum is not the one in {SEAL}")));
        }
        let listed = |name: &str| {
            let sum = files.get(name).filter(|_| Path::new(name).file_name() == Some(name.as_ref()));
            let sum = sum.ok_or_else(|| {
                BundleError::damaged(&folder.join(MANIFEST), format!("it has no sound entry for `{name}`"))
            })?;
            let (path, found) = (folder.join(name), size(&folder.join(name))?);
            if found == sum.bytes {
                Ok((path, sum))
            } else {
                Err(BundleError::damaged(&path, format!("it has {found} bytes, not {}", sum.bytes)))
            }
        };
        let checked = |name: &str| {
            let (path, sum) = listed(name)?;
            let bytes = read(&path)?;
            if Sum::of(&bytes) == *sum {
                Ok((path, bytes))
            } else {
                Err(BundleError::damaged(&path, "its checksum is wrong"))
            }
        };
        let mut text_files =
            files.keys().filter(|name| ![TEXT, STAGES, LAYOUT, CERTIFICATES, WEIGHTS].contains(&name.as_str()));
        text_files.try_for_each(|name| checked(name).map(drop))?;

        let (path, bytes) = checked(TEXT)?;
        let text: RecognizedProgram =
            String::from_utf8_lossy(&bytes).parse().map_err(|error| BundleError::damaged(&path, error))?;
        let graphs = Graphs::lift(&text, &|_| Storage::Unplaced).map_err(|error| BundleError::damaged(&path, error))?;
        let (stages, layout, certificates) = (checked(STAGES)?, checked(LAYOUT)?, checked(CERTIFICATES)?);
        let certified = certify(&graphs, parse(&stages.0, &stages.1)?, parse(&layout.0, &layout.1)?);
        let certified = certified.map_err(|fault| BundleError::damaged(&stages.0, fault))?;
        if parse::<Vec<Certificate>>(&certificates.0, &certificates.1)? != certified.certificates() {
            return Err(BundleError::damaged(&certificates.0, "they are of another program"));
        }
        let (path, sum) = listed(WEIGHTS)?;
        let weights = File::open(&path).map_err(BundleError::io("read", &path))?;
        Ok(Self { about: model, text, graphs, certified, weights, weights_sum: (path, sum.blake3.clone()) })
    }

    /// Checks the bytes of the weight image against their checksum. It reads them all, which loading does not wait for.
    pub fn check_weights(&self, image: &[u8]) -> Result<(), BundleError> {
        let (path, sum) = &self.weights_sum;
        if Sum::of(image).blake3 == *sum { Ok(()) } else { Err(BundleError::damaged(path, "its checksum is wrong")) }
    }
}
