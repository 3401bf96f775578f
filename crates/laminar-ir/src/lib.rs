//! A model as one program, in its three forms.
//!
//! 1. Text ([`RecognizedProgram`]), which [`author`] writes from a `ModelSpec`.
//! 2. A graph ([`TensorGraph`]) of [ops](OpKind), which [`evaluate`] runs in f64.
//! 3. Stages ([`Program`]) and memory ([`Layout`]), which passes produce and back ends consume.

mod author;
mod error;
mod graph;
mod lowered;
mod ops;
mod reference;
mod text;

pub use author::author;
pub use error::{EngineError, GraphError};
pub use graph::*;
pub use lowered::*;
pub use ops::*;
pub use reference::{Rows, evaluate, reference_logits};
pub use text::*;
