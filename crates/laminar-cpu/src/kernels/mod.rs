//! One kernel for each op, written once over `Simd`.
//!
//! A row's result never depends on its tile's other rows or on where tiles meet: each output has a lane to itself or is
//! summed in a fixed order.
#![allow(clippy::needless_range_loop, reason = "a register tile is indexed by constants, so that it unrolls")]

mod attention;
mod choose;
mod chunks;
mod compress;
mod conv;
mod copies;
mod delta;
mod elementwise;
mod embed;
mod for_gpus;
mod kv_cache;
mod matmul;
mod moe;
mod norm;
mod quantise;
mod register_tile;
mod rope;
mod sinkhorn;
mod standalone;
#[cfg(test)]
mod tests;

pub(crate) use choose::{Kernel, choose};
pub use standalone::{Activation, PackedMatrix, SliceKernels, Sliding};
