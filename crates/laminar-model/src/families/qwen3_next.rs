//! Qwen3-Next: DeltaNets with gated attention in every fourth layer, and experts with a gated shared one.

use super::{Family, qwen3_moe};
use crate::delta::Inputs;
use crate::reader::Reader;
use crate::scope::Scope;
use crate::settings::Key;
use crate::{Care, Experts, FeedForward, ModelError, ModelSpec};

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
    model.decoder(|at| {
        let feed_forward = qwen3_moe::experts(at)?.map_or_else(|| at.dense(false), |routed| with_shared(at, routed))?;
        at.hybrid_layer(Inputs::Interleaved, feed_forward)
    })
}

/// `experts`, with the layer's shared expert and its gate.
pub(super) fn with_shared(at: &Scope, experts: Experts) -> Result<FeedForward, ModelError> {
    let inner = at.model.settings.size(Key("shared_expert_intermediate_size", "expert_shared_feed_forward_length"))?;
    let gate = Key("mlp.shared_expert_gate", "ffn_gate_inp_shexp");
    let shared_gate = Some(at.linear("shared_open", gate, [1, at.model.width], false, Care::Keep));
    Ok(Experts { shared: Some(at.shared("mlp.shared_expert", inner, false)?), shared_gate, ..experts }.into())
}
