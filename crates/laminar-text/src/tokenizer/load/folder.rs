//! The tokenizer of a Hugging Face folder.

use std::collections::BTreeMap;
use std::path::Path;

use laminar_formats::read_text;
use serde::Deserialize;
use serde_json::Value;
use tokenizers::{AddedToken, NormalizerWrapper, PreTokenizerWrapper};

use super::class::{self, Steps};
use super::frame::frame_of;
use super::models::Model;
use super::steps::{NORMALIZER, PRE_TOKENIZER};
use super::tiktoken;
use crate::TextError;
use crate::metadata::{JsonFile, is_present, named_tokens, unnamed_tokens};
use crate::tokenizer::Tokenizer;
use crate::tokenizer::spelling::Spelling;

/// Sixteen times the largest vocabulary in use.
const MAX_IDS: u32 = 1 << 22;

/// The `tokenizer_class` of Kimi's checkpoints.
const KIMI_CLASS: &str = "TikTokenTokenizer";

/// The parts of `tokenizer.json` that are used. The library's reader copies the vocabulary through untyped JSON,
/// which is slow, and applies truncation.
#[derive(Deserialize)]
struct TokenizerFile {
    #[serde(default)]
    added_tokens: Vec<Added>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    #[serde(default)]
    decoder: Value,
    model: Model,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Added {
    id: u32,
    content: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: Option<bool>,
    special: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token id or a list of them")]
enum Ids {
    // Signed, because some configs write -1 for none.
    One(i64),
    Many(Vec<i64>),
}

/// A vocabulary as one kind of file gives it, before `tokenizer_config.json` adds to it.
struct Base {
    encoder: tokenizers::Tokenizer,
    spelling: Spelling,
    /// The highest id of its model.
    highest: Option<u32>,
    added_tokens: Vec<Added>,
    post_processor: Value,
}

pub(super) fn read(folder: &Path, config: &Value) -> Result<Tokenizer, TextError> {
    let mut paths = ["tokenizer.json", tiktoken::FILE].into_iter().map(|name| folder.join(name));
    let path = paths.find(|path| is_present(path)).ok_or_else(|| TextError::NoTokenizer(folder.to_owned()))?;
    let malformed = |error: tokenizers::Error| TextError::malformed(path.display(), error);
    let config = JsonFile::config(folder, config);
    let settings = JsonFile::read(folder, "tokenizer_config.json")?;
    let named = named_tokens(folder, &settings)?;
    if settings.get("split_special_tokens")? == Some(true) {
        return Err(TextError::unsupported("setting of split_special_tokens", true, false));
    }
    let listed = settings.get("added_tokens_decoder")?.unwrap_or_default();
    let Base { mut encoder, spelling, highest, added_tokens, post_processor } = if path.ends_with(tiktoken::FILE) {
        read_tiktoken(&path, &settings, &listed)?
    } else {
        read_json(&path, &config, &settings)?
    };
    if let Some(id) = highest.filter(|&id| id >= MAX_IDS) {
        return Err(malformed(format!("a token has the id {id}, but ids must be below {MAX_IDS}").into()));
    }
    let special = Vec::from_iter(named.values().cloned().chain(unnamed_tokens(folder, &settings)?));
    add_tokens(&mut encoder, &added_tokens, &listed, &special).map_err(malformed)?;

    let mut end_tokens = end_token_ids(folder, &config)?;
    end_tokens.extend(named.get("eos_token").and_then(|token| encoder.token_to_id(token)));

    let highest = highest.max(encoder.get_added_vocabulary().get_vocab().values().max().copied());
    let vocab_size = highest.map_or(0, |id| id as usize + 1);
    let mut frame = frame_of(&post_processor, vocab_size, &path)?;
    // transformers 5 discards these settings, but the files that need them were written for its earlier versions.
    for (role, ids) in [("bos", &mut frame.before), ("eos", &mut frame.after)] {
        if ids.is_empty() && settings.get(&format!("add_{role}_token"))? == Some(true) {
            ids.extend(named.get(&format!("{role}_token")).and_then(|token| encoder.token_to_id(token)));
        }
    }
    Ok(Tokenizer { encoder, spelling, frame, end_tokens, vocab_size })
}

fn read_json(path: &Path, config: &JsonFile, settings: &JsonFile) -> Result<Base, TextError> {
    let malformed = |error: tokenizers::Error| TextError::malformed(path.display(), error);
    let file: TokenizerFile = serde_json::from_str(&read_text(path)?).map_err(|error| malformed(error.into()))?;
    file.model.check_supported()?;
    let highest = file.model.highest_id();
    let normalizer = NORMALIZER.read::<NormalizerWrapper>(file.normalizer.clone(), path)?;
    let pre_tokenizer = PRE_TOKENIZER.read::<PreTokenizerWrapper>(file.pre_tokenizer.clone(), path)?;
    let mut encoder = tokenizers::Tokenizer::new(file.model.build().map_err(malformed)?);
    encoder.with_normalizer(normalizer).map_err(malformed)?.with_pre_tokenizer(pre_tokenizer);
    let steps = Steps { normalizer: &file.normalizer, pre_tokenizer: &file.pre_tokenizer, decoder: &file.decoder };
    let spelling = class::apply(&mut encoder, &steps, config, settings)?;
    Ok(Base { encoder, spelling, highest, added_tokens: file.added_tokens, post_processor: file.post_processor })
}

fn read_tiktoken(path: &Path, settings: &JsonFile, listed: &BTreeMap<u32, Added>) -> Result<Base, TextError> {
    // The split rule is in the checkpoint's Python code, so only a class whose rule is known will do.
    let class = settings.get::<&str>("tokenizer_class")?.unwrap_or_default();
    if class != KIMI_CLASS {
        return Err(TextError::unsupported("tokenizer class for a tiktoken.model", class, KIMI_CLASS));
    }
    let encoder = tiktoken::read(path, listed.iter().map(|(id, added)| (*id, added.content.as_str())))?;
    let highest = encoder.get_vocab(false).into_values().max();
    Ok(Base { encoder, spelling: Spelling::ByteLevel, highest, added_tokens: Vec::new(), post_processor: Value::Null })
}

/// Every `eos_token_id` in `generation_config.json` and in `config`.
fn end_token_ids(folder: &Path, config: &JsonFile) -> Result<Vec<u32>, TextError> {
    let generation = JsonFile::read(folder, "generation_config.json")?;
    let mut end_tokens = Vec::new();
    for (file, key) in [(&generation, "eos_token_id"), (config, "eos_token_id"), (config, "text_config/eos_token_id")] {
        let ids = match file.get(key)? {
            Some(Ids::One(id)) => vec![id],
            Some(Ids::Many(ids)) => ids,
            None => continue,
        };
        end_tokens.extend(ids.into_iter().filter_map(|id| u32::try_from(id).ok()));
    }
    Ok(end_tokens)
}

impl Added {
    fn token(&self) -> AddedToken {
        let token = AddedToken::from(&self.content, self.special).normalized(self.normalized.unwrap_or(!self.special));
        token.single_word(self.single_word).lstrip(self.lstrip).rstrip(self.rstrip)
    }
}

/// Adds the tokens of `tokenizer.json`, then any others that `tokenizer_config.json` lists or names as special.
fn add_tokens(
    encoder: &mut tokenizers::Tokenizer,
    in_file: &[Added],
    listed: &BTreeMap<u32, Added>,
    special: &[String],
) -> tokenizers::Result<()> {
    encoder.add_tokens(in_file.iter().chain(listed.values()).map(Added::token))?;
    // The library numbers new tokens itself, so a gap in the file would shift every later one.
    if let Some(moved) = in_file.iter().find(|added| encoder.token_to_id(&added.content) != Some(added.id)) {
        return Err(format!("the added token `{}` has the id {}, out of sequence", moved.content, moved.id).into());
    }
    let added = encoder.get_added_vocabulary().get_vocab();
    let plain = special.iter().filter(|&token| !added.contains_key(token) && encoder.token_to_id(token).is_some());
    let plain: Vec<_> = plain.map(|token| AddedToken::from(token, true)).collect();
    encoder.add_tokens(plain)?;
    Ok(())
}
