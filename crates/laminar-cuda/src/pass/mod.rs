//! Launches the stages of a pass.

mod exchange;
mod offload;
mod runner;
mod schedule;

pub(crate) use offload::Offload;
pub(crate) use runner::Runner;
