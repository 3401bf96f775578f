//! The CPU, which runs models, and packs the weights for every device.

use laminar_check::Certified;
use laminar_cpu::CpuDevice;
pub use laminar_cpu::Isa;
pub(crate) use laminar_cpu::{Image, Node, Weights, default_threads};
use laminar_ir::EngineError;
use laminar_runtime::{Link, Runtime};

/// A back end on the kernels of `isa`.
pub(crate) fn load(
    certified: Certified,
    weights: Image,
    isa: Isa,
    link: Option<&Link>,
) -> Result<Runtime, EngineError> {
    Ok(Runtime::new(CpuDevice::new(certified, weights, isa, link)?))
}
