//! Quantises activations, as blocks of 8-bit values.

use bytemuck::{Pod, Zeroable};
use laminar_ir::{BLOCK, BLOCK_BYTES};

use crate::simd::{LANES, Math, ROUNDER, Simd, vectorised};
use crate::views::Views;

/// 32 activations, with the sums that take a weight format's zero and mins out of a product.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Block {
    /// Signed bytes from -127 to 127, four to a word.
    pub codes: [i32; BLOCK / 4],
    pub scale: f32,
    /// The scale times the sum of the codes.
    pub sum: f32,
    /// What a dot product with centred weights starts from: the bits of [`ROUNDER`], less 128 times the sum of the codes.
    /// Then the same for the first 16.
    pub starts: [i32; 2],
}

const _: () = assert!(size_of::<Block>() == BLOCK_BYTES);

/// The codes of 32 values, their scale, and the sums of each 16 codes. The scale is NaN if a value is not finite.
#[inline(always)]
pub(super) fn encode<S: Simd>(s: S, x: [S::F; 2]) -> ([[u8; LANES]; 2], f32, [f32; 2]) {
    // The lower bound keeps the inverse finite.
    let peak = s.max_lane(s.max(s.abs(x[0]), s.abs(x[1]))).max(1e-30);
    let inverse = s.splat(127.0 / peak);
    let (low, low_codes) = s.round(s.mul(x[0], inverse));
    let (high, high_codes) = s.round(s.mul(x[1], inverse));
    let sums = [s.sum(low), s.sum(high)];
    // The second term is zero, or NaN if any value was not finite.
    let scale = peak * (1.0 / 127.0) + 0.0 * (sums[0] + sums[1]);
    ([s.narrow(low_codes), s.narrow(high_codes)], scale, sums)
}

impl Block {
    #[inline(always)]
    pub fn of<S: Simd>(s: S, x: [S::F; 2]) -> Self {
        let (codes, scale, [first, second]) = encode(s, x);
        let starts = [first + second, first].map(|sum| ROUNDER.to_bits() as i32 - 128 * sum as i32);
        Self { codes: bytemuck::cast(codes), scale, sum: scale * (first + second), starts }
    }
}

pub(super) fn quantise<S: Simd>(s: S, Views { inputs, output, .. }: Views) {
    vectorised!(s, {
        let x = inputs.activation(0);
        let mut out = output.activation();
        for row in 0..out.rows() {
            for (x, out) in x.row::<[[f32; LANES]; 2]>(row).iter().zip(out.row(row)) {
                *out = Block::of(s, [s.load(&x[0]), s.load(&x[1])]);
            }
        }
    })
}
