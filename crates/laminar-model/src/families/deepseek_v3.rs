//! DeepSeek-V3 and R1, Kimi K2 and GLM-4.7-Flash: V2's layers, with sigmoid scores and a correction that steers the choice of experts.

use super::deepseek;
use super::family::Family;
use crate::reading::keys::{Key, NORMALIZE_TOP_K};
use crate::reading::reader::Reader;
use crate::reading::settings::Settings;
use crate::{ModelError, ModelSpec, Routing};

pub(super) const FAMILY: Family = Family {
    model_types: &["deepseek_v3", "kimi_k2"],
    architectures: &[],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 4096, "kv_lora_rank": 512,
        "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
        "n_routed_experts": 256, "n_shared_experts": 1, "moe_intermediate_size": 2048, "num_experts_per_tok": 8,
        "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5, "norm_topk_prob": true,
        "first_k_dense_replace": 3, "num_nextn_predict_layers": 1, "rope_interleave": true}"#,
    read,
};

pub(super) const GLM4_MOE_LITE: Family = Family {
    model_types: &["glm4_moe_lite"],
    architectures: &[],
    defaults: r#"{"rms_norm_eps": 1e-5, "rope_theta": 1e4, "max_position_embeddings": 202752, "kv_lora_rank": 512,
        "q_lora_rank": 768, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256,
        "n_routed_experts": 64, "n_shared_experts": 1, "moe_intermediate_size": 1536, "num_experts_per_tok": 4,
        "routed_scaling_factor": 1.8, "norm_topk_prob": true, "first_k_dense_replace": 1,
        "num_nextn_predict_layers": 1, "rope_interleave": true}"#,
    read,
};

pub(super) fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    if model.settings.is_gguf() {
        model.family = FAMILY.name();
    }
    deepseek::decoder(model, deepseek::pairing(&model.settings)?, routing(&model.settings)?)
}

pub(super) fn routing(settings: &Settings) -> Result<Routing, ModelError> {
    settings.only(Key("topk_method", ""), "noaux_tc")?;
    let routing = settings.sigmoid_routing(settings.flag(NORMALIZE_TOP_K)?)?;
    Ok(Routing { within: deepseek::expert_groups(settings, 2)?, ..routing })
}
