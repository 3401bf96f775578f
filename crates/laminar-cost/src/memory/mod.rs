//! What a deployment holds in memory, and what else would fit.

mod held;
mod pool;
mod room;

pub use held::Memory;
pub use pool::PoolPlan;
pub use room::{Room, largest_that_fits};
