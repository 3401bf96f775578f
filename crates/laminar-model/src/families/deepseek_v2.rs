//! DeepSeek-V2 and V2-Lite: MLA, and MoE with softmax scores.

use super::family::Family;
use super::{deepseek, deepseek_v3};
use crate::reading::keys::{GATING_FUNCTION, Key, NORMALIZE_TOP_K, SIGMOID, SOFTMAX};
use crate::reading::reader::Reader;
use crate::{ModelError, ModelSpec, Pairing, Routing};

pub(super) const FAMILY: Family = Family {
    model_types: &["deepseek_v2"],
    architectures: &["deepseek2"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 2048, "kv_lora_rank": 512,
        "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
        "n_routed_experts": 64, "n_shared_experts": 2, "moe_intermediate_size": 1407, "topk_method": "greedy"}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    let settings = &model.settings;
    // GGUF files of V2 and V3 have one architecture, and differ in how the router scores experts. The first files of
    // GLM-4.7-Flash have no key for that, but only sigmoid scores come with a correction.
    let has_correction = settings.is_gguf() && model.has(&format!("blk.{}.exp_probs_b.bias", model.layers - 1));
    if settings.maybe_count(GATING_FUNCTION)?.map_or(has_correction, |function| function == SIGMOID) {
        return deepseek_v3::read(model);
    }
    settings.only(GATING_FUNCTION, SOFTMAX)?;
    settings.only(Key("scoring_func", ""), "softmax")?;
    // transformers ignores this switch, whereas DeepSeek's code obeys it and drops the scale.
    settings.only(Key(NORMALIZE_TOP_K.in_folder(), ""), false)?;
    let method = Key("topk_method", "");
    let within = match settings.maybe_text(method)? {
        Some("greedy") => None,
        None | Some("group_limited_greedy") => deepseek::expert_groups(settings, 1)?,
        Some(_) => return Err(settings.unsupported(method)),
    };
    let routing = settings.routing(settings.flag(NORMALIZE_TOP_K)?)?;
    deepseek::decoder(model, Pairing::Neighbours, Routing { within, ..routing })
}
