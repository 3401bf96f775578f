//! RoPE, the rotary position embedding.

use laminar_model::Pairing;

use crate::simd::{Math, Simd, each_vector, vectorised};
use crate::views::Views;

/// Which elements of a head are rotated, and which way.
#[derive(Clone, Copy)]
pub(super) struct Rotation {
    pub pairing: Pairing,
    /// The first of them.
    pub offset: usize,
    /// Multiplies the sines.
    pub sign: f32,
}

/// Rotates `dims` columns of each head by the angles of the row's position less `lag`, and copies the rest.
pub(super) fn rope<S: Simd>(
    s: S,
    Views { inputs, output, .. }: Views,
    head: usize,
    dims: usize,
    lag: usize,
    rotation: Rotation,
) {
    vectorised!(s, {
        let x = inputs.activation(0);
        let mut out = output.activation();
        for row in 0..out.rows() {
            let (cosines, sines) = inputs.angles(row, lag, dims);
            for (x, out) in x.row(row).chunks_exact(head).zip(out.row(row).chunks_exact_mut(head)) {
                rotate_head::<S, false>(s, x, cosines, sines, rotation, out);
            }
        }
    })
}

/// The same, by the angles in the row's second operand.
pub(super) fn turn<S: Simd>(s: S, Views { inputs, output, .. }: Views, head: usize, dims: usize, pairing: Pairing) {
    vectorised!(s, {
        let x = inputs.activation(0);
        let by = inputs.activation(1);
        let mut out = output.activation();
        for row in 0..out.rows() {
            let heads = x.row(row).chunks_exact(head).zip(out.row(row).chunks_exact_mut(head));
            for ((x, out), by) in heads.zip(by.row::<f32>(row).chunks_exact(dims).cycle()) {
                let (cosines, sines) = by.split_at(dims / 2);
                rotate_head::<S, true>(s, x, cosines, sines, Rotation { pairing, offset: 0, sign: 1.0 }, out);
            }
        }
    })
}

/// With `LESS_ONE`, `cosines` are each given less one.
#[inline(always)]
fn rotate_head<S: Simd, const LESS_ONE: bool>(
    s: S,
    x: &[f32],
    cosines: &[f32],
    sines: &[f32],
    Rotation { pairing, offset, sign }: Rotation,
    out: &mut [f32],
) {
    let (front, out) = out.split_at_mut(offset);
    if offset > 0 {
        front.copy_from_slice(&x[..offset]);
    }
    let x = &x[offset..];
    let half = cosines.len();
    if pairing == Pairing::Halves {
        let (a, b) = x.split_at(half);
        let (out_a, out_b) = out[..2 * half].split_at_mut(half);
        each_vector!(s, out_a, _, a in a, b in b, cos in cosines, sin in sines =>
            s.sub(if LESS_ONE { s.fma(a, cos, a) } else { s.mul(a, cos) }, s.mul(b, s.mul(sin, s.splat(sign)))));
        each_vector!(s, out_b, _, a in a, b in b, cos in cosines, sin in sines =>
            s.add(s.mul(a, s.mul(sin, s.splat(sign))), if LESS_ONE { s.fma(b, cos, b) } else { s.mul(b, cos) }));
    } else {
        let pairs = out.as_chunks_mut().0.iter_mut().zip(x.as_chunks().0);
        for ((out, [a, b]), (cos, sin)) in pairs.zip(cosines.iter().zip(sines)) {
            let cos = if LESS_ONE { 1.0 + cos } else { *cos };
            let sin = sign * sin;
            *out = [a * cos - b * sin, a * sin + b * cos];
        }
    }
    if x.len() > 2 * half {
        out[2 * half..].copy_from_slice(&x[2 * half..]);
    }
}
