//! The description of a model, which every family produces and the author writes as a program.

mod attention;
mod deltanet;
mod extend;
mod feed_forward;
mod layer;
mod model;
mod pooling;
mod rope;
mod short_conv;
mod weights;

pub use attention::{Attention, KvProjections, KvSource, LatentAttention, Temperature};
pub use deltanet::{GatedDelta, HeadOrder};
pub use feed_forward::{Activation, Experts, GatedMlp, Gating, LayerEmbedding, Mlp, Routing, Score, Within};
pub use layer::{Body, Layer, ResidualBlock};
pub use model::{EncoderInput, Head, ModelSpec, Segments};
pub use pooling::{Pooling, PoolingMode, Purpose};
pub use rope::{LongRope, Pairing, Rope, Scaling};
pub use short_conv::ShortConv;
pub use weights::{Care, Declared, LayerNorm, Linear, Norm, Weight, WeightName};
