//! From a model's name to its files, which are fetched from the Hugging Face hub if the cache lacks them.

mod cache;
mod client;
mod download;
mod headers;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use self::cache::Cache;
use self::client::{Client, Listing};
use self::download::download;
use self::settings::Settings;
use crate::folder::{CONFIG, INDEX, Index, TEXT_FILES, TOKENIZER, WEIGHTS, lacks, stays_inside};
use crate::gguf::part_names;
use crate::{Checkpoint, FormatError};

/// How much of a model is needed. A GGUF file is fetched whole; [`remote_header`] reads less.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    /// Enough to run it: what `Text` has, and the safetensors.
    Weights,
    /// The config, the tokenizer, the chat template and the sampling defaults.
    Text,
    /// Only `config.json`.
    Config,
}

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

/// Finds a model's files, downloading what is missing.
///
/// A path that exists is returned as it is. `owner/name` gives that repository's folder in the Hugging Face cache,
/// and `owner/name:file.gguf` gives the one file, with its other parts beside it if it is split. The cache is shared
/// with Python's `huggingface_hub`, as are the variables `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN`, `HF_ENDPOINT` and
/// `HF_HUB_OFFLINE`. A cached model is used without asking the hub for a newer one.
pub fn locate(model: &str, fetch: Fetch, progress: &mut dyn FnMut(Progress)) -> Result<PathBuf, FormatError> {
    if Path::new(model).exists() {
        return Ok(model.into());
    }
    Wanted::parse(model, fetch)?.locate(&Settings::from_env(), progress)
}

/// The header of `owner/name:file.gguf`, read by ranges. `None` if `model` is anything else, or is in the cache.
pub fn remote_header(model: &str) -> Result<Option<Checkpoint>, FormatError> {
    match Wanted::parse(model, Fetch::Config) {
        Ok(wanted) if !Path::new(model).exists() => wanted.header(&Settings::from_env()),
        _ => Ok(None),
    }
}

/// A model on the hub, and how much of it to get.
struct Wanted<'a> {
    repo: &'a str,
    gguf: Option<&'a str>,
    fetch: Fetch,
}

/// How much of what is wanted a snapshot has.
#[derive(PartialEq)]
enum Cached {
    All,
    /// All that is required, but only the hub knows whether there are more optional files.
    Enough,
    TooLittle,
}

impl<'a> Wanted<'a> {
    fn parse(model: &'a str, fetch: Fetch) -> Result<Wanted<'a>, FormatError> {
        let (repo, gguf) = model.split_once(':').map_or((model, None), |(repo, file)| (repo, Some(file)));
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && !name.contains("--")
        };
        let is_file = [".gguf", ".json", ".safetensors"].iter().any(|end| repo.ends_with(end));
        let is_id = gguf.map_or(!is_file, |file| file.ends_with(".gguf") && stays_inside(file));
        match repo.split_once('/').filter(|(owner, name)| is_id && is_name(owner) && is_name(name)) {
            Some((owner, name)) if gguf.is_none() && Path::new(owner).is_dir() => {
                Err(FormatError::NotInFolder { folder: owner.into(), name: name.into() })
            }
            Some(_) => Ok(Wanted { repo, gguf, fetch }),
            None => Err(FormatError::NoSuchModel { model: model.into() }),
        }
    }

    fn locate(&self, settings: &Settings, progress: &mut dyn FnMut(Progress)) -> Result<PathBuf, FormatError> {
        let cache = Cache::new(&settings.cache, self.repo);
        let result = |commit: &str| cache.snapshot(commit).iter().chain(self.gguf.map(AsRef::as_ref)).collect();
        let client = Client::new(settings, self.repo);
        let listing = match cache.commit().map(|commit| (self.cached(&cache, &commit), commit)) {
            Some((Cached::All, commit)) => return Ok(result(&commit)),
            Some((Cached::Enough, commit)) => match (!settings.offline).then(|| client.list(Duration::from_secs(2))) {
                // A newer commit could mean new weights, which nobody asked to wait for.
                Some(Ok(listing)) if listing.commit == commit => listing,
                _ => return Ok(result(&commit)),
            },
            _ if settings.offline => {
                let model = self.gguf.map_or(self.repo.into(), |file| format!("{}:{file}", self.repo));
                return Err(FormatError::Offline { model, cache: settings.cache.clone() });
            }
            _ => client.list(Duration::from_secs(60))?,
        };
        self.fill(&client, &cache, &listing, progress)?;
        // Last, so that an interrupted download leaves the previous commit in use.
        cache.set_commit(&listing.commit)?;
        Ok(result(&listing.commit))
    }

