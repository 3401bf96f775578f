//! Closes an answer's reasoning once it has used its budget of tokens.

use laminar_text::{Decoder, TextError, Tokenizer};

/// A character has at most this many bytes after its first, and so at most this many more tokens.
const MAX_TOKENS_TO_END_CHARACTER: usize = 3;

/// It depends only on the answer's tokens so far, so drafts, batching and preemption do not change what it does.
#[derive(Debug)]
pub(crate) struct ReasoningBudget {
    budget: usize,
    used: usize,
    /// The tokens that close the reasoning.
    closing: Vec<u32>,
    /// How many of them have been given, while it is being closed.
    given: usize,
}

impl ReasoningBudget {
    /// `None` if the answer that `decoder` reads can have no reasoning.
    pub fn new(budget: usize, decoder: &Decoder, tokenizer: &Tokenizer) -> Result<Option<Self>, TextError> {
        let Some(end) = decoder.reasoning_end() else { return Ok(None) };
        Ok(Some(Self { budget, used: 0, closing: tokenizer.encode(&end, false)?, given: 0 }))
    }

    /// Counts the answer's next token, and gives it if it is not the model's to choose.
    pub fn next_token(&mut self, decoder: &Decoder) -> Option<u32> {
        if self.given == 0 {
            if !decoder.is_reasoning() {
                return None;
            }
            let grace = if decoder.is_inside_character() { MAX_TOKENS_TO_END_CHARACTER } else { 0 };
            if self.used < self.budget.saturating_add(grace) {
                self.used += 1;
                return None;
            }
        }
        let token = *self.closing.get(self.given)?;
        self.given = (self.given + 1) % self.closing.len();
        Some(token)
    }
}
