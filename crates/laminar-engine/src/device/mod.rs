//! Where a model runs. No other part of the engine names a device's crate.
//!
//! `cpu` and `cuda` each adapt one device, and `choice` has the one match that leads to them. Another kind of GPU is a
//! file that implements `Accelerator`, and a variant of `Device` with its arm.

mod accelerator;
mod agreement;
mod choice;
pub(crate) mod cpu;
mod cuda;
mod known_answers;
mod load;
mod watched;

pub(crate) use accelerator::Measurements;
pub(crate) use agreement::{agree, gather};
pub use choice::Device;
pub use cuda::{GpuSettings, LaunchMode, OpenGpu};
pub(crate) use cuda::{gpus_of_process, settings_shared_by_ranks, system_gpus};
pub(crate) use known_answers::open_trusted;
pub(crate) use load::{Resources, no_gpu};
