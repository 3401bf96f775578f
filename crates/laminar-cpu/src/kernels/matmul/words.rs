//! Products of the formats that are decoded by words. Any number of rows goes through pieces, so a format adds only its
//! decoder to the kernels.

use std::marker::PhantomData;

use laminar_formats::{Format, WordGroup};

use super::dots::{Factors, Group};
use super::prefetch::Prefetcher;
use super::quantised::{Piece, Sums, by_pieces};
use crate::kernels::quantise::Block;
use crate::panels::{Lanes, Terms, Worded, decode_group};
use crate::simd::{Simd, vectorised};

/// Adds the products of `panel` with each row of `x` to that row's `sums`.
pub(super) fn accumulate<S: Simd, W: Worded>(s: S, panel: &[u8], x: &[&[Block]], sums: &mut [Sums<S>]) {
    let piece_bytes = Piece::<S, W::Terms>::GROUPS / W::GROUPS * W::BYTES;
    by_pieces(s, panel, piece_bytes, x, sums, &|piece, ahead, blocks| unpack::<S, W>(s, piece, ahead, blocks));
}

#[inline(never)]
fn unpack<S: Simd, W: Worded>(s: S, piece: &mut Piece<S, W::Terms>, prefetcher: &mut Prefetcher, blocks: &[u8]) {
    vectorised!(s, {
        // A copy can stay in registers.
        let mut ahead = *prefetcher;
        // One loop over the halves of all groups, which is too long to be unrolled.
        for at in 0..blocks.len() / W::BYTES * W::GROUPS * 2 {
            let (index, half) = (at / 2, at % 2);
            if half == 0 {
                ahead.fetch(s);
            }
            let mut group = decode_group::<S, W>(s, &blocks[index / W::GROUPS * W::BYTES..], half, index);
            // `Factors` needs two spare bits in a scale, which only this format's f32 lacks.
            if matches!(W::FORMAT, Format::Q8_K) {
                group.scales = [group.scales[0] & !3; 2];
            }
            piece.push_half(s, &DecodedHalf::<S, W::Terms>(group, PhantomData), half);
        }
        *prefetcher = ahead;
    })
}

/// One half of a group, which it gives for either.
struct DecodedHalf<S: Simd, T>(WordGroup<Lanes<S>>, PhantomData<T>);

impl<S: Simd, T: Terms> Group<S> for DecodedHalf<S, T> {
    #[inline(always)]
    fn weights(&self, s: S, _half: usize, step: usize) -> [S::I; 2] {
        s.dot_weights(T::LEVELS, self.0.codes[step].1)
    }

    #[inline(always)]
    fn factors(&self, s: S, _half: usize, sub_block: usize) -> Factors<S> {
        Factors::of::<T>(s, self.0.scales[sub_block].floats(), self.0.min.floats())
    }
}
