//! GLM-4.5 to 4.7: attention that rotates half of each head, and DeepSeek-V3's experts.

use super::family::Family;
use super::{deepseek, deepseek_v3};
use crate::blocks::attention::{AttentionStyle, QkNorms};
use crate::reading::keys::{ATTENTION_BIAS, Key, POST_ATTENTION_NORM};
use crate::reading::reader::Reader;
use crate::{Body, Layer, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["glm4_moe"],
    architectures: &["glm4moe"],
    defaults: r#"{"rms_norm_eps": 1e-5, "rope_theta": 1e4, "max_position_embeddings": 131072,
        "partial_rotary_factor": 0.5, "num_key_value_heads": 8, "n_routed_experts": 128, "n_shared_experts": 1,
        "moe_intermediate_size": 1408, "num_experts_per_tok": 8, "norm_topk_prob": true, "first_k_dense_replace": 1,
        "num_nextn_predict_layers": 1}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.rope_style.is_partial = true;
    let settings = &model.settings;
    let qkv_bias = settings.flag(ATTENTION_BIAS)?;
    let routing = deepseek_v3::routing(settings)?;
    model.decoder(|scope| {
        let has_norms = settings.flag(Key("use_qk_norm", ""))? || scope.holds(Key("", "attn_q_norm"), ".weight");
        let qk_norms = if has_norms { QkNorms::EachHead } else { QkNorms::None };
        let attention = scope.attention(AttentionStyle { qkv_bias, qk_norms, ..Default::default() })?;
        let feed_forward = scope.feed_forward_block(POST_ATTENTION_NORM, deepseek::feed_forward(scope, routing)?);
        Ok(Layer::of([scope.mixer_block(Body::Attention(attention)), feed_forward]))
    })
}
