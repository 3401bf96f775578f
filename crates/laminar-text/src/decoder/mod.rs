//! Generated ids to content, reasoning and calls.

mod output;
mod parser;

use crate::dialect::Dialect;
use crate::{ChatPrompt, TextStream, Tokenizer};
use output::Output;
use parser::Parser;

/// A piece of an answer. None is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// Text for the user.
    Content(String),
    /// Text that the model thinks.
    Reasoning(String),
    /// The start of a call.
    Call {
        /// Its number in the answer, from 0.
        index: usize,
        /// The tool's name.
        name: String,
    },
    /// A piece of a call's arguments. The pieces join to a JSON object, unless the answer ends inside it.
    Arguments {
        /// The call's number.
        index: usize,
        /// The piece.
        text: String,
    },
}

/// Turns the ids of one answer into [`Part`]s as they come. Joined, the parts do not depend on how the text was cut
/// into tokens.
#[derive(Debug)]
pub struct Decoder {
    stream: TextStream,
    dialect: Dialect,
    /// `None` if everything is content.
    parser: Option<Parser>,
    output: Output,
}

impl Decoder {
    /// A decoder for the text that continues a raw `prompt`, up to the first of the `stop` strings.
    pub fn raw(tokenizer: &Tokenizer, prompt: &[u32], stop: &[String]) -> Self {
        let stream = TextStream::after(tokenizer, prompt);
        Self { stream, dialect: Dialect::default(), parser: None, output: Output::new(stop) }
    }

    /// A decoder for the answer to a chat. The `stop` strings apply to its content only.
    pub fn chat(tokenizer: &Tokenizer, prompt: &ChatPrompt, stop: &[String]) -> Self {
        let dialect = prompt.dialect;
        let parser = (dialect.thinking.is_some() || dialect.calls.is_some()).then(|| Parser::new(prompt));
        Self { dialect, parser, ..Self::raw(tokenizer, &[], stop) }
    }

    /// Appends the parts that `id` completes. An end token gives none.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32, out: &mut Vec<Part>) {
        if self.stopped() || tokenizer.end_tokens().contains(&id) {
            return;
        }
        let bytes = tokenizer.token_bytes(id);
        if !tokenizer.is_special(id) || str::from_utf8(&bytes).is_ok_and(|token| self.dialect.uses(token)) {
            let text = self.stream.push_bytes(&bytes, tokenizer.adds_leading_space());
            self.read(&text, false);
            self.output.take(out);
        }
    }

    /// Ends the answer, and appends what was held back. That may yet complete a stop string.
    pub fn finish(&mut self, out: &mut Vec<Part>) {
        let text = self.stream.flush();
        self.read(&text, true);
        self.output.release();
        self.output.take(out);
    }

    /// Whether a stop string has matched. Neither it nor anything after it is given out.
    pub fn stopped(&self) -> bool {
        self.output.stopped()
    }

    fn read(&mut self, text: &str, last: bool) {
        match &mut self.parser {
            Some(parser) => parser.read(text, last, &mut self.output),
            None => self.output.content(text),
        }
    }
}
