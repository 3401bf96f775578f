//! Quantised safetensors, whose scales lie in tensors of their own. Each kind opens as blocks that hold both.

mod fp4;
mod fp8;
mod integers;
mod tensors;

pub use integers::{IntegerLayout, IntegerScheme};
pub use tensors::Scales;
