//! What DeepSeek-V2 and V3 share with the families that follow them: dense layers first, then MoE with routed and shared experts.

use crate::reading::keys::{EXPERT_INNER, Key, MLP_BIAS, ROUTED_SCALE};
use crate::reading::reader::Reader;
use crate::reading::scope::Scope;
use crate::reading::settings::Settings;
use crate::{Body, ModelError, ModelSpec, Pairing, Routing, Score, Within};

/// The limit to the best groups of experts, each ranked by its `best` highest scores.
pub(super) fn expert_groups(settings: &Settings, best: usize) -> Result<Option<Within>, ModelError> {
    let groups = settings.maybe_count(Key("n_group", "expert_group_count"))?.unwrap_or(1);
    if groups <= 1 {
        return Ok(None);
    }
    let keep = settings.size(Key("topk_group", "expert_group_used_count"))?;
    Ok(Some(Within::Groups { of: groups, keep, best }))
}

/// The pairing of MLA's RoPE, in a family whose config chooses it.
pub(super) fn pairing(settings: &Settings) -> Result<Pairing, ModelError> {
    let is_interleaved = settings.is_gguf() || settings.flag(Key("rope_interleave", ""))?;
    Ok(if is_interleaved { Pairing::Neighbours } else { Pairing::Halves })
}

/// The model with MLA in every layer.
pub(super) fn decoder(model: &Reader, pairing: Pairing, routing: Routing) -> Result<ModelSpec, ModelError> {
    model.decoder(|scope| {
        let mixer = Body::LatentAttention(scope.latent_attention(pairing)?);
        Ok(scope.pre_norm_layer(mixer, feed_forward(scope, routing)?))
    })
}

/// The layer's feed-forward. Sigmoid scores come with a correction.
pub(super) fn feed_forward(scope: &Scope, routing: Routing) -> Result<Body, ModelError> {
    let settings = &scope.model.settings;
    settings.only(Key("moe_layer_freq", ""), 1)?;
    let scale = settings.maybe_positive(ROUTED_SCALE)?.unwrap_or(1.0);
    let count = settings.size(settings.experts_key("n_routed_experts"))?;
    let inner = settings.size(EXPERT_INNER)?;
    let shared_count = settings.maybe_count(Key("n_shared_experts", "expert_shared_count"))?.unwrap_or(0);
    let mlp_bias = settings.flag(MLP_BIAS)?;
    if is_dense(scope)? {
        return scope.dense(mlp_bias);
    }
    let mut experts = scope.experts(count, inner, Routing { scale, ..routing })?;
    if routing.score == Score::Sigmoid {
        experts.correction = scope.correction("mlp.gate.e_score_correction_bias", count);
    }
    if shared_count > 0 {
        experts.shared = Some(scope.shared_expert("mlp.shared_experts", shared_count * inner, mlp_bias)?);
    }
    Ok(Body::Experts(experts))
}

fn is_dense(scope: &Scope) -> Result<bool, ModelError> {
    let settings = &scope.model.settings;
    let dense_layers = settings.maybe_count(Key("first_k_dense_replace", "leading_dense_block_count"))?.unwrap_or(0);
    let key = Key("mlp_layer_types", "");
    match settings.get(key).map(|types| types[scope.index].as_str()) {
        None => Ok(scope.index < dense_layers),
        Some(Some(layer_type @ ("dense" | "sparse"))) => Ok(layer_type == "dense"),
        Some(_) => Err(settings.bad(key, "a list with dense or sparse for each layer")),
    }
}
