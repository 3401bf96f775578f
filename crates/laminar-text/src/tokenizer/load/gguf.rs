//! The tokenizer of a GGUF file.

use std::fmt::Display;

use laminar_formats::{GgufMetadata, GgufValue};
use tokenizers::AddedToken;
use tokenizers::models::bpe::{Merges, Vocab};

use super::bpe::{self, split_merge};
use super::gguf_encoders;
use super::roles::Roles;
use super::sentencepiece;
use super::split::SplitRule;
use crate::TextError;
use crate::metadata::{GGUF, gguf_token, gguf_value};
use crate::tokenizer::spelling::Spelling;
use crate::tokenizer::{Frame, Tokenizer};

// Values of `tokenizer.ggml.token_type`.
const NORMAL: u64 = 1;
const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;
const UNUSED: u64 = 5;

/// Finding a SentencePiece token's merges takes time as the square of its length.
const MAX_PIECE_BYTES: usize = 256;

/// The kinds of vocabulary.
#[derive(Clone, Copy)]
enum Model {
    ByteLevel(&'static SplitRule),
    /// SentencePiece's pieces, with their scores.
    Scored,
    /// SentencePiece's pieces, with a list of merges.
    Gemma4,
}

/// A token of the file.
pub(super) struct Entry<'a> {
    pub id: u32,
    pub text: &'a str,
    kind: u64,
}

pub(super) fn read(gguf: &GgufMetadata) -> Result<Tokenizer, TextError> {
    let model = match required(gguf, "tokenizer.ggml.model", GgufValue::as_str)? {
        "gpt2" => Model::ByteLevel(SplitRule::named(required(gguf, "tokenizer.ggml.pre", GgufValue::as_str)?)?),
        "llama" => Model::Scored,
        "gemma4" => Model::Gemma4,
        "bert" => return gguf_encoders::word_piece(gguf),
        "t5" => return gguf_encoders::unigram(gguf),
        model => {
            let supported = "gpt2, which is byte-level BPE; llama, gemma4 and t5, which are SentencePiece; and bert";
            return Err(TextError::unsupported("GGUF tokenizer model", model, supported));
        }
    };
    let mut entries = entries(gguf)?;
    let texts = Vec::from_iter(entries.iter().map(|entry| entry.text));
    let roles = Roles::of(gguf, &texts, |id| entries[id as usize].kind == CONTROL)?;
    for entry in &mut entries {
        if roles.controls.contains(&entry.id) || entry.kind == NORMAL && roles.markup.contains(&entry.id) {
            entry.kind = CONTROL;
        }
    }
    let (mut encoder, spelling) = match model {
        Model::ByteLevel(rule) => (byte_level(gguf, &entries, rule)?, Spelling::ByteLevel),
        Model::Gemma4 => {
            let encoder = sentence_piece(vocab(&entries)?, listed_merges(gguf)?, false)?;
            (encoder, Spelling::SentencePiece { leading_space: false })
        }
        Model::Scored => {
            let leading_space =
                gguf_value(gguf, "tokenizer.ggml.add_space_prefix", GgufValue::as_bool)?.unwrap_or(true);
            let vocab = vocab(&entries)?;
            let merges = scored_merges(gguf, &entries, &vocab)?;
            (sentence_piece(vocab, merges, leading_space)?, Spelling::SentencePiece { leading_space })
        }
    };
    encoder.add_tokens(entries.iter().filter_map(Entry::added)).map_err(malformed)?;

    let before = match model {
        Model::ByteLevel(rule) => framing(gguf, "bos", rule.adds_bos)?,
        Model::Scored => framing(gguf, "bos", true)?,
        // The model needs its BOS, though early converters wrote that it does not. llama.cpp overrules them too.
        Model::Gemma4 => Vec::from_iter(gguf_token(gguf, "bos")?.map(|(id, _)| id)),
    };
    let frame = Frame { before, after: framing(gguf, "eos", false)?, joint: None };
    let end_tokens = Vec::from_iter(roles.ends);
    Ok(Tokenizer { encoder, spelling, frame, end_tokens, vocab_size: entries.len() })
}

impl Entry<'_> {
    /// The token, if it is matched whole in a text before any merging.
    pub(super) fn added(&self) -> Option<AddedToken> {
        let special = match self.kind {
            UNKNOWN | CONTROL => true,
            USER_DEFINED => false,
            _ => return None,
        };
        Some(AddedToken::from(self.text, special).normalized(false))
    }
}

