//! The tokenizer of a GGUF file.

use laminar_formats::{GgufMetadata, GgufValue};
use tokenizers::AddedToken;
use tokenizers::models::bpe::Vocab;

use super::spelling::Spelling;
use super::split::SplitRule;
use super::{Frame, Tokenizer, bpe, split_merge};
use crate::TextError;
use crate::settings::{GGUF, gguf_token, gguf_value};

// Values of `tokenizer.ggml.token_type`.
const NORMAL: u64 = 1;
const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;
const UNUSED: u64 = 5;

/// A GGUF file has room for fewer end tokens than a model may have, so these control tokens are known by their text.
const END_TOKENS: &[&str] = &[
    "</s>",
    "<EOT>",
    "<end_of_turn>",
    "<eos>",
    "<|call|>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|im_end|>",
    "<|return|>",
    "<｜end▁of▁sentence｜>",
];

pub(super) fn read(gguf: &GgufMetadata) -> Result<Tokenizer, TextError> {
    let model = required(gguf, "tokenizer.ggml.model", GgufValue::as_str)?;
    if model != "gpt2" {
        return Err(TextError::unsupported("GGUF tokenizer model", model, "gpt2, which is byte-level BPE"));
    }
    let rule = SplitRule::named(required(gguf, "tokenizer.ggml.pre", GgufValue::as_str)?)?;
    let texts = required(gguf, "tokenizer.ggml.tokens", |value| each(value, GgufValue::as_str))?;
    let types = gguf_value(gguf, "tokenizer.ggml.token_type", |value| {
        each(value, GgufValue::as_u64).filter(|types| types.len() == texts.len())
    })?;
    let types = types.unwrap_or_else(|| vec![NORMAL; texts.len()]);
    let merges = required(gguf, "tokenizer.ggml.merges", |value| each(value, |merge| split_merge(merge.as_str()?)))?;

    let mut vocab = Vocab::with_capacity(texts.len());
    let mut added = Vec::new();
    // Unused entries only pad the vocabulary to the embedding's size.
    for ((id, &text), kind) in (0..).zip(&texts).zip(types).filter(|&(_, kind)| kind != UNUSED) {
        if vocab.insert(text.to_owned(), id).is_some() {
            return Err(TextError::malformed(GGUF, format!("the token `{text}` is in the vocabulary twice")));
        }
        if matches!(kind, UNKNOWN | CONTROL | USER_DEFINED) {
            added.push(AddedToken::from(text, kind != USER_DEFINED).normalized(false));
        }
    }
    let build = || -> tokenizers::Result<_> {
        let mut encoder = tokenizers::Tokenizer::new(bpe(vocab, merges)?.ignore_merges(rule.whole_words).build()?);
        rule.install(&mut encoder, false)?;
        encoder.add_tokens(added)?;
        Ok(encoder)
    };
    let encoder = build().map_err(|error| TextError::malformed(GGUF, error))?;

    let frame = Frame { before: framing(gguf, "bos", rule.adds_bos)?, after: framing(gguf, "eos", false)? };
    let end_tokens = end_tokens(gguf, &encoder)?;
    Ok(Tokenizer { encoder, spelling: Spelling::ByteLevel, frame, end_tokens, vocab_size: texts.len() })
}

/// The token with this role, if the file has it added to a raw prompt.
fn framing(gguf: &GgufMetadata, role: &str, default: bool) -> Result<Vec<u32>, TextError> {
    if !gguf_value(gguf, &format!("tokenizer.ggml.add_{role}_token"), GgufValue::as_bool)?.unwrap_or(default) {
        return Ok(Vec::new());
    }
    let (id, _) = gguf_token(gguf, role)?.ok_or_else(|| missing(&format!("tokenizer.ggml.{role}_token_id")))?;
    Ok(vec![id])
}

fn end_tokens(gguf: &GgufMetadata, encoder: &tokenizers::Tokenizer) -> Result<Vec<u32>, TextError> {
    let is_control = |text: &str| encoder.get_added_vocabulary().is_special_token(text);
    // In the harmony format `<|end|>` closes one message of an answer, and the answer goes on.
    let harmony = is_control("<|return|>") && is_control("<|call|>");
    let known = END_TOKENS.iter().filter(|&&text| is_control(text) && !(harmony && text == "<|end|>"));
    let mut ids: Vec<u32> = known.filter_map(|text| encoder.token_to_id(text)).collect();
    for role in ["eos", "eot", "eom"] {
        ids.extend(gguf_token(gguf, role)?.map(|(id, _)| id));
    }
    Ok(ids)
}

fn required<'a, T>(
    gguf: &'a GgufMetadata,
    key: &str,
    read: impl FnOnce(&'a GgufValue) -> Option<T>,
) -> Result<T, TextError> {
    gguf_value(gguf, key, read)?.ok_or_else(|| missing(key))
}

fn each<'a, T>(array: &'a GgufValue, read: impl Fn(&'a GgufValue) -> Option<T>) -> Option<Vec<T>> {
    array.as_array()?.iter().map(read).collect()
}

fn missing(key: &str) -> TextError {
    TextError::malformed(GGUF, format!("it has no `{key}`"))
}
