//! How a pass shares each stage among the GPU's blocks, of which there is one for each multiprocessor.
//!
//! A block may run some of the rows of a certified tile, or several tiles of one stage side by side. The first is safe where
//! the checker has proved the stage for tiles shorter than a pass. The second is a schedule like any other, since a block
//! has the scratch of [`Target::SITES_OF_MULTIPROCESSOR`] sites.

use std::ops::Range;

use laminar_ir::{BoundStage, PANEL, PassSize, Target};

use crate::codegen::method::Method;
use crate::codegen::tables::Share;

/// The most rows whose product a block splits by depth. With more, it wants four panels, which then share each row.
const FEW_ROWS: usize = 32;

/// All that a pass's schedule depends on.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub size: PassSize,
    /// How many runs of rows flash attention has.
    pub runs: usize,
    pub sequences: usize,
    /// The most rows that a pass may hold.
    pub max_rows: usize,
    pub blocks: usize,
}

/// The most rows in a run of flash attention.
pub(super) fn run_rows(stages: &[BoundStage]) -> usize {
    stages.iter().filter(|stage| stage.reduction.is_some()).map(|stage| stage.tile_rows).min().unwrap_or(usize::MAX)
}

/// The share of the blocks of each stage in `step`. It ends at the head if no row needs logits.
///
/// A stage takes the blocks after those of the stage before, so that stages with no wait between them, such as the
/// projections of q, k and v, run side by side where they fit. A stage with no matrix takes the last blocks, which are the
/// likeliest to be idle.
pub(super) fn shares(
    stages: &[BoundStage],
    methods: &[Method],
    step: Range<usize>,
    load: Load,
) -> impl Iterator<Item = Share> {
    step.scan(0, move |next, index| {
        let stage = &stages[index];
        let method = methods[index];
        let rows = Some(stage.rows(load.size)).filter(|rows| *rows > 0)?;
        let portion = Portion::fitted(stage, method, load);
        let blocks = portion.tiles(stage, method, load).min(load.blocks);
        let waits_for_previous = stage.waits.iter().any(|wait| wait + 1 == index);
        let first = match method {
            Method::TensorCoreProducts | Method::F32Products if waits_for_previous || *next + blocks > load.blocks => 0,
            Method::TensorCoreProducts | Method::F32Products => *next,
            _ => load.blocks - blocks,
        };
        *next = first + blocks;
        Some(Share {
            first_block: first as u16,
            blocks: blocks as u16,
            rows: rows as u16,
            tile_rows: portion.rows as u16,
            row_tiles: portion.row_tiles(stage, method, load) as u16,
            joined: portion.joined as u16,
            parts: stage.parts(load.size) as u16,
            unused: 0,
        })
    })
}

/// What a block takes at a time: so many rows of so many column tiles.
#[derive(Clone, Copy)]
struct Portion {
    rows: usize,
    joined: usize,
}

impl Portion {
    /// The smallest portion that gives no block a second turn, or else the largest.
    fn fitted(stage: &BoundStage, method: Method, load: Load) -> Self {
        let is_one_turn = |portion: Self| portion.tiles(stage, method, load) <= load.blocks;
        let whole = Self { rows: stage.tile_rows, joined: 1 };
        let (fewest_rows, fewest_joined, most_joined) = match method {
            // It uses no site's scratch, so any number of its tiles can be joined.
            Method::FlashAttention { heads } => return Self { joined: heads, ..whole },
            Method::BySequence => return whole,
            Method::TensorCoreProducts => {
                let panels = stage.steps[0].out().cols.len.div_ceil(PANEL);
                let most = (Target::SITES_OF_MULTIPROCESSOR / panels).max(1);
                let has_many_rows = stage.routing.is_none() && stage.rows(load.size) > FEW_ROWS;
                (FEW_ROWS, if has_many_rows { most } else { 1 }, most)
            }
            Method::Merge => (1, Target::SITES_OF_MULTIPROCESSOR, Target::SITES_OF_MULTIPROCESSOR),
            Method::AddParts => (1, 1, Target::SITES_OF_MULTIPROCESSOR),
            Method::F32Products | Method::Plain => (1, 1, 1),
        };
        let joined = (fewest_joined..most_joined).find(|&joined| is_one_turn(Self { joined, ..whole }));
        let mut portion = Self { joined: joined.unwrap_or(most_joined), ..whole };
        if stage.tile_rows < load.max_rows {
            while portion.rows.is_multiple_of(2 * fewest_rows)
                && is_one_turn(Self { rows: portion.rows / 2, ..portion })
            {
                portion.rows /= 2;
            }
        }
        portion
    }

    fn row_tiles(self, stage: &BoundStage, method: Method, load: Load) -> usize {
        match method {
            Method::FlashAttention { .. } => load.runs,
            Method::BySequence => load.sequences,
            _ if stage.routing.is_some() => stage.row_tiles(load.size),
            _ => stage.rows(load.size).div_ceil(self.rows),
        }
    }

    fn tiles(self, stage: &BoundStage, method: Method, load: Load) -> usize {
        self.row_tiles(stage, method, load) * stage.parts(load.size) * stage.column_tiles.div_ceil(self.joined)
    }
}

/// For a graph with a launch for each stage, the stages that each must follow: its certified waits, and the stages that
/// last used the scratch of its `assigned` blocks, if it uses any. All are counted from the stage `first`.
pub(super) fn predecessors(
    stages: &[BoundStage],
    first: usize,
    assigned: &[Range<usize>],
    blocks: usize,
) -> Vec<Vec<usize>> {
    let mut last_users = vec![None; blocks];
    let mut all = Vec::new();
    for (index, (stage, blocks)) in stages[first..].iter().zip(assigned).enumerate() {
        let mut earlier = Vec::from_iter(stage.waits.iter().map(|wait| wait - first));
        if stage.steps.iter().any(|step| step.out().in_site) {
            earlier.extend(last_users[blocks.clone()].iter_mut().filter_map(|user| user.replace(index)));
        }
        earlier.sort_unstable();
        earlier.dedup();
        all.push(earlier);
    }
    all
}
