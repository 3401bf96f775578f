//! Qwen3.5 with Qwen3-Next's MoE in every layer.

use super::family::Family;
use super::qwen3_next;
use crate::blocks::deltanet::Inputs;
use crate::reading::keys::{EXPERT_INNER, Key, NORMALIZE_TOP_K};
use crate::reading::reader::Reader;
use crate::{Body, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["qwen3_5_moe", "qwen3_5_moe_text"],
    architectures: &["qwen35moe"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768, "vocab_size": 248320,
        "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16, "partial_rotary_factor": 0.25,
        "num_key_value_heads": 2, "head_dim": 256, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32, "num_experts": 256,
        "num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.gains_less_one = true;
    model.rope_style.is_partial = true;
    let settings = &model.settings;
    settings.only(NORMALIZE_TOP_K, true)?;
    let count = settings.size(Key("num_experts", "expert_count"))?;
    let inner = settings.size(EXPERT_INNER)?;
    let routing = settings.routing(true)?;
    model.decoder(|scope| {
        let experts = qwen3_next::with_shared_expert(scope, scope.experts(count, inner, routing)?)?;
        scope.hybrid_layer(Inputs::Apart, Body::Experts(experts))
    })
}
