//! Qwen3 with MoE.

use super::family::Family;
use super::qwen3::with_native_context;
use crate::blocks::attention::{AttentionStyle, QkNorms};
use crate::reading::keys::{ATTENTION_BIAS, EXPERT_INNER, Key, NORMALIZE_TOP_K};
use crate::reading::reader::Reader;
use crate::reading::scope::Scope;
use crate::{Body, Experts, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["qwen3_moe"],
    architectures: &["qwen3moe"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768,
        "num_key_value_heads": 4, "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
        "moe_intermediate_size": 768, "norm_topk_prob": false}"#,
    read,
};

/// The text model of Qwen3-VL with MoE, whose routing is always normalised.
pub(super) const VL: Family = Family {
    model_types: &["qwen3_vl_moe", "qwen3_vl_moe_text"],
    architectures: &["qwen3vlmoe"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 5e5, "max_position_embeddings": 128000, "vocab_size": 151936,
        "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24, "num_attention_heads": 16,
        "num_key_value_heads": 16, "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
        "norm_topk_prob": true}"#,
    read: |model| {
        model.settings.only(NORMALIZE_TOP_K, true)?;
        read(model)
    },
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    let settings = &model.settings;
    let plain = AttentionStyle::with_biases(settings.flag(ATTENTION_BIAS)?);
    let style = AttentionStyle { qk_norms: QkNorms::EachHead, window: settings.switched_window()?, ..plain };
    let spec = model.decoder(|scope| {
        let feed_forward = match experts(scope)? {
            Some(experts) => Body::Experts(experts),
            None => scope.dense(false)?,
        };
        Ok(scope.pre_norm_layer(Body::Attention(scope.attention(style)?), feed_forward))
    })?;
    Ok(with_native_context(spec))
}

/// The layer's experts, or `None` if the layer stays dense.
pub(super) fn experts(scope: &Scope) -> Result<Option<Experts>, ModelError> {
    let settings = &scope.model.settings;
    let count = settings.maybe_count(settings.experts_key("num_experts"))?.unwrap_or(0);
    let step = settings.maybe_size(Key("decoder_sparse_step", ""))?.unwrap_or(1);
    let is_dense = settings.lists(Key("mlp_only_layers", ""), scope.index)?
        || (settings.is_gguf() && scope.holds(Key("", "ffn_gate"), ".weight"));
    if count == 0 || is_dense || !(scope.index + 1).is_multiple_of(step) {
        return Ok(None);
    }
    // GGUF files leave the switch out, and every published model has it on.
    let normalize = settings.maybe_flag(NORMALIZE_TOP_K)?.unwrap_or(settings.is_gguf());
    scope.experts(count, settings.size(EXPERT_INNER)?, settings.routing(normalize)?).map(Some)
}
