//! Adds one block's values, weighted, to a batch's sums. A few queries read the values from the cache. More share one
//! conversion of them to f32. The sums are the same either way.

use std::ops::Range;

use laminar_ir::PAGE_TOKENS;

use super::batch::Batch;
use super::blocks::{Blocks, Values, Vector};
use crate::kernels::chunks::Chunk;
use crate::kernels::register_tile::{converting_rows, each_register_tile};
use crate::simd::{Simd, vectorised};

impl Batch<'_> {
    #[inline(always)]
    pub(super) fn add_values<S: Simd, C: Chunk>(&mut self, s: S, blocks: &mut Blocks<C>) {
        let is_few = self.is_few::<S>();
        let mut vector = 0;
        while vector < self.value_vectors {
            // As many vectors at a time as leave the sums in registers.
            vector += if const { S::MANY_REGISTERS } {
                match (is_few, self.value_vectors - vector) {
                    (true, 4..) => self.add_from_cache::<S, C, 4>(s, blocks, vector),
                    (true, _) => self.add_from_cache::<S, C, 2>(s, blocks, vector),
                    (false, 4..) => self.add_staged::<S, C, 4>(s, blocks, vector),
                    (false, _) => self.add_staged::<S, C, 2>(s, blocks, vector),
                }
            } else {
                match (is_few, self.count) {
                    (true, ..=2) => self.add_from_cache::<S, C, 2>(s, blocks, vector),
                    (true, _) => self.add_from_cache::<S, C, 1>(s, blocks, vector),
                    (false, _) => self.add_staged::<S, C, 1>(s, blocks, vector),
                }
            };
        }
    }

    /// Adds `N` vectors of each value, from `vector` on, and gives `N`.
    #[inline(always)]
    fn add_from_cache<S: Simd, C: Chunk, const N: usize>(
        &mut self,
        s: S,
        blocks: &mut Blocks<C>,
        vector: usize,
    ) -> usize {
        each_register_tile!(self.count, converting_rows::<S>(), first, Q => self.add_tile::<S, Q, N>(s, blocks, first, vector));
        N
    }

    /// The same by way of a converted copy.
    #[inline(always)]
    fn add_staged<S: Simd, C: Chunk, const N: usize>(&mut self, s: S, blocks: &mut Blocks<C>, vector: usize) -> usize {
        let room = std::mem::take(&mut self.staged);
        let staged: &mut [[Vector; N]; PAGE_TOKENS] =
            room.as_chunks_mut().0.first_chunk_mut().expect("the temporary holds a page");
        let slots = self.slots_of_any(0..self.count);
        vectorised!(s, {
            blocks.read(
                s,
                slots,
                vector,
                true,
                #[inline(always)]
                |slot, vectors: [S::F; N]| {
                    for n in 0..N {
                        staged[slot][n] = s.store(vectors[n]);
                    }
                },
            )
        });
        each_register_tile!(self.count, S::REGISTER_ROWS, first, Q => self.add_tile::<S, Q, N>(s, staged, first, vector));
        self.staged = room;
        N
    }

    /// Adds those vectors for `Q` queries.
    #[inline(always)]
    fn add_tile<S: Simd, const Q: usize, const N: usize>(
        &mut self,
        s: S,
        values: &mut impl Values<N>,
        first: usize,
        vector: usize,
    ) {
        // A weight of zero does not hide a value that is infinite or NaN. So the queries add values together only at the
        // slots that they all see, and each takes the few other slots by itself.
        let any = self.slots_of_any(first..first + Q);
        let start = self.slots[first + Q - 1].start;
        let shared = start..self.slots[first].end.max(start);
        if any.start < shared.start {
            for i in first..first + Q {
                let before = self.slots[i].start..self.slots[i].end.min(shared.start);
                self.add_slots::<S, 1, N>(s, values, i, vector, before);
            }
        }
        self.add_slots::<S, Q, N>(s, values, first, vector, shared.clone());
        if shared.end < any.end {
            for i in first..first + Q {
                self.add_slots::<S, 1, N>(s, values, i, vector, shared.end..self.slots[i].end);
            }
        }
    }

    /// The same at `slots` alone, which is one register tile.
    #[inline(never)]
    fn add_slots<S: Simd, const Q: usize, const N: usize>(
        &mut self,
        s: S,
        values: &mut impl Values<N>,
        first: usize,
        vector: usize,
        slots: Range<usize>,
    ) {
        vectorised!(s, {
            let weights = &self.scores[first..][..Q];
            let mut sums = [[s.splat(0.0); N]; Q];
            for q in 0..Q {
                let stored = &self.sums[(first + q) * self.value_vectors + vector..][..N];
                for n in 0..N {
                    sums[q][n] = s.load(&stored[n]);
                }
            }
            values.read(
                s,
                slots,
                vector,
                first == 0,
                #[inline(always)]
                |slot, value| {
                    for n in 0..N {
                        for q in 0..Q {
                            sums[q][n] = s.fma(s.splat(weights[q][slot]), value[n], sums[q][n]);
                        }
                    }
                },
            );
            for q in 0..Q {
                let stored = &mut self.sums[(first + q) * self.value_vectors + vector..][..N];
                for n in 0..N {
                    stored[n] = s.store(sums[q][n]);
                }
            }
        })
    }
}
