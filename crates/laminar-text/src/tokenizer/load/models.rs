//! The `model` of a `tokenizer.json`, which cuts a word into tokens: BPE, WordPiece or Unigram.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use tokenizers::ModelWrapper;
use tokenizers::models::bpe::Vocab;
use tokenizers::models::unigram::Unigram;
use tokenizers::models::wordpiece::WordPiece;

use super::bpe::{self, split_merge};
use crate::TextError;

/// WordPiece takes time as the cube of a word's length, so a longer word is an unknown token. BERT's files all say this.
const MAX_WORD_CHARACTERS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Model {
    r#type: Option<String>,
    vocab: Entries,
    merges: Vec<Merge>,
    unk_token: Option<String>,
    unk_id: Option<usize>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<usize>,
    fuse_unk: bool,
    byte_fallback: bool,
    ignore_merges: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge must be two tokens")]
enum Merge {
    Pair(String, String),
    Joined(String),
}

/// A vocabulary: each token with its id, or for Unigram the tokens in order with their scores.
#[derive(Default)]
struct Entries {
    ids: Vocab,
    scored: Vec<(String, f64)>,
}

/// An untagged enum would copy the whole vocabulary first.
impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("tokens with their ids, or with their scores")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        Ok(Self { ids: Deserialize::deserialize(MapAccessDeserializer::new(map))?, ..self })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        Ok(Self { scored: Deserialize::deserialize(SeqAccessDeserializer::new(list))?, ..self })
    }
}

impl Model {
    /// The oldest files do not name their model.
    fn name(&self) -> &str {
        match &self.r#type {
            Some(name) => name,
            None if !self.vocab.scored.is_empty() => "Unigram",
            None if self.max_input_chars_per_word.is_some() => "WordPiece",
            None => "BPE",
        }
    }

    pub fn highest_id(&self) -> Option<u32> {
        self.vocab.ids.values().max().copied().or((self.vocab.scored.len() as u32).checked_sub(1))
    }

    pub fn check_supported(&self) -> Result<(), TextError> {
        let mut affixes = self.continuing_subword_prefix.iter().chain(&self.end_of_word_suffix);
        match self.name() {
            "BPE" if affixes.any(|affix| !affix.is_empty()) => {
                Err(TextError::unsupported("tokenizer model", "BPE with subword affixes", "plain BPE"))
            }
            "WordPiece" if affixes.any(|affix| affix != "##") => {
                Err(TextError::unsupported("tokenizer model", "WordPiece with another affix", "the prefix ##"))
            }
            "WordPiece" if self.max_input_chars_per_word.is_some_and(|most| most != MAX_WORD_CHARACTERS) => {
                let found = self.max_input_chars_per_word.unwrap_or_default();
                Err(TextError::unsupported("setting of max_input_chars_per_word", found, MAX_WORD_CHARACTERS))
            }
            "BPE" | "WordPiece" | "Unigram" => Ok(()),
            name => Err(TextError::unsupported("tokenizer model", name, "BPE, WordPiece, Unigram")),
        }
    }

    pub fn build(self) -> tokenizers::Result<ModelWrapper> {
        match self.name() {
            "WordPiece" => word_piece(self.vocab.ids, self.unk_token.unwrap_or_default()),
            "Unigram" => unigram(self.vocab.scored, self.unk_id, self.byte_fallback),
            _ => self.build_bpe(),
        }
    }

    fn build_bpe(self) -> tokenizers::Result<ModelWrapper> {
        let merges = self.merges.into_iter().map(|merge| match merge {
            Merge::Pair(left, right) => Ok((left, right)),
            Merge::Joined(merge) => split_merge(&merge).ok_or_else(|| format!("the merge `{merge}` is not two tokens")),
        });
        let mut builder = bpe::builder(self.vocab.ids, merges.collect::<Result<_, _>>()?)?;
        if let Some(token) = self.unk_token {
            builder = builder.unk_token(token);
        }
        let builder = builder.fuse_unk(self.fuse_unk).byte_fallback(self.byte_fallback);
        Ok(builder.ignore_merges(self.ignore_merges).build()?.into())
    }
}

pub(super) fn word_piece(vocab: Vocab, unknown: String) -> tokenizers::Result<ModelWrapper> {
    if !vocab.contains_key(&unknown) {
        return Err(format!("its WordPiece vocabulary lacks the unknown token {unknown:?}").into());
    }
    Ok(WordPiece::builder()
        .vocab(vocab)
        .unk_token(unknown)
        .max_input_chars_per_word(MAX_WORD_CHARACTERS)
        .build()?
        .into())
}

pub(super) fn unigram(
    scored: Vec<(String, f64)>,
    unknown: Option<usize>,
    has_bytes: bool,
) -> tokenizers::Result<ModelWrapper> {
    if scored.is_empty() {
        return Err("its Unigram vocabulary has no tokens with scores".into());
    }
    Ok(Unigram::from(scored, unknown, has_bytes)?.into())
}
