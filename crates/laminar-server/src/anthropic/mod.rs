//! Anthropic's Messages API: `/v1/messages` and `/v1/messages/count_tokens`.

mod content;
mod errors;
mod request;
mod routes;
mod tools;
mod writer;

pub(crate) use errors::reshape_errors;
pub(crate) use routes::{count_tokens, messages};
