//! DeepSeek-V3.2 and GLM-5: V3's layers, whose MLA reads only the positions that an indexer picks.

use super::family::Family;
use super::{deepseek, deepseek_v3};
use crate::reading::keys::{CONTEXT, INDEXED, Key};
use crate::reading::reader::Reader;
use crate::reading::settings::Settings;
use crate::{Body, ModelError, ModelSpec, Pairing};

pub(super) const FAMILY: Family = Family {
    model_types: &["deepseek_v32"],
    architectures: &["deepseek32"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 163840, "kv_lora_rank": 512,
        "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
        "n_routed_experts": 256, "n_shared_experts": 1, "moe_intermediate_size": 2048, "num_experts_per_tok": 8,
        "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5, "norm_topk_prob": true, "first_k_dense_replace": 3,
        "num_nextn_predict_layers": 1, "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 64}"#,
    read: |model| decoder(model, Pairing::Halves, |_, _| Ok(true)),
};

pub(super) const GLM: Family = Family {
    model_types: &["glm_moe_dsa"],
    architectures: &["glm-dsa"],
    defaults: r#"{"rms_norm_eps": 1e-5, "rope_theta": 1e4, "max_position_embeddings": 202752, "kv_lora_rank": 512,
        "q_lora_rank": 2048, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256,
        "n_routed_experts": 256, "n_shared_experts": 1, "moe_intermediate_size": 2048, "num_experts_per_tok": 8,
        "routed_scaling_factor": 2.5, "norm_topk_prob": true, "first_k_dense_replace": 3,
        "num_nextn_predict_layers": 1, "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 32}"#,
    read: |model| decoder(model, Pairing::Neighbours, has_glm_indexer),
};

/// A layer for which `has_indexer` is false takes the picks of the last one that has.
fn decoder(
    model: &Reader,
    indexer_pairing: Pairing,
    has_indexer: fn(&Settings, usize) -> Result<bool, ModelError>,
) -> Result<ModelSpec, ModelError> {
    let settings = &model.settings;
    // vLLM obeys these, and transformers does not.
    settings.only(Key("rope_interleave", ""), true)?;
    settings.only(Key("indexer_rope_interleave", ""), indexer_pairing == Pairing::Neighbours)?;
    let routing = deepseek_v3::routing(settings)?;
    let own = (0..model.layers).map(|layer| has_indexer(settings, layer)).collect::<Result<Vec<_>, _>>()?;
    model.decoder(|scope| {
        settings.layer_type(scope.index, &[INDEXED, "deepseek_sparse_attention"])?;
        let source = own[..=scope.index].iter().rposition(|has_own| *has_own || scope.is_mtp);
        let source = source.ok_or_else(|| ModelError::Unsupported { what: "a first layer with no indexer".into() })?;
        let mut attention = scope.latent_attention(Pairing::Neighbours)?;
        attention.picks = Some(scope.lightning_indexer(source, indexer_pairing)?);
        Ok(scope.pre_norm_layer(Body::LatentAttention(attention), deepseek::feed_forward(scope, routing)?))
    })
}

fn has_glm_indexer(settings: &Settings, layer: usize) -> Result<bool, ModelError> {
    let is_periodic = |period: usize, offset: usize| (layer + 1).saturating_sub(offset).is_multiple_of(period);
    if settings.is_gguf() {
        // The first files have no list. Those of GLM-5.2, whose layers share picks, are told apart by their context.
        let by_default = settings.size(CONTEXT)? < 1 << 20 || is_periodic(4, 3);
        return Ok(settings.layer_bit(Key("", "attention.indexer.types"), layer)?.unwrap_or(by_default));
    }
    for key in [Key("indexer_types", ""), Key("index_topk_pattern", "")] {
        let Some(types) = settings.get(key) else { continue };
        return match types.as_str().map_or(types[layer].as_str(), |letters| letters.get(layer..=layer)) {
            Some("full" | "F") => Ok(true),
            Some("shared" | "S") => Ok(false),
            _ => Err(settings.bad(key, "full or shared for each layer")),
        };
    }
    let period = settings.maybe_count(Key("index_topk_freq", ""))?.unwrap_or(1).max(1);
    Ok(is_periodic(period, settings.maybe_count(Key("index_skip_topk_offset", ""))?.unwrap_or(2)))
}
