//! The scores of a prompt's tokens, in vLLM's shape.

use laminar_engine::{Request, TokenScore, Update};
use laminar_text::Tokenizer;
use serde_json::{Map, Value, json};

use super::parameters::MAX_LOGPROBS;
use crate::api::{ApiResult, Fields};

pub(super) const FIELD: &str = "prompt_logprobs";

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
pub(crate) struct PromptLogprobs {
    count: usize,
    positions: Vec<Vec<Candidate>>,
}

struct Candidate {
    token: u32,
    logprob: f64,
    /// From 1.
    rank: usize,
    text: Box<str>,
}

impl PromptLogprobs {
    pub fn new(count: usize) -> Self {
        Self { count, positions: Vec::new() }
    }

    pub fn add(&mut self, update: &Update, tokenizer: &Tokenizer) {
        let candidate = |(rank, &(token, logprob)): (usize, &(u32, f64))| Candidate {
            token,
            logprob,
            rank,
            text: String::from_utf8_lossy(&tokenizer.token_bytes(token)).into(),
        };
        for TokenScore { token, logprob, rank, top, .. } in &update.prompt_scores {
            let others = (1..).zip(top).take(self.count).filter(|(_, (other, _))| other != token);
            self.positions.push([(*rank, &(*token, *logprob))].into_iter().chain(others).map(candidate).collect());
        }
    }

    /// The scores of each position in turn. The first token has none.
    pub fn into_values(self) -> impl Iterator<Item = Value> {
        let field = |Candidate { token, logprob, rank, text }| {
            (token.to_string(), json!({ "logprob": logprob, "rank": rank, "decoded_token": text }))
        };
        let scores = move |position: Vec<Candidate>| Map::from_iter(position.into_iter().map(field)).into();
        [Value::Null].into_iter().chain(self.positions.into_iter().map(scores))
    }
}
