//! The CUDA back end. It needs no CUDA to build: the driver, NVRTC, cuBLAS and NCCL are loaded when needed.
//!
//! [`CudaDevice`] is the runtime's device. It reaches the hardware only through the narrow [`Gpu`] trait, so that tests
//! can run the same kernels on an emulated GPU.
//!
//! | Module | Job |
//! |---|---|
//! | `codegen` | A program's CUDA source, and the tables that its kernels read |
//! | `memory` | The addresses of a layout's parts |
//! | `pass` | Launching a pass: its schedule, graphs, picks of tokens, exchanges between ranks |
//! | `nvidia` | [`Gpu`] on NVIDIA's libraries |
//! | `dispatch` | Single operations on slices, apart from any model |

mod codegen;
mod device;
mod dispatch;
mod gpu;
mod memory;
mod nvidia;
mod pass;
mod settings;

pub use device::{CudaDevice, Loading};
pub use dispatch::{DispatchError, Dispatcher, Peaks, Side, WeightsHandle, measure_costs, measure_peaks};
pub use gpu::{Command, Element, Gemm, Gpu, GpuError, GpuFacts, Graph, Kernel, Launch, Module, Place, Transfer};
pub use nvidia::{Cuda, Survey, compile};
pub use pass::{busy_blocks, source_of};
pub use settings::{Distrusted, GpuSettings, LaunchMode};
