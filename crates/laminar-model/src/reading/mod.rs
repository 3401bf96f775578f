//! Reads a checkpoint's settings and tensors, the same way from a folder and from a GGUF file.

pub(crate) mod keys;
mod ollama;
pub(crate) mod reader;
mod refusals;
pub(crate) mod rope;
mod rope_scaling;
pub(crate) mod scope;
pub(crate) mod sentence_transformers;
pub(crate) mod settings;

pub(crate) use ollama::check_not_ollamas;
pub(crate) use refusals::check_header;
