//! Qwen3.5: Qwen3-Next's mixers with a dense feed-forward, usually nested in a multimodal checkpoint.

use super::family::Family;
use crate::blocks::deltanet::Inputs;
use crate::reading::reader::Reader;
use crate::{ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["qwen3_5", "qwen3_5_text"],
    architectures: &["qwen35"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768, "vocab_size": 248320,
        "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32, "num_attention_heads": 16,
        "partial_rotary_factor": 0.25, "num_key_value_heads": 4, "head_dim": 256, "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
        "linear_num_value_heads": 32}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.gains_less_one = true;
    model.rope_style.is_partial = true;
    model.decoder(|scope| scope.hybrid_layer(Inputs::Apart, scope.dense(false)?))
}
