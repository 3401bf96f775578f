//! From a checkpoint's named tensors to the matrices that a program multiplies by.

mod matrix;
mod scales;
mod source;
mod view;

pub use matrix::Matrix;
pub use scales::{IntegerLayout, IntegerScheme, Scales};
pub use source::{TensorInfo, WeightSource};
pub use view::{Storage, View, ViewStep};
