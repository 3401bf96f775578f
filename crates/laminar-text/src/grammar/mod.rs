//! Constrained decoding for structured outputs and tool calls. `llguidance` masks the logits, token by token.

mod allowance;
mod cause;
mod compiler;
mod constraint;
mod cost;
mod gbnf;
mod lark;
mod source;
mod tighten;

use std::fmt;
use std::sync::Arc;

use llguidance::api::{GrammarWithLexer, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::Value;

use crate::dialect::is_in_answers;
use crate::{Bounds, ChatPrompt, TextError, Tokenizer};
use cause::{failure, in_plain_words};
use compiler::Compilers;
pub use constraint::Constraint;
use lark::Content;
pub use source::Grammar;

/// A grammar that is parsed character by character takes some 21,000 items for a string, with 128,000 tokens.
const MAX_ITEMS_PER_MASK: usize = 150_000;

/// Compiles [`Constraint`]s for one model. Making it indexes the whole vocabulary, so make it once.
pub struct Grammars {
    vocabulary: Arc<Vocabulary>,
    compilers: Compilers,
}

struct Vocabulary {
    factory: ParserFactory,
    /// The special tokens that are markup in some dialect.
    markers: Vec<(String, u32)>,
    leading_space: bool,
}

impl Grammars {
    /// For a model with this tokenizer that gives `logits` logits a position.
    pub fn new(tokenizer: &Tokenizer, logits: usize) -> Result<Self, TextError> {
        let size = u32::try_from(logits).map_err(|_| failure("the vocabulary is too large"))?;
        let ends: Vec<u32> = tokenizer.end_tokens().iter().copied().filter(|&id| id < size).collect();
        let &end = ends.first().ok_or_else(|| failure("the model has no end token to finish an answer with"))?;
        let mut markers = Vec::new();
        let mut words: Vec<Vec<u8>> = (0..size).map(|id| tokenizer.token_bytes(id)).collect();
        for (word, id) in words.iter_mut().zip(0..).filter(|(_, id)| tokenizer.is_special(*id) || ends.contains(id)) {
            let text = String::from_utf8_lossy(word).into_owned();
            if !text.is_empty() && !ends.contains(&id) && is_in_answers(&text) {
                markers.push((text, id));
            }
            // No text in a grammar matches a token that starts with this byte.
            word.insert(0, TokTrie::SPECIAL_TOKEN_MARKER);
        }
        let trie = TokTrie::from(&TokRxInfo::new(size, end), &words).with_eos_tokens(&ends);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&environment).map_err(failure)?;
        factory.quiet().limits_mut().verbose_errors = false;
        factory.limits_mut().step_max_items = MAX_ITEMS_PER_MASK;
        let vocabulary = Vocabulary { factory, markers, leading_space: tokenizer.adds_leading_space() };
        Ok(Self { vocabulary: Arc::new(vocabulary), compilers: Compilers::default() })
    }

    /// The constraint on the answer to `prompt`, or to a raw prompt, whose content follows the JSON `schema` or the
    /// `grammar`.
    ///
    /// Reasoning is free. Where the prompt leaves the choice, the answer is either calls or content. A schema that
    /// cannot be enforced in full is an error, unless it is that of a tool which is not strict.
    pub fn compile(
        &self,
        prompt: Option<&ChatPrompt>,
        schema: Option<&Value>,
        grammar: Option<&Grammar>,
        bounds: &Bounds,
    ) -> Result<Constraint, TextError> {
        let vocabulary = self.vocabulary.clone();
        let (prompt, schema, grammar) = (prompt.cloned(), schema.cloned(), grammar.cloned());
        self.compilers.run(bounds, move || vocabulary.compile(prompt.as_ref(), schema.as_ref(), grammar.as_ref()))
    }
}

impl Vocabulary {
    fn compile(
        &self,
        prompt: Option<&ChatPrompt>,
        schema: Option<&Value>,
        grammar: Option<&Grammar>,
    ) -> Result<Constraint, TextError> {
        let content = match (schema, grammar) {
            (Some(_), Some(_)) => return Err(failure("it has both a schema and a grammar")),
            (Some(schema), None) => Content::Json(schema),
            (None, Some(_)) => Content::Grammar,
            (None, None) => Content::Free,
        };
        let mut source = TopLevelGrammar::from_lark(lark::write(&self.markers, self.leading_space, prompt, content)?);
        if let Some(grammar) = grammar {
            let name = Some(lark::CONTENT_GRAMMAR.into());
            source.grammars.push(GrammarWithLexer { name, ..GrammarWithLexer::from_lark(grammar.to_lark()?) });
        }
        let refuse = if grammar.is_some() { TextError::Grammar } else { TextError::Schema };
        let parser = self.factory.create_parser(source).map_err(|error| refuse(in_plain_words(error)))?;
        // Some limits are only met when the first mask is made.
        Constraint::start(Matcher::new(Ok(parser))).map_err(refuse)
    }
}

impl fmt::Debug for Grammars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grammars").field("markers", &self.vocabulary.markers).finish_non_exhaustive()
    }
}
