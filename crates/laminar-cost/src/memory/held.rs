//! The bytes that one card holds: weights, scratch, and each sequence's KV cache and state.

use std::sync::Arc;

use laminar_ir::{Layout, PAGE_TOKENS};
use serde::Serialize;

use crate::deployment::MAX_BATCH;
use crate::planner::Lowered;
use crate::{PlanError, Planner, Serving};

/// The bytes of one card's `Layout`, with a draft model's added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Memory {
    /// The weights.
    pub weights: f64,
    /// The rotary tables and scratch.
    pub scratch: f64,
    /// A pool of a chosen size. Without one, each sequence's share of the pool is in `sequence`.
    pub pool: f64,
    /// Each sequence's KV cache and recurrent state, outside such a pool.
    pub sequence: f64,
}

impl Memory {
    /// This with a `layout` for one sequence, whose pool is to have `cache_tokens` if those are given.
    pub(super) fn plus(mut self, layout: &Layout, cache_tokens: Option<usize>) -> Self {
        self.weights += layout.weight_bytes() as f64;
        self.scratch += (layout.pool.address - layout.weight_bytes()) as f64;
        self.sequence += layout.region as f64;
        match cache_tokens {
            Some(tokens) => self.pool += tokens.div_ceil(PAGE_TOKENS) as f64 * layout.pool.page as f64,
            None => self.sequence += layout.pool.bytes() as f64,
        }
        self
    }

    /// The total with this many sequences.
    pub fn total(&self, sequences: usize) -> f64 {
        self.weights + self.scratch + self.pool + sequences as f64 * self.sequence
    }

    /// How many sequences fit in `capacity`.
    pub(crate) fn sequences_in(&self, capacity: f64) -> usize {
        ((capacity - self.total(0)) / self.sequence.max(1.0)).min(MAX_BATCH as f64) as usize
    }
}

impl Planner<'_> {
    /// The models that one card of `serving` holds: the main one, and the draft model if there is one.
    pub(super) fn held_models(&self, serving: &Serving) -> Result<Vec<Arc<Lowered>>, PlanError> {
        let mut models = vec![self.lower(serving)?];
        models.extend(self.lower_draft(serving)?);
        Ok(models)
    }

    pub(crate) fn memory(&self, serving: &Serving) -> Result<Memory, PlanError> {
        let add = |memory: Memory, model: &Arc<Lowered>| memory.plus(&model.layout, serving.cache_tokens);
        Ok(self.held_models(serving)?.iter().fold(Memory::default(), add))
    }
}
