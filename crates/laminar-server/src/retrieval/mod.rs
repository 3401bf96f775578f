//! `/v1/embeddings` and `/v1/rerank`, in vLLM's shapes.

mod embeddings;
mod rerank;
mod submit;

pub(crate) use embeddings::embeddings;
pub(crate) use rerank::rerank;
