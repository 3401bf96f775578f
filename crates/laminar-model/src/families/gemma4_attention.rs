//! Gemma 4's attention, whose sizes differ from layer to layer, and whose last layers may read earlier ones' KV caches.

use serde_json::Value;

use crate::blocks::attention::{AttentionStyle, QkNorms, Values};
use crate::reading::keys::{ATTENTION_BIAS, HEAD_DIM, KV_HEADS, Key};
use crate::reading::scope::Scope;
use crate::reading::settings::Settings;
use crate::{Attention, KvSource, ModelError};

const PER_LAYER: Key = Key("per_layer_config", "");
const K_IS_V: Key = Key("attention_k_eq_v", "");

/// The layer's attention. Those from `first_shared` on read the cache of the last layer before that with a window like theirs.
pub(super) fn attention(scope: &Scope, first_shared: usize) -> Result<Attention, ModelError> {
    let settings = &scope.model.settings;
    let own_window = window(scope)?;
    let is_global = own_window.is_none();
    let lacks_values = if settings.is_gguf() {
        !scope.holds(Key("", "attn_v"), ".weight")
    } else {
        is_global && settings.flag(K_IS_V)?
    };
    let values = if scope.index >= first_shared {
        let is_alike =
            |layer: &usize| window(&Scope::of_layer(scope.model, *layer)).is_ok_and(|window| window == own_window);
        let what = || format!("layer {}, which shares the KV cache of no layer like it,", scope.index);
        Values::OfLayer((0..first_shared).rfind(is_alike).ok_or_else(|| ModelError::Unsupported { what: what() })?)
    } else if lacks_values {
        Values::Keys
    } else {
        Values::Projected
    };
    let (head_dim, kv_heads) = own_sizes(scope, is_global)?;
    let mut attention = scope.attention(AttentionStyle {
        qk_norms: QkNorms::EachHead,
        window: own_window,
        local_theta: Some(1e4),
        head_dim,
        kv_heads,
        values,
        ..AttentionStyle::with_biases(settings.flag(ATTENTION_BIAS)?)
    })?;
    attention.scale = 1.0;
    if let KvSource::Own(kv) = &mut attention.kv {
        kv.v_norm_eps = Some(scope.model.eps);
    }
    Ok(attention)
}

/// transformers makes the last layer global, whatever the config says.
fn window(scope: &Scope) -> Result<Option<usize>, ModelError> {
    let is_last = scope.index + 1 == scope.model.layers && !scope.model.settings.is_gguf();
    Ok(scope.interleaved_window(6)?.filter(|_| !is_last))
}

/// The layer's width of a head and its KV heads, where they are not the model's.
fn own_sizes(scope: &Scope, is_global: bool) -> Result<(Option<usize>, Option<usize>), ModelError> {
    let settings = &scope.model.settings;
    if settings.is_gguf() {
        return Ok((settings.maybe_size(Key("", "attention.key_length_swa"))?.filter(|_| !is_global), None));
    }
    let Some(per_layer) = settings.get(PER_LAYER) else {
        let head_dim = settings.maybe_size(Key("global_head_dim", ""))?.filter(|_| is_global);
        let kv_heads = settings.maybe_size(Key("num_global_key_value_heads", ""))?;
        return Ok((head_dim, if is_global && settings.flag(K_IS_V)? { kv_heads } else { None }));
    };
    let layers = per_layer.as_object().ok_or_else(|| settings.bad(PER_LAYER, "an object"))?;
    let own = layers.iter().find(|(layer, _)| layer.parse() == Ok(scope.index)).map(|(_, own)| own);
    let own = Settings::of_values(own.and_then(Value::as_object).cloned().unwrap_or_default());
    let sizes = (own.maybe_size(HEAD_DIM)?, own.maybe_size(KV_HEADS)?);
    if own.unread().next().is_some() { Err(settings.unsupported(PER_LAYER)) } else { Ok(sizes) }
}
