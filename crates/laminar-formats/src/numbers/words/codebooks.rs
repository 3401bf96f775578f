//! ggml's IQ1, IQ2 and IQ3 formats, in which an index picks four or eight weights from a codebook.
//!
//! The codebooks are part of the formats. Their files have each entry as a digit for each weight, which numbers one of the
//! format's magnitudes. Here eight weights share a word, a nibble each: weight `i` is in byte `i % 4`, and the first four are
//! in the low nibbles. A nibble's top bit is the weight's sign.

use super::group::{WordBlock, WordGroup, WordLevels};
use super::word::Word;

static IQ1: [u32; 2048] = parse(include_bytes!("codebooks/iq1_s.txt"));
static IQ2_XXS: [u32; 256] = parse(include_bytes!("codebooks/iq2_xxs.txt"));
static IQ2_XS: [u32; 512] = parse(include_bytes!("codebooks/iq2_xs.txt"));
static IQ2_S: [u32; 1024] = parse(include_bytes!("codebooks/iq2_s.txt"));
static IQ3_XXS: [u16; 256] = folded(parse(include_bytes!("codebooks/iq3_xxs.txt")));
static IQ3_S: [u16; 512] = folded(parse(include_bytes!("codebooks/iq3_s.txt")));

/// IQ1's weights are -1, 0 or 1, with an eighth added, or taken away under the sign. These are in eighths.
const IQ1_CODES: [u8; 16] = codes([-7, 1, 9, 0, 0, 0, 0, 0], [-9, -1, 7, 0, 0, 0, 0, 0]);
const IQ2_CODES: [u8; 16] = codes([8, 25, 43, 0, 0, 0, 0, 0], [-8, -25, -43, 0, 0, 0, 0, 0]);
const IQ3_XXS_CODES: [u8; 16] = codes([4, 12, 20, 28, 36, 44, 52, 62], [-4, -12, -20, -28, -36, -44, -52, -62]);
const IQ3_S_CODES: [u8; 16] = codes([1, 3, 5, 7, 9, 11, 13, 15], [-1, -3, -5, -7, -9, -11, -13, -15]);

/// The lowest bit of every nibble.
const NIBBLES: u32 = 0x1111_1111;

const fn parse<const N: usize>(text: &[u8]) -> [u32; N] {
    let mut entries = [0; N];
    let mut entry = 0;
    let mut weight = 0;
    let mut at = 0;
    while at < text.len() {
        if text[at].is_ascii_digit() {
            entries[entry] |= ((text[at] - b'0') as u32) << (weight % 4 * 8 + weight / 4 * 4);
            weight += 1;
        } else if weight > 0 {
            entry += 1;
            weight = 0;
        }
        at += 1;
    }
    assert!(entry == N);
    entries
}

/// Entries of four weights in 16 bits each: the last two weights move to the high nibbles of the first two bytes.
const fn folded<const N: usize>(entries: [u32; N]) -> [u16; N] {
    let mut halves = [0; N];
    let mut i = 0;
    while i < N {
        halves[i] = (entries[i] | entries[i] >> 12) as u16;
        i += 1;
    }
    halves
}

/// The eight nibbles of two [`folded`] entries, whose indices are the low two `bytes` with any `ninth_bits` of each half.
#[inline(always)]
fn two_entries<W: Word>(bytes: W, ninth_bits: W, table: &[u16]) -> W {
    let halves = (bytes & 0xff | (bytes << 8) & 0x00ff_0000 | ninth_bits).gather_halves(table);
    halves & 0xf0f0_0f0f | (halves & 0xf0f0) << 12 | (halves >> 12) & 0xf0f0
}

/// The code of each nibble, from the levels of those without their top bit and of those with it.
pub(super) const fn codes(positive: [i8; 8], negative: [i8; 8]) -> [u8; 16] {
    let mut codes = [0; 16];
    let mut i = 0;
    while i < 8 {
        codes[i] = WordLevels::Signed.zero().wrapping_add_signed(positive[i]);
        codes[8 + i] = WordLevels::Signed.zero().wrapping_add_signed(negative[i]);
        i += 1;
    }
    codes
}

/// The sign nibbles of the low eight `bits`. A copy of them that is moved up by `7 * i` has bits `i` and `4 + i` in place.
#[inline(always)]
fn signs<W: Word>(bits: W) -> W {
    let byte = bits & 0xff;
    let twice = byte | byte << 7;
    ((twice | twice << 14) & NIBBLES) << 3
}

/// The same of seven bits, where the eighth sign makes the number of negative ones even.
#[inline(always)]
fn even_signs<W: Word>(bits: W) -> W {
    let seven = ((bits & 0x7f) * 0x0020_4081) & NIBBLES;
    // The top nibble of this product is the sum of all the nibbles.
    (seven | (seven * NIBBLES) & 1 << 28) << 3
}

/// `scale` times the odd number that the low `width` bits of `field` stand for.
#[inline(always)]
fn odd_multiple<W: Word>(scale: W, field: W, width: u32) -> W {
    scale.times((((field & ((1 << width) - 1)) << 1) + 1).to_float())
}

impl<W: Word> WordGroup<W> {
    /// Sets the codes of the weights from `8 * quarter` on, from their `nibbles`.
    #[inline(always)]
    fn set_eight(&mut self, quarter: usize, nibbles: W, codes: &[u8; 16]) {
        self.codes[2 * quarter] = nibbles.byte_fields(0, 4).lookup(codes);
        self.codes[2 * quarter + 1] = nibbles.byte_fields(4, 4).lookup(codes);
    }
}

