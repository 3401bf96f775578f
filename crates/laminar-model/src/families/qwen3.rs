//! Qwen3: an RMSNorm on each query and key head.

use super::family::Family;
use super::qwen2;
use crate::blocks::attention::{AttentionStyle, QkNorms};
use crate::reading::keys::ATTENTION_BIAS;
use crate::reading::reader::Reader;
use crate::{Body, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["qwen3"],
    architectures: &["qwen3"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768,
        "num_key_value_heads": 32, "head_dim": 128, "sliding_window": 4096, "max_window_layers": 28}"#,
    read,
};

/// The text model of Qwen3-VL.
pub(super) const VL: Family = Family {
    model_types: &["qwen3_vl", "qwen3_vl_text"],
    architectures: &["qwen3vl"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 5e5, "max_position_embeddings": 128000, "vocab_size": 151936,
        "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32, "num_attention_heads": 32,
        "num_key_value_heads": 32, "head_dim": 128}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    let style = AttentionStyle {
        qk_norms: QkNorms::EachHead,
        ..AttentionStyle::with_biases(model.settings.flag(ATTENTION_BIAS)?)
    };
    let spec = model.decoder(|scope| {
        let attention = scope.attention(AttentionStyle { window: qwen2::window(scope)?, ..style })?;
        Ok(scope.pre_norm_layer(Body::Attention(attention), scope.dense(false)?))
    })?;
    Ok(with_native_context(spec))
}

/// Qwen3's first configs give 40,960 positions, for a prompt of 8,192 and an answer of 32,768. Its cards say that it was
/// trained on 32,768, and have YaRN start from there.
pub(super) fn with_native_context(spec: ModelSpec) -> ModelSpec {
    if spec.native_positions == 40_960 { ModelSpec { native_positions: 32_768, ..spec } } else { spec }
}
