//! The scheduler's policy: what continuous batching runs next, decided from lengths and counts of pages alone.
//!
//! Nothing here has a clock, a model, a sampler or a token, so a simulation can drive the same decisions as an engine.
//! Before each pass, a driver asks four things in order:
//!
//! 1. [`Admission`]: which waiting requests start, and as which sequences.
//! 2. [`Batch`]: how many rows each running sequence gets, with long prompts split by chunked prefill.
//! 3. [`preempted`]: which sequence gives way, if the pool has too few pages for those rows.
//! 4. [`DraftBudget`]: how many draft tokens each decoding sequence adds, for speculative decoding. The driver tells
//!    [`RowCost`] how long its passes took.

mod admission;
mod batch;
mod drafts;
#[cfg(test)]
mod properties;
mod row_cost;

pub use admission::{Admission, CachedPrefix, Decision, Waiting, pages_to_reserve, preempted};
pub use batch::{Batch, Phase};
pub use drafts::{Acceptance, DraftBudget, update_rate};
pub use row_cost::RowCost;
