//! How activations, weights and state lie in memory. Passes, the checker and kernels all go by these definitions.

mod numerics;
mod operand;
mod reduction;
mod state;

pub use numerics::{ActivationFormat, CacheFormat, EngineNumerics, StateFormat};
pub use operand::{ALIGN, BLOCK, BLOCK_BYTES, DEPTH_GRAIN, OperandFormat, PANEL};
pub use reduction::{Mask, Merging, Reduction, SOFTMAX_TOTALS, Summaries};
pub use state::{HEAD_PAD, MAX_TENTATIVE, PAGE_TOKENS, StateKind, StateShape};
