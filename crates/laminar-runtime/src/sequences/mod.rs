//! The state of each sequence: how far it has come, the pages that it holds, and how it takes up a prefix.

mod edit;
mod pages;
mod regions;
mod tracker;

pub use edit::{CacheEdit, CachePart, StateSlot};
pub use pages::Pages;
pub use tracker::SequenceTracker;
