//! NVIDIA GPUs, through CUDA.

use std::sync::Arc;

use laminar_check::Certified;
use laminar_cuda::{Cuda, CudaDevice, Gpu, GpuError, Peaks, measure_costs, measure_peaks};
pub use laminar_cuda::{GpuSettings, LaunchMode};
use laminar_ir::{EngineError, Target};
use laminar_runtime::{Link, Runtime};

use super::accelerator::{Accelerator, Loaded, Measurements};
use super::cpu::Image;

/// Opens the GPU of a number.
pub type OpenGpu = Arc<dyn Fn(usize) -> Result<Box<dyn Gpu>, GpuError> + Send + Sync>;

/// Opens the GPUs of this machine's driver.
pub(crate) fn system_gpus() -> OpenGpu {
    Arc::new(|ordinal| Ok(Box::new(Cuda::open(ordinal)?)))
}

/// Those of `settings` that must be the same on every rank, as text.
pub(crate) fn settings_shared_by_ranks(settings: &GpuSettings) -> String {
    format!("{:?}", settings.launch)
}

struct CudaAccelerator {
    gpu: Box<dyn Gpu>,
    settings: GpuSettings,
    /// With `ordinal`, how to open the same GPU again.
    gpus: OpenGpu,
    ordinal: usize,
}

pub(super) fn open(
    gpus: &OpenGpu,
    ordinal: usize,
    settings: &GpuSettings,
) -> Result<Box<dyn Accelerator>, EngineError> {
    Ok(Box::new(CudaAccelerator { gpu: gpus(ordinal)?, settings: settings.clone(), gpus: gpus.clone(), ordinal }))
}

impl Accelerator for CudaAccelerator {
    fn name(&self) -> &str {
        &self.gpu.facts().name
    }

    fn memory_bytes(&self) -> u64 {
        self.gpu.facts().memory
    }

    fn capacity(&mut self) -> Result<u64, EngineError> {
        let free_bytes = self.gpu.free_bytes()?;
        // The device will first take its kernels and its tables from what is free.
        Ok(self.settings.capacity(free_bytes - free_bytes / 16))
    }

    fn target(&self) -> Target {
        Target::Cuda(self.gpu.facts().multiprocessors)
    }

    fn open_for_trial(&self) -> Result<Box<dyn Accelerator>, EngineError> {
        let mut settings = GpuSettings::default();
        settings.launch = self.settings.launch;
        open(&self.gpus, self.ordinal, &settings)
    }

    fn load(
        self: Box<Self>,
        certified: Certified,
        weights: Image,
        threads: usize,
        link: Option<&Link>,
    ) -> Result<Loaded, EngineError> {
        let device = CudaDevice::new(certified, weights, self.gpu, &self.settings, threads, link)?;
        let host_tensors = device.placement().host_tensors.len();
        let host_sequences = device.placement().host_sequences;
        let host_pages = device.placement().host_pages;
        Ok(Loaded { backend: Runtime::new(device), host_tensors, host_sequences, host_pages })
    }

    fn measure(&mut self, threads: usize) -> Result<Measurements, EngineError> {
        let free_bytes = self.gpu.free_bytes()?;
        let costs = measure_costs(&mut *self.gpu, threads)?;
        let Peaks { copy_bytes_per_s, bf16_macs_per_s, .. } = measure_peaks(&mut *self.gpu)?;
        Ok(Measurements { free_bytes, costs, copy_bytes_per_s, bf16_macs_per_s })
    }
}
