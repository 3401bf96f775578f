//! Qwen3 with experts.

use super::{Family, qwen2};
use crate::blocks::{ATTENTION_BIAS, AttentionStyle};
use crate::experts::EXPERT_INNER;
use crate::reader::Reader;
use crate::scope::Scope;
use crate::settings::Key;
use crate::{Experts, Mixer, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["qwen3_moe"],
    architectures: &["qwen3moe"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768,
        "num_key_value_heads": 4, "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
        "moe_intermediate_size": 768, "norm_topk_prob": false}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    let settings = &model.settings;
    let biased = settings.flag(ATTENTION_BIAS)?;
    let window = qwen2::switched_window(settings)?;
    let style = AttentionStyle { qkv_bias: biased, out_bias: biased, qk_norms: true, window, ..Default::default() };
    model.decoder(|at| {
        let feed_forward = experts(at)?.map_or_else(|| at.dense(false), |experts| Ok(experts.into()))?;
        Ok(at.layer(Mixer::Attention(at.attention(style)?), feed_forward))
    })
}

/// The layer's experts, unless it is one of those that stay dense.
pub(super) fn experts(at: &Scope) -> Result<Option<Experts>, ModelError> {
    let settings = &at.model.settings;
    let count = settings.maybe_count(settings.experts_key("num_experts"))?.unwrap_or(0);
    let step = settings.maybe_size(Key("decoder_sparse_step", ""))?.unwrap_or(1);
    let dense = settings.lists(Key("mlp_only_layers", ""), at.index)?
        || (settings.is_gguf() && at.holds(Key("", "ffn_gate"), ".weight"));
    if count == 0 || dense || !(at.index + 1).is_multiple_of(step) {
        return Ok(None);
    }
    // GGUF files leave the switch out, and every published model has it on.
    let normalize = settings.maybe_flag(Key("norm_topk_prob", "expert_weights_norm"))?.unwrap_or(settings.is_gguf());
    at.experts(count, settings.size(EXPERT_INNER)?, settings.routing(normalize)?).map(Some)
}
