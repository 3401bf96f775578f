//! Cuts a pass into dispatches, and those into submissions.
//!
//! A desktop resets a GPU that one submission keeps busy for long: Windows after two seconds. So each has a bound on its work, and a
//! stage that is past that bound is cut between its tiles.

use laminar_ir::{BoundStage, Macs, PassSize};

use crate::codegen::{Share, is_by_sequence};
use crate::memory::uses_site;

/// With fewer rows than this, a pass waits for memory, and takes as long as it would with so many.
const MEMORY_BOUND_ROWS: usize = 16;
/// So that the GPU starts on a pass while the host records the rest.
const MAX_DISPATCHES: usize = 64;
/// The most workgroups that every adapter allows along one axis.
const MAX_WORKGROUPS: usize = 65_535;

/// What the schedule knows of a stage.
pub(crate) struct Load {
    macs_of_row: f64,
    /// For each position that a row sees.
    macs_of_position: f64,
    is_by_sequence: bool,
    max_workgroups: usize,
}

impl Load {
    /// That of `stage`, in a program for so many `sites`.
    pub fn of(stage: &BoundStage, sites: usize) -> Self {
        let mut load = Self {
            macs_of_row: 0.0,
            macs_of_position: 0.0,
            is_by_sequence: is_by_sequence(stage),
            max_workgroups: if uses_site(stage) { sites } else { MAX_WORKGROUPS },
        };
        for (step, kind) in stage.steps.iter().filter_map(|step| Some((step, step.task.op()?))) {
            let shapes = Vec::from_iter(step.operands.iter().map(|operand| operand.shape));
            let written = step.out().shape;
            match kind.operator().macs(&shapes, written.cols) {
                Macs::Negligible => {}
                Macs::PerRow(macs) | Macs::PerStateUpdate(macs) => load.macs_of_row += (written.rows * macs) as f64,
                Macs::PerVisiblePosition(macs) => load.macs_of_position += macs as f64,
            }
        }
        load
    }

    /// The dispatches of `stage` in a pass of this `size` and so many `sequences`, with the multiply-adds of each. Those are at most
    /// `max_macs`, unless one tile has more.
    pub fn dispatches(
        &self,
        stage: &BoundStage,
        size: PassSize,
        sequences: usize,
        max_macs: f64,
    ) -> impl Iterator<Item = (Share, f64)> {
        let rows = stage.rows(size);
        let row_tiles = if self.is_by_sequence { sequences } else { stage.row_tiles(size) };
        let tile_rows = stage.tile_rows;
        let parts = stage.parts(size);
        let tiles = row_tiles * parts * stage.column_tiles;
        let macs =
            rows.max(MEMORY_BOUND_ROWS) as f64 * (self.macs_of_row + self.macs_of_position * size.positions as f64);
        let macs_of_tile = macs / tiles as f64;
        let together = ((max_macs / macs_of_tile) as usize).max(1);
        let max_workgroups = self.max_workgroups;
        (0..tiles).step_by(together).map(move |first| {
            let count = together.min(tiles - first);
            let numbers = [first, first + count, count.min(max_workgroups), rows, tile_rows, row_tiles, parts];
            let [first, end, workgroups, rows, tile_rows, row_tiles, parts] = numbers.map(|number| number as u32);
            (Share { first, end, workgroups, rows, tile_rows, row_tiles, parts }, count as f64 * macs_of_tile)
        })
    }
}

/// Dispatches that have not been submitted yet, each with the number of its stage.
#[derive(Default)]
pub(crate) struct Submission {
    pub dispatches: Vec<(usize, Share)>,
    macs: f64,
}

impl Submission {
    pub fn has_room(&self, macs: f64, max_macs: f64) -> bool {
        self.dispatches.len() < MAX_DISPATCHES && self.macs + macs <= max_macs
    }

    pub fn add(&mut self, stage: usize, share: Share, macs: f64) {
        self.dispatches.push((stage, share));
        self.macs += macs;
    }
}

#[cfg(test)]
mod tests {
    use laminar_ir::Cut;

    use super::*;

    #[test]
    fn a_long_stage_is_cut_between_its_tiles() {
        // The head of a model with 262,144 tokens and a width of 4,096: 8,192 panels by 8 row tiles, of 2^23 multiply-adds each.
        let stage = BoundStage {
            steps: Vec::new(),
            column_tiles: 8192,
            tile_rows: 64,
            routing: None,
            reduction: None,
            max_parts: 1,
            cut: Cut::Head,
            waits: Vec::new(),
        };
        let load =
            Load { macs_of_row: f64::from(1 << 30), macs_of_position: 0.0, is_by_sequence: false, max_workgroups: 256 };
        let size = PassSize { rows: 512, head_rows: 512, positions: 512 };
        let shares = load
            .dispatches(&stage, size, 1, 2f64.powi(33))
            .map(|(share, _)| (share.first, share.end, share.workgroups));
        assert!(shares.eq((0..64).map(|n| (1024 * n, 1024 * (n + 1), 256))));
    }
}
