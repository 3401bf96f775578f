//! Where a model runs. No other part of the engine names a device's crate.
//!
//! `cpu`, `cuda` and `wgpu` each adapt one device, and `choice` has the one match that leads to them. Another kind of GPU is a
//! file that implements `Accelerator`, and a variant of `Device` with its arm.

mod accelerator;
mod agreement;
mod choice;
pub(crate) mod cpu;
mod cuda;
mod known_answers;
mod load;
mod race;
mod trials;
mod watched;
mod wgpu;

pub(crate) use accelerator::Measurements;
pub(crate) use agreement::{agree, gather};
pub use choice::Device;
pub(crate) use choice::{check_choice, open_trusted, own_memory_bytes};
pub use cuda::{GpuSettings, LaunchMode, OpenGpu};
pub(crate) use cuda::{gpus_of_process, settings_shared_by_ranks, system_gpus};
pub(crate) use load::{Resources, no_gpu};
pub(crate) use trials::{LAYER_WEIGHTS, dense};
