//! The choice of a device.

use std::collections::BTreeSet;

use laminar_formats::Format;
use laminar_ir::EngineError;

use super::accelerator::Accelerator;
use super::cuda::{self, OpenGpu};
use super::known_answers::{Trusted, trust};
use super::{race, wgpu};
use crate::{Error, Options};

/// Where a model runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// Through CUDA if that works and gives known answers. Otherwise on any GPU that gives those and is measured to be faster than the
    /// CPU, and otherwise on the CPU.
    #[default]
    Auto,
    /// On the CPU.
    Cpu,
    /// On an NVIDIA GPU, or not at all.
    Cuda,
    /// Through Metal, Vulkan or DirectX 12, or not at all. A driver that runs on the CPU will do.
    Wgpu,
}

/// Refuses what `options` ask of a device that cannot do it.
pub(crate) fn check_choice(options: &Options) -> Result<(), EngineError> {
    if options.device == Device::Wgpu && options.chips > 1 {
        return Err(EngineError::Device(
            "tensor parallelism runs on CPUs and through CUDA, and not through wgpu".into(),
        ));
    }
    Ok(())
}

/// Opens the GPU number `ordinal` of the kind that `options` ask for, unchecked. `None` if they ask for the CPU.
fn open_accelerator(
    gpus: &OpenGpu,
    ordinal: usize,
    options: &Options,
) -> Result<Option<Box<dyn Accelerator>>, EngineError> {
    check_choice(options)?;
    match options.device {
        Device::Cpu => Ok(None),
        Device::Auto | Device::Cuda => cuda::open(gpus, ordinal, &options.gpu).map(Some),
        Device::Wgpu => match wgpu::open(&options.gpu, true)? {
            None => Err(EngineError::Device("no adapter for Metal, Vulkan or DirectX 12 was found".into())),
            found => Ok(found),
        },
    }
}

/// The GPU that `options` allow in its place, if that fails. One that is slower than the CPU is refused.
fn open_second_choice(options: &Options, progress: &dyn Fn(&str)) -> Result<Option<Box<dyn Accelerator>>, Error> {
    if options.device != Device::Auto || options.chips > 1 {
        return Ok(None);
    }
    let Some(gpu) = wgpu::open(&options.gpu, false)? else { return Ok(None) };
    if !race::beats_cpu(&*gpu, progress)? {
        return Err(EngineError::Device(format!("{} was measured to be no faster than the CPU", gpu.name())).into());
    }
    Ok(Some(gpu))
}

/// The bytes that the GPU which `options` lead to adds to the host's memory, if it can be opened and has memory of its own.
pub(crate) fn own_memory_bytes(
    gpus: &OpenGpu,
    ordinal: usize,
    options: &Options,
    progress: &dyn Fn(&str),
) -> Option<u64> {
    let gpu = open_accelerator(gpus, ordinal, options).or_else(|_| open_second_choice(options, progress)).ok()??;
    (!gpu.shares_memory()).then(|| gpu.memory_bytes())
}

/// The GPU that `options` lead to, once it has given the CPU's answers for matrices in these `formats`. `None` if they ask for the CPU.
pub(crate) fn open_trusted(
    gpus: &OpenGpu,
    ordinal: usize,
    options: &Options,
    formats: &BTreeSet<Format>,
    progress: &dyn Fn(&str),
) -> Result<Option<Trusted>, Error> {
    let check = |gpu| trust(gpu, options.numerics, formats, progress);
    let first =
        open_accelerator(gpus, ordinal, options).map_err(Error::from).and_then(|gpu| gpu.map(check).transpose());
    if first.is_ok() {
        return first;
    }
    let Some(gpu) = open_second_choice(options, progress)? else { return first };
    check(gpu).map(Some)
}
