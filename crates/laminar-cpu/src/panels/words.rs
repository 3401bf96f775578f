//! Panels of the formats that are decoded by words. For each block they hold each byte of the 32 heads in turn, then each of
//! the 32 blocks' words in turn. So a format's one decoder runs over vectors, with an output in each lane.

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Shl, Shr};

use laminar_formats::{Format, Word, WordBlock, WordCoding, WordGroup, WordLevels};
use laminar_ir::{BLOCK, PANEL};

use super::block_formats::Terms;
use crate::simd::{Codes, Simd};

/// A format that is decoded by words, known at compile time.
pub(crate) trait Worded {
    const FORMAT: Format;
    /// Its arithmetic, which other formats share.
    type Terms: Terms;
    const LEVELS: WordLevels = Self::FORMAT.word_coding().unwrap().levels;
    const HEAD_BYTES: usize = {
        let head = Self::FORMAT.word_coding().unwrap().head;
        head.end - head.start
    };
    /// Bytes of one block of a panel.
    const BYTES: usize = PANEL * Self::FORMAT.block_bytes();
    /// Groups of 32 inputs in a block.
    const GROUPS: usize = Self::FORMAT.block_len() / BLOCK;
}

/// The arithmetic of the [`WordLevels`] with this number.
pub(crate) struct WordTerms<const LEVELS: u8>;

impl<const LEVELS: u8> Terms for WordTerms<LEVELS> {
    const LEVELS: Codes = match LEVELS {
        _ if LEVELS == WordLevels::Nibbles as u8 => Codes { bits: 4, is_centred: false },
        _ if LEVELS == WordLevels::Bytes as u8 => Codes { bits: 8, is_centred: true },
        _ => Codes { bits: 7, is_centred: true },
    };
    const SUB_BLOCKS: usize = if LEVELS == WordLevels::SignedBySixteen as u8 { 2 } else { 1 };
    const HAS_MIN: bool = LEVELS == WordLevels::Nibbles as u8 || LEVELS == WordLevels::Bytes as u8;
}

/// Evaluates `$body` with the type `$W` standing for `$format`.
macro_rules! with_worded {
    ([$($name:ident)*] $format:expr, $W:ident, $body:expr) => {
        match $format {
            $(Format::$name => {
                struct $W;
                impl $crate::panels::Worded for $W {
                    const FORMAT: Format = Format::$name;
                    type Terms = $crate::panels::WordTerms<{ Format::$name.word_coding().unwrap().levels as u8 }>;
                }
                $body
            })*
            _ => unreachable!("{} is refused at load", $format),
        }
    };
    ($format:expr, $W:ident => $body:expr) => {
        with_worded!(
            [
                IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S TQ1_0 TQ2_0 Q1_0 Q2_0 Nvfp4 Q8_1 Q8_K
                Int2_128 Int3_128 Int4_128 Int4_64 Int4_32S Int4_32 Int4_32F Int8_128 Int8_64 Int8_32S Int8_32
            ]
            $format, $W, $body
        )
    };
}
pub(crate) use with_worded;

pub(super) fn pack_words(format: Format, coding: &WordCoding, rows: &[&[u8]; PANEL], out: &mut [u8]) {
    for (index, out) in out.chunks_exact_mut(PANEL * format.block_bytes()).enumerate() {
        let (heads, words) = out.split_at_mut(PANEL * coding.head.len());
        let heads = heads.as_chunks_mut::<PANEL>().0;
        let words = words.as_chunks_mut::<4>().0.as_chunks_mut::<PANEL>().0;
        for (lane, row) in rows.iter().enumerate() {
            let block = &row[index * format.block_bytes()..][..format.block_bytes()];
            heads.iter_mut().zip(&block[coding.head.clone()]).for_each(|(lanes, byte)| lanes[lane] = *byte);
            words.iter_mut().zip(coding.words(block)).for_each(|(lanes, word)| lanes[lane] = *word);
        }
    }
}

