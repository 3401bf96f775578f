//! Number formats: floats and ggml's quantised blocks, with their sizes, layouts, quantisers and dequantisers.

mod codec;
mod coding;
mod format;
mod pack;
mod plain;
mod search;
mod unpack;
mod words;

pub use coding::{Coding, Levels, SubScales, Unpacked};
pub use format::Format;
pub(crate) use words::IntegerBlock;
pub use words::{Decoder, Trace, Word, WordBlock, WordCoding, WordGroup, WordLevels, WordOp};
