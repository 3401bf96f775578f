//! The arithmetic of quantised weights by quantised activations, for 32 inputs: a *group*.
//!
//! A sub-block's sum is an exact integer. It is multiplied by the weights' scale, then by the activations', and those
//! terms add in order. Every size of register tile comes through here, so a row gets the same bits in each.

use std::marker::PhantomData;
use std::ops::Range;

use crate::kernels::quantise::Block;
use crate::panels::{Packed, STEPS, Scales, Terms, codes};
use crate::simd::{ROUNDER, Simd};

/// What turns a sub-block's sums into floats, for half a panel.
pub(super) struct Factors<S: Simd> {
    pub scale: S::F,
    /// See [`Simd::scale_dot`].
    pub excess: S::F,
    pub min: S::F,
}

impl<S: Simd> Factors<S> {
    /// For levels that are multiplied by `scale`, and then have `min` added.
    #[inline(always)]
    pub fn of<T: Terms>(s: S, mut scale: S::F, min: S::F) -> Self {
        if T::LEVELS.stretch() > 0 {
            scale = s.mul(scale, s.splat(1.0 / (1 << T::LEVELS.stretch()) as f32));
        }
        // A scale has at most 22 significant bits and the rounder has 2, so their product is exact.
        Self { scale, excess: s.mul(scale, s.splat(-ROUNDER)), min }
    }
}

/// The weights of a panel for one group of inputs.
pub(super) trait Group<S: Simd> {
    /// Whether it holds its weights only as [`Self::paired_weights`].
    const IS_PAIRED: bool = false;

    /// Those of inputs `4 * step..`, from [`Simd::dot_weights`].
    fn weights(&self, s: S, half: usize, step: usize) -> [S::I; 2];
    /// Those of an even step and of the next, from [`Simd::pair_weights`].
    #[inline(always)]
    fn paired_weights(&self, s: S, half: usize, step: usize) -> [S::I; 2] {
        s.pair_weights([self.weights(s, half, step)[0], self.weights(s, half, step + 1)[0]])
    }
    fn factors(&self, s: S, half: usize, sub_block: usize) -> Factors<S>;
}

/// A group as it lies in a panel. It is unpacked in registers as it is read.
pub(super) struct PackedGroup<'a, P> {
    pub format: PhantomData<P>,
    /// The panel's block that holds it, and that block's scales.
    pub block: &'a [u8],
    pub scales: &'a Scales,
    /// Which of the block's groups it is.
    pub index: usize,
}

impl<S: Simd, P: Packed> Group<S> for PackedGroup<'_, P> {
    #[inline(always)]
    fn weights(&self, s: S, half: usize, step: usize) -> [S::I; 2] {
        s.dot_weights(P::LEVELS, codes::<S, P>(s, &self.block[P::HEADER + self.index * P::CODES..], half, step))
    }

    #[inline(always)]
    fn factors(&self, s: S, half: usize, sub_block: usize) -> Factors<S> {
        let [scale, min] = self.scales.of::<S, P>(s, self.block, self.index * P::SUB_BLOCKS + sub_block, half);
        Factors::of::<P>(s, scale, min)
    }
}

/// Evaluates `$body` with `$i` as each of the `$values`. A loop might be left rolled, with its sums in memory.
macro_rules! unrolled {
    ($i:ident in [$($value:literal),*] => $body:expr) => {$({
        let $i: usize = $value;
        $body;
    })*};
}

/// Adds to `sums` the products of `R` rows' blocks with `H` halves of `group`, from `half` on.
#[inline(always)]
pub(super) fn add_group<S: Simd, P: Terms, const H: usize, const R: usize>(
    s: S,
    group: &impl Group<S>,
    half: usize,
    x: [&Block; R],
    sums: &mut [[S::F; H]; R],
) {
    add_sub_block::<S, P, _, H, R>(s, group, half, 0, x, sums);
    if const { P::SUB_BLOCKS == 2 } {
        add_sub_block::<S, P, _, H, R>(s, group, half, 1, x, sums);
    }
}

