//! Launches the stages of a pass.

mod exchange;
mod graphs;
mod inspect;
mod picks;
mod runner;
mod schedule;

pub use inspect::{busy_blocks, source_of};
pub(crate) use runner::{Kernels, Runner};
