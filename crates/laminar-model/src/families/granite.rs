//! Granite: Llama's layers or Mixtral's, and four multipliers.

use super::family::Family;
use crate::blocks::attention::AttentionStyle;
use crate::reading::keys::{ATTENTION_BIAS, FULL, INNER, Key, MLP_BIAS};
use crate::reading::reader::Reader;
use crate::reading::scope::Scope;
use crate::{Body, ModelError, ModelSpec};

pub(super) const DENSE: Family = Family {
    model_types: &["granite"],
    architectures: &["granite"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 2048, "attention_multiplier": 1}"#,
    read: |model| decoder(model, |scope| scope.dense(scope.model.settings.flag(MLP_BIAS)?)),
};

pub(super) const MOE: Family = Family {
    model_types: &["granitemoe"],
    architectures: &["granitemoe"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 2048,
        "num_local_experts": 8, "num_experts_per_tok": 2, "attention_multiplier": 1}"#,
    read: |model| decoder(model, experts),
};

/// Granite 4's dense models have the `model_type` of its hybrids. Their GGUF files are those of [`DENSE`].
pub(super) const DENSE_4: Family = Family {
    model_types: &["granitemoehybrid"],
    architectures: &[],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 2048, "attention_multiplier": 1,
        "num_local_experts": 8, "shared_intermediate_size": 1024, "position_embedding_type": "nope"}"#,
    read: |model| decoder(model, dense_4),
};

fn dense_4(scope: &Scope) -> Result<Body, ModelError> {
    let settings = &scope.model.settings;
    if !matches!(settings.layer_type(scope.index, &[FULL]), Ok(Some(_))) {
        return Err(ModelError::Unsupported { what: "`granitemoehybrid` with Mamba layers".into() });
    }
    settings.only(Key("num_local_experts", ""), 0)?;
    settings.only(Key("position_embedding_type", ""), "rope")?;
    let inner = settings.size(Key("shared_intermediate_size", ""))?;
    scope.fused_dense(["shared_mlp.input_linear", "shared_mlp.output_linear"], inner)
}

fn experts(scope: &Scope) -> Result<Body, ModelError> {
    let settings = &scope.model.settings;
    let count = settings.size(settings.experts_key("num_local_experts"))?;
    scope.experts(count, settings.size(INNER)?, settings.routing(true)?).map(Body::Experts)
}

fn decoder(model: &Reader, feed_forward: fn(&Scope) -> Result<Body, ModelError>) -> Result<ModelSpec, ModelError> {
    let settings = &model.settings;
    // Granite's GGUF files set this key to false to say that there is no RoPE at all.
    settings.only(Key("", "rope.scaling.finetuned"), true)?;
    let style =
        AttentionStyle { permuted_in_gguf: true, ..AttentionStyle::with_biases(settings.flag(ATTENTION_BIAS)?) };
    let score_scale = settings.maybe_positive(Key("attention_multiplier", "attention.scale"))?;
    let multiplier = |key| Ok::<_, ModelError>(settings.maybe_positive(key)?.unwrap_or(1.0));
    let residual_scale = multiplier(Key("residual_multiplier", "residual_scale"))?;
    let spec = model.decoder(|scope| {
        let mut attention = scope.attention(style)?;
        attention.scale = score_scale.unwrap_or(attention.scale);
        let mut layer = scope.pre_norm_layer(Body::Attention(attention), feed_forward(scope)?);
        for block in &mut layer.blocks {
            block.scale = residual_scale;
        }
        Ok(layer)
    })?;
    Ok(ModelSpec {
        embedding_scale: multiplier(Key("embedding_multiplier", "embedding_scale"))?,
        logit_scale: multiplier(Key("logits_scaling", "logit_scale"))?.recip(),
        ..spec
    })
}
