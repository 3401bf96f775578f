//! A panel of quantised weights times rows of quantised activations.
//!
//! A few rows unpack the weights in registers. More share that work: a *piece* of the panel is unpacked once into the
//! first-level cache, without loss, and each register tile of rows reads it there.

use std::marker::PhantomData;

use arrayvec::ArrayVec;
use laminar_ir::BLOCK;

use super::dots::{Factors, Group, PackedGroup, add_group};
use super::prefetch::{Prefetcher, sweeps};
use crate::kernels::quantise::Block;
use crate::kernels::register_tile::{converting_rows, each_register_tile};
use crate::panels::{Packed, STEPS, Scales, Terms};
use crate::simd::{Simd, vectorised};

/// The vectors of weights in a piece: 16 KB, which leaves room in the smallest first-level caches.
const PIECE_WEIGHTS: usize = 256;
/// The most vectors of factors that go with them: three for each half of two sub-blocks, in a group of 16.
const PIECE_FACTORS: usize = PIECE_WEIGHTS / 16 * 12;

/// A row's sums for both halves of a panel.
pub(super) type Sums<S> = [<S as Simd>::F; 2];

/// Adds the products of `panel` with each row of `x` to that row's `sums`.
#[inline(never)]
pub(super) fn accumulate<S: Simd, P: Packed>(s: S, panel: &[u8], x: &[&[Block]], sums: &mut [Sums<S>]) {
    // Sub-scales make unpacking dearer, so fewer rows pay for doing it ahead.
    if x.len() > if P::CODING.sub.is_some() { 8 } else { 16 } {
        let piece_bytes = Piece::<S, P>::GROUPS / P::ACTIVATION_BLOCKS * P::BYTES;
        return by_pieces::<S, P>(s, panel, piece_bytes, x, sums, &|piece, ahead, blocks| {
            piece.unpack(s, ahead, blocks)
        });
    }
    let mut ahead = Prefetcher::new(panel, x[0].len() * BLOCK, sweeps::<S>(x.len(), converting_rows::<S>()));
    each_register_tile!(x.len(), converting_rows::<S>(), row, R => {
        let x = x[row..].first_chunk::<R>().expect("the tile is within the rows");
        let sums = sums[row..].first_chunk_mut().expect("each row has sums");
        if const { S::MANY_REGISTERS || R == 1 } {
            few_rows::<S, P, 2, R>(s, panel, &mut ahead, x, sums);
        } else {
            few_rows::<S, P, 1, R>(s, panel, &mut ahead, x, sums);
        }
    });
}

/// Evaluates `$body` for each `$group` of some `$blocks` of a panel, in order, and its `$index` among them.
macro_rules! each_group {
    ($s:ident, $blocks:expr, $index:pat, $group:ident => $body:expr) => {
        let mut scales = Scales::new();
        for (b, block) in (0..$blocks.len() / P::BYTES).zip($blocks.chunks_exact(P::BYTES)) {
            scales.read::<S, P>($s, block);
            for index in 0..P::ACTIVATION_BLOCKS {
                let $index = b * P::ACTIVATION_BLOCKS + index;
                let $group = PackedGroup::<P> { format: PhantomData, block, scales: &scales, index };
                $body
            }
        }
    };
}

/// Evaluates `$body` for each `$half` of a panel that starts `H` halves, with the rows' `$sums` for those in `$tile`.
macro_rules! each_half {
    ($s:ident, $sums:ident, $half:ident, $tile:ident => $body:expr) => {
        for $half in (0..2).step_by(H) {
            let mut $tile = [[$s.splat(0.0); H]; R];
            for r in 0..R {
                for h in 0..H {
                    $tile[r][h] = $sums[r][$half + h];
                }
            }
            $body;
            for r in 0..R {
                for h in 0..H {
                    $sums[r][$half + h] = $tile[r][h];
                }
            }
        }
    };
}

/// So many `groups` of each of `rows`, from `first` on. With one length, a loop over them needs no bounds checks.
#[inline(always)]
fn groups_of<'a, const R: usize>(rows: &[&'a [Block]; R], first: usize, groups: usize) -> [&'a [Block]; R] {
    let mut rows = *rows;
    for row in &mut rows {
        *row = &row[first..][..groups];
    }
    rows
}

