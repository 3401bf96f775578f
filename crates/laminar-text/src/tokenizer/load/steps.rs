//! Checks the normalizer and the pre-tokenizer of a `tokenizer.json`. The library trusts their steps: some panic on a
//! bad setting, and a chain of them can double a text at each link.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::character_map;
use crate::TextError;

const MAX_STEPS: usize = 16;
const MAX_PATTERN_BYTES: usize = 4096;

/// A sequence of steps: the file's normalizer or its pre-tokenizer.
pub(super) struct Chain {
    name: &'static str,
    /// The key of a `Sequence`'s steps.
    list: &'static str,
    known: &'static [&'static str],
}

pub(super) const NORMALIZER: Chain = Chain {
    name: "normalizer",
    list: "normalizers",
    known: &["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Strip", "Prepend", "Replace", "BertNormalizer", "Precompiled"],
};

pub(super) const PRE_TOKENIZER: Chain = Chain {
    name: "pre-tokenizer",
    list: "pretokenizers",
    known: &[
        "ByteLevel",
        "Digits",
        "Metaspace",
        "Punctuation",
        "Split",
        "Whitespace",
        "WhitespaceSplit",
        "BertPreTokenizer",
    ],
};

impl Chain {
    /// Checks the chain `json` of the file at `path`, and builds it.
    pub fn read<T: DeserializeOwned>(&self, json: Value, path: &Path) -> Result<Option<T>, TextError> {
        let malformed = |problem: &str| TextError::malformed(path.display(), format!("its {} {problem}", self.name));
        if json.is_null() {
            return Ok(None);
        }
        let mut pending = vec![&json];
        let mut seen = Vec::new();
        let is_one_character = |text: &Value| text.as_str().is_some_and(|text| text.chars().count() == 1);
        // SentencePiece's files replace each run of spaces.
        let is_bounded = |pattern: &Value| is_one_character(&pattern["String"]) || pattern["Regex"] == " {2,}";
        let is_sound_map = |text: &Value| {
            text.as_str()
                .and_then(|text| BASE64_STANDARD.decode(text).ok())
                .is_some_and(|map| character_map::is_sound(&map))
        };
        while let Some(step) = pending.pop() {
            let kind = step["type"].as_str().unwrap_or_default();
            match kind {
                _ if seen.len() == MAX_STEPS => return Err(malformed(&format!("has more than {MAX_STEPS} steps"))),
                "Sequence" => pending.extend(step[self.list].as_array().into_iter().flatten()),
                _ if !self.known.contains(&kind) => {
                    return Err(TextError::unsupported(self.name, kind, self.known.join(", ")));
                }
                "ByteLevel" | "Metaspace" | "NFKC" | "NFKD" | "Prepend" | "BertNormalizer" | "Precompiled"
                    if seen.contains(&kind) =>
                {
                    return Err(malformed(&format!("has `{kind}` twice")));
                }
                "Prepend" if !is_one_character(&step["prepend"]) => {
                    return Err(malformed("may add only one character"));
                }
                "Precompiled" if !is_sound_map(&step["precompiled_charsmap"]) => {
                    return Err(malformed("has a damaged map of characters"));
                }
                "Replace" if !(is_bounded(&step["pattern"]) && is_one_character(&step["content"])) => {
                    return Err(malformed("may replace only one character by another"));
                }
                "Split" if step["pattern"].to_string().len() > MAX_PATTERN_BYTES => {
                    return Err(malformed(&format!("has a pattern of more than {MAX_PATTERN_BYTES} bytes")));
                }
                _ => {}
            }
            seen.push(kind);
        }
        serde_json::from_value(json).map_err(|error| malformed(&format!("is not valid: {error}")))
    }
}