/// The scale in the head, in eighths.
#[inline(always)]
fn eighths<B: WordBlock>(block: &B) -> B::Word {
    block.head().widen_half().scaled(0.125)
}

/// A group with a scale for each 16 weights, which are the two nibbles of the byte number `byte` of the words.
#[inline(always)]
fn with_two_scales<B: WordBlock>(block: &B, byte: usize) -> WordGroup<B::Word> {
    let fields = block.bits_from(8 * byte);
    let scale = eighths(block);
    let scales = [odd_multiple(scale, fields, 4), odd_multiple(scale, fields >> 4, 4)];
    WordGroup { scales, ..WordGroup::scaled_by(scale) }
}

/// 32 bytes of indices, then 16 bits for each group: three more bits of each index, three of a scale, and a sign.
#[inline(always)]
pub(super) fn iq1_s<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    let high = block.bits_from(8 * 32 + 16 * index);
    let mut group = WordGroup::scaled_by(odd_multiple(eighths(block), high >> 12, 3));
    let sign = (high << 16 >> 31) & NIBBLES << 3;
    for quarter in 0..4 {
        let entry = (block.word(index) >> (8 * quarter as u32)) & 0xff | (high >> (3 * quarter as u32)) << 8;
        group.set_eight(quarter, entry.gather(&IQ1) | sign, &IQ1_CODES);
    }
    group
}

/// 32 bytes of indices, then a nibble for each with three more bits and a sign. Each of the last four 16-bit numbers has
/// four scales of three bits, below a quarter of the block's f16.
#[inline(always)]
pub(super) fn iq1_m<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    let (first, second) = (block.word(12), block.word(13));
    let half = (first >> 12) & 0xf | (first >> 24) & 0xf0 | (second >> 4) & 0xf00 | (second >> 16) & 0xf000;
    let scale = half.widen_half().scaled(0.125);
    let fields = block.bits_from(8 * 48 + 16 * (index / 2) + 6 * (index % 2));
    let scales = [odd_multiple(scale, fields, 3), odd_multiple(scale, fields >> 3, 3)];
    let mut group = WordGroup { scales, ..WordGroup::scaled_by(scale) };
    let nibbles = block.bits_from(8 * 32 + 16 * index);
    for quarter in 0..4 {
        let high = nibbles >> (4 * quarter as u32);
        let entry = (block.word(index) >> (8 * quarter as u32)) & 0xff | high << 8;
        group.set_eight(quarter, entry.gather(&IQ1) | (high << 28 >> 31) & NIBBLES << 3, &IQ1_CODES);
    }
    group
}

/// Each group has a word of indices, then one with their signs and a scale.
#[inline(always)]
pub(super) fn iq2_xxs<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    let rest = block.word(2 * index + 1);
    let mut group = WordGroup::scaled_by(odd_multiple(eighths(block), rest >> 28, 4));
    for quarter in 0..4 {
        let magnitudes = (block.word(2 * index) >> (8 * quarter as u32)).gather(&IQ2_XXS);
        group.set_eight(quarter, magnitudes | even_signs(rest >> (7 * quarter as u32)), &IQ2_CODES);
    }
    group
}

/// 64 bytes of nine-bit indices, each below its signs, then the scales.
#[inline(always)]
pub(super) fn iq2_xs<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    let mut group = with_two_scales(block, 64 + index);
    for quarter in 0..4 {
        let entry = block.word(2 * index + quarter / 2) >> (16 * (quarter as u32 % 2));
        group.set_eight(quarter, entry.gather(&IQ2_XS) | even_signs(entry >> 9), &IQ2_CODES);
    }
    group
}

/// 32 bytes of indices, 32 of signs, 8 with two more bits of each index, then the scales.
#[inline(always)]
pub(super) fn iq2_s<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    let mut group = with_two_scales(block, 72 + index);
    let high = block.bits_from(8 * (64 + index));
    for quarter in 0..4 {
        let shift = 8 * quarter as u32;
        let entry = (block.word(index) >> shift) & 0xff | (high >> (2 * quarter as u32)) << 8;
        group.set_eight(quarter, entry.gather(&IQ2_S) | signs(block.word(8 + index) >> shift), &IQ2_CODES);
    }
    group
}

/// 64 bytes of indices, then a word for each group with its signs and its scale.
#[inline(always)]
pub(super) fn iq3_xxs<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    let rest = block.word(16 + index);
    let mut group = WordGroup::scaled_by(odd_multiple(block.head().widen_half().scaled(0.25), rest >> 28, 4));
    for quarter in 0..4 {
        let entries = block.word(2 * index + quarter / 2) >> (16 * (quarter as u32 % 2));
        let magnitudes = two_entries(entries, entries.constant(0), &IQ3_XXS);
        group.set_eight(quarter, magnitudes | even_signs(rest >> (7 * quarter as u32)), &IQ3_XXS_CODES);
    }
    group
}

/// 64 bytes of indices, 8 with one more bit of each, 32 of signs, then the scales.
#[inline(always)]
pub(super) fn iq3_s<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    let field = block.bits_from(8 * 104 + 4 * index);
    let mut group = WordGroup::scaled_by(odd_multiple(block.head().widen_half(), field, 4));
    let high = block.bits_from(8 * (64 + index));
    for quarter in 0..4 {
        let low = block.word(2 * index + quarter / 2) >> (16 * (quarter as u32 % 2));
        let bits = high >> (2 * quarter as u32);
        let magnitudes = two_entries(low, (bits & 1) << 8 | (bits & 2) << 23, &IQ3_S);
        group.set_eight(quarter, magnitudes | signs(block.word(18 + index) >> (8 * quarter as u32)), &IQ3_S_CODES);
    }
    group
}
