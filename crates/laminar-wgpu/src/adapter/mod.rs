//! A GPU, as wgpu presents it.

mod facts;
mod memory_size;
mod open;
mod pipelines;
mod settings;
mod transfers;

pub use facts::{AdapterFacts, Features, survey};
pub use open::Adapter;
pub(crate) use pipelines::Pipeline;
pub use settings::AdapterSettings;
pub use transfers::Transfers;
