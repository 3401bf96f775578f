//! The ops. Each is one module, which implements [`Operator`] and so states every fact about it.
//!
//! [`OpKind`] lists the ops with their attributes, and [`OpKind::operator`] is the one match that leads from there to
//! the modules. Passes, the checker and the planner ask the operator, and never match on an op.

mod attention;
mod binary;
mod collective;
mod combine;
mod compress;
mod compressed_attention;
mod concat;
mod conv;
mod definition;
mod delta;
mod embed;
mod experts;
mod kind;
mod kv_append;
mod layer_norm;
mod matmul;
mod mix;
mod reorder;
mod rms_norm;
mod rope;
mod route;
mod scale_adapters;
mod scale_experts;
mod select;
mod sinkhorn;
mod slice;
mod temper;
mod turn;
mod unary;

pub use attention::QUERY_BATCH;
pub use definition::*;
pub use delta::WriteRule;
pub use kind::OpKind;
