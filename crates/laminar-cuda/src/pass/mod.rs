//! Launches the stages of a pass.

mod exchange;
mod graphs;
mod inspect;
mod offload;
mod picks;
mod runner;
mod schedule;

pub use inspect::{busy_blocks, source_of};
pub(crate) use offload::Offload;
pub(crate) use runner::{Kernels, Runner};