/// Each row's block for the group `index`.
#[inline(always)]
fn blocks_at<const R: usize>(rows: [&[Block]; R], index: usize) -> [&Block; R] {
    let mut blocks = [&rows[0][index]; R];
    for r in 1..R {
        blocks[r] = &rows[r][index];
    }
    blocks
}

/// One register tile of `R` rows, by `H` halves of the panel at a time.
#[inline(never)]
fn few_rows<S: Simd, P: Packed, const H: usize, const R: usize>(
    s: S,
    panel: &[u8],
    prefetcher: &mut Prefetcher,
    rows: &[&[Block]; R],
    sums: &mut [Sums<S>; R],
) {
    vectorised!(s, {
        // A copy can stay in registers.
        let mut ahead = *prefetcher;
        let x = groups_of(rows, 0, panel.len() / P::BYTES * P::ACTIVATION_BLOCKS);
        each_half!(s, sums, half, tile => {
            each_group!(s, panel, index, group => {
                ahead.fetch(s);
                add_group::<S, P, H, R>(s, &group, half, blocks_at(x, index), &mut tile);
            });
        });
        *prefetcher = ahead;
    })
}

/// The most rows in a register tile that holds both their dot products and their sums without spilling.
const fn register_rows<S: Simd, P: Terms>() -> usize {
    let fitting = if S::MANY_REGISTERS && P::SUB_BLOCKS == 1 { 6 } else { 4 };
    if fitting < S::REGISTER_ROWS { fitting } else { S::REGISTER_ROWS }
}

/// Fills an empty piece from some blocks of a panel.
pub(super) type Unpack<'a, S, P> = &'a dyn Fn(&mut Piece<S, P>, &mut Prefetcher, &[u8]);

/// The product through pieces, each of which `unpack` makes from `piece_bytes` of the panel.
#[inline(never)]
pub(super) fn by_pieces<S: Simd, P: Terms>(
    s: S,
    panel: &[u8],
    piece_bytes: usize,
    x: &[&[Block]],
    sums: &mut [Sums<S>],
    unpack: Unpack<S, P>,
) {
    let piece_groups = Piece::<S, P>::GROUPS;
    let sweeps = sweeps::<S>(x.len(), register_rows::<S, P>());
    // Unpacking is one more sweep, during which memory must not idle either.
    let mut ahead = Prefetcher::new(panel, x[0].len() * BLOCK, sweeps + 1);
    let mut piece = Piece::<S, P> { format: PhantomData, weights: ArrayVec::new(), factors: ArrayVec::new() };
    for (index, blocks) in panel.chunks(piece_bytes).enumerate() {
        piece.weights.clear();
        piece.factors.clear();
        unpack(&mut piece, &mut ahead, blocks);
        let first = index * piece_groups;
        each_register_tile!(x.len(), register_rows::<S, P>(), row, R => {
            let x = x[row..].first_chunk::<R>().expect("the tile is within the rows");
            let sums = sums[row..].first_chunk_mut().expect("each row has sums");
            if const { S::MANY_REGISTERS || R == 1 } {
                piece.register_tile::<2, R>(s, &mut ahead, first, x, sums);
            } else {
                piece.register_tile::<1, R>(s, &mut ahead, first, x, sums);
            }
        });
    }
}

/// Some groups of a panel, unpacked.
pub(super) struct Piece<S: Simd, P> {
    format: PhantomData<P>,
    weights: ArrayVec<S::I, PIECE_WEIGHTS>,
    factors: ArrayVec<S::F, PIECE_FACTORS>,
}

/// One group of a piece.
struct UnpackedGroup<'a, S: Simd, P> {
    format: PhantomData<P>,
    weights: &'a [S::I],
    factors: &'a [S::F],
}

impl<S: Simd, P: Packed> Piece<S, P> {
    #[inline(never)]
    fn unpack(&mut self, s: S, ahead: &mut Prefetcher, blocks: &[u8]) {
        vectorised!(s, {
            each_group!(s, blocks, _, group => {
                ahead.fetch(s);
                self.push_half(s, &group, 0);
                self.push_half(s, &group, 1);
            });
        })
    }
}

