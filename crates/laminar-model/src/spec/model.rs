//! A whole model.

use std::collections::BTreeMap;

use laminar_formats::Storage;

use crate::{Layer, LongRope, Norm, Weight, WeightName};

/// A decoder: an embedding, a list of layers and a head.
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
    /// The layers, in order.
    pub layers: Vec<Layer>,
    /// The norm ahead of the output matrix.
    pub final_norm: Norm,
    /// The output matrix: the same name as `embedding` if the two are tied.
    pub output: WeightName,
    /// Multiplies the logits.
    pub logit_scale: f64,
    /// Soft-capping: each logit then becomes `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f64>,
    /// Every weight that the fields above name.
    pub weights: BTreeMap<WeightName, Weight>,
    /// The method that the config names, if its safetensors are quantised to anything but FP8 or gpt-oss's MXFP4.
    pub stored_as: Option<&'static str>,
    /// Whether that method can only be sized. See [`ModelSpec::read_sizes`].
    pub is_only_sized: bool,
}

impl ModelSpec {
    /// Where the values of the weight `name` live.
    pub fn storage(&self, name: &str) -> Storage {
        self.weights.get(name).map_or(Storage::Unplaced, |weight| Storage::Checkpoint(weight.view.clone()))
    }
}
