//! Qwen2, Qwen2.5 and MiMo-7B: biases on q, k and v.

use super::family::Family;
use crate::blocks::attention::AttentionStyle;
use crate::reading::keys::Key;
use crate::reading::reader::Reader;
use crate::reading::scope::Scope;
use crate::{Body, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["qwen2", "mimo"],
    architectures: &["qwen2"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768,
        "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28}"#,
    read,
};

/// The text models of Qwen2.5-VL and Qwen2-VL.
pub(super) const VL: Family = Family {
    model_types: &["qwen2_5_vl", "qwen2_5_vl_text", "qwen2_vl", "qwen2_vl_text"],
    architectures: &["qwen2vl"],
    defaults: r#"{"rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_position_embeddings": 32768, "vocab_size": 152064,
        "num_key_value_heads": 8, "sliding_window": 4096, "max_window_layers": 80}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.decoder(|scope| {
        let style = AttentionStyle { qkv_bias: true, window: window(scope)?, ..Default::default() };
        Ok(scope.pre_norm_layer(Body::Attention(scope.attention(style)?), scope.dense(false)?))
    })
}

/// The layer's sliding window. If the config switches one on, it is for the layers from `max_window_layers` onwards.
pub(super) fn window(scope: &Scope) -> Result<Option<usize>, ModelError> {
    scope.switched_window(|| {
        let first_sliding = scope.model.settings.maybe_count(Key("max_window_layers", ""))?.unwrap_or(0);
        Ok(scope.index >= first_sliding)
    })
}
