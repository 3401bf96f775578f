//! A batch's scores in one block of the cache. A few queries read the keys from the cache. More share one conversion of
//! them to f32, 16 keys at a time. The sums are the same either way.

use std::ops::Range;

use super::batch::Batch;
use super::blocks::{Blocks, Vector};
use crate::kernels::chunks::Chunk;
use crate::kernels::register_tile::{converting_rows, each_register_tile};
use crate::simd::{LANES, Simd, vectorised};

/// Four columns of 16 keys: a vector for each four keys, as [`Blocks::four_keys`] gives it.
type KeyQuads = [Vector; 4];

/// Which sixteens of a block hold any of `slots`.
#[inline(always)]
fn sixteens(slots: Range<usize>) -> Range<usize> {
    slots.start / LANES..slots.end.div_ceil(LANES)
}

/// The scores of 16 keys, from the four sums of each.
#[inline(always)]
fn finish<S: Simd>(s: S, [a, b, c, d]: [S::F; 4]) -> Vector {
    s.store(s.add_pairs(s.add_pairs(a, b), s.add_pairs(c, d)))
}

impl Batch<'_> {
    /// The scores of each query at the slots that it sees, and at some of their neighbours.
    #[inline(always)]
    pub(super) fn score<S: Simd, C: Chunk>(&mut self, s: S, blocks: &mut Blocks<C>) {
        if self.is_few::<S>() {
            each_register_tile!(self.count, converting_rows::<S>(), first, Q => self.score_few::<S, C, Q>(s, blocks, first));
            return;
        }
        for sixteen in sixteens(self.slots_of_any(0..self.count)) {
            self.stage_keys(s, blocks, sixteen);
            self.score_staged(s, sixteen);
        }
    }

    #[inline(never)]
    fn score_few<S: Simd, C: Chunk, const Q: usize>(&mut self, s: S, blocks: &mut Blocks<C>, first: usize) {
        vectorised!(s, {
            let chunks = self.key_vectors / 2;
            let queries = &self.queries[first * self.key_vectors..].as_chunks::<2>().0[..Q * chunks];
            for sixteen in sixteens(self.slots_of_any(first..first + Q)) {
                let mut dots = [[s.splat(0.0); 4]; Q];
                for quad in 0..4 {
                    let mut sums = [s.splat(0.0); Q];
                    blocks.four_keys(
                        s,
                        LANES * sixteen + 4 * quad,
                        first == 0,
                        0..chunks,
                        #[inline(always)]
                        |chunk, half, keys| {
                            for i in 0..4 {
                                for q in 0..Q {
                                    let query = &queries[q * chunks + *chunk][half].as_chunks().0[i];
                                    sums[q] = s.fma(s.splat_quad(query), keys[i], sums[q]);
                                }
                            }
                        },
                    );
                    for q in 0..Q {
                        dots[q][quad] = sums[q];
                    }
                }
                for q in 0..Q {
                    self.scores[first + q].as_chunks_mut().0[sixteen] = finish(s, dots[q]);
                }
            }
        })
    }

    #[inline(never)]
    fn stage_keys<S: Simd, C: Chunk>(&mut self, s: S, blocks: &mut Blocks<C>, sixteen: usize) {
        vectorised!(s, {
            let staged: &mut [KeyQuads] = self.staged[..LANES * self.key_vectors].as_chunks_mut().0;
            for quad in 0..4 {
                let chunks = staged.as_chunks_mut::<8>().0.iter_mut();
                blocks.four_keys(
                    s,
                    LANES * sixteen + 4 * quad,
                    true,
                    chunks,
                    #[inline(always)]
                    |staged, half, keys| {
                        for i in 0..4 {
                            staged[4 * half + i][quad] = s.store(keys[i]);
                        }
                    },
                );
            }
        })
    }

    /// The scores with the staged keys, which are that `sixteen` of the block.
    #[inline(never)]
    fn score_staged<S: Simd>(&mut self, s: S, sixteen: usize) {
        vectorised!(s, {
            each_register_tile!(self.count, S::REGISTER_ROWS, first, Q => {
                if sixteens(self.slots_of_any(first..first + Q)).contains(&sixteen) {
                    self.score_tile::<S, Q>(s, first, sixteen);
                }
            });
        })
    }

    /// The same for `Q` queries.
    #[inline(always)]
    fn score_tile<S: Simd, const Q: usize>(&mut self, s: S, first: usize, sixteen: usize) {
        let keys = self.staged[..LANES * self.key_vectors].as_chunks().0.as_chunks().0;
        let queries = &self.queries[first * self.key_vectors..];
        let mut dots = [[s.splat(0.0); 4]; Q];
        if const { S::MANY_REGISTERS || Q == 1 } {
            quad_dots::<S, Q, 4>(s, queries, keys, 0, &mut dots);
        } else {
            for quad in 0..4 {
                one_quad_dots(s, queries, keys, quad, &mut dots);
            }
        }
        let scores = &mut self.scores[first..][..Q];
        for q in 0..Q {
            scores[q].as_chunks_mut().0[sixteen] = finish(s, dots[q]);
        }
    }
}

/// Sets the `dots` of the first `Q` of `queries` with `N` fours of `keys`, from `quad` on.
#[inline(always)]
fn quad_dots<S: Simd, const Q: usize, const N: usize>(
    s: S,
    mut queries: &[Vector],
    keys: &[[KeyQuads; 4]],
    quad: usize,
    dots: &mut [[S::F; 4]; Q],
) {
    let mut rows = [queries; Q];
    for row in &mut rows {
        (*row, queries) = queries.split_at(keys.len());
    }
    let mut sums = [[s.splat(0.0); N]; Q];
    for vector in 0..keys.len() {
        for i in 0..4 {
            for n in 0..N {
                let key = s.load(&keys[vector][i][(quad + n) % 4]);
                for q in 0..Q {
                    sums[q][n] = s.fma(s.splat_quad(&rows[q][vector].as_chunks().0[i]), key, sums[q][n]);
                }
            }
        }
    }
    for q in 0..Q {
        for n in 0..N {
            dots[q][(quad + n) % 4] = sums[q][n];
        }
    }
}

/// Stays out of line, or the other fours' dots would push its own out of the registers.
#[inline(never)]
fn one_quad_dots<S: Simd, const Q: usize>(
    s: S,
    queries: &[Vector],
    keys: &[[KeyQuads; 4]],
    quad: usize,
    dots: &mut [[S::F; 4]; Q],
) {
    vectorised!(s, quad_dots::<S, Q, 1>(s, queries, keys, quad, dots))
}
