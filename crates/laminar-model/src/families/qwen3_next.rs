//! Qwen3-Next: DeltaNets with gated attention in every fourth layer, and MoE with a gated shared expert.

use super::family::Family;
use super::qwen3_moe;
use crate::blocks::deltanet::Inputs;
use crate::reading::keys::Key;
use crate::reading::reader::Reader;
use crate::reading::scope::Scope;
use crate::{Body, Care, Experts, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["qwen3_next"],
    architectures: &["qwen3next"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768,
        "partial_rotary_factor": 0.25, "num_key_value_heads": 2, "head_dim": 256, "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
        "linear_num_value_heads": 32, "num_experts": 512, "num_experts_per_tok": 10, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512, "norm_topk_prob": true}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.gains_less_one = true;
    model.rope_style.is_partial = true;
    model.decoder(|scope| {
        let feed_forward = match qwen3_moe::experts(scope)? {
            Some(experts) => Body::Experts(with_shared_expert(scope, experts)?),
            None => scope.dense(false)?,
        };
        scope.hybrid_layer(Inputs::Interleaved, feed_forward)
    })
}

/// `experts`, with the layer's shared expert and its gate.
pub(super) fn with_shared_expert(scope: &Scope, experts: Experts) -> Result<Experts, ModelError> {
    let model = scope.model;
    let inner = model.settings.size(Key("shared_expert_intermediate_size", "expert_shared_feed_forward_length"))?;
    let gate_module = Key("mlp.shared_expert_gate", "ffn_gate_inp_shexp");
    let gate = scope.linear("shared_open", gate_module, [1, model.width], false, Care::Keep);
    let shared = scope.shared_expert("mlp.shared_expert", inner, false)?;
    Ok(Experts { shared: Some(shared), shared_gate: Some(gate), ..experts })
}
