//! Qwen4: Qwen3.5's mixers between hyper-connections, with an indexer for the attention.

use super::family::Family;
use crate::blocks::deltanet::{Inputs, OUTPUT_GATE};
use crate::blocks::hyper_connection::Place;
use crate::reading::keys::{FULL, INDEXED, Key, LINEAR};
use crate::reading::reader::Reader;
use crate::{Attention, Body, GatedDelta, Layer, ModelError, ModelSpec, OutputGate, ResidualBlock};

pub(super) const FAMILY: Family = Family {
    model_types: &["qwen4", "qwen4_text"],
    architectures: &[],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768, "vocab_size": 248320,
        "hidden_size": 2048, "intermediate_size": 12288, "num_hidden_layers": 40, "num_attention_heads": 16,
        "num_key_value_heads": 2, "head_dim": 256, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32, "hc_count": 4,
        "hc_lowrank": 320, "indexer_n_heads": 16, "indexer_head_dim": 256, "indexer_budget": 2048,
        "indexer_compress_ratio": 4}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.gains_less_one = true;
    model.rope_style.is_partial = true;
    model.keep_streams(Key("hc_count", ""), false)?;
    let settings = &model.settings;
    let gate_activation = match settings.maybe_text(OUTPUT_GATE)? {
        None | Some("silu") => OutputGate::Silu,
        Some("sigmoid") => OutputGate::Sigmoid,
        Some(_) => return Err(settings.unsupported(OUTPUT_GATE)),
    };
    model.decoder(|scope| {
        let mixer = if scope.is_deltanet(&[LINEAR, INDEXED, FULL])? {
            Body::DeltaNet(GatedDelta { gate_activation, ..scope.gated_delta(Inputs::Apart)? })
        } else {
            Body::Attention(Attention { picks: Some(scope.group_indexer()?), ..scope.gated_attention()? })
        };
        Ok(Layer::of([
            scope.connected(Place::Mixer, ResidualBlock::of(mixer))?,
            scope.connected(Place::FeedForward, ResidualBlock::of(scope.dense(false)?))?,
        ]))
    })
}
