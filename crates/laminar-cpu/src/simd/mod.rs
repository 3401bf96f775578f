//! SIMD: vectors of 16 lanes on AVX-512, AVX2, NEON and plain arrays.
//!
//! A value of a [`Simd`] type is proof that the CPU has its instructions, so kernels written over it are safe code.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod isa;
mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod vector;

pub use isa::Isa;
pub(crate) use isa::{Token, with_simd};
pub(crate) use math::{Math, each_vector};
pub(crate) use vector::{Codes, LANES, ROUNDER, Simd, VECTOR, vectorised};
