//! The views of memory that a kernel is given. Kernels see nothing else, and are safe code.
//!
//! [`Tile::claim`] is the one `unsafe` way in. [`Views::split`] then borrows the tile exclusively, and gives one step's
//! views by value. A view that writes cannot be copied, and hands out `&mut` only through `&mut self`.
//!
//! This is sound because of what is certified of a program:
//!
//! - the tiles of a stage write disjoint boxes, and read nothing that another tile of the stage writes;
//! - stages that share bytes are ordered by their waits;
//! - a step's result and temporary overlap none of its operands, and the operand that it updates is no other operand.
//!
//! The certificate assumes that the rows of a pass differ in sequence or position and fit the layout, and that a page
//! which the pass writes has one owner. [`LoadedPass::load`] takes only a pass that was admitted on those terms.
//!
//! A view hands out only its tile's rows, columns, sequences and positions. Each slice is also checked against the
//! certified extent of its buffer, in every build, so a wrong stride or index panics and touches no other buffer.

mod activations;
mod arena;
mod loaded;
mod matrix;
mod pass;
mod routing;
mod split;
mod state;
mod tile;
mod tiling;

pub(crate) use activations::{View, ViewMut};
pub(crate) use arena::Arena;
pub(crate) use loaded::LoadedStage;
pub(crate) use matrix::MatrixView;
pub(crate) use pass::LoadedPass;
pub(crate) use routing::RoutingTables;
pub(crate) use split::{Inputs, Views};
pub(crate) use state::{CacheBlock, CacheHead};
pub(crate) use tile::Tile;
pub(crate) use tiling::Tiling;
