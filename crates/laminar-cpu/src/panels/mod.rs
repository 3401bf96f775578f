//! How a matrix is packed: in panels of 32 outputs, with one output in each SIMD lane. Every CPU reads this one
//! packing. BLIS would call each a micro-panel, with an NR of 32.
//!
//! A panel of floats holds each input's 32 weights in turn; bf16 holds two inputs in each lane. `fp8` and `words`
//! describe their own. A panel of a format with a `Coding` holds, for each block and in as many bytes as 32 blocks of the file:
//!
//! 1. the 32 scales, then the 32 mins if the format has them;
//! 2. the sub-scales, then the sub-mins, as planes: 32 bytes for each sub-block;
//! 3. for each 32 inputs, the codes as planes: 16 vectors whose lanes hold 4 inputs each, two for one half of the
//!    panel, then two for the other.
//!
//! *Planes* pack vectors of small unsigned bytes into fewer vectors: first the high field of every byte, if the number
//! of bits is no power of two, then the low field. Neighbouring vectors share a plane, the first in the lowest bits.
//!
//! All of it lies in the order that kernels read it, since hardware prefetchers lose half their speed on any other.

mod block_formats;
mod fp8;
mod pack;
mod planes;
mod unpack;
mod words;

pub(crate) use block_formats::{Packed, STEPS, Terms, with_packed};
pub(crate) use fp8::Fp8Block;
pub(crate) use pack::pack;
pub(crate) use unpack::{Scales, codes, dequantise_in_pieces, unpack_outputs};
pub(crate) use words::{Lanes, WordTerms, Worded, decode_group, with_worded};
