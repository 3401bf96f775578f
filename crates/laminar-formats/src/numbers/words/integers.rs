//! Laminar's blocks for the integers of AWQ, GPTQ and compressed-tensors: `scale * (code - zero)`.
//!
//! A block's head is the top bytes of an f32 scale, with the zero point in place of their lowest bits. Two bytes hold a bf16,
//! and the middle code is zero. Three hold any f16 or bf16 and a zero point of four bits. Four have eight bits for that.
//!
//! Each 32 codes follow as `bits` words. A word's bytes have a field for each of four weights, then for the next four, and so on.
//! Codes of three bits have their low two in the first two words, and their top one in the third.

use super::group::{WordBlock, WordGroup};
use super::word::Word;
use crate::Format;

/// The formats, from the fewest bits a weight to the most.
const FORMATS: [Format; 11] = [
    Format::Int2_128,
    Format::Int3_128,
    Format::Int4_128,
    Format::Int4_64,
    Format::Int4_32S,
    Format::Int4_32,
    Format::Int4_32F,
    Format::Int8_128,
    Format::Int8_32S,
    Format::Int8_64,
    Format::Int8_32,
];

/// The layout of one of those formats.
#[derive(Clone, Copy)]
pub(crate) struct IntegerBlock {
    pub format: Format,
    pub bits: u32,
    pub head_bytes: usize,
}

impl IntegerBlock {
    #[inline(always)]
    pub const fn of(format: Format) -> Option<Self> {
        let bits = match format {
            Format::Int2_128 => 2,
            Format::Int3_128 => 3,
            Format::Int4_128 | Format::Int4_64 | Format::Int4_32S | Format::Int4_32 | Format::Int4_32F => 4,
            Format::Int8_128 | Format::Int8_64 | Format::Int8_32S | Format::Int8_32 => 8,
            _ => return None,
        };
        Some(Self { format, bits, head_bytes: format.block_bytes() - format.block_len() * bits as usize / 8 })
    }

    /// The smallest blocks that hold codes of so many `bits`, with scales in the format `scales`, and whose length `suits`.
    pub fn smallest(bits: u32, scales: Format, has_zeros: bool, suits: impl Fn(usize) -> bool) -> Option<Self> {
        let least_head = match scales {
            Format::Bf16 if !has_zeros => 2,
            Format::Bf16 | Format::F16 => 3,
            _ => 4,
        };
        let mut blocks = FORMATS.into_iter().filter_map(Self::of);
        blocks.find(|block| block.bits >= bits && block.head_bytes >= least_head && suits(block.format.block_len()))
    }

    /// The bits of the head that hold the zero point.
    #[inline(always)]
    fn zero_mask(self) -> u32 {
        (1 << (4 * (self.head_bytes - 2))) - 1
    }

    /// How far the head is moved up to be an f32.
    #[inline(always)]
    fn head_shift(self) -> u32 {
        32 - 8 * self.head_bytes as u32
    }

    /// Writes one block. An f32 scale is rounded to the 16 significant bits that a head has room for.
    pub fn encode(self, codes: &[u8], scale: f32, zero: u8, out: &mut [u8]) {
        let (head, words) = out.split_at_mut(self.head_bytes);
        let scale = if scale.is_nan() { f32::NAN.to_bits() } else { scale.to_bits() + 0x80 } >> self.head_shift();
        let packed = scale & !self.zero_mask() | u32::from(zero) & self.zero_mask();
        head.copy_from_slice(&packed.to_le_bytes()[..self.head_bytes]);

        // Codes of fewer bits than the block's move up to its middle, if it has no zero point.
        let raise = if self.zero_mask() == 0 { (1 << (self.bits - 1)) - zero } else { 0 };
        let low = 1 << self.bits.ilog2();
        for (codes, out) in codes.chunks_exact(32).zip(words.chunks_exact_mut(4 * self.bits as usize)) {
            let mut words = [0; 8];
            for (step, four) in (0..).zip(codes.as_chunks::<4>().0) {
                let four = u32::from_le_bytes(four.map(|code| code + raise));
                words[(step * low / 8) as usize] |= (four & (0x0101_0101 * ((1 << low) - 1))) << (step * low % 8);
                if self.bits == 3 {
                    words[2] |= (four >> 2 & 0x0101_0101) << step;
                }
            }
            out.copy_from_slice(bytemuck::cast_slice(&words[..self.bits as usize]));
        }
    }

    #[inline(always)]
    pub(super) fn decode<B: WordBlock>(self, block: &B, index: usize) -> WordGroup<B::Word> {
        let head = block.head();
        let scale = (head & !self.zero_mask()) << self.head_shift();
        let zero = if self.zero_mask() == 0 { head.constant(1 << (self.bits - 1)) } else { head & self.zero_mask() };
        // Kernels take 128 from codes of eight bits.
        let offset = zero + if self.bits == 8 { 128u32.wrapping_neg() } else { 0 };
        let mut group = WordGroup { min: scale.times(offset.to_float()).scaled(-1.0), ..WordGroup::scaled_by(scale) };
        let first = index * self.bits as usize;
        let low = 1 << self.bits.ilog2();
        for step in 0..8 {
            let mut codes = block.word(first + (step * low / 8) as usize).byte_fields(step * low % 8, low);
            if self.bits == 3 {
                codes = codes | block.word(first + 2).byte_fields(step, 1) << 2;
            }
            group.codes[step as usize] = codes;
        }
        group
    }
}
