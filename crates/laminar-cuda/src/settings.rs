//! The user's choices of how a GPU is used.

use laminar_ir::{EngineError, SetupProblem};
use laminar_runtime::{Costs, CostsError};

/// Memory that is left for the driver, or an eighth of what is free if that is less.
const SPARE_BYTES: u64 = 512 << 20;

/// How a pass is launched. Both run the same tiles, and give the same bits.
///
/// A pass that uses matrices on the host, or that is recorded, is launched a stage at a time instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LaunchMode {
    /// A kernel for each stage, replayed as a CUDA graph.
    #[default]
    Graph,
    /// One cooperative kernel, whose blocks wait on the stages' counters.
    Single,
}

/// The fast kernels that got a known answer wrong on this GPU, so that simpler ones run in their place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Distrusted {
    /// Products on the tensor cores. They are then computed in f32.
    pub products: bool,
    /// Flash attention. It is then computed in f32, a query at a time.
    pub attention: bool,
    /// Picking tokens on the GPU. All logits are then downloaded.
    pub picks: bool,
}

/// How to use a GPU.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GpuSettings {
    /// How passes are launched.
    pub launch: LaunchMode,
    /// The most bytes of the layout to put on the GPU. By default, as many as it has room for.
    pub memory: Option<u64>,
    /// The costs that decide where a stage runs if its matrices are on the host. By default those that `calibrate` saved,
    /// or else ones that are measured at load.
    pub costs: Option<Costs>,
    #[doc(hidden)]
    pub distrusted: Distrusted,
}

impl GpuSettings {
    /// The bytes of a layout to put on a GPU that has `free_bytes`.
    #[doc(hidden)]
    pub fn capacity(&self, free_bytes: u64) -> u64 {
        self.memory.unwrap_or(u64::MAX).min(free_bytes - SPARE_BYTES.min(free_bytes / 8))
    }

    /// The costs that it gives, or else those that were saved for the GPU of this name, or else those that `measure` gives.
    #[doc(hidden)]
    pub fn find_costs(
        &self,
        gpu_name: &str,
        measure: impl FnOnce() -> Result<Costs, EngineError>,
    ) -> Result<Costs, EngineError> {
        if let Some(costs) = self.costs {
            return Ok(costs);
        }
        let saved = Costs::saved(gpu_name).map_err(|error| match error {
            CostsError::BadFile { .. } => {
                EngineError::DeviceSetup { problem: SetupProblem::SavedCosts, cause: error.to_string() }
            }
            _ => EngineError::Device(error.to_string()),
        });
        saved?.map_or_else(measure, Ok)
    }
}

impl Default for GpuSettings {
    fn default() -> Self {
        Self { launch: LaunchMode::Graph, memory: None, costs: None, distrusted: Distrusted::default() }
    }
}
