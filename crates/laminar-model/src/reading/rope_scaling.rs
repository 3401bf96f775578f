//! Reads how RoPE is stretched for long contexts: linearly, as in Llama 3, or by YaRN or LongRoPE.

use super::keys::{CONTEXT, Key, YARN_LOG_MULTIPLIER};
use super::reader::Reader;
use super::settings::Settings;
use crate::{LongRope, ModelError, Scaling};

pub(super) const SHARE: Key = Key("partial_rotary_factor", "");
pub(super) const FACTOR: Key = Key("factor", "rope.scaling.factor");
pub(super) const ORIGINAL: Key = Key("original_max_position_embeddings", "rope.scaling.original_context_length");

/// A divisor that leaves nothing of a frequency. llama.cpp's converter writes the same.
const STILL: f64 = 1e30;

/// What a type of RoPE does to the plain one.
pub(super) struct Stretch {
    pub scaling: Option<Scaling>,
    /// YaRN's factor for the scores of MLA.
    pub score_factor: f64,
    pub long: Option<LongRope>,
}

impl Stretch {
    fn of(scaling: Option<Scaling>) -> Self {
        Self { scaling, score_factor: 1.0, long: None }
    }
}

/// The context that the model was trained on before its RoPE was stretched.
pub(super) fn original_context(rope: &Settings) -> Result<f64, ModelError> {
    match rope.maybe_positive(ORIGINAL)? {
        Some(original) => Ok(original),
        None => rope.positive(CONTEXT),
    }
}

/// How many times the original context was stretched.
fn stretch_factor(rope: &Settings) -> Result<f64, ModelError> {
    match rope.maybe_positive(FACTOR)? {
        Some(factor) => Ok(factor),
        None => Ok(rope.positive(CONTEXT)? / original_context(rope)?),
    }
}

/// YaRN's magnitude, where it would be `derived` if the settings gave none.
///
/// A config's `attention_factor` replaces it, and its `attn_factor` multiplies it. llama.cpp's converter writes either under one
/// key. A magnitude is above 1, and `attn_factor` is used to bring one down, so the value tells which it was.
fn yarn_magnitude(rope: &Settings, derived: f64) -> Result<f64, ModelError> {
    let either = rope.maybe_positive(Key("", "rope.scaling.yarn_attn_factor"))?;
    let replacement = rope.maybe_float(Key("attention_factor", ""))?.or(either.filter(|value| *value > 1.0));
    let multiplier = rope.maybe_positive(Key("attn_factor", "rope.scaling.attn_factor"))?;
    Ok(replacement.unwrap_or(derived * multiplier.unwrap_or(1.0) * either.unwrap_or(1.0)))
}

