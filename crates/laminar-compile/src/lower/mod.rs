//! Lowers one cut's graph to a `SpatialProgram`.
//!
//! Ops become nodes, neighbouring nodes fuse into stages, values get their places in scratch, and stages get their waits.

mod fuse;
mod inputs;
mod nodes;
mod placement;
mod scratch;
mod stages;
mod tile_sizes;
mod waits;

pub(crate) use inputs::InputFormats;
pub(crate) use stages::lower;
