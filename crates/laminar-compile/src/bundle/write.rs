//! Writes a bundle beside its place, then renames it there, so that no reader ever sees half of one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use laminar_check::Certified;
use laminar_ir::RecognizedProgram;
use serde_json::json;

use super::read::manifest;
use super::{
    About, BundleError, CERTIFICATES, FORMAT, LAYOUT, MANIFEST, Manifest, SEAL, STAGES, Sum, TEXT, VERSION, WEIGHTS,
    of_chip,
};

/// What goes into a bundle.
pub struct Contents<'a, I, E> {
    /// What the model is.
    pub about: &'a About,
    /// Its program's text.
    pub text: &'a RecognizedProgram,
    /// Its lowered program and layout.
    pub certified: &'a Certified,
    /// Those of its chips, if it is split.
    pub chips: &'a [Certified],
    /// Packs the weights of the model, or of one of its chips.
    pub weights: &'a dyn Fn(&Certified) -> Result<I, E>,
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

impl<I: AsRef<[u8]>, E: From<BundleError>> Contents<'_, I, E> {
    /// Writes the bundle as the folder `path`, which must be absent, empty or a bundle.
    pub fn write(&self, path: &Path) -> Result<(), E> {
        let path = &std::path::absolute(path).map_err(BundleError::io("write", path))?;
        let parent = path.parent().unwrap_or(path);
        fs::create_dir_all(parent).map_err(BundleError::io("create", parent))?;
        let work = tempfile::Builder::new()
            .prefix(".laminar-")
            .tempdir_in(parent)
            .map_err(BundleError::io("write in", parent))?;
        let (new, old) = (work.path().join("new"), work.path().join("old"));
        self.fill(&new, path)?;

        // A folder that holds anything cannot be renamed over, so the old bundle moves aside first.
        check_target(path)?;
        if path.exists() {
            fs::rename(path, &old).map_err(BundleError::io("replace", path))?;
        }
        Ok(fs::rename(&new, path)
            .inspect_err(|_| _ = fs::rename(&old, path))
            .map_err(BundleError::io("write", path))?)
    }

    /// Errors name `path`, where the folder is going.
    fn fill(&self, folder: &Path, path: &Path) -> Result<(), E> {
        fs::create_dir(folder).map_err(BundleError::io("write", path))?;
        let save = |name: &str, bytes: &[u8]| {
            let saved = File::create(folder.join(name))
                .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
            saved.map(|()| (name.to_owned(), Sum::of(bytes))).map_err(BundleError::io("write", path))
        };
        let mut files = vec![save(TEXT, self.text.to_string().as_bytes())?];
        for (name, bytes) in self.text_files {
            files.push(save(name, bytes)?);
        }
        for certified in [self.certified].into_iter().chain(self.chips) {
            let (chip, chips) = certified.place();
            let name = |name: &str| if chips > 1 { of_chip(chip, name) } else { name.into() };
            files.push(save(&name(STAGES), json!(certified.program()).to_string().as_bytes())?);
            files.push(save(&name(LAYOUT), json!(certified.layout()).to_string().as_bytes())?);
            files.push(save(&name(CERTIFICATES), format!("{:#}", json!(certified.certificates())).as_bytes())?);
            // One image at a time is in memory.
            if chips == self.chips.len().max(1) {
                files.push(save(&name(WEIGHTS), (self.weights)(certified)?.as_ref())?);
            }
        }
        let (model, chips) = (self.about.clone(), Some(self.chips.len()).filter(|chips| *chips > 1));
        let manifest =
            Manifest { format: FORMAT.into(), version: VERSION, model, chips, files: files.into_iter().collect() };
        let (_, sum) = save(MANIFEST, format!("{:#}", json!(manifest)).as_bytes())?;
        save(SEAL, sum.blake3.as_bytes())?;
        Ok(())
    }
}
