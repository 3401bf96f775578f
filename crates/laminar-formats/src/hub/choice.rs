//! Chooses among a repository's GGUF files, as llama.cpp does.

use crate::checkpoint::folder::{INDEX, WEIGHTS};
use crate::checkpoint::gguf::part_names;

/// The quantisations that are taken when none is named, best first.
const USUAL: [&str; 2] = ["Q4_K_M", "Q8_0"];
/// What is in the names of GGUF files that are no models: projectors for images, importance matrices and draft heads.
const COMPANIONS: [&str; 6] = ["mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"];

/// Each GGUF file among `files`, with a split one as its first part.
fn gguf_files(files: &[String]) -> impl Iterator<Item = &String> {
    files
        .iter()
        .filter(|file| file.ends_with(".gguf") && part_names(file).is_none_or(|parts| parts.first() == Some(*file)))
}

fn models(files: &[String]) -> impl Iterator<Item = &String> {
    let is_companion =
        |file: &str| COMPANIONS.iter().any(|word| file.rsplit('/').next().unwrap_or(file).contains(word));
    gguf_files(files).filter(move |file| !is_companion(file))
}

/// The models in whose names `tag` comes before a dot or a hyphen, in any letter case. If it is a word of its own in some, the
/// others are left out, so that `F16` does not take `BF16`.
pub(super) fn tagged<'a>(files: &'a [String], tag: &str) -> Vec<&'a String> {
    let tag = tag.to_lowercase();
    let having = |as_word: bool| {
        let has_tag = |file: &&String| {
            let file = file.to_lowercase();
            file.match_indices(&tag).any(|(at, _)| {
                file[at + tag.len()..].starts_with(['.', '-'])
                    && !(as_word && file[..at].ends_with(char::is_alphanumeric))
            })
        };
        Vec::from_iter(models(files).filter(has_tag))
    };
    Some(having(true)).filter(|found| !found.is_empty()).unwrap_or_else(|| having(false))
}

/// The GGUF file that a bare repository means, unless it has safetensors or no such file.
pub(super) fn usual(files: &[String]) -> Option<&String> {
    if files.iter().any(|file| file == WEIGHTS || file == INDEX) {
        return None;
    }
    USUAL.iter().find_map(|tag| tagged(files, tag).first().copied()).or_else(|| models(files).next())
}
