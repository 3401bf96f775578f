//! The ways in which model cards name a model on the hub.

use std::fmt::{self, Display, Formatter};

use percent_encoding::percent_decode_str;

use crate::checkpoint::folder::stays_inside;

pub(super) const MAIN: &str = "main";

/// What a hub's address may start with.
const SCHEMES: [&str; 2] = ["https://", "http://"];
const HOSTS: [&str; 3] = ["hf.co/", "huggingface.co/", "www.huggingface.co/"];

/// A repository, and what of it is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name {
    /// As `owner/name`.
    pub repo: String,
    /// A branch, a tag or a commit.
    pub revision: Option<String>,
    pub part: Part,
}

/// Which of a repository's models is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Part {
    /// Its safetensors, or if it has none, its usual GGUF file.
    Default,
    /// The GGUF file of this quantisation, such as `Q4_K_M`.
    Tag(String),
    /// This GGUF file.
    File(String),
}

impl Name {
    /// Reads `owner/name`, with any `@revision` and `:TAG` or `:file.gguf`, or a page's address.
    pub fn parse(text: &str) -> Option<Self> {
        let address = SCHEMES.iter().find_map(|scheme| text.strip_prefix(scheme));
        let name = match HOSTS.iter().find_map(|host| address.unwrap_or(text).strip_prefix(host)) {
            Some(path) => Self::of_path(path)?,
            None if address.is_some() => return None,
            None => Self::of_id(text.strip_prefix("hf://").unwrap_or(text))?,
        };
        name.is_valid().then_some(name)
    }

    fn of_id(id: &str) -> Option<Self> {
        let (repo, part) = id.split_once(':').map_or((id, None), |(repo, part)| (repo, Some(part)));
        let (repo, mut revision) = repo.split_once('@').map_or((repo, None), |(repo, revision)| (repo, Some(revision)));
        let part = match part.and_then(|part| part.rsplit_once('@').filter(|_| !part.ends_with(".gguf"))) {
            Some((part, after)) if revision.replace(after).is_none() => Some(part),
            Some(_) => return None,
            None => part,
        };
        // A file's path is no id.
        let is_file = [".gguf", ".json", ".safetensors"].iter().any(|end| repo.ends_with(end));
        let name =
            Self { repo: repo.into(), revision: revision.map(Into::into), part: part.map_or(Part::Default, Part::of) };
        (part.is_some() || !is_file).then_some(name)
    }

    /// Reads what follows the host in a page's address, such as `owner/name/blob/main/file.gguf?download=true`.
    fn of_path(address: &str) -> Option<Self> {
        let address = address.split('#').next()?;
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        let decode = |text: &str| percent_decode_str(text).decode_utf8().ok().map(String::from);
        let mut name = match Vec::from_iter(path.trim_end_matches('/').split('/'))[..] {
            [owner, name, "tree" | "blob" | "resolve" | "raw" | "commit", ref rest @ ..] => {
                let (revision, file) = rest.split_at_checked(if rest.starts_with(&["refs", "pr"]) { 3 } else { 1 })?;
                let file = decode(&file.join("/"))?;
                // A folder of a GGUF repository is named for its quantisation. Any other file stands for the repository.
                let is_part = file.ends_with(".gguf") || !(file.is_empty() || file.contains('.'));
                let part = if is_part { Part::of(&file) } else { Part::Default };
                Self { repo: format!("{owner}/{name}"), revision: Some(decode(&revision.join("/"))?), part }
            }
            _ => Self::of_id(path.trim_end_matches('/'))?,
        };
        if let Some(file) = query.split('&').find_map(|pair| pair.strip_prefix("show_file_info=")) {
            name.part =
                Some(Part::of(&decode(file)?)).filter(|part| matches!(part, Part::File(_))).unwrap_or(name.part);
        }
        Some(name)
    }

    /// All of it becomes paths in the cache, so nothing may lead out of that.
    fn is_valid(&self) -> bool {
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_name = |name: &str| is_word(name) && !name.contains("--");
        self.repo.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
            && self.revision.as_deref().is_none_or(stays_inside)
            && match &self.part {
                Part::Default => true,
                Part::Tag(tag) => {
                    is_word(tag) && ![".json", ".safetensors", ".bin"].iter().any(|end| tag.ends_with(end))
                }
                Part::File(file) => stays_inside(file),
            }
    }

    pub fn revision(&self) -> &str {
        self.revision.as_deref().unwrap_or(MAIN)
    }
}

impl Part {
    fn of(text: &str) -> Self {
        match text {
            // Ollama's tag for no choice.
            "latest" => Self::Default,
            file if file.ends_with(".gguf") => Self::File(file.into()),
            tag => Self::Tag(tag.into()),
        }
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&self.repo)?;
        if self.revision() != MAIN {
            write!(f, "@{}", self.revision())?;
        }
        match &self.part {
            Part::Default => Ok(()),
            Part::Tag(part) | Part::File(part) => write!(f, ":{part}"),
        }
    }
}
