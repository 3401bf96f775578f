//! What sets one route's requests and replies apart from another's.

use std::hash::{BuildHasher, RandomState};

use laminar_engine::{Request, Text, Update};
use laminar_text::Tokenizer;
use serde_json::Value;

use super::parameters::Parameters;
use super::prompt_logprobs::PromptLogprobs;
use crate::api::{ApiResult, Fields};

/// One answer in a route's shape. It holds what has been generated and not yet sent.
pub(crate) trait Choice: Send + Sized + 'static {
    /// The field that holds the prompt.
    const PROMPT_FIELD: &str;
    /// What a reply's id starts with.
    const ID_PREFIX: &str;
    /// The `object` of a whole reply.
    const REPLY_OBJECT: &str;
    /// The `object` of a stream's chunk.
    const CHUNK_OBJECT: &str;
    /// Whether a request has one prompt, whose scores a whole reply then has once, beside its `choices`.
    const HAS_ONE_PROMPT: bool;

    /// The fields of a request that only this route's choices need.
    type Options: Copy + Send;

    /// Parses a request's body.
    fn parse(fields: Fields, text: &Text) -> ApiResult<(Parameters, Self::Options)>;

    /// The choice that follows the tokens `prompt`, before any update.
    fn new(options: Self::Options, request: &Request, prompt: &[u32], tokenizer: &Tokenizer) -> Self;

    /// The entry of `choices` that opens an answer in a stream, if the route has one.
    fn opening() -> Option<Value>;

    /// Takes in what a pass added to the answer.
    fn add(&mut self, update: &Update, tokenizer: &Tokenizer);

    /// Whether [`take`](Self::take) has anything to give.
    fn has_unsent(&self) -> bool;

    /// What has been added since the last call, as an entry of `choices`.
    fn take(&mut self, streamed: bool, is_last: bool) -> Value;

    /// Only the `logprobs` of what [`take`](Self::take) would give: an object of lists, or null if none are asked for.
    fn take_logprobs(&mut self) -> Value;

    /// The scores of the prompt so far, if they are asked for.
    fn take_prompt_logprobs(&mut self) -> Option<PromptLogprobs>;

    /// The `finish_reason` of an answer that no limit cut short.
    fn stop_reason(&self) -> &'static str;
}

/// A random id for a reply or a tool call.
pub(crate) fn fresh_id(prefix: &str) -> String {
    format!("{prefix}{:016x}", RandomState::new().hash_one(()))
}
