//! DeepSeek-V4's attention, over a window of recent positions and over summaries of all the earlier ones.

use crate::{Linear, Norm, Rope, WeightName};

/// Attention with one KV head, whose keys are its values too. RoPE rotates the end of each head, in neighbouring pairs, and is
/// undone on the result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompressedAttention {
    /// Query heads.
    pub heads: usize,
    /// Multiplies the scores.
    pub scale: f64,
    /// How many of the latest positions a row sees.
    pub window: usize,
    /// Its RoPE.
    pub rope: Rope,
    /// The projection that compresses the queries, and its norm.
    pub q_down: (Linear, Norm),
    /// The projection from there to the heads, each of which is then normed with no gains.
    pub q: Linear,
    /// The projection to the KV head, and its norm.
    pub kv: (Linear, Norm),
    /// A score for each head that takes probability and gives no value.
    pub sinks: WeightName,
    /// What makes the summaries. Without one, a row sees only its window.
    pub compressor: Option<Compressor>,
    /// What picks among them. Without one, a row sees them all.
    pub indexer: Option<SummaryIndexer>,
    /// The first half of the output projection: a stack of matrices, each for one group of heads.
    pub out_down: WeightName,
    /// How many such groups there are.
    pub out_groups: usize,
    /// Its second half.
    pub out: Linear,
}

/// Makes one key of each group of positions: the normed mean of their `values`, under a softmax of `gates + bias`.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "described on the type")]
pub struct Compressor {
    /// The positions in a group.
    pub group: usize,
    /// Whether the mean takes in the group before too.
    pub overlap: bool,
    pub values: Linear,
    pub gates: Linear,
    /// It has a row for each place in a group.
    pub bias: WeightName,
    pub norm: Norm,
}

/// An [`Indexer`](crate::Indexer) whose keys are summaries of its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SummaryIndexer {
    /// Query heads.
    pub heads: usize,
    /// How many summaries it picks.
    pub top: usize,
    /// The projection of the attention's compressed queries.
    pub q: Linear,
    /// What makes its keys.
    pub keys: Compressor,
    /// The projection to each head's weight.
    pub weights: Linear,
}
