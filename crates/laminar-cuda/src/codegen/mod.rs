//! What kernels are given: a program's CUDA source, and the tables that describe its stages and a pass's rows.

mod decoders;
mod formats;
pub(crate) mod method;
pub(crate) mod source;
pub(crate) mod tables;
