//! What a decoder reads and gives, and which decoder each format has.

use std::ops::Range;

use super::integers::IntegerBlock;
use super::word::{Scalar, Word};
use super::{codebooks, small};
use crate::Format;

/// How a format's block is cut into words, and what its decoder's codes stand for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WordCoding {
    /// The *head*: up to four bytes at one end of a block, which usually hold its scale. The other bytes make whole words.
    pub head: Range<usize>,
    /// What the codes stand for.
    pub levels: WordLevels,
}

/// How a decoder's codes make weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordLevels {
    /// `scale * (code - 64)`, with codes under 128.
    Signed,
    /// The same, with a scale for each 16 weights.
    SignedBySixteen,
    /// `scale * code + min`, with codes under 16.
    Nibbles,
    /// `scale * (code - 128) + min`.
    Bytes,
}

impl WordLevels {
    /// The code whose level is zero.
    pub const fn zero(self) -> u8 {
        match self {
            Self::Signed | Self::SignedBySixteen => 64,
            Self::Nibbles => 0,
            Self::Bytes => 128,
        }
    }
}

/// One block, as a decoder reads it.
pub trait WordBlock {
    /// What it is made of.
    type Word: Word;

    /// The bytes of the head, from the lowest bits up.
    fn head(&self) -> Self::Word;
    /// One of the words outside the head.
    fn word(&self, index: usize) -> Self::Word;

    /// The word that holds the bit `start` of all the words, shifted so that this bit is its lowest.
    #[inline(always)]
    fn bits_from(&self, start: usize) -> Self::Word {
        self.word(start / 32) >> (start % 32) as u32
    }
}

/// 32 weights, decoded. A scale has at most 22 significant bits, which kernels rely on.
#[derive(Clone, Copy)]
pub struct WordGroup<W> {
    /// A byte for each weight, four to a word.
    pub codes: [W; 8],
    /// The f32 scale of each 16 weights.
    pub scales: [W; 2],
    /// The f32 that is added to each weight.
    pub min: W,
}

impl<W: Word> WordGroup<W> {
    /// A group with one scale and no min, whose codes are still to be filled in.
    #[inline(always)]
    pub(super) fn scaled_by(scale: W) -> Self {
        Self { codes: [scale; 8], scales: [scale; 2], min: scale.constant(0) }
    }
}

impl Format {
    /// How a block is decoded by words, if it is.
    #[inline(always)]
    pub const fn word_coding(self) -> Option<WordCoding> {
        use WordLevels::{Bytes, Nibbles, Signed, SignedBySixteen};
        let (head, levels) = match self {
            Format::IQ1_S | Format::IQ2_XXS | Format::IQ3_XXS | Format::IQ3_S => (0..2, Signed),
            Format::IQ2_XS | Format::IQ2_S => (0..2, SignedBySixteen),
            Format::IQ1_M | Format::Nvfp4 => (0..0, SignedBySixteen),
            Format::TQ1_0 | Format::TQ2_0 => (self.block_bytes() - 2..self.block_bytes(), Nibbles),
            Format::Q1_0 | Format::Q2_0 => (0..2, Nibbles),
            Format::Q8_1 | Format::Q8_K => (0..4, Bytes),
            _ => match IntegerBlock::of(self) {
                Some(block) => (0..block.head_bytes, if block.bits == 8 { Bytes } else { Nibbles }),
                None => return None,
            },
        };
        Some(WordCoding { head, levels })
    }

    /// The weights from `32 * index` on of a `block`. With a constant format this inlines to that format's decoder.
    ///
    /// # Panics
    ///
    /// If the format has no [`word_coding`](Self::word_coding).
    #[inline(always)]
    pub fn decode_group<B: WordBlock>(self, block: &B, index: usize) -> WordGroup<B::Word> {
        match self {
            Format::IQ1_S => codebooks::iq1_s(block, index),
            Format::IQ1_M => codebooks::iq1_m(block, index),
            Format::IQ2_XXS => codebooks::iq2_xxs(block, index),
            Format::IQ2_XS => codebooks::iq2_xs(block, index),
            Format::IQ2_S => codebooks::iq2_s(block, index),
            Format::IQ3_XXS => codebooks::iq3_xxs(block, index),
            Format::IQ3_S => codebooks::iq3_s(block, index),
            Format::TQ1_0 => small::tq1_0(block, index),
            Format::TQ2_0 => small::tq2_0(block, index),
            Format::Q1_0 => small::q1_0(block, index),
            Format::Q2_0 => small::q2_0(block, index),
            Format::Nvfp4 => small::nvfp4(block, index),
            Format::Q8_1 => small::signed_bytes(block, block.head().widen_half(), index),
            Format::Q8_K => small::signed_bytes(block, block.head(), index),
            _ => IntegerBlock::of(self).expect("the format is decoded by words").decode(block, index),
        }
    }

    /// Decodes whole blocks of a format with this `coding`.
    pub(crate) fn decode_words(self, coding: &WordCoding, bytes: &[u8], out: &mut [f32]) {
        for (block, out) in bytes.chunks_exact(self.block_bytes()).zip(out.chunks_exact_mut(self.block_len())) {
            let block = FileBlock { head: &block[coding.head.clone()], words: coding.words(block) };
            for (index, out) in out.chunks_exact_mut(32).enumerate() {
                let group = self.decode_group(&block, index);
                for (i, out) in out.iter_mut().enumerate() {
                    let level = f32::from(group.codes[i / 4].0.to_le_bytes()[i % 4]) - f32::from(coding.levels.zero());
                    *out = f32::from_bits(group.scales[i / 16].0) * level + f32::from_bits(group.min.0);
                }
            }
        }
    }
}

impl WordCoding {
    /// The words of one block of a file.
    pub fn words<'a>(&self, block: &'a [u8]) -> &'a [[u8; 4]] {
        if self.head.start == 0 { &block[self.head.end..] } else { &block[..self.head.start] }.as_chunks().0
    }
}

struct FileBlock<'a> {
    head: &'a [u8],
    words: &'a [[u8; 4]],
}

impl WordBlock for FileBlock<'_> {
    type Word = Scalar;

    fn head(&self) -> Scalar {
        Scalar(self.head.iter().rfold(0, |higher, byte| higher << 8 | u32::from(*byte)))
    }

    fn word(&self, index: usize) -> Scalar {
        Scalar(u32::from_le_bytes(self.words[index]))
    }
}
