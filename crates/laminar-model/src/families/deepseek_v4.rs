//! DeepSeek-V4: compressed attention and MoE, between constrained hyper-connections. Its first layers route by the token alone.

use super::family::Family;
use crate::blocks::compressed_attention::Compression;
use crate::blocks::hyper_connection::Place;
use crate::reading::keys::{
    ACTIVATION, EXPERT_INNER, FEED_FORWARD_NORM, GATING_FUNCTION, HEAD_DIM, KV_HEADS, Key, MLP_BIAS, NORMALIZE_TOP_K,
    ROUTED_SCALE, SLIDING,
};
use crate::reading::reader::Reader;
use crate::reading::scope::Scope;
use crate::reading::settings::Settings;
use crate::{Body, FeedForward, Gating, Layer, ModelError, ModelSpec, Rope, Routing, Scaling, Score};

pub(super) const FAMILY: Family = Family {
    model_types: &["deepseek_v4"],
    architectures: &["deepseek4"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "compress_rope_theta": 1.6e5, "max_position_embeddings": 1048576,
        "head_dim": 512, "q_lora_rank": 1024, "o_groups": 8, "o_lora_rank": 1024, "sliding_window": 128, "hc_mult": 4,
        "hc_sinkhorn_iters": 20, "hc_eps": 1e-6, "n_routed_experts": 256, "moe_intermediate_size": 2048,
        "num_experts_per_tok": 6, "routed_scaling_factor": 1.5, "swiglu_limit": 10.0, "num_hash_layers": 3,
        "num_nextn_predict_layers": 1, "index_topk": 512, "index_head_dim": 128, "index_n_heads": 64}"#,
    read,
};

const INDEXED: &str = "compressed_sparse_attention";
const HEAVY: &str = "heavily_compressed_attention";
/// A GGUF file's number for the root of the softplus.
const SQRT_SOFTPLUS: usize = 4;

/// The published checkpoints have all these names but the last two. transformers saves those, and not the first.
const RENAMED: &[(&str, &str)] = &[
    ("embed_tokens", "embed"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.shared_experts.gate_proj", "ffn.shared_experts.w1"),
    ("mlp.shared_experts.down_proj", "ffn.shared_experts.w2"),
    ("mlp.shared_experts.up_proj", "ffn.shared_experts.w3"),
    ("mlp", "ffn"),
    ("block_sparse_moe", "ffn"),
    ("attn.kv_norm", "attn.norm"),
    ("hc_head", "hc_head.hc"),
];

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    let is_published = !model.has(&format!("{}embed_tokens.weight", model.prefix));
    model.renamed = if is_published { &RENAMED[..RENAMED.len() - 2] } else { &RENAMED[1..] };
    model.keep_streams(Key("hc_mult", "hyper_connection.count"), true)?;
    model.rope_style.is_partial = true;
    let head_dim = model.settings.size(HEAD_DIM)?;
    let rotated = model.settings.maybe_size(Key("qk_rope_head_dim", ""))?;
    if !model.settings.is_gguf() {
        model.rotate_only(rotated.unwrap_or(head_dim / 8), head_dim);
    }
    let [near, far] = ropes(model, head_dim)?;
    let settings = &model.settings;
    settings.only(KV_HEADS, 1)?;
    // It only describes the residual streams.
    settings.get(Key("", "embedding_length_out"));
    model.decoder(|scope| {
        // The layer for multi-token prediction has only its window.
        let compression = if scope.is_mtp { None } else { compression(settings, scope.index)? };
        let rope = if compression.is_some() { &far } else { &near };
        let mixer = Body::CompressedAttention(scope.compressed_attention(rope.clone(), compression)?.into());
        Ok(Layer::of([
            scope.connected(Place::Mixer, scope.mixer_block(mixer))?,
            scope.connected(Place::FeedForward, scope.feed_forward_block(FEED_FORWARD_NORM, experts(scope)?))?,
        ]))
    })
}

/// The RoPE of layers with only a window, and that of layers with summaries.
fn ropes(model: &Reader, head_dim: usize) -> Result<[Rope; 2], ModelError> {
    let settings = &model.settings;
    let main = model.rope(head_dim, "main")?.rope;
    let given = ["rope_scaling", "rope_parameters"].into_iter().find_map(|key| settings.get(Key(key, "")));
    if given.is_some_and(|given| given["compress"].is_object()) {
        return Ok([main, model.rope(head_dim, "compress")?.rope]);
    }
    // Flat settings stretch only the second, and with no magnitude of YaRN's own.
    let mut far = Rope {
        theta: settings.positive(Key("compress_rope_theta", "attention.compress_rope_freq_base"))?,
        ..main.clone()
    };
    if let Some(Scaling::Yarn { magnitude, .. }) = &mut far.scaling {
        *magnitude = given.and_then(|given| given["attention_factor"].as_f64()).unwrap_or(1.0);
    }
    Ok([Rope { scaling: None, ..main }, far])
}

