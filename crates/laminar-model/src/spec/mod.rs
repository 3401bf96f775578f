//! The description of a model, which every family produces and the author writes as a program.

mod adapters;
mod attention;
mod compressed_attention;
mod deltanet;
mod extend;
mod feed_forward;
mod hyper_connection;
mod indexer;
mod layer;
mod mamba;
mod model;
mod pooling;
mod processor;
mod rope;
mod short_conv;
mod vision;
mod weights;

pub use adapters::{Adapters, LowRank, MatrixUse, Stacked};
pub use attention::{Attention, KvProjections, KvSource, LatentAttention, Temperature};
pub use compressed_attention::{CompressedAttention, Compressor, SummaryIndexer};
pub use deltanet::{GatedDelta, HeadOrder, OutputGate};
pub use feed_forward::{
    Activation, Experts, FeedForward, GatedMlp, Gating, LayerEmbedding, Mlp, Routing, Score, Within,
};
pub use hyper_connection::{ConstrainedGates, ElementGates, HyperConnection, StreamGates};
pub use indexer::{Indexer, IndexerNorms, Picks};
pub use layer::{Body, Layer, ResidualBlock};
pub use mamba::Mamba;
pub use model::{Dense, EncoderInput, Head, ModelSpec, Mtp, MtpMerge, Segments};
pub use pooling::{Framing, Pooling, PoolingMode, Purpose};
pub use processor::{Filter, Markup, Processor, Sizing};
pub use rope::{LongRope, Pairing, Rope, Scaling};
pub use short_conv::ShortConv;
pub use vision::{AxialRope, ImageRows, Places, ProjectorStep, Spans, TowerSpec, Turn};
pub use weights::{Bounds, Care, Declared, LayerNorm, Linear, Norm, Weight, WeightName};
