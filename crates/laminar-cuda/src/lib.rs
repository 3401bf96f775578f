//! The CUDA back end. It needs no CUDA to build: the driver, NVRTC, cuBLAS and NCCL are loaded when needed.
//!
//! Everything goes through the narrow [`Gpu`] trait, so that tests can run the same kernels on an emulated device.

mod backend;
mod call;
mod cublas;
mod dispatch;
mod driver;
mod exchange;
mod gpu;
mod memory;
mod nccl;
mod nvrtc;
mod offload;
mod placement;
mod runner;
mod schedule;
mod source;
mod tables;
mod tensor;

pub use backend::{CudaBackend, GpuSettings, LaunchMode};
pub use dispatch::{DispatchError, Dispatcher, Side, WeightsHandle, measure_costs, measure_peaks};
pub use driver::Cuda;
pub use gpu::{CardMemory, Element, Gemm, Gpu, GpuError, GpuFacts, Graph, Kernel, Launch, Module, Place};
pub use nvrtc::compile;
pub use placement::Placement;
