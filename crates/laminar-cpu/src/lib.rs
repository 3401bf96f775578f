//! The CPU back end: an executor of lowered programs, and the kernels that their tiles run.
//!
//! | Module | Job |
//! |---|---|
//! | `executor` | Shares the tiles of a pass out among threads, for prefill and decode alike |
//! | `views` | Splits memory into the views that one step of one tile may touch |
//! | `kernels` | One kernel for each op, over those views |
//! | `weights` | Packs a checkpoint's constants into an image |
//! | `numa` | Keeps threads, and the weights that they read, on one NUMA node |
//! | `offload` | Runs the stages that a GPU has no room for |
//! | `panels` | How a matrix is packed |
//! | `simd` | Vectors of 16 lanes on every instruction set |

mod backend;
mod cores;
mod exchange;
mod executor;
mod kernels;
mod numa;
mod offload;
mod panels;
mod reserve;
mod simd;
mod views;
mod weights;

pub use backend::CpuDevice;
pub use cores::default_threads;
pub use executor::{Executor, TimedStage, simulate};
pub use kernels::{Activation, PackedMatrix, SliceKernels, Sliding};
pub use numa::{Node, Pinned};
pub use offload::{Offload, Offloading, Placement, StagedTensor};
pub use simd::Isa;
pub use weights::{Image, UnpackedImage, Weights};
