//! The description of a model, which every family produces and the author writes as a program.

mod attention;
mod deltanet;
mod extend;
mod feed_forward;
mod layer;
mod model;
mod rope;
mod short_conv;
mod weights;

pub use attention::{Attention, KvProjections, KvSource, LatentAttention, Temperature};
pub use deltanet::{GatedDelta, HeadOrder};
pub use feed_forward::{Experts, GatedMlp, Gating, LayerEmbedding, Routing, Score, Within};
pub use layer::{Body, Layer, ResidualBlock};
pub use model::ModelSpec;
pub use rope::{LongRope, Pairing, Rope, Scaling};
pub use short_conv::ShortConv;
pub use weights::{Care, Declared, Linear, Norm, Weight, WeightName};
