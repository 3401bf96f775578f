//! RMSNorm and LayerNorm.

use crate::simd::{LANES, Math, Simd, each_vector, vectorised};
use crate::views::Views;

/// Normalises each group of columns that is as long as the gains: a whole row, or one head of it.
pub(super) fn rms_norm<S: Simd>(s: S, Views { inputs, output, .. }: Views, eps: f32) {
    vectorised!(s, {
        let x = inputs.activation(0);
        let gains = inputs.optional_constant(1);
        let span = gains.map_or(x.cols().len(), <[f32]>::len);
        let mut out = output.activation();
        for row in 0..out.rows() {
            for (x, out) in x.row::<f32>(row).chunks_exact(span).zip(out.row::<f32>(row).chunks_exact_mut(span)) {
                let scale = s.splat(inverse_root(s.sum_of_squares(x) / x.len() as f32 + eps));
                match gains {
                    Some(gains) => each_vector!(s, out, _, x in x, gain in gains => s.mul(s.mul(x, scale), gain)),
                    None => each_vector!(s, out, _, x in x => s.mul(x, scale)),
                }
            }
        }
    })
}

/// Centres each group of columns that is as long as the gains, normalises it, and adds the bias if there is one.
pub(super) fn layer_norm<S: Simd>(s: S, Views { inputs, output, .. }: Views, eps: f32) {
    vectorised!(s, {
        let x = inputs.activation(0);
        let gains = inputs.constant(1);
        let bias = inputs.optional_constant(2);
        let mut out = output.activation();
        for row in 0..out.rows() {
            let groups = x.row::<f32>(row).chunks_exact(gains.len());
            for (x, out) in groups.zip(out.row::<f32>(row).chunks_exact_mut(gains.len())) {
                // The variance is taken from the centred values, since a large mean would swamp it in a single pass.
                let mean = s.splat(sum(s, x) / x.len() as f32);
                each_vector!(s, out, _, x in x => s.sub(x, mean));
                let scale = s.splat(inverse_root(s.sum_of_squares(out) / x.len() as f32 + eps));
                each_vector!(s, out, centred, gain in gains => s.mul(s.mul(centred, scale), gain));
                if let Some(bias) = bias {
                    each_vector!(s, out, scaled, bias in bias => s.add(scaled, bias));
                }
            }
        }
    })
}

/// The sum of `x`, in an order that depends only on its length.
#[inline(always)]
fn sum<S: Simd>(s: S, x: &[f32]) -> f32 {
    let mut sums = s.splat(0.0);
    for chunk in x.chunks(LANES) {
        sums = s.add(sums, s.load_front(chunk));
    }
    s.sum(sums)
}

/// `1 / √x`, but NaN for infinity: an overflow must reach the logits, and not become a row of zeros.
#[inline(always)]
fn inverse_root(x: f32) -> f32 {
    if x.is_finite() { x.sqrt().recip() } else { f32::NAN }
}
