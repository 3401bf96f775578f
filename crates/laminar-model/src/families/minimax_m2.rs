//! MiniMax-M2: an RMSNorm over all the query heads and over all the key heads, and experts with sigmoid scores.

use super::family::Family;
use crate::blocks::attention::{AttentionStyle, QkNorms};
use crate::reading::keys::{HEAD_DIM, Key};
use crate::reading::reader::Reader;
use crate::{Body, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["minimax_m2"],
    architectures: &["minimax-m2"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 5e6, "max_position_embeddings": 196608,
        "num_key_value_heads": 8, "head_dim": 128, "num_local_experts": 256, "num_experts_per_tok": 8}"#,
    read,
};

/// transformers saves the correction under the first name or the second, by its version.
const CORRECTIONS: [&str; 2] = ["block_sparse_moe.e_score_correction_bias", "mlp.e_score_correction_bias"];

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.rope_style.is_partial = true;
    if let Some(dims) = model.settings.maybe_size(Key("rotary_dim", ""))? {
        model.rotate_only(dims, model.settings.size(HEAD_DIM)?);
    }
    let settings = &model.settings;
    // The published configs spell out what transformers takes for granted.
    settings.only(Key("use_qk_norm", ""), true)?;
    settings.only(Key("qk_norm_type", ""), "per_layer")?;
    settings.only(Key("use_routing_bias", ""), true)?;
    let count = settings.size(settings.experts_key("num_local_experts"))?;
    let inner = settings.size(Key("intermediate_size", "expert_feed_forward_length"))?;
    let routing = settings.sigmoid_routing(true)?;
    model.decoder(|scope| {
        let attention = scope.attention(AttentionStyle { qk_norms: QkNorms::AllHeads, ..Default::default() })?;
        let mut experts = scope.experts(count, inner, routing)?;
        let correction = CORRECTIONS.into_iter().find(|name| scope.holds(Key(name, name), ""));
        experts.correction = scope.correction(correction.unwrap_or(CORRECTIONS[0]), count);
        Ok(scope.pre_norm_layer(Body::Attention(attention), Body::Experts(experts)))
    })
}
