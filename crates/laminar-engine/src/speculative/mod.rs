//! Speculative decoding: proposes draft tokens for one pass to verify: by n-gram lookup, with a draft model, or by
//! multi-token prediction (MTP).
//!
//! [`laminar_runtime::policy`] decides how many to propose. The scheduler accepts a draft token only if it is the token
//! that sampling picks, so answers do not change.

mod draft_model;
mod drafter;
mod mtp;
mod ngram;
mod state;

pub(crate) use draft_model::DraftModel;
pub(crate) use drafter::{Drafter, Source};
pub(crate) use mtp::Mtp;
pub(crate) use state::{DraftRequest, Speculation};
