//! OLMo 2 and 3: an RMSNorm after each block and none ahead of it, and one over all the query heads and over all the key heads.
//! OLMo 3 has three sliding-window layers to each global one.

use super::family::Family;
use crate::blocks::attention::{AttentionStyle, QkNorms};
use crate::reading::keys::{ATTENTION_BIAS, Key, ROPE_THETA, WINDOW};
use crate::reading::reader::Reader;
use crate::{Body, ModelError, ModelSpec, ResidualBlock};

pub(super) const FAMILY: Family = Family {
    model_types: &["olmo3"],
    architectures: &["olmo2"],
    defaults: r#"{"rms_norm_eps": 1e-5, "rope_theta": 5e5, "max_position_embeddings": 2048, "sliding_window": 4096}"#,
    read,
};

pub(super) const OLMO2: Family = Family {
    model_types: &["olmo2"],
    architectures: &[],
    defaults: r#"{"rms_norm_eps": 1e-5, "rope_theta": 1e4, "max_position_embeddings": 2048}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    let has_windows =
        model.family == FAMILY.name() && model.settings.maybe_count(WINDOW)?.is_some_and(|window| window > 0);
    let theta = model.settings.positive(ROPE_THETA)?;
    if !has_windows {
        model.family = OLMO2.name();
    } else if !model.settings.is_gguf() && model.settings.get(Key("rope_parameters", "")).is_none() {
        // A `rope_scaling` is for the global layers alone.
        model.settings.set("rope_local_base_freq", theta.into());
    }
    let plain = AttentionStyle::with_biases(model.settings.flag(ATTENTION_BIAS)?);
    let style = AttentionStyle { qk_norms: QkNorms::AllHeads, local_theta: Some(theta), ..plain };
    model.decoder(|scope| {
        let window = if has_windows { scope.interleaved_window(4)? } else { None };
        let attention = Body::Attention(scope.attention(AttentionStyle { window, ..style })?);
        Ok(scope.post_norm_layer(ResidualBlock::of(attention), ResidualBlock::of(scope.dense(false)?)))
    })
}
