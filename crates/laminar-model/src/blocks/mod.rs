//! The parts that families build a model from, under the names that most checkpoints give their tensors.

pub(crate) mod attention;
pub(crate) mod compressed_attention;
mod decoder;
pub(crate) mod deltanet;
mod encoder;
pub(crate) mod hyper_connection;
mod indexer;
mod layer;
mod layer_embedding;
pub(crate) mod mamba;
mod mla;
mod mlp;
mod moe;
pub(crate) mod mtp;
mod pooled_heads;
mod short_conv;
mod sliding_window;
