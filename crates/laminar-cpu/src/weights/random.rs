//! Packed weights that look random.

use std::ops::Range;

use laminar_formats::Format;
use laminar_ir::{EngineError, GraphError, Layout, OperandFormat, PANEL, Program};

use crate::panels::pack;
use crate::simd::{Isa, with_simd};

/// A matrix repeats after this many panels, which saves encoding gigabytes.
const DISTINCT_PANELS: usize = 3;
/// Blocks that are drawn at random repeat after this many, and each is given up after so many draws.
const DISTINCT_BLOCKS: usize = 13;
const MAX_DRAWS: usize = 256;

/// The state of the generator before the first tensor.
pub(super) const SEED: u64 = 1;

/// Fills the constants of `program` with the indices `tensors`. `image` starts at the first of them.
pub(super) fn fill_at_random(
    program: &Program,
    layout: &Layout,
    tensors: Range<usize>,
    state: &mut u64,
    image: &mut [u8],
) -> Result<(), EngineError> {
    let mut uniform = move || {
        *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (*state >> 40) as f32 / (1 << 24) as f32
    };
    let start = layout.tensors.get(tensors.start).map_or(0, |first| first.address);
    for (constant, placed) in program.tensors[tensors.clone()].iter().zip(&layout.tensors[tensors]) {
        let out = &mut image[(placed.address - start) as usize..][..placed.bytes as usize];
        let format = placed.format;
        let cols = placed.shape.cols;
        if !matches!(constant.format, OperandFormat::Panels(_)) {
            // Negative, since the rate at which a recurrent state decays must be.
            bytemuck::cast_slice_mut(out).fill_with(|| -0.25 - 0.5 * uniform());
            continue;
        }
        if !format.is_supported() {
            return Err(GraphError::new(&constant.name, format!("random weights cannot be made in {format}")).into());
        }
        let panel_bytes = PANEL * format.bytes(cols.next_multiple_of(2) as u64) as usize;
        let row_bytes = format.bytes(cols as u64) as usize;
        for out in out.chunks_exact_mut(panel_bytes).take(DISTINCT_PANELS) {
            let mut rows = vec![0; PANEL * row_bytes];
            let spread = (12.0 / cols as f32).sqrt();
            if format.can_encode() {
                format.encode(&Vec::from_iter((0..PANEL * cols).map(|_| (uniform() - 0.5) * spread)), &mut rows);
            } else {
                fill_with_small_blocks(format, spread, &mut uniform, &mut rows);
            }
            with_simd!(Isa::best(), s => pack(s, format, &Vec::from_iter(rows.chunks(row_bytes)), out));
        }
        let period = DISTINCT_PANELS * panel_bytes;
        for at in (period..out.len()).step_by(panel_bytes) {
            out.copy_within(at % period..at % period + panel_bytes, at);
        }
    }
    Ok(())
}

/// Fills `blocks` with random bytes whose weights are within `spread` of zero, for a format that cannot be encoded.
fn fill_with_small_blocks(format: Format, spread: f32, uniform: &mut impl FnMut() -> f32, blocks: &mut [u8]) {
    let mut weights = vec![0.0; format.block_len()];
    let mut draw = |block: &mut [u8]| {
        block.fill_with(|| (256.0 * uniform()) as u8);
        format.decode(block, &mut weights);
        // Tiny weights would make subnormal products, which are slow.
        weights.iter().all(|weight| weight.abs() <= spread) && weights.iter().any(|weight| weight.abs() > 1e-3 * spread)
    };
    let (distinct, rest) = blocks.split_at_mut(blocks.len().min(DISTINCT_BLOCKS * format.block_bytes()));
    for block in distinct.chunks_exact_mut(format.block_bytes()) {
        if !(0..MAX_DRAWS).any(|_| draw(block)) {
            block.fill(0);
        }
    }
    rest.iter_mut().zip(distinct.iter().cycle()).for_each(|(byte, drawn)| *byte = *drawn);
}
