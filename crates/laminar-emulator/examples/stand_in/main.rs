//! A stand-in for both `libcuda.so.1` and `libnccl.so.2`, over emulated GPUs, so that tests can run the code that calls those.
//!
//! It shows that the calls are made in a sound order, as far as NVIDIA's manuals were understood. It is no evidence of what the
//! real libraries do.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc, reason = "these are NVIDIA's functions")]

mod driver;
mod nccl;
mod stream;
