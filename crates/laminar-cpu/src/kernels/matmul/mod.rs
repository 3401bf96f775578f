//! Matrix products (GEMM in prefill, GEMV in decode), dense and by MoE experts.
//!
//! These are the loops around the micro-kernels, in the terms of BLIS (Van Zee and van de Geijn, 2015): over the tile's
//! panels of weights, and for each panel over register tiles of rows.

mod dots;
mod floats;
mod prefetch;
mod quantised;
#[cfg(test)]
mod tests;
mod words;

use std::ops::Range;

use arrayvec::ArrayVec;
use bytemuck::cast_slice;
use laminar_formats::Format;
use laminar_ir::{BLOCK, OperandFormat, PANEL};

use self::floats::{BF16, F16};
pub(super) use self::floats::{F32, Floats};
pub(super) use self::prefetch::{Prefetcher, sweeps};
use self::quantised::Sums;
use super::for_gpus;
use super::quantise::Block;
use super::register_tile::each_register_tile;
use crate::panels::{Fp8Block, dequantise_in_pieces, with_packed, with_worded};
use crate::simd::{LANES, Math, Simd, each_vector, vectorised};
use crate::views::{Inputs, MatrixView, View, ViewMut, Views};

/// The most rows that share one unpacking of a panel. It is a multiple of every register tile's rows.
const BAND: usize = 264;

pub(super) fn matmul<S: Simd>(s: S, Views { inputs, output, .. }: Views, groups: usize) {
    let matrix = inputs.matrix(1);
    // The usual case spares a decode tile the division.
    let outputs = if groups == 1 { matrix.shape.rows } else { matrix.shape.rows / groups };
    multiply(s, inputs, &matrix, outputs, &mut output.activation());
}

/// The product of the tile's expert, plus that expert's bias.
pub(super) fn experts<S: Simd>(s: S, Views { inputs, output, .. }: Views) {
    let outputs = output.width();
    let mut out = output.activation();
    multiply(s, inputs, &inputs.matrix(2), outputs, &mut out);
    let Some(bias) = inputs.optional_constant(3) else { return };
    let bias = &bias[out.cols()];
    vectorised!(s, {
        for row in 0..out.rows() {
            each_vector!(s, out.row::<f32>(row), sum, bias in bias => s.add(sum, bias));
        }
    })
}

/// Multiplies the first operand by a stack of matrices with `outputs` outputs each, one panel at a time.
#[inline]
fn multiply<S: Simd>(s: S, inputs: Inputs, matrix: &MatrixView, outputs: usize, out: &mut ViewMut) {
    let mut x = inputs.activation(0);
    let mut widened;
    if inputs.operand(0).format == OperandFormat::Bf16 {
        widened = for_gpus::widen(&x);
        x = x.with_values(&mut widened);
    }
    let x_is_floats = inputs.operand(0).format != OperandFormat::Blocks;
    let cols = out.cols();
    let depth = matrix.shape.cols;
    let part = inputs.part_of_depth(depth);
    let mut col = cols.start;
    while col < cols.end {
        let (index, output) = if col < outputs { (0, col) } else { (col / outputs, col % outputs) };
        let mut panel = matrix.panel(outputs, index, output);
        if part.len() < depth {
            panel = &panel[panel.len() * part.start / depth..panel.len() * part.end / depth];
        }
        let len = PANEL.min(outputs - output);
        let first_input = index * depth - x.cols().start;
        let first_output = col - cols.start;
        let mut product = PanelProduct {
            x: &x,
            inputs: first_input + part.start..first_input + part.end,
            out,
            outputs: first_output..first_output + len,
            accumulates: false,
        };
        match matrix.format {
            Format::F32 => product.compute::<S, F32>(s, panel),
            Format::F16 => product.compute::<S, F16>(s, panel),
            Format::Bf16 => product.compute::<S, BF16>(s, panel),
            format if format.is_scaled_fp8() && x.rows() == 1 => product.compute_one_row_of_fp8(s, format, panel),
            format if x_is_floats => product.compute_dequantised(s, format, panel),
            format => product.compute_quantised(s, format, panel),
        }
        col += len;
    }
}

/// Adds the products of a `panel` of quantised weights with each row of `x` to that row's `sums`.
#[inline(always)]
fn accumulate_blocks<S: Simd>(s: S, format: Format, panel: &[u8], x: &[&[Block]], sums: &mut [Sums<S>]) {
    with_packed!(
        format,
        P => quantised::accumulate::<S, P>(s, panel, x, sums),
        with_worded!(format, W => words::accumulate::<S, W>(s, panel, x, sums))
    )
}

/// One panel of weights times all the rows of a tile.
struct PanelProduct<'a, 'x, 'out> {
    x: &'a View<'x>,
    /// Which columns of the view `x` meet the panel.
    inputs: Range<usize>,
    out: &'a mut ViewMut<'out>,
    /// Which columns of the view `out` the panel gives.
    outputs: Range<usize>,
    /// Whether `out` holds the sums over earlier inputs.
    accumulates: bool,
}

