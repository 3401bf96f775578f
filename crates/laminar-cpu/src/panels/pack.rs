//! Packs the rows of a matrix, as a checkpoint holds them, into a panel.

use std::array::from_fn;

use laminar_formats::{Format, Unpacked};
use laminar_ir::{BLOCK, PANEL};

use super::block_formats::{Packed, STEPS, Terms, code_vector, with_packed};
use super::fp8::pack_fp8;
use super::planes::write_planes;
use super::words::pack_words;
use crate::simd::{LANES, Simd, VECTOR, vectorised};

/// Packs up to 32 `rows` of `format` as one panel. Outputs past the last row repeat it, and are never stored.
pub(crate) fn pack<S: Simd>(s: S, format: Format, rows: &[&[u8]], out: &mut [u8]) {
    let rows = from_fn(|r| rows[r.min(rows.len() - 1)]);
    if let Some(coding) = format.word_coding() {
        return pack_words(format, &coding, &rows, out);
    }
    with_packed!(format, P => vectorised!(s, pack_blocks::<P>(&rows, out)), match format {
        _ if format.is_scaled_fp8() => pack_fp8(format, &rows, out),
        Format::F16 => interleave::<2>(&rows, out),
        _ => interleave::<4>(&rows, out),
    })
}

/// Takes `N` bytes of each row in turn. An odd row of floats ends in zeros.
#[inline(always)]
fn interleave<const N: usize>(rows: &[&[u8]; PANEL], out: &mut [u8]) {
    let lanes = out.as_chunks_mut::<N>().0.as_chunks_mut::<PANEL>().0;
    // A cache line of each row at a time.
    for (line, lanes) in lanes.chunks_mut(16).enumerate() {
        for (r, row) in rows.iter().enumerate() {
            let (whole, tail) = row[row.len().min(16 * N * line)..].as_chunks::<N>();
            lanes.iter_mut().zip(whole).for_each(|(lanes, bytes)| lanes[r] = *bytes);
            if let Some(lanes) = lanes.get_mut(whole.len()) {
                lanes[r] = from_fn(|i| tail.get(i).copied().unwrap_or(0));
            }
        }
    }
}

#[inline(always)]
fn pack_blocks<P: Packed>(rows: &[&[u8]; PANEL], out: &mut [u8]) {
    let mut blocks: [Unpacked; PANEL] = from_fn(|_| Unpacked::default());
    for (b, out) in out.chunks_exact_mut(P::BYTES).enumerate() {
        for (r, (block, row)) in blocks.iter_mut().zip(rows).enumerate() {
            P::FORMAT.unpack(&row[b * P::FORMAT.block_bytes()..], block);
            if P::CODING.exponent_scale {
                out[r] = block.scale as u8;
            } else {
                out[2 * r..][..2].copy_from_slice(&block.scale.to_le_bytes());
            }
            if P::HAS_MIN {
                out[2 * (PANEL + r)..][..2].copy_from_slice(&block.min.to_le_bytes());
            }
        }
        if let Some(sub) = P::CODING.sub {
            let count = P::ACTIVATION_BLOCKS * P::SUB_BLOCKS / 2;
            let table_bytes = count * VECTOR * sub.bits as usize / 8;
            for (is_mins, out) in [false, true].into_iter().zip(out[P::SUBS..P::HEADER].chunks_exact_mut(table_bytes)) {
                let byte = |i: usize| {
                    let block = &blocks[i % PANEL];
                    let at = i / PANEL * (sub.len / 16) % 16;
                    if is_mins { block.sub_mins[at] } else { (block.sub_scales[at] as u8).wrapping_add(sub.zero) }
                };
                let vectors: [[u8; VECTOR]; 8] = from_fn(|v| from_fn(|i| byte(v * VECTOR + i)));
                write_planes(sub.bits, &vectors[..count], out);
            }
        }
        for (group, out) in out[P::HEADER..].chunks_exact_mut(P::CODES).enumerate() {
            let mut vectors = [[0; VECTOR]; 2 * STEPS];
            for (r, block) in blocks.iter().enumerate() {
                for (step, four) in block.codes[group * BLOCK..][..BLOCK].as_chunks::<4>().0.iter().enumerate() {
                    vectors[code_vector(r / LANES, step)].as_chunks_mut().0[r % LANES] = *four;
                }
            }
            write_planes(P::CODING.bits, &vectors, out);
        }
    }
}
