//! Where cards come from: the program, the user's folder of them, or any file.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use laminar_formats::read_text;

use crate::{Card, PlanError};

macro_rules! built_in {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../cards/", $name, ".toml")))),*] };
}

const BUILT_IN: &[(&str, &str)] = &built_in![
    "h100-sxm" "h200" "b200" "a100-80gb-sxm" "l40s" "mi300x" "rtx-4090" "rtx-3090" "rtx-5090" "m2-ultra" "m4-max"
    "wormhole-n150" "blackhole-p150" "alveo-u280" "alveo-v80"
];

/// The folder of the user's settings.
pub(crate) fn settings() -> Option<PathBuf> {
    let config = env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    Some(config.or_else(|| Some(env::home_dir()?.join(".config")))?.join("laminar"))
}

/// The folder of the user's own cards.
fn folder() -> Option<PathBuf> {
    Some(settings()?.join("cards"))
}

/// Replaces the file `name` in `folder`, wholly or not at all. Gives its path.
pub(crate) fn write_whole(folder: &Path, name: &str, text: &str) -> Result<PathBuf, PlanError> {
    let path = folder.join(name);
    let write = || {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.persist(&path)?;
        Ok(())
    };
    write().map_err(|error| PlanError::Unwritable { path: path.clone(), error })?;
    Ok(path)
}

impl Card {
    /// The name of the card that `calibrate` makes of this machine's CPU.
    pub const LOCAL: &str = "local";

    /// The name of the one that it makes of its first GPU.
    pub const LOCAL_GPU: &str = "local-gpu";

    /// The card called `name`, or else the file at that path. A card of the user's own hides a built-in one.
    pub fn find(name: &str) -> Result<Self, PlanError> {
        let own = folder().map(|folder| folder.join(format!("{name}.toml"))).filter(|path| path.is_file());
        match (own, BUILT_IN.iter().find(|(known, _)| *known == name)) {
            (Some(path), _) => Self::read(&path),
            (_, Some((_, text))) => Self::parse(text, name),
            _ if Path::new(name).exists() && !Path::new(name).is_dir() => Self::read(name.as_ref()),
            _ if [Self::LOCAL, Self::LOCAL_GPU].contains(&name) => Err(PlanError::NotCalibrated),
            _ => Err(PlanError::UnknownCard { name: name.into(), known: Self::names().join(", ") }),
        }
    }

    fn read(path: &Path) -> Result<Self, PlanError> {
        Self::parse(&read_text(path)?, &path.display().to_string())
    }

    /// The names that [`Card::find`] knows: the built-in cards, then the user's own.
    pub fn names() -> Vec<String> {
        let files = folder().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
        let mut own: BTreeSet<_> =
            files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned())).collect();
        own.retain(|name| !name.starts_with('.') && BUILT_IN.iter().all(|(known, _)| known != name));
        BUILT_IN.iter().map(|(name, _)| name.to_string()).chain(own).collect()
    }

    /// Saves it among the user's own cards, in place of any of its name. Gives the file's path.
    pub fn save(&self) -> Result<PathBuf, PlanError> {
        self.check()?;
        let name = format!("{}.toml", self.name.replace(std::path::is_separator, "-"));
        write_whole(&folder().ok_or(PlanError::NoHome)?, &name, &self.to_string())
    }
}
