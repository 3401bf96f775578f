//! The scores of a prompt's tokens, in vLLM's shape.

use laminar_engine::{Request, TokenScore, Update};
use laminar_text::Tokenizer;
use serde_json::{Map, Value, json};

use super::parameters::MAX_LOGPROBS;
use crate::api::{ApiResult, Fields};

const FIELD: &str = "prompt_logprobs";

/// How many of the likeliest tokens are listed with each token of the answer and of the prompt, if they are scored.
#[derive(Clone, Copy)]
pub(crate) struct Scoring {
    pub answer: Option<usize>,
    pub prompt: Option<usize>,
}

impl Scoring {
    pub fn take(fields: &mut Fields, answer: Option<usize>) -> ApiResult<Self> {
        Ok(Self { answer, prompt: fields.count(FIELD, 0..=MAX_LOGPROBS)? })
    }

    /// Has `request` score enough for both.
    pub fn apply(self, request: &mut Request) {
        request.logprobs = self.answer.max(self.prompt);
        request.score_prompt = self.prompt.is_some();
    }
}

/// The scores so far. They stay in this form until the answer ends, since JSON values are many times as large.
pub(super) struct PromptLogprobs {
    count: usize,
    positions: Vec<Vec<Candidate>>,
}

struct Candidate {
    token: u32,
    logprob: f64,
    /// From 1. It is known only for the likeliest tokens.
    rank: Option<u32>,
    text: Box<str>,
}

impl PromptLogprobs {
    pub fn new(count: usize) -> Self {
        Self { count, positions: Vec::new() }
    }

    pub fn add(&mut self, update: &Update, tokenizer: &Tokenizer) {
        for TokenScore { token, logprob, top, .. } in &update.prompt_scores {
            let others = top.iter().take(self.count).copied().filter(|(other, _)| other != token);
            let candidate = |(token, logprob)| Candidate {
                token,
                logprob,
                rank: (1..).zip(top).find(|(_, (other, _))| *other == token).map(|(rank, _)| rank),
                text: String::from_utf8_lossy(&tokenizer.token_bytes(token)).into(),
            };
            self.positions.push([(*token, *logprob)].into_iter().chain(others).map(candidate).collect());
        }
    }

    /// Adds the scores to an `entry` of `choices`. The first token has none.
    pub fn write(self, entry: &mut Value) {
        let field = |Candidate { token, logprob, rank, text }| {
            (token.to_string(), json!({ "logprob": logprob, "rank": rank, "decoded_token": text }))
        };
        let positions =
            self.positions.into_iter().map(|position| Map::from_iter(position.into_iter().map(field)).into());
        entry[FIELD] = [Value::Null].into_iter().chain(positions).collect();
    }
}
