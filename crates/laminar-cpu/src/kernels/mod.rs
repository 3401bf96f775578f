//! One kernel for each op, written once over [`Simd`].
//!
//! A row's result never depends on its tile's other rows or on where tiles are cut: each output has a lane to itself
//! or is summed in a fixed order.
#![allow(clippy::needless_range_loop, reason = "a register tile is indexed by constants, so that it unrolls")]

mod attention;
mod cache;
mod delta;
mod matmul;
mod products;
mod quantise;
mod route;
mod rowwise;
mod standalone;
#[cfg(test)]
mod tests;

use laminar_ir::{OpKind, Task};
pub(crate) use matmul::strip_weights;
pub use standalone::{Activation, PackedMatrix, SliceKernels, Sliding};

use crate::simd::Simd;
use crate::tile::Tile;
use laminar_ir::BoundStep;

/// Runs a stage's steps over one tile.
pub(crate) fn run<S: Simd>(s: S, tile: &Tile, steps: &[BoundStep]) {
    for step in steps {
        let Task::Op(_, kind) = &step.task else {
            quantise::quantise(s, tile, step);
            continue;
        };
        match *kind {
            OpKind::Embed { part } => matmul::embed(s, tile, step, part.map_or(0, |(first, _)| first)),
            OpKind::Matmul { groups } => matmul::matmul(s, tile, step, groups),
            OpKind::Experts {} => matmul::experts(s, tile, step),
            OpKind::Append {} => cache::append(s, tile, step),
            OpKind::Attention { heads, scale, window, .. } => {
                attention::attention(s, tile, step, heads, scale as f32, window)
            }
            OpKind::Conv {} => delta::conv(s, tile, step),
            OpKind::Delta { key_heads, order } => delta::delta(s, tile, step, key_heads, order),
            OpKind::Route(routing) => route::route(s, tile, step, routing),
            OpKind::Combine {} => route::combine(s, tile, step),
            _ => rowwise::rowwise(s, tile, step, kind),
        }
    }
}

/// Evaluates `$body` for each group of `$count` things, with `$first` its first thing and the constant `$N` its size:
/// the constant `$most`, from 1 to 4, until fewer are left.
macro_rules! in_groups {
    ($count:expr, $most:expr, $first:ident, $N:ident => $body:expr) => {
        let mut $first = 0;
        while $first < $count {
            $first += if const { 4 <= $most } && $count - $first >= 4 {
                in_groups!(4, $N, $body)
            } else if const { 3 <= $most } && $count - $first >= 3 {
                in_groups!(3, $N, $body)
            } else if const { 2 <= $most } && $count - $first >= 2 {
                in_groups!(2, $N, $body)
            } else {
                in_groups!(1, $N, $body)
            };
        }
    };
    ($size:literal, $N:ident, $body:expr) => {{
        const $N: usize = $size;
        $body;
        $size
    }};
}
use in_groups;
