//! Incremental detokenization: ids to text, one token at a time.

use crate::{TextError, Tokenizer};

/// Turns generated ids into text as they come, without ever splitting a character.
///
/// Special tokens give no text, and neither do ids past the tokenizer's size, which a model with a padded vocabulary
/// can emit. Bytes that are not UTF-8 become U+FFFD.
#[derive(Clone, Debug, Default)]
pub struct TextStream {
    /// The first bytes of a character that a later token may complete.
    pending: Vec<u8>,
    /// Whether any bytes have come. Only the first can be a space that the tokenizer added.
    started: bool,
}

impl TextStream {
    /// A stream at the start of a text, such as a chat's answer.
    pub fn new() -> Self {
        Self::default()
    }

    /// A stream that continues some text which ends with a whole character.
    pub(crate) fn mid_text() -> Self {
        Self { started: true, ..Self::default() }
    }

    /// A stream that continues `prompt`, so that the space before its first word is kept.
    pub fn after(tokenizer: &Tokenizer, prompt: &[u32]) -> Self {
        let mut stream = Self::new();
        for &id in prompt {
            stream.advance(tokenizer, id);
        }
        stream
    }

    /// The text that `id` completes, which may be empty.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> Result<String, TextError> {
        Ok(self.advance(tokenizer, id))
    }

    /// Ends the text: U+FFFD if it stopped inside a character, else nothing.
    pub fn finish(&mut self, _tokenizer: &Tokenizer) -> String {
        std::mem::take(self).flush()
    }

    /// Whether the last token left a character unfinished.
    pub fn is_inside_character(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(crate) fn flush(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.pending)).into_owned()
    }

    fn advance(&mut self, tokenizer: &Tokenizer, id: u32) -> String {
        let bytes = if tokenizer.is_special(id) { Vec::new() } else { tokenizer.token_bytes(id) };
        self.push_bytes(&bytes, tokenizer.adds_leading_space())
    }

    pub(crate) fn push_bytes(&mut self, bytes: &[u8], leading_space: bool) -> String {
        let added_space = !self.started && leading_space && bytes.starts_with(b" ");
        self.started |= !bytes.is_empty();
        self.pending.extend(&bytes[usize::from(added_space)..]);

        let tail = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_complete = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let complete = self.pending.len() - if may_complete { tail.len() } else { 0 };
        String::from_utf8_lossy(self.pending.drain(..complete).as_slice()).into_owned()
    }
}

impl Tokenizer {
    /// The text of `ids`, as a [`TextStream`] prints it: without special tokens.
    pub fn decode(&self, ids: &[u32]) -> Result<String, TextError> {
        let mut stream = TextStream::new();
        let text: String = ids.iter().map(|&id| stream.push(self, id)).collect::<Result<_, _>>()?;
        Ok(text + &stream.finish(self))
    }
}