    fn header(&self, settings: &Settings) -> Result<Option<Checkpoint>, FormatError> {
        let cache = Cache::new(&settings.cache, self.repo);
        let is_cached = cache.commit().is_some_and(|commit| self.cached(&cache, &commit) == Cached::All);
        let Some(file) = self.gguf.filter(|_| !is_cached && !settings.offline) else { return Ok(None) };
        let client = Client::new(settings, self.repo);
        let Listing { commit, files } = client.list(Duration::from_secs(60))?;
        self.check_required(&files)?;
        Checkpoint::open_gguf(file.as_ref(), &|part| headers::read(&client, &commit, part)).map(Some)
    }

    fn lacking(&self, wanted: &str, files: &[String]) -> FormatError {
        lacks(self.repo, wanted, files, |file| format!("{}:{file}", self.repo))
    }

    fn check_required(&self, files: &[String]) -> Result<(), FormatError> {
        let absent = self.required_files().into_iter().find(|file| !files.contains(file));
        absent.map_or(Ok(()), |file| Err(self.lacking(&file, files)))
    }

    fn required_files(&self) -> Vec<String> {
        self.gguf.and_then(part_names).unwrap_or_else(|| vec![self.gguf.unwrap_or(CONFIG).into()])
    }

    fn optional_files(&self) -> &[&str] {
        if self.gguf.is_none() && self.fetch != Fetch::Config { &TEXT_FILES } else { &[] }
    }

    fn needs_safetensors(&self) -> bool {
        self.gguf.is_none() && self.fetch == Fetch::Weights
    }

    fn cached(&self, cache: &Cache, commit: &str) -> Cached {
        let snapshot = cache.snapshot(commit);
        let has = |file: &str| snapshot.join(file).exists();
        let has_shards = || Index::read(&snapshot.join(INDEX)).is_ok_and(|index| index.shards().into_keys().all(has));
        let has_required = self.required_files().iter().all(|file| has(file))
            && (!self.needs_safetensors() || has(WEIGHTS) || has_shards());
        let unsure: Vec<_> =
            self.optional_files().iter().filter(|file| !has(file) && !cache.is_absent(commit, file)).collect();
        if !has_required || unsure.contains(&&TOKENIZER) {
            Cached::TooLittle
        } else if unsure.is_empty() {
            Cached::All
        } else {
            Cached::Enough
        }
    }

    /// Adds what is wanted to the listed commit's snapshot.
    fn fill(
        &self,
        client: &Client,
        cache: &Cache,
        Listing { commit, files }: &Listing,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<(), FormatError> {
        let listed = |file: &str| files.iter().any(|listed| listed == file);
        self.check_required(files)?;
        if self.needs_safetensors() && !listed(WEIGHTS) && !listed(INDEX) {
            return Err(self.lacking(WEIGHTS, files));
        }
        let add = |file: &str, progress: &mut dyn FnMut(Progress)| match cache.snapshot(commit).join(file).exists() {
            true => Ok(()),
            false => cache.link(commit, file, &download(client, cache, commit, file, progress)?),
        };
        self.required_files().iter().try_for_each(|file| add(file, progress))?;
        for file in self.optional_files() {
            if listed(file) { add(file, progress) } else { cache.set_absent(commit, file) }?;
        }
        if !self.needs_safetensors() {
            return Ok(());
        }
        if listed(WEIGHTS) {
            return add(WEIGHTS, progress);
        }
        // The index is linked after its shards, so that a snapshot never lists a shard that is still on its way.
        let index = download(client, cache, commit, INDEX, progress)?;
        for shard in Index::read(&cache.blob(&index))?.shards().into_keys() {
            if !listed(shard) {
                return Err(client.bad_reply(format!("an index that lists {shard}, which the repository lacks")));
            }
            add(shard, progress)?;
        }
        cache.link(commit, INDEX, &index)
    }
}
