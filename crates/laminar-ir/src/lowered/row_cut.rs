//! Where a device may cut a certified tile's rows, to have more tiles in a pass.

use crate::{BoundStage, BoundStep, StateUse, Task, Usage};

/// Where the rows of a stage may be cut. Each variant allows less than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowCut {
    /// Its rows have nothing in common.
    #[default]
    Anywhere,
    /// Its rows share weights, which each tile reads again.
    InBandsOfProducts,
    /// It carries state from each row of a sequence to the next.
    BetweenSequences,
    /// One tile has them all.
    Nowhere,
}

impl RowCut {
    /// That of the most demanding of its steps.
    pub fn of(stage: &BoundStage) -> Self {
        stage.steps.iter().map(Self::of_step).max().unwrap_or_default()
    }

    fn of_step(step: &BoundStep) -> Self {
        let kind = match &step.task {
            Task::Op(_, kind) => kind,
            Task::Quantise | Task::Round | Task::Merge | Task::AddParts => return Self::Anywhere,
            Task::Sort => return Self::Nowhere,
        };
        let shapes = Vec::from_iter(step.operands.iter().map(|operand| operand.shape));
        let needs_all_rows = kind.operator().footprint(&shapes, step.out().shape.cols).needs_all_rows;
        match kind.operator().state(&shapes) {
            StateUse::Owns(_) => Self::BetweenSequences,
            _ if needs_all_rows => Self::Nowhere,
            _ if kind.operand_where(Usage::is_multiplied).is_some() => Self::InBandsOfProducts,
            _ => Self::Anywhere,
        }
    }
}
