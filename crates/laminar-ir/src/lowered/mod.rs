//! What passes produce and back ends consume.

mod layout;
mod listing;
mod numerics;
mod program;
mod spatial;
mod state;
mod work;

pub use layout::*;
pub use numerics::*;
pub use program::*;
pub use spatial::*;
pub use state::*;
pub use work::*;
