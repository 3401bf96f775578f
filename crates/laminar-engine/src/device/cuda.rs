//! NVIDIA GPUs, through CUDA.

use std::sync::Arc;

use laminar_check::Certified;
pub(super) use laminar_cuda::Distrusted;
use laminar_cuda::{Cuda, CudaDevice, Gpu, GpuError, Loading, Peaks, measure_costs, measure_peaks};
pub use laminar_cuda::{GpuSettings, LaunchMode};
use laminar_ir::{EngineError, Target};
use laminar_runtime::{Link, Runtime};

use super::accelerator::{Accelerator, Loaded, Measurements};
use super::cpu::Weights;

/// Opens the GPU of a number.
pub type OpenGpu = Arc<dyn Fn(usize) -> Result<Box<dyn Gpu>, GpuError> + Send + Sync>;

/// Opens the GPUs of this machine's driver.
pub(crate) fn system_gpus() -> OpenGpu {
    Arc::new(|ordinal| Ok(Box::new(Cuda::open(ordinal)?)))
}

/// The same GPUs for one MPI rank, which takes the one that it sees if it sees no other, as under Slurm.
pub(crate) fn gpus_of_process(gpus: &OpenGpu) -> OpenGpu {
    let gpus = gpus.clone();
    Arc::new(move |ordinal| match gpus(ordinal) {
        Err(GpuError::NoSuchGpu { count: 1, .. }) => gpus(0),
        opened => opened,
    })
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

    fn shares_memory(&self) -> bool {
        false
    }

    fn picks_tokens(&self) -> bool {
        true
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

    fn distrust(&mut self, distrusted: Distrusted) {
        self.settings.distrusted = distrusted;
    }

    fn load(
        self: Box<Self>,
        certified: Certified,
        weights: Weights,
        threads: usize,
        link: Option<&Link>,
        progress: &dyn Fn(&str),
    ) -> Result<Loaded, EngineError> {
        let in_words = |loading| match loading {
            Loading::Kernels => progress("compiling this model's kernels, which are kept for next time"),
            Loading::Weights(percentage) => progress(&format!("uploading the weights, {percentage}%")),
        };
        let device = CudaDevice::with_progress(certified, weights, self.gpu, &self.settings, threads, link, &in_words)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_sees_one_gpu_takes_it() {
        let outcome = |count: usize, ordinal: usize| {
            let gpus: OpenGpu = Arc::new(move |ordinal| {
                Err(if ordinal < count {
                    GpuError::Unusable(format!("took {ordinal}"))
                } else {
                    GpuError::NoSuchGpu { ordinal, count }
                })
            });
            gpus_of_process(&gpus)(ordinal).err().unwrap().to_string()
        };
        assert_eq!([outcome(1, 3), outcome(4, 3)], ["took 0", "took 3"]);
        assert_eq!(outcome(2, 3), "there is no GPU 3; choose a number below 2");
    }
}
