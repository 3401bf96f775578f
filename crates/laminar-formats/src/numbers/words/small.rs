//! ggml's formats of one and two bits, its ternary ones, NVFP4, and the two that it makes of activations.

use super::codebooks::codes;
use super::group::{WordBlock, WordGroup};
use super::word::Word;

/// Twice the value of each 4-bit float, which makes it whole.
const E2M1_CODES: [u8; 16] = codes([0, 1, 2, 3, 4, 6, 8, 12], [0, -1, -2, -3, -4, -6, -8, -12]);

/// A group whose codes count up from minus the scale in the head.
#[inline(always)]
fn from_minus_one<B: WordBlock>(block: &B) -> WordGroup<B::Word> {
    let scale = block.head().widen_half();
    WordGroup { min: scale.scaled(-1.0), ..WordGroup::scaled_by(scale) }
}

/// A bit for each weight, in order.
#[inline(always)]
pub(super) fn q1_0<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    let mut group = from_minus_one(block);
    for pair in 0..4 {
        // A copy of a byte that is moved up by `7 * i` has its bits `i` and `4 + i` in byte `i`. Each counts twice.
        let byte = (block.word(index) >> (8 * pair as u32)) & 0xff;
        let twice = byte | byte << 7;
        let spread = twice | twice << 14;
        group.codes[2 * pair] = (spread << 1) & 0x0202_0202;
        group.codes[2 * pair + 1] = (spread >> 3) & 0x0202_0202;
    }
    group
}

/// Two bits for each weight, in order.
#[inline(always)]
pub(super) fn q2_0<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    let mut group = from_minus_one(block);
    for step in 0..8 {
        let byte = (block.word(2 * index + step / 4) >> (8 * (step as u32 % 4))) & 0xff;
        let twice = byte | byte << 12;
        group.codes[step] = (twice | twice << 6).byte_fields(0, 2);
    }
    group
}

/// Each 32 bytes hold four groups, two bits of every byte for each.
#[inline(always)]
pub(super) fn tq2_0<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    let mut group = from_minus_one(block);
    for step in 0..8 {
        group.codes[step] = block.word(index / 4 * 8 + step).byte_fields(2 * (index as u32 % 4), 2);
    }
    group
}

/// For each four weights of TQ1_0, their word, and the power of three that brings their digit to the front. A block has runs of
/// 8, 4 and 1 words, and each run gives all its bytes' first digits, then their second, and so on.
const TQ1_PLACES: [(usize, u16); 64] = {
    let mut places = [(0, 0); 64];
    let mut i = 0;
    while i < 64 {
        let (word, digit) = match i {
            ..40 => (i % 8, i / 8),
            40..60 => (8 + i % 4, (i - 40) / 4),
            _ => (12, i - 60),
        };
        places[i] = (word, 3u16.pow(digit as u32));
        i += 1;
    }
    places
};

/// A byte is a fraction of 256, whose first five digits in base three are five weights.
#[inline(always)]
pub(super) fn tq1_0<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    const HIGH_BYTES: u32 = 0xff00_ff00;
    let mut group = from_minus_one(block);
    for step in 0..8 {
        let (word, power) = TQ1_PLACES[8 * (index % 8) + step];
        // At the top of 16 bits, a product drops the digits before this one, and three times the rest carries it out.
        let even = block.word(word).low_products(power << 8).high_products(3);
        let odd = (block.word(word) & HIGH_BYTES).low_products(power).high_products(3 << 8);
        group.codes[step] = even | odd & HIGH_BYTES;
    }
    group
}

/// Four scales of E4M3, then 8 bytes for each 16 weights, with the first eight in the low nibbles.
#[inline(always)]
pub(super) fn nvfp4<B: WordBlock>(block: &B, index: usize) -> WordGroup<B::Word> {
    let bytes = block.bits_from(16 * index);
    let mut group = WordGroup::scaled_by(bytes);
    for half in 0..2 {
        let byte = (bytes >> (8 * half as u32)) & 0x7f;
        // ggml takes E4M3's NaN for zero.
        let is_number = (((byte + 1) >> 7) ^ 1).to_float();
        // In an f16's places, its bits are 256 times too small.
        group.scales[half] = (byte << 7).widen_half().scaled(128.0).times(is_number);
        for step in 0..4 {
            let word = block.word(1 + 4 * index + 2 * half + step % 2);
            group.codes[4 * half + step] = word.byte_fields(4 * (step as u32 / 2), 4).lookup(&E2M1_CODES);
        }
    }
    group
}

/// A signed byte for each weight, in order.
#[inline(always)]
pub(super) fn signed_bytes<B: WordBlock>(block: &B, scale: B::Word, index: usize) -> WordGroup<B::Word> {
    let mut group = WordGroup::scaled_by(scale);
    for step in 0..8 {
        group.codes[step] = block.word(8 * index + step) ^ 0x8080_8080;
    }
    group
}
