//! Fill-in-the-middle: the prompt that asks a code model for the text between a prefix and a suffix.

use super::{Quoting, Tokenizer};
use crate::TextError;

/// How the families spell the tokens before the prefix, the suffix and the middle.
pub(super) const PREFIX: &[&str] =
    &["<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>"];
pub(super) const SUFFIX: &[&str] =
    &["<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>"];
pub(super) const MIDDLE: &[&str] =
    &["<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>"];
/// How they spell the tokens for padding, a repository and a next file, each of which ends the middle.
pub(super) const PADDING: &[&str] = &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"];
pub(super) const REPOSITORY: &[&str] = &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"];
pub(super) const NEXT_FILE: &[&str] = &["<|file_sep|>"];
/// An instruction-tuned model's files often name only the end of a turn as an end token.
const END_OF_TEXT: &[&str] = &["<|endoftext|>", "<EOT>", "▁<EOT>"];

impl Tokenizer {
    /// Whether the vocabulary has the tokens of fill-in-the-middle.
    pub fn has_infill(&self) -> bool {
        self.infill_markers().is_some()
    }

    /// The ids that ask for the text between `prefix` and `suffix`. A marker that either spells is ordinary text.
    pub fn encode_infill(&self, prefix: &str, suffix: &str) -> Result<Vec<u32>, TextError> {
        let markers = self.infill_markers().ok_or(TextError::NoInfill)?;
        let mut text = String::new();
        let mut marker_ends = Vec::new();
        for ((_, marker), part) in markers.iter().zip([prefix, suffix, ""]) {
            text += marker;
            marker_ends.push(text.len() - 1);
            text += part;
        }
        let ends = self.infill_end_tokens();
        let quoting = Quoting {
            is_marker: &|id| self.is_special(id) || ends.contains(&id) || markers.iter().any(|(it, _)| *it == id),
            is_quoted: &|bytes| !marker_ends.iter().any(|end| bytes.contains(end)),
        };
        Ok([&self.frame.before[..], &self.encode_quoted(&text, &quoting)?].concat())
    }

    /// The tokens that end the middle, beside the [end tokens](Self::end_tokens).
    pub fn infill_end_tokens(&self) -> Vec<u32> {
        let spellings = [PADDING, REPOSITORY, NEXT_FILE, END_OF_TEXT].concat();
        self.added_tokens().filter(|(_, text)| spellings.contains(text)).map(|(id, _)| id).collect()
    }

    fn infill_markers(&self) -> Option<[(u32, &str); 3]> {
        let find = |spellings: &[&str]| {
            spellings.iter().find_map(|spelling| self.added_tokens().find(|(_, text)| text == spelling))
        };
        Some([find(PREFIX)?, find(SUFFIX)?, find(MIDDLE)?])
    }
}
