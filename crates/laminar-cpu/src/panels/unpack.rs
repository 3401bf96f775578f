//! Reads a panel back: its codes and scales for the micro-kernel, or its weights dequantised to f32.

use bytemuck::cast_slice;
use laminar_formats::{Format, WordGroup};
use laminar_ir::{BLOCK, PANEL};

use super::block_formats::{Packed, STEPS, Terms, code_vector, with_packed};
use super::fp8::Fp8Block;
use super::planes::read_planes;
use super::words::{Lanes, Worded, decode_group, with_worded};
use crate::simd::{Simd, VECTOR, vectorised};

/// Inputs that are dequantised to f32 at a time: whole blocks of every format.
const PIECE: usize = 256;

/// Aligned, so that no load of it crosses a cache line.
#[repr(align(64))]
struct Piece([[f32; PANEL]; PIECE]);

/// The codes of inputs `4 * step..` of one half of a panel, each as its level plus `P::ZERO`. `codes` covers 32 inputs.
#[inline(always)]
pub(crate) fn codes<S: Simd, P: Packed>(s: S, codes: &[u8], half: usize, step: usize) -> S::I {
    let codes = read_planes(s, P::CODING.bits, &codes[..P::CODES], 2 * STEPS, code_vector(half, step));
    if let Some(table) = &P::TABLE { s.lookup(table, codes) } else { codes }
}

/// The scales and mins of one block of a panel.
pub(crate) struct Scales {
    /// The unsigned sub-scales, then the sub-mins: for each sub-block, each half of the panel.
    subs: [[[u8; VECTOR]; 8]; 2],
}

impl Scales {
    #[inline(always)]
    pub fn new() -> Self {
        Self { subs: [[[0; VECTOR]; 8]; 2] }
    }

    /// Moves on to `block`.
    #[inline(always)]
    pub fn read<S: Simd, P: Packed>(&mut self, s: S, block: &[u8]) {
        let Some(sub) = P::CODING.sub else { return };
        let count = P::ACTIVATION_BLOCKS * P::SUB_BLOCKS / 2;
        let bytes = count * VECTOR * sub.bits as usize / 8;
        for which in 0..1 + usize::from(P::HAS_MIN) {
            for i in 0..count {
                self.subs[which][i] =
                    s.store_bytes(read_planes(s, sub.bits, &block[P::SUBS + which * bytes..][..bytes], count, i));
            }
        }
    }

    /// What the levels of a sub-block are multiplied by, and what is added to them if the format has mins.
    #[inline(always)]
    pub fn of<S: Simd, P: Packed>(&self, s: S, block: &[u8], sub_block: usize, half: usize) -> [S::F; 2] {
        let halves = block.as_chunks().0;
        let bytes = block.as_chunks().0;
        let mut scale = if P::CODING.exponent_scale {
            // Half of `2^(e - 127)`. An exponent of 0 gives 0 for 3e-39.
            s.mul(s.as_float(s.shift_left(s.widen(&bytes[half]), 23)), s.splat(0.5))
        } else {
            s.load_f16(&halves[half])
        };
        let mut min = s.mul(s.load_f16(&halves[2 + half]), s.splat(f32::from(P::CODING.min_sign)));
        if let Some(sub) = P::CODING.sub {
            let scales = self.subs[0].as_flattened().as_chunks().0;
            let mins = self.subs[1].as_flattened().as_chunks().0;
            let sub_scale = s.add_int(s.widen(&scales[2 * sub_block + half]), s.splat_int(-i32::from(sub.zero)));
            scale = s.mul(scale, s.to_float(sub_scale));
            min = s.mul(min, s.to_float(s.widen(&mins[2 * sub_block + half])));
        }
        [scale, min]
    }
}

/// Turns whole `blocks` of a panel into the panel of f32 that they stand for.
#[inline(always)]
fn dequantise_blocks<S: Simd, P: Packed>(s: S, blocks: &[u8], out: &mut [[f32; PANEL]]) {
    let mut scales = Scales::new();
    for (block, out) in blocks.chunks_exact(P::BYTES).zip(out.chunks_exact_mut(P::ACTIVATION_BLOCKS * BLOCK)) {
        scales.read::<S, P>(s, block);
        for (at, out) in out.chunks_exact_mut(4).enumerate() {
            for half in 0..2 {
                let [scale, min] = scales.of::<S, P>(s, block, at * P::SUB_BLOCKS / STEPS, half);
                let four = codes::<S, P>(s, &block[P::HEADER + at / STEPS * P::CODES..], half, at % STEPS);
                store_step::<S, P>(s, four, P::ZERO, [scale, min], half, out);
            }
        }
    }
}

