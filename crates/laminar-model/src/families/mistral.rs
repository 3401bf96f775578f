//! Mistral: a window on every layer, unless `layer_types` says otherwise, which transformers saves as `ministral`.
//! Its GGUF files call themselves `llama`, and hold no window.

use super::Family;
use crate::blocks::{AttentionStyle, FULL, SLIDING, WINDOW};
use crate::reader::Reader;
use crate::{Mixer, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["mistral", "ministral"],
    architectures: &[],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 131072,
        "num_key_value_heads": 8, "sliding_window": 4096}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.decoder(|at| {
        let full = model.settings.layer_type(at.index, &[FULL, SLIDING])? == Some(FULL);
        let style =
            AttentionStyle { window: model.settings.maybe_size(WINDOW)?.filter(|_| !full), ..Default::default() };
        Ok(at.layer(Mixer::Attention(at.attention(style)?), at.dense(false)?))
    })
}
