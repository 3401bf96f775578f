//! The one author: writes any `ModelSpec` as a program.
//!
//! Ops that can share a stage are written next to each other, since lowering fuses neighbours.

mod attention;
mod compressed_attention;
mod cuts;
mod draft_step;
mod feed_forwards;
mod hyper_connections;
mod indexer;
pub mod ports;
mod recurrences;
mod statements;
mod tower;

pub use cuts::author;
pub use tower::author_tower;
