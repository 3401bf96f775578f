//! The block formats that no [`Coding`](crate::Coding) describes. Each is described by a decoder of its 32-bit words.
//!
//! A decoder is written once, over a [`Word`]. With a single word it decodes a file's row, and with a SIMD vector of words
//! it decodes a row in each lane, inside a kernel.

mod codebooks;
mod group;
mod integers;
mod small;
mod trace;
mod word;

pub use group::{WordBlock, WordCoding, WordGroup, WordLevels};
pub(crate) use integers::IntegerBlock;
pub use trace::{Decoder, Trace, WordOp};
pub use word::Word;
