//! A layer: a list of residual blocks.

use crate::{
    Attention, CompressedAttention, Experts, GatedDelta, GatedMlp, HyperConnection, LatentAttention, LayerEmbedding,
    LayerNorm, Mamba, Mlp, Norm, ShortConv, WeightName,
};

/// One layer. Each of its blocks in turn reads the residual stream and adds its output to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Layer {
    /// The blocks, in order. A usual transformer has two: attention, then a feed-forward.
    pub blocks: Vec<ResidualBlock>,
    /// A number that multiplies the residual stream after the last block.
    pub scale: Option<WeightName>,
}

impl Layer {
    /// A layer of these `blocks` and nothing else.
    pub(crate) fn of(blocks: impl Into<Vec<ResidualBlock>>) -> Self {
        Self { blocks: blocks.into(), scale: None }
    }

    /// The body of each block.
    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.blocks.iter().map(|block| &block.body)
    }
}

/// A block whose output is `scale * post_norm(body(pre_norm(x)))`, for the residual stream `x`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResidualBlock {
    /// How the block reads and writes the residual streams, if there are several.
    pub hyper_connection: Option<HyperConnection>,
    /// The norm of the body's input.
    pub pre_norm: Option<Norm>,
    /// The same, where it is a LayerNorm.
    pub pre_layer_norm: Option<LayerNorm>,
    /// What the block computes.
    pub body: Body,
    /// The norm of the body's output.
    pub post_norm: Option<Norm>,
    /// Multiplies the output, last.
    pub scale: f64,
    /// The norm of the residual stream itself, once the output has been added to it, as in BERT.
    pub stream_norm: Option<LayerNorm>,
}

impl ResidualBlock {
    /// A block with no norms and no scale.
    pub(crate) fn of(body: Body) -> Self {
        Self {
            hyper_connection: None,
            pre_norm: None,
            pre_layer_norm: None,
            body,
            post_norm: None,
            scale: 1.0,
            stream_norm: None,
        }
    }
}

/// What a residual block computes. The first six are mixers, which carry information between positions. The others
/// are feed-forwards, which transform each position alone.
#[derive(Clone, Debug)]
pub enum Body {
    /// Softmax attention.
    Attention(Attention),
    /// Multi-head latent attention (MLA).
    LatentAttention(LatentAttention),
    /// Attention over a window, and over summaries.
    CompressedAttention(Box<CompressedAttention>),
    /// A gated DeltaNet, or Kimi's delta attention.
    DeltaNet(GatedDelta),
    /// A Mamba-2 state-space layer.
    Mamba(Mamba),
    /// A gated short convolution.
    ShortConv(ShortConv),
    /// A dense feed-forward.
    Dense(GatedMlp),
    /// A dense feed-forward with no gate.
    Ungated(Mlp),
    /// A mixture of experts (MoE).
    Experts(Experts),
    /// A gated embedding of the token, which is the layer's own.
    LayerEmbedding(LayerEmbedding),
    /// The sum of two feed-forwards, each with norms of its own.
    Sum(Box<[ResidualBlock; 2]>),
}