pub(super) fn entries(gguf: &GgufMetadata) -> Result<Vec<Entry<'_>>, TextError> {
    let texts = required(gguf, "tokenizer.ggml.tokens", |value| each(value, GgufValue::as_str))?;
    let types = gguf_value(gguf, "tokenizer.ggml.token_type", |value| {
        each(value, GgufValue::as_u64).filter(|types| types.len() == texts.len())
    })?;
    let types = types.unwrap_or_else(|| vec![NORMAL; texts.len()]);
    Ok((0..).zip(texts).zip(types).map(|((id, text), kind)| Entry { id, text, kind }).collect())
}

fn vocab(entries: &[Entry]) -> Result<Vocab, TextError> {
    let mut vocab = Vocab::with_capacity(entries.len());
    // Unused entries only pad the vocabulary to the embedding's size.
    for &Entry { id, text, .. } in entries.iter().filter(|entry| entry.kind != UNUSED) {
        if vocab.insert(text.to_owned(), id).is_some() {
            return Err(malformed(format!("the token `{text}` is in the vocabulary twice")));
        }
    }
    Ok(vocab)
}

fn byte_level(gguf: &GgufMetadata, entries: &[Entry], rule: &SplitRule) -> Result<tokenizers::Tokenizer, TextError> {
    let scheme = "tokenizer.ggml.metaspace.prepend_scheme";
    if let Some(name) = gguf_value(gguf, scheme, GgufValue::as_str)?.filter(|name| *name != "never") {
        return Err(TextError::unsupported(scheme, name, "never"));
    }
    let merges = listed_merges(gguf)?;
    let model = bpe::builder(vocab(entries)?, merges).and_then(|model| model.ignore_merges(rule.whole_words).build());
    let mut encoder = tokenizers::Tokenizer::new(model.map_err(malformed)?);
    rule.install(&mut encoder).map_err(malformed)?;
    Ok(encoder)
}

fn listed_merges(gguf: &GgufMetadata) -> Result<Merges, TextError> {
    required(gguf, "tokenizer.ggml.merges", |value| each(value, |merge| split_merge(merge.as_str()?)))
}

pub(super) fn scores(gguf: &GgufMetadata, tokens: usize) -> Result<Vec<f64>, TextError> {
    required(gguf, "tokenizer.ggml.scores", |value| {
        each(value, |score| score.as_f64().filter(|score| !score.is_nan())).filter(|all| all.len() == tokens)
    })
}

fn scored_merges(gguf: &GgufMetadata, entries: &[Entry], vocab: &Vocab) -> Result<Merges, TextError> {
    let scores = scores(gguf, entries.len())?;
    let scored = entries.iter().zip(scores).filter(|(entry, _)| matches!(entry.kind, NORMAL | USER_DEFINED));
    if let Some((long, _)) = scored.clone().find(|(entry, _)| entry.text.len() > MAX_PIECE_BYTES) {
        return Err(malformed(format!("token {} is longer than {MAX_PIECE_BYTES} bytes", long.id)));
    }
    Ok(sentencepiece::merges(vocab, scored.map(|(entry, score)| (entry.text, score)).collect()))
}

fn sentence_piece(vocab: Vocab, merges: Merges, leading_space: bool) -> Result<tokenizers::Tokenizer, TextError> {
    let model = bpe::builder(vocab, merges).and_then(|model| model.byte_fallback(true).build());
    let mut encoder = tokenizers::Tokenizer::new(model.map_err(malformed)?);
    sentencepiece::install(&mut encoder, leading_space).map_err(malformed)?;
    Ok(encoder)
}

/// The token with this role, such as `bos`, if the file asks for it to be added to a raw prompt.
fn framing(gguf: &GgufMetadata, role: &str, default: bool) -> Result<Vec<u32>, TextError> {
    if !gguf_value(gguf, &format!("tokenizer.ggml.add_{role}_token"), GgufValue::as_bool)?.unwrap_or(default) {
        return Ok(Vec::new());
    }
    let (id, _) = gguf_token(gguf, role)?.ok_or_else(|| missing(&format!("tokenizer.ggml.{role}_token_id")))?;
    Ok(vec![id])
}

fn required<'a, T>(
    gguf: &'a GgufMetadata,
    key: &str,
    read: impl FnOnce(&'a GgufValue) -> Option<T>,
) -> Result<T, TextError> {
    gguf_value(gguf, key, read)?.ok_or_else(|| missing(key))
}

pub(super) fn each<'a, T>(array: &'a GgufValue, read: impl Fn(&'a GgufValue) -> Option<T>) -> Option<Vec<T>> {
    array.as_array()?.iter().map(read).collect()
}

fn missing(key: &str) -> TextError {
    malformed(format!("it has no `{key}`"))
}

pub(super) fn malformed(problem: impl Display) -> TextError {
    TextError::malformed(GGUF, problem)
}