impl Reader<'_> {
    /// The stretch that the settings `rope` give to `dims` elements, for their `rope_type`.
    pub(super) fn rope_scaling(
        &self,
        rope: &Settings,
        rope_type: Option<&str>,
        dims: usize,
    ) -> Result<Stretch, ModelError> {
        let linear = |factor| Scaling::Linear { factor };
        let is_long = self.rope_style.is_long;
        let stretch = match rope_type {
            None if is_long && self.has("rope_factors_long.weight") => self.long_rope(rope, dims)?,
            Some("longrope" | "su" | "yarn") if is_long => self.long_rope(rope, dims)?,
            // In a GGUF file a factor of no type is linear, under either of its names.
            None => {
                let factor =
                    rope.maybe_float(Key("", FACTOR.in_gguf()))?.or(rope.maybe_float(Key("", "rope.scale_linear"))?);
                Stretch::of(factor.filter(|factor| ![0.0, 1.0].contains(factor)).map(linear))
            }
            // For text, every section of a multimodal RoPE has the same position.
            Some("default" | "none" | "mrope") => Stretch::of(None),
            Some("linear") => Stretch::of(Some(linear(rope.positive(FACTOR)?))),
            Some("yarn") => self.yarn(rope)?,
            Some("llama3") => Stretch::of(Some(Scaling::Banded {
                factor: rope.positive(FACTOR)?,
                low: rope.float(Key("low_freq_factor", ""))?,
                high: rope.float(Key("high_freq_factor", ""))?,
                original: original_context(rope)?,
            })),
            Some("proportional") => {
                let rotated = (rope.maybe_positive(SHARE)?.unwrap_or(1.0) * dims as f64) as usize / 2;
                let factor = rope.maybe_positive(FACTOR)?.unwrap_or(1.0);
                let by = (0..dims / 2).map(|i| if i < rotated { factor } else { STILL }).collect();
                Stretch::of(Some(Scaling::Divided { by }))
            }
            Some(other) => return Err(ModelError::Unsupported { what: format!("the rope type `{other}`") }),
        };
        match self.gguf_values("rope_freqs.weight", dims / 2)? {
            None => Ok(stretch),
            Some(by) if stretch.scaling.is_none() => Ok(Stretch::of(Some(Scaling::Divided { by }))),
            Some(_) => Err(ModelError::Unsupported { what: "`rope_freqs.weight` with a rope scaling".into() }),
        }
    }

    fn yarn(&self, rope: &Settings) -> Result<Stretch, ModelError> {
        let factor = stretch_factor(rope)?;
        // Zero does not switch this off, so it cannot be left to the check of unread keys.
        rope.only(Key("extrapolation_factor", "rope.scaling.yarn_ext_factor"), 1)?;
        let nonzero = |key| Ok::<_, ModelError>(rope.maybe_float(key)?.filter(|x| *x != 0.0));
        let gain = |by: f64| 1.0 + 0.1 * by * factor.max(1.0).ln();
        // A GGUF file has no `mscale`. It is taken to be what llama.cpp takes.
        let (mscale, mscale_all_dim) = match nonzero(YARN_LOG_MULTIPLIER)? {
            Some(whole) if self.rope_style.has_whole_multiplier => (Some(1.0), Some(whole)),
            Some(tenth) => (Some(tenth * 10.0), Some(tenth * 10.0)),
            None => (nonzero(Key("mscale", ""))?, nonzero(Key("mscale_all_dim", ""))?),
        };
        let derived = match (mscale, mscale_all_dim) {
            (Some(mscale), Some(mscale_all_dim)) => gain(mscale) / gain(mscale_all_dim),
            _ => gain(1.0),
        };
        let scaling = Scaling::Yarn {
            factor,
            slow: nonzero(Key("beta_slow", "rope.scaling.yarn_beta_slow"))?.unwrap_or(1.0),
            fast: nonzero(Key("beta_fast", "rope.scaling.yarn_beta_fast"))?.unwrap_or(32.0),
            original: original_context(rope)?,
            truncate: rope.maybe_flag(Key("truncate", ""))?.unwrap_or(true),
            magnitude: yarn_magnitude(rope, derived)?,
        };
        let score_factor = mscale_all_dim.map_or(1.0, |mscale| gain(mscale).powi(2));
        Ok(Stretch { score_factor, ..Stretch::of(Some(scaling)) })
    }

    /// LongRoPE with its short factors, and the long ones beside it.
    fn long_rope(&self, rope: &Settings, dims: usize) -> Result<Stretch, ModelError> {
        let factors = |length: &str| match self.gguf_values(&format!("rope_factors_{length}.weight"), dims / 2)? {
            Some(factors) => Ok(factors),
            None => {
                rope.positives(Key(&format!("{length}_factor"), &format!("rope_factors_{length}.weight")), dims / 2)
            }
        };
        let original = original_context(rope)?;
        let derived = (1.0 + stretch_factor(rope)?.max(1.0).ln() / original.ln()).sqrt();
        let magnitude = rope.maybe_positive(Key("attention_factor", "rope.scaling.attn_factor"))?.unwrap_or(derived);
        let long = LongRope { original: (original as usize).max(1), by: factors("long")? };
        Ok(Stretch { long: Some(long), ..Stretch::of(Some(Scaling::Longrope { by: factors("short")?, magnitude })) })
    }
}
