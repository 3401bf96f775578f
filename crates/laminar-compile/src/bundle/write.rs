//! Writes a bundle beside its place, then renames it there, so that no reader ever sees half of one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use laminar_check::Certified;
use laminar_ir::RecognizedProgram;

use super::read::manifest;
use super::{
    About, BundleError, CERTIFICATES, FORMAT, LAYOUT, MANIFEST, Manifest, SEAL, STAGES, Sum, TEXT, VERSION, WEIGHTS,
};

/// What goes into a bundle.
pub struct Contents<'a> {
    /// What the model is.
    pub about: &'a About,
    /// Its program's text.
    pub text: &'a RecognizedProgram,
    /// Its lowered program and layout.
    pub certified: &'a Certified,
    /// Its packed weights.
    pub weights: &'a [u8],
    /// Its tokenizer's and its template's files, by name.
    pub text_files: &'a [(&'static str, Vec<u8>)],
}

/// Refuses a `path` that holds anything but one bundle's own files.
pub fn check_target(path: &Path) -> Result<(), BundleError> {
    let occupied = |reason: String| Err(BundleError::Occupied { path: path.into(), reason });
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(found) if !found.is_dir() => return occupied("it is not a folder".into()),
        other => other.map_err(BundleError::io("read", path))?,
    };
    let own = manifest(path).ok().map(|(manifest, _)| manifest.files);
    for entry in fs::read_dir(path).map_err(BundleError::io("read", path))? {
        let name = entry.map_err(BundleError::io("read", path))?.file_name().to_string_lossy().into_owned();
        match &own {
            None => return occupied("it is not a bundle that this release can read".into()),
            Some(own) if own.contains_key(&name) || name == MANIFEST || name == SEAL => {}
            Some(_) => return occupied(format!("`{name}` in it is no part of a bundle")),
        }
    }
    Ok(())
}

impl Contents<'_> {
    /// Writes the bundle as the folder `path`, which must be absent, empty or a bundle.
    pub fn write(&self, path: &Path) -> Result<(), BundleError> {
        let path = &std::path::absolute(path).map_err(BundleError::io("write", path))?;
        let parent = path.parent().unwrap_or(path);
        fs::create_dir_all(parent).map_err(BundleError::io("create", parent))?;
        let work = tempfile::Builder::new()
            .prefix(".laminar-")
            .tempdir_in(parent)
            .map_err(BundleError::io("write in", parent))?;
        let (new, old) = (work.path().join("new"), work.path().join("old"));
        self.fill(&new).map_err(BundleError::io("write", path))?;

        // A folder that holds anything cannot be renamed over, so the old bundle moves aside first.
        check_target(path)?;
        if path.exists() {
            fs::rename(path, &old).map_err(BundleError::io("replace", path))?;
        }
        fs::rename(&new, path).inspect_err(|_| _ = fs::rename(&old, path)).map_err(BundleError::io("write", path))
    }

    fn fill(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir(folder)?;
        let save = |name: &str, bytes: &[u8]| {
            let mut file = File::create(folder.join(name))?;
            file.write_all(bytes)?;
            file.sync_all().map(|()| (name.to_owned(), Sum::of(bytes)))
        };
        let own = [
            (TEXT, self.text.to_string().into_bytes()),
            (STAGES, serde_json::to_vec(self.certified.program())?),
            (LAYOUT, serde_json::to_vec(self.certified.layout())?),
            (CERTIFICATES, serde_json::to_vec_pretty(&self.certified.certificates())?),
        ];
        let files = own
            .iter()
            .chain(self.text_files)
            .map(|(name, bytes)| save(name, bytes))
            .chain([save(WEIGHTS, self.weights)]);
        let manifest = Manifest {
            format: FORMAT.into(),
            version: VERSION,
            model: self.about.clone(),
            files: files.collect::<io::Result<_>>()?,
        };
        let (_, sum) = save(MANIFEST, &serde_json::to_vec_pretty(&manifest)?)?;
        save(SEAL, sum.blake3.as_bytes()).map(drop)
    }
}
