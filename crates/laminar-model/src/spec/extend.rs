//! Contexts that YaRN or LongRoPE extends past what a model was trained on.

use crate::{Body, ModelError, ModelSpec, Rope, Scaling};

/// The most that a context may be extended by.
const MAX_FACTOR: f64 = 1024.0;

impl ModelSpec {
    /// Extends the context `factor` times, as a config's `rope_scaling` of type `yarn` with that factor would.
    ///
    /// Layers with a sliding window keep their RoPE if others have none, since they never see far.
    pub fn extend_by_yarn(&mut self, factor: f64) -> Result<(), ModelError> {
        let unsupported = |what: String| Err(ModelError::Unsupported { what });
        if !(1.0..=MAX_FACTOR).contains(&factor) {
            return unsupported(format!("YaRN by {factor}, which is not from 1 to {MAX_FACTOR},"));
        }
        let original = self.native_positions as f64;
        let magnitude = 1.0 + 0.1 * factor.ln();
        let scaling = Scaling::Yarn { factor, slow: 1.0, fast: 32.0, original, truncate: true, magnitude };
        let mut ropes = self.ropes();
        if ropes.iter().any(|(_, has_window)| !has_window) {
            ropes.retain(|(_, has_window)| !has_window);
        }
        if ropes.is_empty() {
            return unsupported("YaRN in a model with no RoPE".into());
        }
        if ropes.iter().any(|(rope, _)| rope.scaling.is_some()) {
            return unsupported("YaRN on top of the RoPE scaling that the model has already".into());
        }
        ropes.into_iter().for_each(|(rope, _)| rope.scaling = Some(scaling.clone()));
        self.count_yarn();
        Ok(())
    }

    /// Takes LongRoPE's long factors if `ctx` is past the original context. transformers switches when a sequence gets that long, but
    /// then a token's logits would depend on how it was reached.
    pub fn choose_long_rope(&mut self, ctx: usize) {
        let Some(long) = self.long_rope.take_if(|long| ctx > long.original) else { return };
        for (rope, _) in self.ropes() {
            if let Some(Scaling::Longrope { by, .. }) = &mut rope.scaling {
                by.clone_from(&long.by);
            }
        }
    }

    /// Raises `max_positions` to what YaRN reaches. A config that is edited as Qwen's cards advise keeps its old maximum.
    pub(crate) fn count_yarn(&mut self) {
        let reach = |(rope, _): (&mut Rope, bool)| match rope.scaling {
            Some(Scaling::Yarn { factor, original, .. }) => (factor * original).min(u32::MAX.into()) as usize,
            _ => 0,
        };
        self.max_positions = self.max_positions.max(self.ropes().into_iter().map(reach).max().unwrap_or(0));
    }

    /// Each attention's RoPE, and whether the attention has a sliding window.
    fn ropes(&mut self) -> Vec<(&mut Rope, bool)> {
        let layers = self.layers.iter_mut().chain(self.mtp.as_mut().map(|mtp| &mut mtp.layer));
        let blocks = layers.flat_map(|layer| &mut layer.blocks);
        let ropes = blocks.filter_map(|block| match &mut block.body {
            Body::Attention(attention) => Some((attention.rope.as_mut()?, attention.window.is_some())),
            Body::LatentAttention(attention) => Some((attention.rope.as_mut()?, false)),
            Body::CompressedAttention(attention) => Some((&mut attention.rope, attention.compressor.is_none())),
            Body::DeltaNet(_) | Body::Mamba(_) | Body::ShortConv(_) | Body::Dense(_) | Body::Experts(_) => None,
            Body::Ungated(_) | Body::LayerEmbedding(_) | Body::Sum(_) => None,
        });
        ropes.collect()
    }
}
