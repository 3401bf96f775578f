//! Reads one block of the KV cache as vectors of f32, and meanwhile asks for the next.

use std::marker::PhantomData;
use std::ops::Range;

use laminar_ir::PAGE_TOKENS;

use crate::kernels::chunks::Chunk;
use crate::simd::{LANES, Simd, VECTOR};
use crate::views::CacheBlock;

pub(super) type Vector = [f32; LANES];

/// The keys and the values of one block of positions, in chunks of the format `C`.
pub(super) struct Blocks<'a, C> {
    format: PhantomData<C>,
    keys: CacheBlock<'a>,
    values: CacheBlock<'a>,
    /// How many bytes of each of the next blocks have been asked for.
    prefetched: usize,
}

impl<'a, C: Chunk> Blocks<'a, C> {
    #[inline(always)]
    pub fn new(keys: CacheBlock<'a>, values: CacheBlock<'a>) -> Self {
        Self { format: PhantomData, keys, values, prefetched: 0 }
    }

    /// Calls `each` for every 16 columns of the four keys from slot `first` on, with a vector for each four columns. That
    /// has the keys' columns in turn. So a score is four sums, by a column's place in its four, which add up far more
    /// cheaply than 16 would, and the keys need no full transpose.
    ///
    /// `each` also gets its chunk's item of `along`, and which half of the chunk the columns are.
    #[inline(always)]
    pub fn four_keys<S: Simd, T>(
        &mut self,
        s: S,
        first: usize,
        is_first_read: bool,
        along: impl Iterator<Item = T>,
        mut each: impl FnMut(&mut T, usize, [S::F; 4]),
    ) {
        let CacheBlock { bytes, slot_bytes, .. } = self.keys;
        let (a, rest) = bytes[first * slot_bytes..][..4 * slot_bytes].split_at(slot_bytes);
        let (b, rest) = rest.split_at(slot_bytes);
        let (c, d) = rest.split_at(slot_bytes);
        let mut prefetched = self.prefetched;
        for (chunk, mut item) in (0..slot_bytes / C::BYTES).zip(along) {
            if is_first_read {
                prefetched = self.prefetch(s, prefetched, 4 * C::BYTES);
            }
            let at = chunk * C::BYTES..(chunk + 1) * C::BYTES;
            let [a, b, c, d] = [&a[at.clone()], &b[at.clone()], &c[at.clone()], &d[at]];
            each(
                &mut item,
                0,
                s.transpose_quads([C::load(s, a, 0), C::load(s, b, 0), C::load(s, c, 0), C::load(s, d, 0)]),
            );
            each(
                &mut item,
                1,
                s.transpose_quads([C::load(s, a, 1), C::load(s, b, 1), C::load(s, c, 1), C::load(s, d, 1)]),
            );
        }
        self.prefetched = prefetched;
    }

    /// Asks for as many `bytes` as are being read, half from each of the next blocks, and gives how far that has come. The
    /// processor cannot foresee the jump to the next page, and reads two streams at once faster than one after another.
    #[inline(always)]
    fn prefetch<S: Simd>(&self, s: S, done: usize, bytes: usize) -> usize {
        for line in 0..(bytes / 2).div_ceil(VECTOR) {
            s.prefetch_near(self.keys.next.wrapping_add(done + line * VECTOR));
            s.prefetch_near(self.values.next.wrapping_add(done + line * VECTOR));
        }
        done + bytes / 2
    }
}

/// A block's values, of which a register tile reads `N` vectors from each slot.
pub(super) trait Values<const N: usize> {
    /// Calls `each` with each of `slots` and its vectors from `vector` on. That is even, unless `N` is 1.
    fn read<S: Simd>(
        &mut self,
        s: S,
        slots: Range<usize>,
        vector: usize,
        is_first_read: bool,
        each: impl FnMut(usize, [S::F; N]),
    );
}

impl<C: Chunk, const N: usize> Values<N> for Blocks<'_, C> {
    #[inline(always)]
    fn read<S: Simd>(
        &mut self,
        s: S,
        slots: Range<usize>,
        vector: usize,
        is_first_read: bool,
        mut each: impl FnMut(usize, [S::F; N]),
    ) {
        let CacheBlock { bytes, slot_bytes, .. } = self.values;
        let mut prefetched = self.prefetched;
        let from_first = &bytes[vector / 2 * C::BYTES..];
        for slot in slots.start..slots.end.min(PAGE_TOKENS) {
            if is_first_read {
                prefetched = self.prefetch(s, prefetched, N * C::BYTES / 2);
            }
            let chunks = &from_first[slot * slot_bytes..][..N.div_ceil(2) * C::BYTES];
            let mut vectors = [s.splat(0.0); N];
            for n in 0..N {
                vectors[n] =
                    C::load(s, &chunks[n / 2 * C::BYTES..][..C::BYTES], if N == 1 { vector % 2 } else { n % 2 });
            }
            each(slot, vectors);
        }
        self.prefetched = prefetched;
    }
}

/// Those vectors, already converted.
impl<const N: usize> Values<N> for [[Vector; N]; PAGE_TOKENS] {
    #[inline(always)]
    fn read<S: Simd>(&mut self, s: S, slots: Range<usize>, _: usize, _: bool, mut each: impl FnMut(usize, [S::F; N])) {
        for slot in slots.start..slots.end.min(PAGE_TOKENS) {
            let mut vectors = [s.splat(0.0); N];
            for n in 0..N {
                vectors[n] = s.load(&self[slot][n]);
            }
            each(slot, vectors);
        }
    }
}