fn compression(settings: &Settings, layer: usize) -> Result<Option<Compression>, ModelError> {
    let ratios = Key("compress_ratios", "attention.compress_ratios");
    let layer_type = match (settings.layer_type(layer, &[SLIDING, INDEXED, HEAVY])?, settings.get(ratios)) {
        (Some(layer_type), _) => layer_type,
        (None, None) if !settings.is_gguf() => {
            if layer >= 2 && layer % 2 == 1 {
                INDEXED
            } else {
                HEAVY
            }
        }
        (None, list) => match list.and_then(|list| list[layer].as_u64()) {
            Some(0) => SLIDING,
            Some(4) => INDEXED,
            Some(ratio) if ratio == 128 || settings.is_gguf() => HEAVY,
            _ => return Err(settings.bad(ratios, "a list with 0, 4 or 128 for each layer")),
        },
    };
    let (older_key, usual) = match layer_type {
        INDEXED => ("compress_rate_csa", 4),
        HEAVY => ("compress_rate_hca", 128),
        _ => return Ok(None),
    };
    let given = match settings.get(Key("compress_rates", "")).and_then(|rates| rates.as_object()) {
        Some(rates) => Settings::of_values(rates.clone()).maybe_size(Key(layer_type, ""))?,
        None => settings.layer_size(Key("", ratios.in_gguf()), layer)?,
    };
    let group = settings.maybe_size(Key(older_key, ""))?.or(given).unwrap_or(usual);
    Ok(Some(Compression { group, is_indexed: layer_type == INDEXED }))
}

fn experts(scope: &Scope) -> Result<Body, ModelError> {
    let settings = &scope.model.settings;
    settings.only(Key("scoring_func", ""), "sqrtsoftplus")?;
    settings.only(GATING_FUNCTION, SQRT_SOFTPLUS)?;
    settings.only(NORMALIZE_TOP_K, true)?;
    settings.only(ACTIVATION, "silu")?;
    settings.only(Key("n_shared_experts", "expert_shared_count"), 1)?;
    let scale = settings.positive(ROUTED_SCALE)?;
    let listed = is_hashed(scope)?;
    let routing = Routing { score: Score::SqrtSoftplus, scale, listed, ..settings.routing(true)? };
    let count = settings.size(settings.experts_key("n_routed_experts"))?;
    let inner = settings.size(EXPERT_INNER)?;
    let limit = Key("swiglu_limit", "swiglu_clamp_exp");
    let shared_limit = Some(Key("", "swiglu_clamp_shexp")).filter(|own| settings.get(*own).is_some()).unwrap_or(limit);

    let mut experts =
        scope.with_router(count, routing, scope.routed_experts(count, inner, gating(scope, limit)?), false);
    let place = Key("mlp.shared_experts", "_shexp");
    let shared = scope.gated_mlp("shared_", place, inner, gating(scope, shared_limit)?, settings.flag(MLP_BIAS)?);
    experts.shared = Some(FeedForward::Gated(shared));
    if listed {
        let shape = [scope.model.vocab_size("token_embd.weight", Key("vocab_size", ""))?, routing.top];
        let table = Key("ffn.gate.tid2eid", "ffn_gate_tid2eid.weight");
        experts.experts_of_token = Some(scope.whole_numbers("experts_of_token", table, shape));
    } else {
        experts.correction = scope.correction("ffn.gate.bias", count);
    }
    Ok(Body::Experts(experts))
}

fn is_hashed(scope: &Scope) -> Result<bool, ModelError> {
    let settings = &scope.model.settings;
    let types = Key("mlp_layer_types", "");
    match settings.get(types).map(|types| types[scope.index].as_str()) {
        _ if scope.is_mtp => Ok(false),
        None => Ok(scope.index < settings.maybe_count(Key("num_hash_layers", "hash_layer_count"))?.unwrap_or(0)),
        Some(Some(layer_type @ ("hash_moe" | "moe"))) => Ok(layer_type == "hash_moe"),
        Some(_) => Err(settings.bad(types, "a list with hash_moe or moe for each layer")),
    }
}

/// SwiGLU within the bound `limit`, which a GGUF file lists for each layer.
fn gating(scope: &Scope, limit: Key) -> Result<Gating, ModelError> {
    let settings = &scope.model.settings;
    let bound = settings.get(limit).and_then(|value| value.as_f64().or(value[scope.index].as_f64()));
    bound.filter(|bound| *bound > 0.0).map(Gating::BoundedSilu).ok_or_else(|| settings.bad(limit, "above zero"))
}
