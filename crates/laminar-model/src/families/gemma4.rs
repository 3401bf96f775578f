//! Gemma 4: Gemma 3's layers, with wider heads where they are global. The edge models add per-layer embeddings and share KV
//! caches, and the expert model has experts beside its dense feed-forward.

use laminar_formats::View;

use super::family::Family;
use super::gemma3::{self, FEED_FORWARD_NORM};
use super::gemma4_attention::attention;
use crate::reading::keys::{EXPERT_INNER, INNER, Key};
use crate::reading::reader::Reader;
use crate::reading::scope::Scope;
use crate::{Body, Care, Gating, ModelError, ModelSpec, Norm, ResidualBlock, Routing};

pub(super) const FAMILY: Family = Family {
    model_types: &["gemma4", "gemma4_text"],
    architectures: &["gemma4"],
    defaults: r#"{"rms_norm_eps": 1e-6, "vocab_size": 262144, "max_position_embeddings": 131072, "hidden_size": 2304,
        "intermediate_size": 9216, "num_hidden_layers": 30, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "global_head_dim": 512, "sliding_window": 512, "tie_word_embeddings": true,
        "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256, "rope_parameters": {
        "sliding_attention": {"rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}}"#,
    read,
};

/// The model that takes images and sound with no towers.
pub(super) const UNIFIED: Family = Family {
    model_types: &["gemma4_unified", "gemma4_unified_text"],
    architectures: &[],
    defaults: r#"{"rms_norm_eps": 1e-6, "vocab_size": 262144, "max_position_embeddings": 262144, "head_dim": 256,
        "global_head_dim": 512, "sliding_window": 1024, "tie_word_embeddings": true}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.renamed = &[("mlp.experts", "experts"), ("mlp.gate", "router.proj")];
    let settings = &model.settings;
    // Only the rows of an image see each other.
    settings.only(Key("use_bidirectional_attention", ""), "vision")?;
    let shared_layers = settings.maybe_count(Key("num_kv_shared_layers", "attention.shared_kv_layers"))?.unwrap_or(0);
    let first_shared = model.layers.saturating_sub(shared_layers);
    let own_width = settings.maybe_count(Key("hidden_size_per_layer_input", "embedding_length_per_layer_input"))?;
    gemma3::decoder(model, |scope| {
        let mixer = scope.mixer_block(Body::Attention(attention(scope, first_shared)?));
        let gating = gemma3::gating(scope)?;
        let mut layer = scope.post_norm_layer(mixer, feed_forward(scope, gating, scope.index >= first_shared)?);
        if let Some(inner) = own_width.filter(|inner| *inner > 0) {
            layer.blocks.push(scope.layer_embedding(inner, gating)?);
        }
        let scale = Key("layer_scalar", "layer_output_scale.weight");
        layer.scale = (!settings.is_gguf() || scope.holds(scale, "")).then(|| scope.vector("scale", scale, 1, None));
        Ok(layer)
    })
}

fn feed_forward(scope: &Scope, gating: Gating, shares_cache: bool) -> Result<ResidualBlock, ModelError> {
    let settings = &scope.model.settings;
    let width = scope.model.width;
    let is_double = shares_cache && settings.flag(Key("use_double_wide_mlp", ""))?;
    let inner = settings.layer_size(INNER, scope.index)?.ok_or_else(|| settings.bad(INNER, ""))?;
    let dense = scope.gated_mlp("", Key("mlp", ""), if is_double { 2 * inner } else { inner }, gating, false);
    let mut dense = scope.feed_forward_block(FEED_FORWARD_NORM, Body::Dense(dense));
    if !settings.flag(Key("enable_moe_block", ""))? && !scope.holds(Key("", "ffn_gate_inp"), ".weight") {
        return Ok(dense);
    }
    dense.post_norm =
        Some(scope.norm("dense_post_norm", Key("post_feedforward_layernorm_1", "post_ffw_norm_1"), width));

    let count = settings.size(Key("num_experts", "expert_count"))?;
    let routing = Routing::softmax(settings.size(Key("top_k_experts", "expert_used_count"))?, true);
    let routed = scope.routed_experts(count, settings.size(EXPERT_INNER)?, gating);
    let mut experts = scope.with_router(count, routing, routed, false);
    let gains = scope.vector("router_norm", Key("router.scale", "ffn_gate_inp.scale"), width, None);
    experts.router_norm = Some(Norm { weight: gains, eps: scope.model.eps });
    experts.router_scale = (width as f64).sqrt().recip();
    // A GGUF file holds these as the factors of the down projections.
    if !settings.is_gguf() {
        let factors = View::whole(scope.tensor(Key("router.per_expert_scale", ""), ""), [count, 1]);
        experts.factors = Some(scope.define("experts_factors", factors, [count, 1], Care::Keep));
    }
    let experts = ResidualBlock {
        pre_norm: Some(scope.norm("experts_norm", Key("pre_feedforward_layernorm_2", "pre_ffw_norm_2"), width)),
        post_norm: Some(scope.norm("experts_post_norm", Key("post_feedforward_layernorm_2", "post_ffw_norm_2"), width)),
        ..ResidualBlock::of(Body::Experts(experts))
    };
    Ok(ResidualBlock::of(Body::Sum(Box::new([dense, experts]))))
}
