//! The micro-kernel for a panel of floats. It computes one register tile: `H` halves of the panel against `R` rows, with
//! every sum in a register.

use laminar_ir::{BLOCK, PANEL};

use super::prefetch::Prefetcher;
use crate::simd::{LANES, Simd};

/// Weights of one float format by f32 activations, added input by input.
pub(crate) struct Floats<const KIND: u8>;

pub(crate) const F32: u8 = 0;
pub(super) const F16: u8 = 1;
pub(super) const BF16: u8 = 2;

impl<const KIND: u8> Floats<KIND> {
    /// Bytes of a panel for two inputs.
    const PAIR: usize = 2 * PANEL * if KIND == F32 { 4 } else { 2 };

    /// One half's weights for input `i` of the `pair`.
    #[inline(always)]
    fn weights<S: Simd>(s: S, pair: &[u8], i: usize, half: usize) -> S::F {
        match (KIND, i) {
            (F32, _) => s.as_float(s.load_bytes(&pair.as_chunks().0[2 * i + half])),
            (F16, _) => s.load_f16(&pair.as_chunks::<{ 2 * LANES }>().0[2 * i + half]),
            (_, 0) => s.as_float(s.shift_left(s.load_bytes(&pair.as_chunks().0[half]), 16)),
            _ => s.as_float(s.and(s.load_bytes(&pair.as_chunks().0[half]), s.splat_int(-1 << 16))),
        }
    }

    #[inline(always)]
    fn add_input<S: Simd, const H: usize, const R: usize>(
        s: S,
        pair: &[u8],
        half: usize,
        i: usize,
        x: [f32; R],
        sums: &mut [[S::F; H]; R],
    ) {
        for h in 0..H {
            let w = Self::weights(s, pair, i, half + h);
            for r in 0..R {
                sums[r][h] = s.fma(w, s.splat(x[r]), sums[r][h]);
            }
        }
    }

    /// Adds to `sums` the products of `x` with the halves of `panel` from `half` on.
    #[inline(always)]
    pub fn accumulate<S: Simd, const H: usize, const R: usize>(
        s: S,
        panel: &[u8],
        ahead: &mut Prefetcher,
        half: usize,
        x: [&[f32]; R],
        sums: &mut [[S::F; H]; R],
    ) {
        let whole = x[0].len() / 2;
        let mut inputs = [&[][..]; R];
        for r in 0..R {
            inputs[r] = &x[r].as_chunks::<2>().0[..whole];
        }
        let mut column = [0.0; R];
        for (k, pair) in (0..whole).zip(panel.chunks_exact(Self::PAIR)) {
            if k % (BLOCK / 2) == 0 {
                ahead.fetch(s);
            }
            for i in 0..2 {
                for r in 0..R {
                    column[r] = inputs[r][k][i];
                }
                Self::add_input(s, pair, half, i, column, sums);
            }
        }
        if x[0].len() % 2 == 1 {
            Self::add_input(s, &panel[whole * Self::PAIR..], half, 0, x.map(|x| x[2 * whole]), sums);
        }
    }
}
