//! What passes produce and back ends consume.

mod angles;
mod bound;
mod layout;
mod listing;
mod manifest;
mod numerics;
mod program;
mod spatial;
mod state;
mod work;

pub use angles::Angles;
pub use bound::*;
pub use layout::*;
pub use manifest::*;
pub use numerics::*;
pub use program::*;
pub use spatial::*;
pub use state::*;
pub use work::*;
