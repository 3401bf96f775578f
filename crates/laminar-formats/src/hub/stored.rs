//! Lists and removes the models in the cache.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use same_file::Handle;

use super::cache::{Cache, files_under};
use super::choice::tagged;
use super::name::{MAIN, Name, Part};
use super::settings::Settings;
use crate::FormatError;
use crate::checkpoint::gguf::part_names;

/// A model in the cache.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CachedModel {
    /// The name that runs it, or removes it.
    pub name: String,
    /// The size of its files.
    pub bytes: u64,
    /// Whether it has weights, and not only a config or a tokenizer.
    pub has_weights: bool,
}

/// The models in the cache, by name. Each GGUF file is one, and so are a repository's other files together.
pub fn cached_models() -> Result<Vec<CachedModel>, FormatError> {
    Ok(list(&Settings::from_env()?))
}

/// Removes a model from the cache: a whole repository, one `@revision` of it, or one `:TAG` or `:file.gguf`. Content that anything
/// else in the cache links to stays. Gives the full name of what was removed, and the bytes that were freed.
pub fn remove_cached(model: &str) -> Result<(String, u64), FormatError> {
    remove(model, &Settings::from_env()?)
}

pub(super) fn list(settings: &Settings) -> Vec<CachedModel> {
    let folders = fs::read_dir(&settings.cache).into_iter().flatten().flatten();
    let repos = folders
        .filter_map(|folder| Some(folder.file_name().to_str()?.strip_prefix("models--")?.replacen("--", "/", 1)));
    let mut models = BTreeMap::<String, (BTreeSet<PathBuf>, bool)>::new();
    for repo in repos {
        let cache = Cache::new(&settings.cache, &repo, MAIN);
        for commit in cache.commits() {
            let revision = cache.refs().into_iter().filter(|(_, named)| *named == commit).map(|(name, _)| name);
            let revision = revision.min_by_key(|name| name != MAIN);
            for file in files_under(&cache.snapshot(&commit)) {
                // A link without its blob holds nothing.
                let Ok(content) = fs::canonicalize(cache.snapshot(&commit).join(&file)) else { continue };
                let is_gguf = file.ends_with(".gguf");
                let is_weights = is_gguf || file.ends_with(".safetensors");
                let first_part = part_names(&file).and_then(|parts| parts.into_iter().next()).unwrap_or(file);
                let part = if is_gguf { Part::File(first_part) } else { Part::Default };
                let name = Name { repo: repo.clone(), revision: revision.clone(), part };
                let (contents, has_weights) = models.entry(name.to_string()).or_default();
                contents.insert(content);
                *has_weights |= is_weights;
            }
        }
    }
    let size = |contents: &BTreeSet<PathBuf>| contents.iter().map(|path| own_bytes(path)).sum();
    models
        .into_iter()
        .map(|(name, (contents, has_weights))| CachedModel { name, bytes: size(&contents), has_weights })
        .collect()
}

/// The bytes that removing `path` frees: none if it is a link.
fn own_bytes(path: &Path) -> u64 {
    fs::symlink_metadata(path).ok().filter(|found| found.is_file()).map_or(0, |found| found.len())
}

/// A file with several hard links counts once.
fn bytes_under(folder: &Path) -> u64 {
    let mut seen = HashSet::new();
    let paths = files_under(folder).into_iter().map(|file| folder.join(file)).filter(|path| own_bytes(path) > 0);
    paths
        .filter(|path| Handle::from_path(path).map_or(true, |file| seen.insert(file)))
        .map(|path| own_bytes(&path))
        .sum()
}

pub(super) fn remove(model: &str, settings: &Settings) -> Result<(String, u64), FormatError> {
    let absent = || FormatError::NotCached { model: model.into(), cache: settings.cache.clone() };
    let mut name = Name::parse(model).ok_or_else(absent)?;
    let cache = Cache::new(&settings.cache, &name.repo, name.revision());
    let commits = if name.revision.is_some() { Vec::from_iter(cache.commit()) } else { cache.commits() };
    if !cache.root().is_dir() || (name.revision.is_some() && commits.is_empty()) {
        return Err(absent());
    }
    let before = bytes_under(cache.root());
    match &name.part {
        Part::Default if name.revision.is_none() => {
            fs::remove_dir_all(cache.root()).map_err(FormatError::io("remove", cache.root()))?;
        }
        Part::Default => {
            cache.remove_ref()?;
            // Another branch or tag may be at the same commit.
            if cache.refs().iter().all(|(_, named)| *named != commits[0]) {
                cache.remove_files(&commits, &files_under(&cache.snapshot(&commits[0])))?;
            }
        }
        Part::Tag(_) | Part::File(_) => {
            let file = named_file(&name, &cache.files(&commits))?.ok_or_else(absent)?;
            cache.remove_files(&commits, &part_names(&file).unwrap_or_else(|| vec![file.clone()]))?;
            name.part = Part::File(file);
        }
    }
    Ok((name.to_string(), before.saturating_sub(bytes_under(cache.root()))))
}

/// The one GGUF file among `files` that `name` means. A tag that fits several is refused, since nothing may be removed by a guess.
fn named_file(name: &Name, files: &[String]) -> Result<Option<String>, FormatError> {
    match &name.part {
        Part::Tag(tag) => match tagged(files, tag)[..] {
            [] => Ok(None),
            [file] => Ok(Some(file.clone())),
            ref several => {
                let files = Vec::from_iter(several.iter().map(|file| file.as_str())).join(", ");
                Err(FormatError::AmbiguousTag { model: name.to_string(), files })
            }
        },
        Part::File(file) => {
            let is_named =
                |cached: &&String| *cached == file || part_names(cached).is_some_and(|parts| parts.contains(file));
            Ok(files.iter().find(is_named).cloned())
        }
        Part::Default => Ok(None),
    }
}
