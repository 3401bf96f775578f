//! Llama 2 and 3, SmolLM2, and every model that GGUF files call `llama`.

use super::{Family, mixtral};
use crate::blocks::{ATTENTION_BIAS, AttentionStyle};
use crate::reader::Reader;
use crate::settings::Key;
use crate::{Mixer, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["llama"],
    architectures: &["llama"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 2048}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    if model.settings.maybe_count(Key("", "expert_count"))?.is_some_and(|experts| experts > 0) {
        return mixtral::read(model);
    }
    let biased = model.settings.flag(ATTENTION_BIAS)?;
    let style = AttentionStyle { qkv_bias: biased, out_bias: biased, permuted_in_gguf: true, ..Default::default() };
    let mlp_bias = model.settings.flag(Key("mlp_bias", ""))?;
    model.decoder(|at| Ok(at.layer(Mixer::Attention(at.attention(style)?), at.dense(mlp_bias)?)))
}
