//! Panels of FP8. For each block they hold the 32 scales, then each input's 32 codes in turn.

use laminar_formats::Format;
use laminar_ir::PANEL;

use crate::simd::{LANES, Simd};

/// Bytes of one block's scale in a file's row.
fn scale_bytes(format: Format) -> usize {
    format.block_bytes() - format.block_len()
}

pub(super) fn pack_fp8(format: Format, rows: &[&[u8]; PANEL], out: &mut [u8]) {
    let scale = scale_bytes(format);
    for (index, out) in out.chunks_exact_mut(PANEL * format.block_bytes()).enumerate() {
        let (scales, codes) = out.split_at_mut(PANEL * scale);
        for (lane, row) in rows.iter().enumerate() {
            let block = &row[index * format.block_bytes()..][..format.block_bytes()];
            scales[scale * lane..][..scale].copy_from_slice(&block[..scale]);
            let inputs = codes.as_chunks_mut::<PANEL>().0;
            inputs.iter_mut().zip(&block[scale..]).for_each(|(lanes, code)| lanes[lane] = *code);
        }
    }
}

/// One block of a panel.
pub(crate) struct Fp8Block<'a, S: Simd> {
    /// Those of each half, times the 256 that [`Simd::load_e4m3`] lacks.
    scales: [S::F; 2],
    /// Each input's codes for each half.
    pub inputs: &'a [[[u8; LANES]; 2]],
}

impl<'a, S: Simd> Fp8Block<'a, S> {
    #[inline(always)]
    pub fn new(s: S, format: Format, block: &'a [u8]) -> Self {
        let (stored, codes) = block.split_at(PANEL * scale_bytes(format));
        let mut scales = [s.splat(256.0); 2];
        for (half, scale) in scales.iter_mut().enumerate() {
            // An exponent of 0 gives 0 for 6e-39, and NaN's gives an infinity.
            let bits = if format == Format::Mxfp8 {
                s.shift_left(s.widen(&stored.as_chunks().0[half]), 23)
            } else {
                s.load_bytes(&stored.as_chunks().0[half])
            };
            *scale = s.mul(*scale, s.as_float(bits));
        }
        Self { scales, inputs: codes.as_chunks().0.as_chunks().0 }
    }

    /// One half's weights for the input that has these `codes`.
    #[inline(always)]
    pub fn weights(&self, s: S, codes: &[[u8; LANES]; 2], half: usize) -> S::F {
        s.mul(s.load_e4m3(&codes[half]), self.scales[half])
    }
}
