//! The banks that one stage binds. Its shader sees those of a space as if they lay end to end.

use std::collections::BTreeSet;

use laminar_ir::{BoundStage, EngineError};

use super::addresses::{Addresses, Extent, Space};

/// A shader counts words in a u32.
const MAX_BYTES: u64 = 4 << 32;

pub(crate) struct Window {
    pub bank_bytes: u64,
    /// For each space, the numbers of the banks.
    banks: [BTreeSet<u64>; 3],
}

/// Whether a tile of `stage` keeps any value in its site's scratch.
pub(crate) fn uses_site(stage: &BoundStage) -> bool {
    stage.steps.iter().any(|step| step.out().in_site)
}

impl Window {
    /// That of `stage`, whose number is `index`.
    pub fn of(stage: &BoundStage, index: usize, addresses: &Addresses, bank_bytes: u64) -> Result<Self, EngineError> {
        let of_steps = stage.steps.iter().flat_map(|step| step.operands.iter().chain(&step.result));
        let operands = of_steps.chain(&stage.routing).filter_map(|operand| addresses.of_operand(operand, index));
        let tables = stage.steps.iter().filter_map(|step| addresses.rotary_table(step));
        let mut banks: [BTreeSet<u64>; 3] = Default::default();
        for Extent { space, bytes } in operands.chain(tables).chain(uses_site(stage).then(|| addresses.sites())) {
            banks[space as usize].extend(bytes.start / bank_bytes..bytes.end.div_ceil(bank_bytes));
        }
        if banks.iter().any(|banks| banks.len() as u64 * bank_bytes > MAX_BYTES) {
            return Err(EngineError::Device("a stage touches more than the shaders' limit of 16 GiB".into()));
        }
        Ok(Self { bank_bytes, banks })
    }

    pub fn banks(&self, space: Space) -> &BTreeSet<u64> {
        &self.banks[space as usize]
    }

    /// The word at which the shader finds the start of an `extent` that the stage touches.
    pub fn word_of(&self, Extent { space, bytes }: Extent) -> u32 {
        let banks_before = self.banks(space).range(..bytes.start / self.bank_bytes).count() as u64;
        ((banks_before * self.bank_bytes + bytes.start % self.bank_bytes) / 4) as u32
    }
}
