//! What an answer cost.

use std::time::Duration;

/// Counts and times of one answer so far. Times are those of the passes that it had rows in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// Tokens of the prompt that an earlier answer had left in the cache.
    pub cached_tokens: usize,
    /// Tokens of the prompt that were computed.
    pub prompt_tokens: usize,
    /// The time that they took. Their last pass picks the answer's first token.
    pub prompt_time: Duration,
    /// Tokens of the answer, with its end token.
    pub generated_tokens: usize,
    /// The time that those after the first took.
    pub generate_time: Duration,
    /// How many passes that was.
    pub generate_passes: usize,
    /// Tokens that were drafted.
    pub drafted_tokens: usize,
    /// Those of them that were right.
    pub accepted_tokens: usize,
}

impl Statistics {
    /// The speed of the prompt, once a pass of it has run.
    pub fn prompt_tokens_per_s(&self) -> Option<f64> {
        rate(self.prompt_tokens as f64, self.prompt_time)
    }

    /// The speed of the answer, once it has a second token.
    pub fn generate_tokens_per_s(&self) -> Option<f64> {
        rate(self.generated_tokens.saturating_sub(1) as f64, self.generate_time)
    }
}

fn rate(amount: f64, time: Duration) -> Option<f64> {
    (!time.is_zero()).then(|| amount / time.as_secs_f64())
}