/// Writes one half's weights for four inputs, from their codes.
#[inline(always)]
fn store_step<S: Simd, T: Terms>(
    s: S,
    four: S::I,
    zero: u8,
    [scale, min]: [S::F; 2],
    half: usize,
    out: &mut [[f32; PANEL]],
) {
    for (i, out) in out.iter_mut().enumerate() {
        let code = s.and(s.shift_right(four, 8 * i as u32), s.splat_int(0xff));
        let weight = s.mul(scale, s.to_float(s.add_int(code, s.splat_int(-i32::from(zero)))));
        out.as_chunks_mut().0[half] = s.store(if T::HAS_MIN { s.add(weight, min) } else { weight });
    }
}

/// [`dequantise_blocks`] for a format that is decoded by words.
#[inline(always)]
fn dequantise_words<S: Simd, W: Worded>(s: S, blocks: &[u8], out: &mut [[f32; PANEL]]) {
    // One loop over the halves of all groups, which is too long to be unrolled.
    for at in 0..blocks.len() / W::BYTES * W::GROUPS * 2 {
        let (index, half) = (at / 2, at % 2);
        let group = decode_group::<S, W>(s, &blocks[index / W::GROUPS * W::BYTES..], half, index);
        store_group::<S, W::Terms>(s, &group, W::LEVELS.zero(), half, &mut out[index * BLOCK..][..BLOCK]);
    }
}

/// Formats with the same arithmetic share this.
#[inline(never)]
fn store_group<S: Simd, T: Terms>(s: S, group: &WordGroup<Lanes<S>>, zero: u8, half: usize, out: &mut [[f32; PANEL]]) {
    vectorised!(s, {
        for (step, out) in out.chunks_exact_mut(4).enumerate() {
            let factors = [group.scales[step / 4].floats(), group.min.floats()];
            store_step::<S, T>(s, group.codes[step].1, zero, factors, half, out);
        }
    })
}

/// [`dequantise_blocks`] for FP8.
#[inline(always)]
fn dequantise_fp8<S: Simd>(s: S, format: Format, blocks: &[u8], out: &mut [[f32; PANEL]]) {
    for (block, out) in blocks.chunks_exact(PANEL * format.block_bytes()).zip(out.chunks_exact_mut(format.block_len()))
    {
        let block = Fp8Block::new(s, format, block);
        for (codes, out) in block.inputs.iter().zip(out) {
            for half in 0..2 {
                out.as_chunks_mut().0[half] = s.store(block.weights(s, codes, half));
            }
        }
    }
}

/// Calls `each` with the first input and the f32 weights of each piece of a panel of a block format.
pub(crate) fn dequantise_in_pieces<S: Simd>(
    s: S,
    format: Format,
    panel: &[u8],
    depth: usize,
    mut each: impl FnMut(usize, &[[f32; PANEL]]),
) {
    let mut weights = Piece([[0.0; PANEL]; PIECE]);
    for (piece, blocks) in panel.chunks(PANEL * format.bytes(PIECE as u64) as usize).enumerate() {
        dequantise(s, format, blocks, &mut weights.0);
        each(piece * PIECE, &weights.0[..PIECE.min(depth - piece * PIECE)]);
    }
}

#[inline(never)]
fn dequantise<S: Simd>(s: S, format: Format, blocks: &[u8], out: &mut [[f32; PANEL]]) {
    if format.is_scaled_fp8() {
        return vectorised!(s, dequantise_fp8(s, format, blocks, out));
    }
    with_packed!(
        format,
        P => vectorised!(s, dequantise_blocks::<S, P>(s, blocks, out)),
        with_worded!(format, W => vectorised!(s, dequantise_words::<S, W>(s, blocks, out)))
    );
}

/// Fills `out` with the `depth` weights of each of a panel's outputs from `first` on.
pub(crate) fn unpack_outputs<S: Simd>(s: S, format: Format, panel: &[u8], first: usize, depth: usize, out: &mut [f32]) {
    let halves = |at: usize| [panel[2 * at], panel[2 * at + 1]];
    let mut fill = |weight: &dyn Fn(usize, usize) -> f32| {
        for (lane, out) in (first..).zip(out.chunks_exact_mut(depth)) {
            out.iter_mut().enumerate().for_each(|(k, out)| *out = weight(k, lane));
        }
    };
    match format {
        Format::F32 => fill(&|k, lane| cast_slice::<_, f32>(panel)[k * PANEL + lane]),
        Format::F16 => fill(&|k, lane| half::f16::from_le_bytes(halves(k * PANEL + lane)).to_f32()),
        Format::Bf16 => fill(&|k, lane| half::bf16::from_le_bytes(halves((k / 2 * PANEL + lane) * 2 + k % 2)).to_f32()),
        _ => dequantise_in_pieces(s, format, panel, depth, |start, weights| {
            for (lane, out) in (first..).zip(out.chunks_exact_mut(depth)) {
                out[start..].iter_mut().zip(weights).for_each(|(out, weights)| *out = weights[lane]);
            }
        }),
    }
}
