//! Kimi's tokenizer. Its folders have a `tiktoken.model`, and Python code in place of a `tokenizer.json`.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use laminar_formats::read_text;
use tokenizers::models::bpe::Vocab;

use super::split::KIMI_K2;
use super::{bpe, sentencepiece};
use crate::TextError;
use crate::tokenizer::spelling::char_of;

pub(super) const FILE: &str = "tiktoken.model";

/// Finding a token's merges takes time as the square of its length.
const MAX_TOKEN_BYTES: usize = 1024;

/// Reads the file at `path`, each line of which is a token in base64 and its rank. `added` are the other tokens.
pub(super) fn read<'a>(
    path: &Path,
    added: impl Iterator<Item = (u32, &'a str)>,
) -> Result<tokenizers::Tokenizer, TextError> {
    let malformed = |error: tokenizers::Error| TextError::malformed(path.display(), error);
    let mut tokens = Vec::new();
    for line in read_text(path)?.lines().filter(|line| !line.trim().is_empty()) {
        let rank = tokens.len();
        let problem = || malformed(format!("token {rank} is not base64 followed by its rank").into());
        tokens.push(token(line, rank).ok_or_else(problem)?);
    }
    let mut vocab = Vocab::from_iter(tokens.iter().cloned().zip(0..));
    // tiktoken joins the pair that makes the token of lowest rank, as SentencePiece does for the highest score.
    let scored = tokens.iter().zip(0..).map(|(token, rank)| (token.as_str(), -f64::from(rank)));
    let merges = sentencepiece::merges(&vocab, scored.collect());
    // The added tokens have gaps between their ids, which they keep only if the vocabulary has them.
    vocab.extend(added.map(|(id, text)| (text.to_owned(), id)));
    let model = bpe::builder(vocab, merges).and_then(|model| model.ignore_merges(KIMI_K2.whole_words).build());
    let mut encoder = tokenizers::Tokenizer::new(model.map_err(malformed)?);
    KIMI_K2.install(&mut encoder).map_err(malformed)?;
    Ok(encoder)
}

/// The token of a line, as a byte-level vocabulary spells it.
fn token(line: &str, rank: usize) -> Option<String> {
    let (token, _) = line.split_once(' ').filter(|(_, written)| written.trim().parse() == Ok(rank))?;
    let bytes = BASE64_STANDARD.decode(token).ok().filter(|bytes| bytes.len() <= MAX_TOKEN_BYTES)?;
    Some(bytes.into_iter().map(char_of).collect())
}
