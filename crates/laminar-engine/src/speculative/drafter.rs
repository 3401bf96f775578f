//! The sources of draft tokens.

use laminar_ir::{EngineError, Program, RowTiling};
use laminar_runtime::policy::{Batch, DraftBudget};

use super::{DraftModel, DraftRequest};
use crate::prefix_cache::PrefixCache;

pub(crate) enum Drafter {
    Ngram,
    Model(Box<DraftModel>),
}

impl Drafter {
    /// Gives draft tokens to the `decoding` sequences of `batch`, which is the next pass of `target`.
    pub fn propose<'a>(
        &mut self,
        decoding: impl Iterator<Item = DraftRequest<'a>>,
        batch: &Batch,
        target: &Program,
    ) -> Result<(), EngineError> {
        let budget = DraftBudget::new(batch, is_moe(target));
        match self {
            Self::Model(model) => model.propose(decoding, budget, target.vocab),
            Self::Ngram => {
                for DraftRequest { tokens, room, speculation, .. } in decoding {
                    speculation.lookup.catch_up(tokens);
                    let count = budget.lookup_tokens(speculation.lookup.acceptance_rates(), room);
                    speculation.drafts.extend(speculation.lookup.continuation(tokens).take(count));
                }
                Ok(())
            }
        }
    }

    /// The draft model's KV cache, if there is such a model.
    pub fn cache(&mut self) -> Option<&mut PrefixCache> {
        if let Self::Model(model) = self { Some(&mut model.cache) } else { None }
    }
}

fn is_moe(program: &Program) -> bool {
    let mut stages = program.kinds.iter().flat_map(|kind| &kind.program.stages);
    stages.any(|stage| matches!(stage.row_tiling, RowTiling::Experts(_)))
}
