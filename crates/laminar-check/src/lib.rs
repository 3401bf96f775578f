//! What a back end may run, and the checks that this rests on.

mod backend;

pub use backend::{Backend, Progress, Row, Run};
