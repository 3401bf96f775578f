//! Ministral 3 and Devstral 2: Mistral with YaRN, and a temperature on the queries. GGUF files of Mistral Small 3 share their
//! architecture.

use super::family::Family;
use crate::blocks::attention::AttentionStyle;
use crate::reading::keys::WINDOW;
use crate::reading::reader::Reader;
use crate::reading::rope::RopeStyle;
use crate::{Body, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["ministral3"],
    architectures: &["mistral3"],
    defaults: r#"{"rms_norm_eps": 1e-5, "max_position_embeddings": 262144, "vocab_size": 131072, "hidden_size": 4096,
        "intermediate_size": 14336, "num_hidden_layers": 34, "num_attention_heads": 32, "num_key_value_heads": 8,
        "head_dim": 128, "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
        "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.rope_style = RopeStyle { temperature: Some(0.0), has_whole_multiplier: true, ..Default::default() };
    let window = model.settings.maybe_count(WINDOW)?.filter(|window| *window > 0);
    let style = AttentionStyle { window, permuted_in_gguf: true, ..Default::default() };
    model.decoder(|scope| Ok(scope.pre_norm_layer(Body::Attention(scope.attention(style)?), scope.dense(false)?)))
}
