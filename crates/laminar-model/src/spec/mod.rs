//! The description of a model, which every family produces and the author writes as a program.

mod attention;
mod deltanet;
mod extend;
mod feed_forward;
mod layer;
mod model;
mod rope;
mod weights;

pub use attention::{Attention, LatentAttention};
pub use deltanet::{GatedDelta, HeadOrder};
pub use feed_forward::{Experts, GatedMlp, Gating, Routing, Score, Within};
pub use layer::{Body, Layer, ResidualBlock};
pub use model::ModelSpec;
pub use rope::{Pairing, Rope, Scaling};
pub use weights::{Care, Declared, Linear, Norm, Weight, WeightName};
