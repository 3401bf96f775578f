//! A whole model.

use std::collections::BTreeMap;

use laminar_formats::Storage;

use crate::{
    Adapters, HyperConnection, ImageRows, Layer, LayerNorm, Linear, LongRope, Norm, Pooling, Weight, WeightName,
};

/// A decoder or an encoder: an embedding, a list of layers and a head.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelSpec {
    /// The family's name, for display only.
    pub family: String,
    /// The most positions that the model was trained to reach.
    pub max_positions: usize,
    /// The context from which YaRN would extend it.
    pub native_positions: usize,
    /// LongRoPE's factors for long contexts, while the layers have those for short ones.
    pub long_rope: Option<LongRope>,
    /// The token table, `[vocabulary, width]`.
    pub embedding: WeightName,
    /// Multiplies the embedding.
    pub embedding_scale: f64,
    /// What an encoder does to the embedding ahead of its layers.
    pub encoder_input: Option<EncoderInput>,
    /// The layers, in order.
    pub layers: Vec<Layer>,
    /// How the head reads the residual streams, if there are several. Each starts as the embedding.
    pub hyper_connection: Option<HyperConnection>,
    /// The norm ahead of the head.
    pub final_norm: Option<Norm>,
    /// What the model gives for a position.
    pub head: Head,
    /// Its layer for multi-token prediction, if that has been read.
    pub mtp: Option<Mtp>,
    /// How one result for a text comes of those, unless they are logits.
    pub pooling: Option<Pooling>,
    /// Multiplies the logits.
    pub logit_scale: f64,
    /// Soft-capping: each logit then becomes `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f64>,
    /// Every weight that the fields above name.
    pub weights: BTreeMap<WeightName, Weight>,
    /// What it does with an image's rows, if it has a vision tower.
    pub image_rows: Option<ImageRows>,
    /// Its LoRA adapters.
    pub adapters: Adapters,
    /// The method that the config names, if its safetensors are quantised to anything but FP8 or gpt-oss's MXFP4.
    pub stored_as: Option<&'static str>,
    /// Whether that method can only be sized. See [`ModelSpec::read_sizes`].
    pub is_only_sized: bool,
}

/// What an encoder adds to a token's embedding, and the norm of the sum.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EncoderInput {
    /// The table of learned positions, `[positions, width]`.
    pub positions: WeightName,
    /// The embeddings that tell the two texts of a pair apart.
    pub segments: Segments,
    /// The norm.
    pub norm: LayerNorm,
}

/// A layer for multi-token prediction, between the model's own embedding and output matrices.
///
/// It reads a token, and the hidden state that chose it: that after the final norm, or else all the streams as they are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mtp {
    /// The norm of the embedding.
    pub embedding_norm: Norm,
    /// The norm of the hidden state.
    pub hidden_norm: Norm,
    /// The projection of both.
    pub merge: MtpMerge,
    /// The layer itself.
    pub layer: Layer,
    /// How the output matrix reads its residual streams, if there are several.
    pub hyper_connection: Option<HyperConnection>,
    /// The norm ahead of that matrix.
    pub final_norm: Option<Norm>,
}

/// How a layer for multi-token prediction joins its two inputs.
#[derive(Clone, Debug)]
pub enum MtpMerge {
    /// By one matrix, `[width, 2 * width]`.
    Joint(Linear),
    /// The hidden state is several residual streams. Each goes through `hidden`, and has the embedding's projection added.
    #[allow(missing_docs, reason = "described on the variant")]
    ByStream { embedding: Linear, hidden: Linear },
}

/// BERT's segment embeddings, which transformers calls token types.
#[derive(Clone, Debug)]
pub enum Segments {
    /// Every token has this one, `[1, width]`.
    One(WeightName),
    /// A token has one of two, which are the columns of `[width, 2]`.
    Two(WeightName),
}

/// What a model gives for a position.
#[derive(Clone, Debug)]
pub enum Head {
    /// Logits, by this output matrix. It is the embedding's own table if the two are tied.
    Logits(WeightName),
    /// The hidden state, after these layers.
    State(Vec<Dense>),
    /// One number: the logit by the row `yes`, less that by the row `no`.
    #[allow(missing_docs, reason = "described on the variant")]
    LogOdds { yes: WeightName, no: Option<WeightName> },
}

/// A layer of a head.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dense {
    /// Its projection.
    pub linear: Linear,
    /// Whether tanh follows.
    pub has_tanh: bool,
}

impl ModelSpec {
    /// How many residual streams it has.
    pub fn streams(&self) -> usize {
        self.hyper_connection.as_ref().map_or(1, |connection| connection.streams)
    }

    /// Where the values of the weight `name` live.
    pub fn storage(&self, name: &str) -> Storage {
        match (self.weights.get(name), self.adapters.weights.get(name)) {
            (Some(weight), _) => Storage::Checkpoint(weight.view.clone()),
            (None, Some(stacked)) => Storage::Values(stacked.values.clone()),
            (None, None) => Storage::Unplaced,
        }
    }

    /// The rows and columns of the weight `name`, if the model or an adapter has it.
    pub fn shape_of(&self, name: &str) -> Option<[usize; 2]> {
        let own = self.weights.get(name).map(|weight| [weight.rows, weight.cols]);
        own.or_else(|| Some(self.adapters.weights.get(name)?.shape))
    }
}
