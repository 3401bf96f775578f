//! The CPU back end: an executor of lowered programs, and the kernels that their tiles run.

mod arena;
mod backend;
mod exchange;
mod executor;
mod image;
mod kernels;
mod load;
mod pool;
mod random;
mod schedule;
mod simd;
mod strips;
mod tally;
mod tile;

pub use backend::{CpuBackend, default_threads};
pub use executor::Executor;
pub use image::{Image, UnpackedImage};
pub use kernels::{Activation, PackedMatrix, SliceKernels, Sliding};
pub use simd::Isa;
