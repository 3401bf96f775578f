//! The back end for Metal, Vulkan and DirectX 12, through wgpu. [`WgpuDevice`] is the runtime's device.
//!
//! | Module | Job |
//! |---|---|
//! | `adapter` | Finding and opening a GPU, its limits and features, and its errors |
//! | `codegen` | Each stage's shader, from the WGSL in `shaders/`, and the tables that it reads |
//! | `memory` | Where a layout lies in buffers, and transfers to and from those |
//! | `schedule` | Cuts a pass into submissions that are short enough for a desktop's watchdog |
//! | `runner` | Records and submits those |

mod adapter;
mod codegen;
mod device;
mod memory;
mod runner;
mod schedule;

pub use adapter::{Adapter, AdapterFacts, AdapterSettings, Features, Transfers, survey};
pub use device::{Loading, WgpuDevice, shaders_of};
