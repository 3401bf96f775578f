//! What the engine asks of any device other than the CPU, up to the moment when it has a back end there.

use laminar_check::Certified;
use laminar_ir::{EngineError, Target};
use laminar_runtime::{Costs, Link, Runtime};

use super::cpu::Weights;
use super::cuda::Distrusted;

/// A GPU that has been opened, with the settings that it will be used under.
pub(crate) trait Accelerator {
    /// The driver's name for it.
    fn name(&self) -> &str;

    /// The driver's name and version, if its speed must be measured again when those change.
    fn driver(&self) -> Option<&str> {
        None
    }

    /// Bytes of its memory.
    fn memory_bytes(&self) -> u64;

    /// Whether that memory is the host's.
    fn shares_memory(&self) -> bool;

    /// Bytes of its memory that a layout may take.
    fn capacity(&mut self) -> Result<u64, EngineError>;

    /// What a program must be lowered for, to run there.
    fn target(&self) -> Target;

    /// Whether it picks tokens itself, so that the host need not download the logits.
    fn picks_tokens(&self) -> bool;

    /// Opens the same GPU again for a tiny model, which it is to launch as it will the real one.
    fn open_for_trial(&self) -> Result<Box<dyn Accelerator>, EngineError>;

    /// Has it run simpler kernels in place of the `distrusted` ones.
    fn distrust(&mut self, distrusted: Distrusted);

    /// Loads a program that was lowered for [`target`](Self::target), or for fewer sites. `threads` of the CPU pack the weights,
    /// and run what does not fit. `progress` hears what it is busy with.
    fn load(
        self: Box<Self>,
        certified: Certified,
        weights: Weights,
        threads: usize,
        link: Option<&Link>,
        progress: &dyn Fn(&str),
    ) -> Result<Loaded, EngineError>;

    /// Times the GPU, and `threads` of the CPU against it.
    fn measure(&mut self, threads: usize) -> Result<Measurements, EngineError>;
}

/// A program on an accelerator.
pub(crate) struct Loaded {
    pub backend: Runtime,
    /// How many tensors did not fit, and are read from the host's memory in each pass.
    pub host_tensors: usize,
    /// How many sequences have their regions in the host's memory.
    pub host_sequences: usize,
    /// How many pages of the KV cache are there.
    pub host_pages: usize,
}

/// What calibration learns of an accelerator without running a model.
pub(crate) struct Measurements {
    /// Bytes of its memory that the driver leaves free.
    pub free_bytes: u64,
    pub costs: Costs,
    /// The bytes a second that a copy within its memory reads and writes.
    pub copy_bytes_per_s: f64,
    /// The multiply-adds a second of its matrix unit in bf16, if that can be used.
    pub bf16_macs_per_s: Option<f64>,
}
