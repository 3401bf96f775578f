//! Feed-forwards: the plain MLP, the gated MLP (SwiGLU or GeGLU), and the mixture of experts (MoE) with its routing.

use serde::{Deserialize, Serialize};

use crate::{Linear, Norm, WeightName};

/// A plain MLP: `down(activation(up(x)))`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mlp {
    /// The projection that goes through the activation.
    pub up: Linear,
    /// The activation.
    pub activation: Activation,
    /// The projection back to the model's width.
    pub down: Linear,
}

/// The activation of a plain MLP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// GELU, by the error function.
    GeluErf,
    /// GELU's tanh form.
    GeluTanh,
    /// ReLU.
    Relu,
    /// The square of ReLU.
    ReluSquared,
}

/// An expert, or a stack of them.
#[derive(Clone, Debug)]
pub enum FeedForward {
    /// With a gate.
    Gated(GatedMlp),
    /// With none.
    Plain(Mlp),
}

impl FeedForward {
    /// Its last projection.
    pub fn down(&self) -> &Linear {
        match self {
            Self::Gated(GatedMlp { down, .. }) | Self::Plain(Mlp { down, .. }) => down,
        }
    }
}

/// A gated MLP: `down(gating(gate(x), up(x)))`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GatedMlp {
    /// The projection that goes through the activation.
    pub gate: Linear,
    /// The projection that the activation multiplies.
    pub up: Linear,
    /// The projection back to the model's width.
    pub down: Linear,
    /// How the first two combine.
    pub gating: Gating,
}

/// How a gate `g` and an up projection `u` combine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gating {
    /// SwiGLU: `silu(g) * u`.
    Silu,
    /// The same, once `g` is at most this limit and `u` within it of zero.
    BoundedSilu(f64),
    /// GeGLU: `gelu(g) * u`, with GELU's tanh form.
    Gelu,
    /// `g * sigmoid(alpha * g) * (u + 1)`, once `g` is at most `limit` and `u` within `limit` of zero.
    Clamped {
        /// The sigmoid's slope.
        alpha: f64,
        /// The bound.
        limit: f64,
    },
}

/// Gemma 4's per-layer embedding: `out(gating(gate(x), own))`. The layer's `own` embedding of the token is the sum, over √2, of its
/// row of `table` times the root of that row's width, and of a normed `projection` of the model's embedding.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerEmbedding {
    /// The layer's token table.
    pub table: WeightName,
    /// The projection of the model's embedding. Its result is divided by the root of the model's width.
    pub projection: Linear,
    /// The norm of that result.
    pub norm: Norm,
    /// The projection that goes through the activation.
    pub gate: Linear,
    /// How it combines with the embedding.
    pub gating: Gating,
    /// The projection back to the model's width.
    pub out: Linear,
}

/// A mixture of experts (MoE).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Experts {
    /// The projection to one logit for each expert.
    pub router: Linear,
    /// The norm of the router's input, if that is not the block's own.
    pub router_norm: Option<Norm>,
    /// Multiplies the router's logits.
    pub router_scale: f64,
    /// Added to the scores to choose experts, but not to weigh them.
    pub correction: Option<WeightName>,
    /// Each token's experts, `[vocabulary, top]`, if the routing is by a list.
    pub experts_of_token: Option<WeightName>,
    /// How logits become choices and weights.
    pub routing: Routing,
    /// The experts, stacked.
    pub routed: FeedForward,
    /// The projections to a narrower space that those work in, and back, if they do.
    pub latent: Option<[Linear; 2]>,
    /// What each expert's output is multiplied by: `[experts, 1]`.
    pub factors: Option<WeightName>,
    /// An expert that every row goes through.
    pub shared: Option<FeedForward>,
    /// A projection to one number whose sigmoid multiplies the shared expert's output.
    pub shared_gate: Option<Linear>,
}

/// How a router's logits become choices and weights.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Routing {
    /// Experts chosen for each row: those of highest score, the lower index on a tie.
    pub top: usize,
    /// What turns logits into scores.
    pub score: Score,
    /// Whether the chosen scores are divided by their sum.
    pub normalize: bool,
    /// Multiplies the weights, last.
    pub scale: f64,
    /// Limits the choice to the best groups of neighbouring experts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<Within>,
    /// Whether each row's experts are given, so that the scores only weigh them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub listed: bool,
}

impl Routing {
    /// The `top` experts of a softmax.
    pub(crate) fn softmax(top: usize, normalize: bool) -> Self {
        Self { top, score: Score::Softmax, normalize, scale: 1.0, within: None, listed: false }
    }
}

/// What turns a router's logits into scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Score {
    /// A softmax over all experts.
    Softmax,
    /// A sigmoid of each logit.
    Sigmoid,
    /// The root of each logit's softplus.
    SqrtSoftplus,
}

/// A limit on the experts that a row may choose among.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Within {
    /// Experts form `of` equal groups, each ranked by the sum of its `best` highest scores; `keep` groups remain.
    #[allow(missing_docs, reason = "described on the variant")]
    Groups { of: usize, keep: usize, best: usize },
}
