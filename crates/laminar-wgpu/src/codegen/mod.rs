//! Writes each stage's shader, and the tables that shaders read.
//!
//! Shapes and formats are compiled in. Addresses are in tables, so the layers of a kind share their shaders.

mod banks;
mod formats;
mod products;
mod shader;
mod steps;
mod tables;

pub(crate) use formats::Codebooks;
pub(crate) use shader::{Shader, is_by_sequence};
pub(crate) use tables::{RowRecord, Share, pass_tables};
