//! The tokenizer of a Hugging Face folder.

use std::collections::BTreeMap;
use std::path::Path;

use laminar_formats::read_text;
use serde::Deserialize;
use serde_json::Value;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::{AddedToken, NormalizerWrapper, PreTokenizerWrapper};

use super::bpe::{self, split_merge};
use super::class::{self, Steps};
use super::steps::{NORMALIZER, PRE_TOKENIZER};
use super::tiktoken;
use crate::TextError;
use crate::metadata::{JsonFile, is_present, named_tokens, unnamed_tokens};
use crate::tokenizer::spelling::Spelling;
use crate::tokenizer::{Frame, Tokenizer};

/// Sixteen times the largest vocabulary in use.
const MAX_IDS: u32 = 1 << 22;
/// The most special tokens around a raw prompt.
const MAX_FRAME_TOKENS: usize = 16;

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
struct Model {
    r#type: Option<String>,
    vocab: Vocab,
    merges: Vec<Merge>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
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
    /// The highest id of its BPE model.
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
    let highest = file.model.vocab.values().max().copied();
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

impl Model {
    fn check_supported(&self) -> Result<(), TextError> {
        let mut affixes = self.continuing_subword_prefix.iter().chain(&self.end_of_word_suffix);
        match self.r#type.as_deref() {
            Some(name) if name != "BPE" => Err(TextError::unsupported("tokenizer model", name, "BPE")),
            _ if affixes.any(|affix| !affix.is_empty()) => {
                Err(TextError::unsupported("tokenizer model", "BPE with subword affixes", "plain BPE"))
            }
            _ => Ok(()),
        }
    }

    fn build(self) -> tokenizers::Result<BPE> {
        let merges = self.merges.into_iter().map(|merge| match merge {
            Merge::Pair(left, right) => Ok((left, right)),
            Merge::Joined(merge) => split_merge(&merge).ok_or_else(|| format!("the merge `{merge}` is not two tokens")),
        });
        let mut builder = bpe::builder(self.vocab, merges.collect::<Result<_, _>>()?)?;
        if let Some(token) = self.unk_token {
            builder = builder.unk_token(token);
        }
        builder.fuse_unk(self.fuse_unk).byte_fallback(self.byte_fallback).ignore_merges(self.ignore_merges).build()
    }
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

/// The tokens that a `post_processor` puts around a single text.
fn frame_of(processor: &Value, vocab_size: usize, path: &Path) -> Result<Frame, TextError> {
    let problem = format!("its post-processor is not one text among at most {MAX_FRAME_TOKENS} known special tokens");
    let malformed = || TextError::malformed(path.display(), &problem);
    let mut frame = Frame::default();
    for step in processor["processors"].as_array().map_or(std::slice::from_ref(processor), Vec::as_slice) {
        match step["type"].as_str() {
            None | Some("ByteLevel") => {}
            Some("TemplateProcessing") => {
                let Frame { before, after } = template_frame(step).ok_or_else(malformed)?;
                frame = Frame { before: [before, frame.before].concat(), after: [frame.after, after].concat() };
                let mut ids = frame.before.iter().chain(&frame.after);
                if ids.clone().count() > MAX_FRAME_TOKENS || ids.any(|&id| id as usize >= vocab_size) {
                    return Err(malformed());
                }
            }
            Some(name) => return Err(TextError::unsupported("post-processor", name, "ByteLevel, TemplateProcessing")),
        }
    }
    Ok(frame)
}

/// The frame of one `TemplateProcessing` step, or `None` if the step is malformed.
fn template_frame(step: &Value) -> Option<Frame> {
    let pieces = step["single"].as_array().filter(|pieces| pieces.len() <= MAX_FRAME_TOKENS + 1)?;
    let text = pieces.iter().position(|piece| piece.get("Sequence").is_some())?;
    let ids_of =
        |piece: &Value| Vec::deserialize(&step["special_tokens"][piece["SpecialToken"]["id"].as_str()?]["ids"]).ok();
    let ids = |pieces: &[Value]| Some(pieces.iter().map(ids_of).collect::<Option<Vec<Vec<u32>>>>()?.concat());
    Some(Frame { before: ids(&pieces[..text])?, after: ids(&pieces[text + 1..])? })
}
