//! Asks for a product's weights ahead of its reads.

use laminar_ir::BLOCK;

use crate::simd::{Simd, VECTOR};

/// How far ahead of its reads a product of few rows asks for weights: enough to cover the latency of memory.
const PREFETCH_DISTANCE: usize = 4096;

/// How many times `rows` rows sweep over a panel, in register tiles of `tile_rows`. Where registers are few, a tile of
/// several rows takes half the panel at a time.
#[inline(always)]
pub(crate) fn sweeps<S: Simd>(rows: usize, tile_rows: usize) -> usize {
    let tiles = rows.div_ceil(tile_rows);
    if S::MANY_REGISTERS || tile_rows == 1 { tiles } else { 2 * tiles - usize::from(rows % tile_rows == 1) }
}

/// Asks for weights that will be needed soon, a few lines for every 32 inputs.
#[derive(Clone, Copy)]
pub(crate) struct Prefetcher {
    at: *const u8,
    step: usize,
}

impl Prefetcher {
    /// For so many `sweeps` over `panel`, of `depth` inputs. Several sweeps together fetch the next panel, so that memory
    /// works while they compute.
    #[inline(always)]
    pub fn new(panel: &[u8], depth: usize, sweeps: usize) -> Self {
        let distance = if sweeps == 1 { PREFETCH_DISTANCE } else { panel.len() };
        Self { at: panel.as_ptr().wrapping_add(distance), step: panel.len().div_ceil(sweeps * depth.div_ceil(BLOCK)) }
    }

    #[inline(always)]
    pub(super) fn fetch<S: Simd>(&mut self, s: S) {
        let mut line = self.at;
        self.at = self.at.wrapping_add(self.step);
        while line < self.at {
            s.prefetch(line);
            line = line.wrapping_add(VECTOR);
        }
    }
}