impl PanelProduct<'_, '_, '_> {
    /// Quantised weights by quantised activations.
    #[inline(never)]
    fn compute_quantised<S: Simd>(&mut self, s: S, format: Format, panel: &[u8]) {
        vectorised!(s, {
            let blocks = self.inputs.start / BLOCK..self.inputs.end / BLOCK;
            for first in (0..self.x.rows()).step_by(BAND) {
                let band = first..self.x.rows().min(first + BAND);
                let mut rows = ArrayVec::<_, BAND>::new();
                let mut sums = ArrayVec::<_, BAND>::new();
                for row in band.clone() {
                    rows.push(&self.x.row(row)[blocks.clone()]);
                    sums.push([s.splat(0.0); 2]);
                }
                accumulate_blocks(s, format, panel, &rows, &mut sums);
                for (row, sums) in band.zip(&sums) {
                    self.store(s, row, *sums);
                }
            }
        })
    }

    /// Weights of the float format `K` by f32 activations.
    fn compute<S: Simd, const K: u8>(&mut self, s: S, panel: &[u8]) {
        let mut prefetcher = Prefetcher::new(panel, self.inputs.len(), sweeps::<S>(self.x.rows(), S::REGISTER_ROWS));
        each_register_tile!(self.x.rows(), S::REGISTER_ROWS, row, R => {
            if const { S::MANY_REGISTERS || R == 1 } {
                self.register_tile::<S, K, 2, R>(s, panel, &mut prefetcher, 0, row);
            } else {
                (0..2).for_each(|half| self.register_tile::<S, K, 1, R>(s, panel, &mut prefetcher, half, row));
            }
        });
    }

    /// `H` halves of the panel from `half` on, by `R` rows from `row` on.
    #[inline(never)]
    fn register_tile<S: Simd, const K: u8, const H: usize, const R: usize>(
        &mut self,
        s: S,
        panel: &[u8],
        prefetcher: &mut Prefetcher,
        half: usize,
        row: usize,
    ) {
        vectorised!(s, {
            let half = if H == 2 { 0 } else { half & 1 };
            // A copy can stay in registers.
            let mut ahead = *prefetcher;
            let mut x = [&[][..]; R];
            let mut sums = [[s.splat(0.0); H]; R];
            let lanes = |h: usize| (self.outputs.start + (half + h) * LANES).min(self.outputs.end)..self.outputs.end;
            for r in 0..R {
                x[r] = &self.x.row(row + r)[self.inputs.start..][..self.inputs.len()];
                for h in (0..H).filter(|_| self.accumulates) {
                    sums[r][h] = s.load_front(&self.out.row(row + r)[lanes(h)]);
                }
            }
            Floats::<K>::accumulate(s, panel, &mut ahead, half, x, &mut sums);
            *prefetcher = ahead;
            for r in 0..R {
                for h in 0..H {
                    s.store_front(sums[r][h], &mut self.out.row(row + r)[lanes(h)]);
                }
            }
        })
    }

    /// The same sums as [`Self::compute_dequantised`], with no copy of the weights that only one row would read.
    #[inline(never)]
    fn compute_one_row_of_fp8<S: Simd>(&mut self, s: S, format: Format, panel: &[u8]) {
        vectorised!(s, {
            let x = &self.x.row::<f32>(0)[self.inputs.clone()];
            let mut ahead = Prefetcher::new(panel, x.len(), 1);
            let mut sums = [s.splat(0.0); 2];
            for (block, x) in panel.chunks_exact(PANEL * format.block_bytes()).zip(x.chunks_exact(format.block_len())) {
                let block = Fp8Block::new(s, format, block);
                for (inputs, x) in block.inputs.chunks_exact(BLOCK).zip(x.chunks_exact(BLOCK)) {
                    ahead.fetch(s);
                    for (codes, x) in inputs.iter().zip(x) {
                        for half in 0..2 {
                            sums[half] = s.fma(block.weights(s, codes, half), s.splat(*x), sums[half]);
                        }
                    }
                }
            }
            self.store(s, 0, sums);
        })
    }

    #[inline(always)]
    fn store<S: Simd>(&mut self, s: S, row: usize, [low, high]: Sums<S>) {
        let out = &mut self.out.row(row)[self.outputs.clone()];
        s.store_front(low, out);
        s.store_front(high, out.get_mut(LANES..).unwrap_or_default());
    }

    /// Quantised weights by f32 activations: the same sums as if the weights had been stored as f32.
    #[inline(never)]
    fn compute_dequantised<S: Simd>(&mut self, s: S, format: Format, panel: &[u8]) {
        let Range { start, end } = self.inputs;
        dequantise_in_pieces(s, format, panel, end - start, |first, weights| {
            self.inputs = start + first..start + first + weights.len();
            self.accumulates = first > 0;
            self.compute::<S, F32>(s, cast_slice(weights));
        });
    }
}
