//! Mistral 4: DeepSeek-V2's layers, with normalised routing and a temperature on the queries.

use super::deepseek;
use super::family::Family;
use crate::reading::keys::{GATING_FUNCTION, Key, NORMALIZE_TOP_K, SOFTMAX};
use crate::reading::reader::Reader;
use crate::reading::rope::RopeStyle;
use crate::{ModelError, ModelSpec, Routing};

pub(super) const FAMILY: Family = Family {
    model_types: &["mistral4"],
    architectures: &["mistral4"],
    defaults: r#"{"rms_norm_eps": 1e-6, "max_position_embeddings": 1048576, "vocab_size": 131072, "hidden_size": 4096,
        "intermediate_size": 12288, "num_hidden_layers": 36, "num_attention_heads": 32, "kv_lora_rank": 256,
        "q_lora_rank": 1024, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": 128,
        "n_routed_experts": 128, "n_shared_experts": 1, "moe_intermediate_size": 2048, "num_experts_per_tok": 4,
        "norm_topk_prob": true, "rope_interleave": true, "rope_theta": 1e4, "rope_parameters": {"rope_type": "yarn",
        "factor": 128, "original_max_position_embeddings": 8192, "mscale": 1, "mscale_all_dim": 1,
        "llama_4_scaling_beta": 0.1}}"#,
    read,
};

/// The beta of the published model's temperature, which llama.cpp's converter leaves out.
const BETA: f64 = 0.1;

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.rope_style = RopeStyle { is_partial: true, temperature: Some(BETA), ..Default::default() };
    if !model.settings.is_gguf() {
        let rotary = model.settings.size(Key("qk_rope_head_dim", ""))?;
        let head_dim = rotary + model.settings.size(Key("qk_nope_head_dim", ""))?;
        model.rotate_only(rotary, head_dim);
    }
    let settings = &model.settings;
    settings.only(GATING_FUNCTION, SOFTMAX)?;
    let routing = settings.routing(settings.flag(NORMALIZE_TOP_K)?)?;
    let within = deepseek::expert_groups(settings, 2)?;
    deepseek::decoder(model, deepseek::pairing(settings)?, Routing { within, ..routing })
}