#[inline(always)]
fn add_sub_block<S: Simd, P: Terms, G: Group<S>, const H: usize, const R: usize>(
    s: S,
    group: &G,
    half: usize,
    sub_block: usize,
    x: [&Block; R],
    sums: &mut [[S::F; H]; R],
) {
    let mut dots = [[s.splat_int(0); H]; R];
    for r in 0..R {
        dots[r] = [s.dot_start(P::LEVELS, x[r].start::<P>(sub_block)); H];
    }
    let steps = STEPS / P::SUB_BLOCKS;
    if const { S::HAS_ROW_PAIRS && (R > 1 || G::IS_PAIRED) } {
        add_steps_in_pairs(s, group, half, sub_block * steps..(sub_block + 1) * steps, x, &mut dots);
    } else {
        unrolled!(step in [0, 1, 2, 3, 4, 5, 6, 7] => if step < steps {
            add_step::<S, P, H, R>(s, group, half, sub_block * steps + step, x, &mut dots);
        });
    }
    for h in 0..H {
        let Factors { scale, excess, min } = group.factors(s, half + h, sub_block);
        for r in 0..R {
            let dot = s.dot_end(P::LEVELS, dots[r][h], x[r].start::<P>(sub_block));
            sums[r][h] = s.fma(s.scale_dot(dot, scale, excess), s.splat(x[r].scale), sums[r][h]);
            if P::HAS_MIN {
                sums[r][h] = s.fma(min, s.splat(x[r].sum_for::<P>(sub_block)), sums[r][h]);
            }
        }
    }
}

/// Adds to `dots` the products of the four inputs from `4 * step` on.
#[inline(always)]
fn add_step<S: Simd, P: Terms, const H: usize, const R: usize>(
    s: S,
    group: &impl Group<S>,
    half: usize,
    step: usize,
    x: [&Block; R],
    dots: &mut [[S::I; H]; R],
) {
    let mut weights = [[s.splat_int(0); 2]; H];
    for h in 0..H {
        weights[h] = group.weights(s, half + h, step);
    }
    for r in 0..R {
        for h in 0..H {
            dots[r][h] = s.dot_add(P::LEVELS, dots[r][h], weights[h], x[r].codes[step]);
        }
    }
}

/// The same for a sub-block's `steps`, two steps of two rows at a time. An odd row is paired with itself.
#[inline(always)]
fn add_steps_in_pairs<S: Simd, const H: usize, const R: usize>(
    s: S,
    group: &impl Group<S>,
    half: usize,
    steps: Range<usize>,
    x: [&Block; R],
    dots: &mut [[S::I; H]; R],
) {
    let rows = |pair: usize| [2 * pair, (2 * pair + 1).min(R - 1)];
    for h in 0..H {
        let mut pairs = [[dots[0][h]; 2]; R];
        for two in steps.start / 2..steps.end / 2 {
            let weights = group.paired_weights(s, half + h, 2 * two);
            for pair in 0..R.div_ceil(2) {
                let [a, b] = rows(pair);
                pairs[pair] =
                    s.pair_add(pairs[pair], weights, [x[a].codes.as_chunks().0[two], x[b].codes.as_chunks().0[two]]);
            }
        }
        for pair in 0..R.div_ceil(2) {
            let [a, b] = rows(pair);
            [dots[a][h], dots[b][h]] = s.pair_end(pairs[pair]);
        }
    }
}

impl Block {
    /// -128 times the sum of the codes that meet a sub-block of `P`'s weights, plus the bits of the rounder.
    #[inline(always)]
    fn centred_start<P: Terms>(&self, sub_block: usize) -> i32 {
        let [whole, front] = self.starts;
        match (P::SUB_BLOCKS, sub_block) {
            (1, _) => whole,
            (_, 0) => front,
            _ => whole.wrapping_sub(front).wrapping_add(ROUNDER.to_bits() as i32),
        }
    }

    /// See [`Simd::dot_start`].
    #[inline(always)]
    fn start<P: Terms>(&self, sub_block: usize) -> i32 {
        if P::LEVELS.is_centred { self.centred_start::<P>(sub_block) } else { ROUNDER.to_bits() as i32 }
    }

    /// The sum of the activations that meet a sub-block.
    #[inline(always)]
    fn sum_for<P: Terms>(&self, sub_block: usize) -> f32 {
        if P::SUB_BLOCKS == 1 {
            return self.sum;
        }
        let centred = f32::from_bits(self.centred_start::<P>(sub_block) as u32) - ROUNDER;
        self.scale * (centred / -128.0)
    }
}