impl<S: Simd, P: Terms> Piece<S, P> {
    /// The vectors that a step of half a panel takes, and the factors of half a sub-block.
    const STEP_VECTORS: usize = if !S::HAS_BYTE_DOTS && P::LEVELS.bits == 8 { 2 } else { 1 };
    const FACTOR_VECTORS: usize = 2 + P::HAS_MIN as usize;
    /// The same for a whole group.
    const GROUP_WEIGHTS: usize = 2 * STEPS * Self::STEP_VECTORS;
    const GROUP_FACTORS: usize = 2 * P::SUB_BLOCKS * Self::FACTOR_VECTORS;
    /// The groups that fit: whole blocks of every format.
    pub const GROUPS: usize = PIECE_WEIGHTS / Self::GROUP_WEIGHTS;

    /// Adds one half of a `group`. A group's first half comes first.
    #[inline(always)]
    pub fn push_half(&mut self, s: S, group: &impl Group<S>, half: usize) {
        let mut weights = [s.splat_int(0); 2 * STEPS];
        for step in 0..STEPS {
            let vectors = if const { S::HAS_ROW_PAIRS } {
                [group.paired_weights(s, half, step / 2 * 2)[step % 2]; 2]
            } else {
                group.weights(s, half, step)
            };
            for n in 0..Self::STEP_VECTORS {
                weights[step * Self::STEP_VECTORS + n] = vectors[n];
            }
        }
        self.weights.try_extend_from_slice(&weights[..Self::GROUP_WEIGHTS / 2]).expect("the blocks fit");

        let mut factors = [s.splat(0.0); 6];
        for sub_block in 0..P::SUB_BLOCKS {
            let Factors::<S> { scale, excess, min } = group.factors(s, half, sub_block);
            for n in 0..Self::FACTOR_VECTORS {
                factors[sub_block * Self::FACTOR_VECTORS + n] = [scale, excess, min][n];
            }
        }
        self.factors.try_extend_from_slice(&factors[..Self::GROUP_FACTORS / 2]).expect("the blocks fit");
    }

    /// Adds the piece's products to the sums of `R` rows, `H` halves of the panel at a time. It meets the rows' blocks from
    /// `first` on.
    #[inline(never)]
    fn register_tile<const H: usize, const R: usize>(
        &self,
        s: S,
        prefetcher: &mut Prefetcher,
        first: usize,
        rows: &[&[Block]; R],
        sums: &mut [Sums<S>; R],
    ) {
        vectorised!(s, {
            // A copy can stay in registers.
            let mut ahead = *prefetcher;
            let groups = self.weights.len() / Self::GROUP_WEIGHTS;
            let factors = &self.factors[..groups * Self::GROUP_FACTORS];
            let x = groups_of(rows, first, groups);
            each_half!(s, sums, half, tile => {
                let unpacked = self.weights.chunks_exact(Self::GROUP_WEIGHTS).zip(factors.chunks_exact(Self::GROUP_FACTORS));
                for (index, (weights, factors)) in (0..groups).zip(unpacked) {
                    ahead.fetch(s);
                    let group = UnpackedGroup::<S, P> { format: PhantomData, weights, factors };
                    add_group::<S, P, H, R>(s, &group, half, blocks_at(x, index), &mut tile);
                }
            });
            *prefetcher = ahead;
        })
    }
}

impl<S: Simd, P: Terms> Group<S> for UnpackedGroup<'_, S, P> {
    const IS_PAIRED: bool = S::HAS_ROW_PAIRS;

    #[inline(always)]
    fn paired_weights(&self, _: S, half: usize, step: usize) -> [S::I; 2] {
        [self.weights[half * STEPS + step], self.weights[half * STEPS + step + 1]]
    }

    #[inline(always)]
    fn weights(&self, _: S, half: usize, step: usize) -> [S::I; 2] {
        let count = Piece::<S, P>::STEP_VECTORS;
        let at = (half * STEPS + step) * count;
        [self.weights[at], self.weights[at + count - 1]]
    }

    #[inline(always)]
    fn factors(&self, _: S, half: usize, sub_block: usize) -> Factors<S> {
        let count = Piece::<S, P>::FACTOR_VECTORS;
        let at = (half * P::SUB_BLOCKS + sub_block) * count;
        Factors { scale: self.factors[at], excess: self.factors[at + 1], min: self.factors[at + count - 1] }
    }
}
