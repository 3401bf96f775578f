//! Turns generated ids into content, reasoning and tool calls, and applies stop strings.

mod json;
mod keywords;
mod lookahead;
mod output;
mod parser;
mod part;
mod stop;
mod xml;

use crate::dialect::{self, Dialect};
use crate::{ChatPrompt, TextStream, Tokenizer};
use output::Output;
use parser::Parser;
pub use part::Part;
use stop::Stop;

/// Turns the ids of one answer into [`Part`]s as they come. Joined, the parts do not depend on how the text was split
/// into tokens.
#[derive(Debug)]
pub struct Decoder {
    stream: TextStream,
    dialect: Dialect,
    /// `None` if everything is content.
    parser: Option<Parser>,
    output: Output,
    /// The number of tokens pushed so far.
    tokens: usize,
    /// The length of their text.
    bytes: usize,
    /// Whether the latest token was an end token.
    has_ended: bool,
    /// Stop strings do not apply to this many tokens.
    min_tokens: usize,
    prints_special: bool,
}

impl Decoder {
    /// A decoder for the text that continues a raw `prompt`, up to the first of the `stop` strings.
    pub fn raw(tokenizer: &Tokenizer, prompt: &[u32], stop: &[String]) -> Self {
        Self::new(tokenizer, TextStream::after(tokenizer, prompt), Dialect::default(), None, stop)
    }

    /// A decoder for the answer to a chat. The `stop` strings apply to its content, and to marker tokens anywhere.
    pub fn chat(tokenizer: &Tokenizer, prompt: &ChatPrompt, stop: &[String]) -> Self {
        let dialect = prompt.dialect;
        let has_markup = dialect.thinking.is_some() || dialect.calls.is_some();
        let parser = if has_markup { Some(Parser::new(prompt)) } else { None };
        let stream = if prompt.continues { TextStream::mid_text() } else { TextStream::new() };
        Self::new(tokenizer, stream, dialect, parser, stop)
    }

    /// Also stops at any of these tokens, whose text is left out.
    #[must_use]
    pub fn with_stop_tokens(mut self, tokens: &[u32]) -> Self {
        self.output.stops.extend(tokens.iter().map(|&token| Stop::token(token)));
        self
    }

    /// Looks for stop strings only after this many tokens.
    #[must_use]
    pub fn with_min_tokens(self, min_tokens: usize) -> Self {
        Self { min_tokens, ..self }
    }

    /// Sets whether special tokens print their text. End tokens never do.
    #[must_use]
    pub fn with_special_tokens(self, prints_special: bool) -> Self {
        Self { prints_special, ..self }
    }

    fn new(
        tokenizer: &Tokenizer,
        stream: TextStream,
        dialect: Dialect,
        parser: Option<Parser>,
        stop: &[String],
    ) -> Self {
        let is_marker = |id, text: &str| tokenizer.is_special(id) || dialect.uses(text) && dialect::is_marker(text);
        let stops = stop.iter().flat_map(|text| Stop::all(text, tokenizer, &is_marker));
        let output = Output::new(stops.collect());
        Self {
            stream,
            dialect,
            parser,
            output,
            tokens: 0,
            bytes: 0,
            has_ended: false,
            min_tokens: 0,
            prints_special: false,
        }
    }

    /// Appends the parts that `id` completes. An end token gives none.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32, out: &mut Vec<Part>) {
        let number = self.tokens;
        self.tokens += 1;
        self.has_ended = tokenizer.end_tokens().contains(&id);
        self.output.may_stop = number >= self.min_tokens;
        if self.output.awaits(id) {
            self.end_character();
            if let Some(parser) = &mut self.parser {
                parser.release_content(&mut self.output);
            }
            self.output.marker(id);
        }
        let bytes = tokenizer.token_bytes(id);
        let has_text = self.prints_special
            || !tokenizer.is_special(id)
            || str::from_utf8(&bytes).is_ok_and(|token| self.dialect.uses(token));
        if has_text && !bytes.is_empty() && !self.stopped() && !self.has_ended {
            let text = self.stream.push_bytes(&bytes, tokenizer.adds_leading_space());
            // A token that ends inside a character has a share in that character too.
            let end = self.bytes + text.len() + usize::from(self.stream.is_inside_character());
            self.output.note_token(number, self.bytes..end);
            self.read(&text, false);
        }
        self.output.take(out);
    }

    /// The numbers in the answer, from 0, of the tokens that have been given out as content since the last call.
    pub fn take_content_tokens(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.output.content_tokens)
    }

    /// Gives up on a character that the last token left unfinished.
    fn end_character(&mut self) {
        if self.stream.is_inside_character() {
            let text = self.stream.flush();
            self.read(&text, false);
        }
    }

    /// Ends the answer, and appends what was held back. The held text may still complete a stop string.
    pub fn finish(&mut self, out: &mut Vec<Part>) {
        let text = self.stream.flush();
        self.read(&text, true);
        if let Some(parser) = &mut self.parser {
            parser.end(!self.has_ended && !self.output.stopped(), &mut self.output);
        }
        self.output.release();
        self.output.take(out);
    }

    /// Whether the answer stands inside its reasoning.
    pub fn is_reasoning(&self) -> bool {
        self.parser.as_ref().is_some_and(Parser::is_reasoning)
    }

    /// Whether the last token left a character unfinished.
    pub fn is_inside_character(&self) -> bool {
        self.stream.is_inside_character()
    }

    /// The markup that closes the reasoning, if the answer may have any.
    pub fn reasoning_end(&self) -> Option<String> {
        self.dialect.thinking.map(|thinking| [thinking.close, thinking.next].concat())
    }

    /// Whether a stop string has matched. The match and everything after it are left out.
    pub fn stopped(&self) -> bool {
        self.output.stopped()
    }

    fn read(&mut self, text: &str, at_end: bool) {
        self.bytes += text.len();
        match &mut self.parser {
            Some(parser) => parser.read(text, at_end, &mut self.output),
            None => self.output.content(text, self.bytes),
        }
    }
}
