//! Hyper-connections, by which a model has several residual streams side by side.

use crate::{Linear, Norm, WeightName};

/// How a block, or the head, reads and writes the residual streams.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HyperConnection {
    /// How many streams there are.
    pub streams: usize,
    /// How they are weighed.
    pub gates: StreamGates,
}

/// The kinds of hyper-connection.
#[derive(Clone, Debug)]
pub enum StreamGates {
    /// Qwen4's.
    ByElement(ElementGates),
    /// DeepSeek-V4's manifold-constrained ones (mHC).
    Constrained(ConstrainedGates),
}

/// A block reads the mean of the normed streams, each element of which is first multiplied by `sigmoid(up(silu(down(normed) / streams)))`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ElementGates {
    /// The norm of each stream, with gains for them all.
    pub norm: Norm,
    /// The first half of the gate.
    pub down: Linear,
    /// Its second half.
    pub up: Linear,
    /// The block's output goes to each stream times `2 sigmoid(inject(normed) / streams)`. The head has none.
    pub inject: Option<Linear>,
}

/// One `projection` of all the streams, normed together, gives three sets of logits, or for the head only the first. A block reads each
/// stream times `sigmoid(first) + eps`, writes to each times `2 sigmoid(second)`, and meanwhile mixes them by Sinkhorn's matrix of the third.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConstrainedGates {
    /// The epsilon of that norm, which has no gains.
    pub norm_eps: f64,
    /// The projection.
    pub projection: Linear,
    /// A factor for each set.
    pub scales: Vec<WeightName>,
    /// What is then added to each set.
    pub biases: Vec<WeightName>,
    /// The rounds of Sinkhorn's iteration.
    pub rounds: usize,
    /// Keeps weights and their sums from zero.
    pub eps: f64,
}
