//! The vocabularies of encoders in GGUF files: BERT's WordPiece, and XLM-RoBERTa's Unigram.

use laminar_formats::{GgufMetadata, GgufValue};
use tokenizers::normalizers::{BertNormalizer, Precompiled};
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;

use super::gguf::{Entry, each, entries, malformed, scores};
use super::{character_map, models};
use crate::TextError;
use crate::metadata::gguf_value;
use crate::tokenizer::spelling::Spelling;
use crate::tokenizer::{Frame, Tokenizer};

pub(super) fn word_piece(gguf: &GgufMetadata) -> Result<Tokenizer, TextError> {
    let entries = entries(gguf)?;
    // The file marks the start of a word, where WordPiece marks what follows it.
    let spell = |entry: &Entry| match entry.text.strip_prefix('▁') {
        Some(word) => word.to_owned(),
        None if entry.added().is_some() => entry.text.to_owned(),
        None => format!("##{}", entry.text),
    };
    let vocab = entries.iter().map(|entry| (spell(entry), entry.id)).collect();
    let mut encoder = tokenizers::Tokenizer::new(models::word_piece(vocab, "[UNK]".into()).map_err(malformed)?);
    let lowercase = switch(gguf, "normalizer.lowercase")?.unwrap_or(true);
    let normalizer = BertNormalizer::new(true, true, switch(gguf, "normalizer.strip_accents")?, lowercase);
    encoder.with_normalizer(Some(normalizer)).map_err(malformed)?.with_pre_tokenizer(Some(BertPreTokenizer));
    let frame = Frame::of_bert(id_of(&entries, "[CLS]")?, id_of(&entries, "[SEP]")?);
    finish(encoder, &entries, Spelling::WordPiece, frame)
}

pub(super) fn unigram(gguf: &GgufMetadata) -> Result<Tokenizer, TextError> {
    let entries = entries(gguf)?;
    let scored = entries.iter().map(|entry| entry.text.to_owned()).zip(scores(gguf, entries.len())?).collect();
    let model = models::unigram(scored, Some(id_of(&entries, "<unk>")? as usize), false).map_err(malformed)?;
    let mut encoder = tokenizers::Tokenizer::new(model);
    let bytes = |map| each(map, |byte| byte.as_f64().map(|byte| byte as i64 as u8));
    if let Some(map) = gguf_value(gguf, "tokenizer.ggml.precompiled_charsmap", bytes)? {
        let normalizer = character_map::is_sound(&map).then(|| Precompiled::from(&map).ok()).flatten();
        let normalizer = normalizer.ok_or_else(|| malformed("it has a damaged map of characters"))?;
        encoder.with_normalizer(Some(normalizer)).map_err(malformed)?;
    }
    let leading_space = switch(gguf, "add_space_prefix")?.unwrap_or(true);
    let scheme = if leading_space { PrependScheme::Always } else { PrependScheme::Never };
    let mut steps = Vec::new();
    if switch(gguf, "remove_extra_whitespaces")? == Some(true) {
        steps.push(WhitespaceSplit.into());
    }
    steps.push(Metaspace::new('▁', scheme, true).into());
    encoder.with_pre_tokenizer(Some(Sequence::new(steps)));
    let frame = Frame::of_roberta(id_of(&entries, "<s>")?, id_of(&entries, "</s>")?);
    finish(encoder, &entries, Spelling::SentencePiece { leading_space }, frame)
}

fn switch(gguf: &GgufMetadata, name: &str) -> Result<Option<bool>, TextError> {
    gguf_value(gguf, &format!("tokenizer.ggml.{name}"), GgufValue::as_bool)
}

fn id_of(entries: &[Entry], text: &str) -> Result<u32, TextError> {
    let entry = entries.iter().find(|entry| entry.text == text);
    entry.map(|entry| entry.id).ok_or_else(|| malformed(format!("its vocabulary has no `{text}`")))
}

fn finish(
    mut encoder: tokenizers::Tokenizer,
    entries: &[Entry],
    spelling: Spelling,
    frame: Frame,
) -> Result<Tokenizer, TextError> {
    encoder.add_tokens(entries.iter().filter_map(Entry::added)).map_err(malformed)?;
    Ok(Tokenizer { encoder, spelling, frame, end_tokens: Vec::new(), vocab_size: entries.len() })
}
