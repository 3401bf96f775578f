//! The sources of draft tokens.

use std::time::Duration;

use laminar_ir::{EngineError, Program, RowTiling};
use laminar_runtime::policy::{Batch, DraftBudget, RowCost};
use laminar_runtime::{Backend, Row};

use super::{DraftModel, DraftRequest, Mtp};
use crate::prefix_cache::PrefixCache;

/// Where draft tokens come from.
pub(crate) enum Source {
    Ngram,
    Model(Box<DraftModel>),
    Mtp(Mtp),
}

pub(crate) struct Drafter {
    source: Source,
    /// What the target model's passes have shown of the cost of a draft token's row.
    row_cost: RowCost,
    /// Whether it learns from their times.
    pub is_timed: bool,
}

impl Drafter {
    pub fn new(source: Source, target: &Program) -> Self {
        Self { source, row_cost: RowCost::new(is_moe(target)), is_timed: true }
    }

    /// Records the `time` of a pass of the target model in which all the sequences decode, with `drafts` in all.
    pub fn record_pass(&mut self, sequences: usize, drafts: usize, time: Duration) {
        if self.is_timed {
            self.row_cost.record(sequences, drafts, time.as_secs_f64());
        }
    }

    /// Gives draft tokens to the `decoding` sequences of `batch`, which is the next pass of `target`.
    pub fn propose<'a>(
        &mut self,
        decoding: impl Iterator<Item = DraftRequest<'a>>,
        batch: &Batch,
        target: &mut dyn Backend,
    ) -> Result<(), EngineError> {
        let budget = DraftBudget::new(batch, &self.row_cost);
        match &mut self.source {
            Source::Model(model) => model.propose(decoding, budget, target.program().vocab),
            Source::Mtp(mtp) => mtp.propose(decoding, budget, target),
            Source::Ngram => {
                for DraftRequest { tokens, room, speculation, .. } in decoding {
                    speculation.lookup.catch_up(tokens);
                    let count = budget.lookup_tokens(speculation.lookup.acceptance_rates(), room);
                    speculation.drafts.extend(speculation.lookup.continuation(tokens).take(count));
                }
                Ok(())
            }
        }
    }

    /// Lets multi-token prediction keep up after a pass of `target` over `rows`. See [`Mtp::follow`].
    pub fn follow<'a>(
        &mut self,
        advanced: impl Iterator<Item = (DraftRequest<'a>, bool)>,
        rows: &[Row],
        target: &mut dyn Backend,
    ) -> Result<(), EngineError> {
        if let Source::Mtp(mtp) = &mut self.source { mtp.follow(advanced, rows, target) } else { Ok(()) }
    }

    /// The draft model's KV cache, if there is such a model.
    pub fn cache(&mut self) -> Option<&mut PrefixCache> {
        if let Source::Model(model) = &mut self.source { Some(&mut model.cache) } else { None }
    }
}

fn is_moe(program: &Program) -> bool {
    let mut stages = program.kinds.iter().flat_map(|kind| &kind.program.stages);
    stages.any(|stage| matches!(stage.row_tiling, RowTiling::Experts(_)))
}
