//! Gemma 3: five sliding-window layers to each global one, and an RMSNorm on both sides of each block.

use super::family::Family;
use crate::blocks::attention::{AttentionStyle, QkNorms};
use crate::reading::keys::{ATTENTION_BIAS, HEADS, Key};
use crate::reading::reader::Reader;
use crate::reading::scope::Scope;
use crate::{Body, Gating, Layer, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["gemma3", "gemma3_text"],
    architectures: &["gemma3"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e6, "rope_local_base_freq": 1e4, "vocab_size": 262208,
        "max_position_embeddings": 131072, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "tie_word_embeddings": true}"#,
    read,
};

pub(super) const FEED_FORWARD_NORM: Key = Key("pre_feedforward_layernorm", "ffn_norm");

/// The depth of the 27B model, the only one whose scores are not scaled by the width of a head.
const LAYERS_27B: usize = 62;

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.gains_less_one = true;
    let settings = &model.settings;
    let plain = AttentionStyle::with_biases(settings.flag(ATTENTION_BIAS)?);
    let style = AttentionStyle { qk_norms: QkNorms::EachHead, local_theta: Some(1e4), ..plain };
    let score_scale = score_scale(model)?;
    decoder(model, |scope| {
        let mut attention = scope.attention(AttentionStyle { window: scope.interleaved_window(6)?, ..style })?;
        attention.scale = score_scale.unwrap_or(attention.scale);
        let feed_forward = scope.feed_forward_block(FEED_FORWARD_NORM, scope.dense_with(gating(scope)?, false)?);
        Ok(scope.post_norm_layer(scope.mixer_block(Body::Attention(attention)), feed_forward))
    })
}

pub(super) fn gating(scope: &Scope) -> Result<Gating, ModelError> {
    scope.gating_or(Key("hidden_activation", ""), Gating::Gelu)
}

/// The model of these layers, with Gemma's scaled embedding and its soft-capping of logits.
pub(super) fn decoder(
    model: &Reader,
    layer: impl Fn(&Scope) -> Result<Layer, ModelError>,
) -> Result<ModelSpec, ModelError> {
    let cap = Key("final_logit_softcapping", "final_logit_softcapping");
    let logit_cap = model.settings.maybe_float(cap)?.filter(|cap| *cap != 0.0);
    Ok(ModelSpec { embedding_scale: (model.width as f64).sqrt(), logit_cap, ..model.decoder(layer)? })
}

/// What multiplies attention's scores, or `None` for the usual scale. GGUF files have no key for it.
fn score_scale(model: &Reader) -> Result<Option<f64>, ModelError> {
    let settings = &model.settings;
    let scalar = if !settings.is_gguf() {
        settings.positive(Key("query_pre_attn_scalar", ""))?
    } else if model.layers == LAYERS_27B {
        model.width as f64 / settings.size(HEADS)? as f64
    } else {
        return Ok(None);
    };
    Ok(Some(scalar.sqrt().recip()))
}
