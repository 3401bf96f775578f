//! What every back end shares, written once over a narrow [`Device`] trait.
//!
//! A device allocates a certified program's memory, copies bytes and runs a [`Pass`]. A [`Runtime`] makes a [`Backend`]
//! of it: it admits [`Row`]s, keeps the page tables of the KV cache and the snapshots, fills the RoPE tables, feeds the program's
//! inputs and fetches its logits and outputs. A [`Hook`] adds work around each call, and a [`Collective`] joins the ranks
//! of a tensor parallel model. [`policy`] decides what each pass of continuous batching holds.

mod activity;
mod backend;
mod collective;
mod costs;
mod device;
mod hook;
mod pass;
pub mod policy;
mod row;
mod runtime;
mod sequences;
mod transfer;

pub use activity::Activity;
pub use backend::Backend;
pub use collective::{Collective, Link, check_link};
pub use costs::{ConvShape, ConvShapeError, Costs, CostsError, StageWork};
pub use device::{Device, NearMemory};
pub use hook::{Call, Hook};
pub use pass::{Pass, PassLimits, SequenceRows};
pub use row::{CANDIDATE_MARGIN, Candidate, Input, Row};
pub use runtime::{NamedRows, Runtime};
pub use sequences::{CacheEdit, CachePart, Pages, SequenceTracker, StateSlot};
