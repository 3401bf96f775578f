//! Qwen3: a norm on each query and key head.

use super::{Family, qwen2};
use crate::blocks::{ATTENTION_BIAS, AttentionStyle};
use crate::reader::Reader;
use crate::{Mixer, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["qwen3"],
    architectures: &["qwen3"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768,
        "num_key_value_heads": 32, "head_dim": 128, "sliding_window": 4096, "max_window_layers": 28}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    let biased = model.settings.flag(ATTENTION_BIAS)?;
    let style = AttentionStyle { qkv_bias: biased, out_bias: biased, qk_norms: true, ..Default::default() };
    model.decoder(|at| {
        let attention = at.attention(AttentionStyle { window: qwen2::window(at)?, ..style })?;
        Ok(at.layer(Mixer::Attention(attention), at.dense(false)?))
    })
}
