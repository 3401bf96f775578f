//! LFM2, dense and with experts: gated short convolutions, with attention in a few layers.

use super::family::Family;
use crate::blocks::attention::{AttentionStyle, QkNorms};
use crate::reading::keys::{EXPERT_INNER, FULL, INNER, KV_HEADS, Key, NORMALIZE_TOP_K, ROUTED_SCALE};
use crate::reading::reader::Reader;
use crate::reading::scope::Scope;
use crate::{Body, Gating, ModelError, ModelSpec, Routing};

pub(super) const DENSE: Family = Family {
    model_types: &["lfm2"],
    architectures: &["lfm2"],
    defaults: r#"{"norm_eps": 1e-5, "rope_theta": 1e6, "max_position_embeddings": 128000, "num_key_value_heads": 8,
        "tie_word_embeddings": true, "conv_L_cache": 3, "block_multiple_of": 256, "block_ffn_dim_multiplier": 1,
        "block_auto_adjust_ff_dim": true}"#,
    read: |model| decoder(model, dense),
};

pub(super) const MOE: Family = Family {
    model_types: &["lfm2_moe"],
    architectures: &["lfm2moe"],
    defaults: r#"{"norm_eps": 1e-5, "rope_theta": 1e6, "max_position_embeddings": 128000, "num_key_value_heads": 8,
        "tie_word_embeddings": true, "conv_L_cache": 3, "num_dense_layers": 2, "num_experts": 32,
        "num_experts_per_tok": 4, "moe_intermediate_size": 1792, "use_expert_bias": true}"#,
    read: |model| decoder(model, experts),
};

const RENAMED: &[(&str, &str)] = &[
    ("norm", "embedding_norm"),
    ("output_norm", "token_embd_norm"),
    ("input_layernorm", "operator_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.o_proj", "self_attn.out_proj"),
    ("self_attn.q_norm", "self_attn.q_layernorm"),
    ("self_attn.k_norm", "self_attn.k_layernorm"),
    ("mlp.gate_proj", "feed_forward.w1"),
    ("mlp.up_proj", "feed_forward.w3"),
    ("mlp.down_proj", "feed_forward.w2"),
    ("block_sparse_moe", "feed_forward"),
];

fn decoder(model: &mut Reader, feed_forward: fn(&Scope) -> Result<Body, ModelError>) -> Result<ModelSpec, ModelError> {
    model.renamed = RENAMED;
    if let Some(is_tied) = model.settings.maybe_flag(Key("tie_embedding", ""))? {
        model.settings.set("tie_word_embeddings", is_tied.into());
    }
    let settings = &model.settings;
    let listed = Key("full_attn_idxs", "");
    model.decoder(|scope| {
        let attends = match settings.layer_type(scope.index, &[FULL, "conv"])? {
            Some(layer_type) => layer_type == FULL,
            None if settings.is_gguf() => settings.layer_count(KV_HEADS, scope.index)? != Some(0),
            None => settings.get(listed).is_none() || settings.lists(listed, scope.index)?,
        };
        let style = AttentionStyle { qk_norms: QkNorms::EachHead, ..Default::default() };
        let mixer =
            if attends { Body::Attention(scope.attention(style)?) } else { Body::ShortConv(scope.short_conv()?) };
        Ok(scope.pre_norm_layer(mixer, feed_forward(scope)?))
    })
}

/// A config may give a width that is still to be cut by a third, multiplied and rounded up, as in Llama's first code.
fn dense(scope: &Scope) -> Result<Body, ModelError> {
    let settings = &scope.model.settings;
    let mut inner = settings.maybe_size(Key("block_ff_dim", ""))?.map_or_else(|| settings.size(INNER), Ok)?;
    if settings.flag(Key("block_auto_adjust_ff_dim", ""))? {
        inner = 2 * inner / 3;
        if let Some(multiplier) = settings.maybe_positive(Key("block_ffn_dim_multiplier", ""))? {
            let multiplied = (multiplier * inner as f64).min(u32::MAX.into()) as usize;
            inner = multiplied.next_multiple_of(settings.size(Key("block_multiple_of", ""))?);
        }
    }
    Ok(Body::Dense(scope.gated_mlp("", Key("mlp", ""), inner.max(1), Gating::Silu, false)))
}

fn experts(scope: &Scope) -> Result<Body, ModelError> {
    let settings = &scope.model.settings;
    if scope.index < settings.maybe_count(Key("num_dense_layers", "leading_dense_block_count"))?.unwrap_or(0) {
        return scope.dense_with(Gating::Silu, false);
    }
    let count = settings.size(settings.experts_key("num_experts"))?;
    let scale = settings.maybe_positive(ROUTED_SCALE)?.unwrap_or(1.0);
    let routing = settings.sigmoid_routing(settings.maybe_flag(NORMALIZE_TOP_K)?.unwrap_or(true))?;
    let mut experts = scope.experts(count, settings.size(EXPERT_INNER)?, Routing { scale, ..routing })?;
    if settings.flag(Key("use_expert_bias", ""))? || scope.holds(Key("", "exp_probs_b"), ".bias") {
        experts.correction = scope.correction("feed_forward.expert_bias", count);
    }
    Ok(Body::Experts(experts))
}
