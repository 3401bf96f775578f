//! Qwen2 and Qwen2.5: biases on q, k and v.

use super::Family;
use crate::blocks::{AttentionStyle, FULL, SLIDING, USE_WINDOW, WINDOW};
use crate::reader::Reader;
use crate::scope::Scope;
use crate::settings::{Key, Settings};
use crate::{Mixer, ModelError, ModelSpec};

pub(super) const FAMILY: Family = Family {
    model_types: &["qwen2"],
    architectures: &["qwen2"],
    defaults: r#"{"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768,
        "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28}"#,
    read,
};

fn read(model: &mut Reader) -> Result<ModelSpec, ModelError> {
    model.decoder(|at| {
        let style = AttentionStyle { qkv_bias: true, window: window(at)?, ..Default::default() };
        Ok(at.layer(Mixer::Attention(at.attention(style)?), at.dense(false)?))
    })
}

/// Published configs carry a window that they switch off. Switched on, it holds for the later layers.
pub(super) fn window(at: &Scope) -> Result<Option<usize>, ModelError> {
    let settings = &at.model.settings;
    let window = switched_window(settings)?;
    let sliding = match settings.layer_type(at.index, if window.is_some() { &[FULL, SLIDING] } else { &[FULL] })? {
        Some(name) => name == SLIDING,
        None => at.index >= settings.maybe_count(Key("max_window_layers", ""))?.unwrap_or(0),
    };
    Ok(window.filter(|_| sliding))
}

/// The config's window, if it is switched on.
pub(super) fn switched_window(settings: &Settings) -> Result<Option<usize>, ModelError> {
    let is_set = settings.get(Key(WINDOW.0, "")).is_some();
    if is_set && settings.flag(USE_WINDOW)? { settings.maybe_size(WINDOW) } else { Ok(None) }
}