/// The group `index` of one half of a panel's `block`.
#[inline(always)]
pub(crate) fn decode_group<S: Simd, W: Worded>(s: S, block: &[u8], half: usize, index: usize) -> WordGroup<Lanes<S>> {
    let (heads, words) = block[..W::BYTES].split_at(PANEL * W::HEAD_BYTES);
    let half = half % 2;
    let mut head = s.splat_int(0);
    for byte in 0..W::HEAD_BYTES {
        head = s.or(head, s.shift_left(s.widen(&heads.as_chunks().0[2 * byte + half]), 8 * byte as u32));
    }
    const { W::FORMAT }.decode_group(&HalfBlock { head: Lanes(s, head), words, half }, index % W::GROUPS)
}

struct HalfBlock<'a, S: Simd> {
    head: Lanes<S>,
    words: &'a [u8],
    half: usize,
}

impl<S: Simd> WordBlock for HalfBlock<'_, S> {
    type Word = Lanes<S>;

    #[inline(always)]
    fn head(&self) -> Lanes<S> {
        self.head
    }

    #[inline(always)]
    fn word(&self, index: usize) -> Lanes<S> {
        let s = self.head.0;
        Lanes(s, s.load_bytes(&self.words.as_chunks().0[2 * index + self.half]))
    }
}

/// A word in each lane.
#[derive(Clone, Copy)]
pub(crate) struct Lanes<S: Simd>(S, pub S::I);

macro_rules! operators {
    ($($operator:ident $method:ident($s:ident, $a:ident, $b:ident: $type:ty) => $value:expr;)*) => {$(
        impl<S: Simd> $operator<$type> for Lanes<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $b: $type) -> Self {
                let Self($s, $a) = self;
                Self($s, $value)
            }
        }
    )*};
}

operators! {
    BitAnd bitand(s, a, b: u32) => s.and(a, s.splat_int(b.cast_signed()));
    BitOr bitor(s, a, b: Lanes<S>) => s.or(a, b.1);
    BitXor bitxor(s, a, b: u32) => s.xor(a, s.splat_int(b.cast_signed()));
    Add add(s, a, b: u32) => s.add_int(a, s.splat_int(b.cast_signed()));
    Mul mul(s, a, b: u32) => s.mul_int(a, s.splat_int(b.cast_signed()));
    Shl shl(s, a, b: u32) => s.shift_left(a, b);
    Shr shr(s, a, b: u32) => s.shift_right(a, b);
}

impl<S: Simd> Lanes<S> {
    /// The floats that the lanes hold.
    #[inline(always)]
    pub fn floats(self) -> S::F {
        self.0.as_float(self.1)
    }

    #[inline(always)]
    fn of_floats(s: S, floats: S::F) -> Self {
        Self(s, s.as_int(floats))
    }
}

impl<S: Simd> Word for Lanes<S> {
    #[inline(always)]
    fn constant(self, bits: u32) -> Self {
        Self(self.0, self.0.splat_int(bits.cast_signed()))
    }

    #[inline(always)]
    fn lookup(self, table: &[u8; 16]) -> Self {
        Self(self.0, self.0.lookup(table, self.1))
    }

    #[inline(always)]
    fn gather(self, table: &[u32]) -> Self {
        Self(self.0, self.0.gather(table, self.1))
    }

    #[inline(always)]
    fn gather_halves(self, table: &[u16]) -> Self {
        Self(self.0, self.0.gather_halves(table, self.1))
    }

    #[inline(always)]
    fn low_products(self, by: u16) -> Self {
        Self(self.0, self.0.low_products(self.1, by))
    }

    #[inline(always)]
    fn high_products(self, by: u16) -> Self {
        Self(self.0, self.0.high_products(self.1, by))
    }

    #[inline(always)]
    fn to_float(self) -> Self {
        Self::of_floats(self.0, self.0.to_float(self.1))
    }

    #[inline(always)]
    fn widen_half(self) -> Self {
        Self::of_floats(self.0, self.0.widen_f16(self.1))
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Self::of_floats(self.0, self.0.mul(self.floats(), other.floats()))
    }
}
