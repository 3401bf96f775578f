//! A lowered cut: stages of independent tiles, with symbolic accesses and explicit waits.
//!
//! A *site* is what runs a tile: a thread, a part of a GPU's multiprocessor, or a workgroup.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{OpKind, OperandFormat, Reduction, Shape};

/// One cut, as the stages that an executor runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SpatialProgram {
    /// The memory that stages name.
    pub buffers: Vec<Buffer>,
    /// Every site goes through these in order.
    pub stages: Vec<Stage>,
    /// Bytes of scratch that all sites share.
    pub scratch: u64,
    /// Bytes of scratch that each site has to itself.
    pub site_scratch: u64,
}

impl SpatialProgram {
    /// A program of these parts.
    pub fn new(buffers: Vec<Buffer>, stages: Vec<Stage>, scratch: u64, site_scratch: u64) -> Self {
        Self { buffers, stages, scratch, site_scratch }
    }

    /// The reductions whose partial results it holds, each with its buffer.
    pub fn reductions(&self) -> impl Iterator<Item = (&Buffer, Reduction)> {
        self.buffers.iter().filter_map(|buffer| Some((buffer, buffer.format.reduction()?)))
    }

    /// The steps of every stage, in order.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.stages.iter().flat_map(|stage| &stage.steps)
    }
}

/// Where one tensor of the graph is held, in one format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    /// The tensor.
    pub tensor: String,
    /// The tensor's shape in the graph.
    pub shape: Shape,
    /// How its values are held.
    pub format: OperandFormat,
    /// Where.
    pub space: MemorySpace,
}

/// Where a buffer lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemorySpace {
    /// In the pass's table of rows.
    Table,
    /// In the residual stream, which every cut shares.
    Residual,
    /// In the logits.
    Logits,
    /// At this entry of [`Program::ports`](crate::Program::ports).
    Port(usize),
    /// At this entry of the cut's table of constants.
    Constant(usize),
    /// At this entry of the layer's state, in the pages or the region of each row's sequence.
    State(usize),
    /// In an earlier layer's KV cache, which this layer only reads.
    Borrowed {
        /// That layer.
        layer: usize,
        /// The entry of its state.
        slot: usize,
    },
    /// In the partial results of split-KV attention, whose size follows the context.
    Partials,
    /// In shared scratch.
    Scratch {
        /// Where it starts.
        offset: u64,
        /// How much is set aside.
        bytes: u64,
    },
    /// In the scratch of the site that runs the tile. It holds only that tile's rows and columns.
    Site {
        /// Where it starts.
        offset: u64,
        /// How much is set aside.
        bytes: u64,
    },
}

/// Fused ops, cut into independent tiles: one for each row tile, column tile and part. Any site may run any tile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    /// For people: its ops and what they compute.
    pub name: String,
    /// How rows are cut.
    pub row_tiling: RowTiling,
    /// How many tiles the columns are cut into.
    pub column_tiles: usize,
    /// How many parts its reduction axis is cut into. 1 if it has none.
    pub parts: usize,
    /// What a tile does, in order.
    pub steps: Vec<Step>,
    /// What must have finished before a tile starts.
    pub waits: Vec<Wait>,
}

/// How a stage cuts the rows of a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowTiling {
    /// Into tiles of this many rows.
    Rows(usize),
    /// Into the slots of each expert that has any, as this buffer's routing lists them.
    Experts(usize),
}

/// Something that a stage waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// The last stage of the cut before.
    LayerBoundary,
    /// A stage of this cut.
    Stage(usize),
}

/// One op of a stage, over one tile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// What it computes.
    pub task: Task,
    /// The op's operands. It reads them all, and writes the one that it updates in place.
    pub operands: Vec<Access>,
    /// The first operand again, as blocks, where the layers of a kind differ in whether their weights are quantised.
    pub blocks: Option<Access>,
    /// Where the result goes.
    pub result: Option<Access>,
    /// Bytes of the site's scratch for the kernel's own use.
    pub temp: Range<u64>,
}

impl Step {
    /// Every access, and whether it writes.
    pub fn accesses(&self) -> impl Iterator<Item = (&Access, bool)> {
        let updated = self.task.op().and_then(OpKind::updates);
        let operands = self.operands.iter().enumerate().map(move |(i, access)| (access, Some(i) == updated));
        let blocks = self.blocks.iter().map(|access| (access, false));
        operands.chain(blocks).chain(self.result.iter().map(|access| (access, true)))
    }

    /// What the step writes: its result, or else its first operand.
    pub fn written(&self) -> Option<&Access> {
        self.result.as_ref().or(self.operands.first())
    }
}

/// What a step computes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// The op at this index of the graph.
    Op(usize, OpKind),
    /// The same values as blocks.
    Quantise,
    /// The same values as bf16.
    Round,
    /// An attention's whole result, from its partial results in their fixed order.
    Merge,
    /// A product's whole result, from its partial sums in their order.
    AddParts,
    /// A routing, from every row's choices.
    Sort,
}

impl Task {
    /// Its name, for people.
    pub fn name(&self) -> String {
        match self {
            Self::Op(_, kind) => kind.name(),
            Self::Quantise => "quantise".into(),
            Self::Round => "round".into(),
            Self::Merge => "merge".into(),
            Self::AddParts => "add_parts".into(),
            Self::Sort => "sort".into(),
        }
    }

    /// Its op, unless it only changes a format.
    #[inline]
    pub fn op(&self) -> Option<&OpKind> {
        if let Self::Op(_, kind) = self { Some(kind) } else { None }
    }
}

/// The rows and columns of a buffer that a tile touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// The buffer's index.
    pub buffer: usize,
    /// Its rows.
    pub rows: RowSet,
    /// Its columns.
    pub cols: Span,
}

/// The rows of a buffer that a tile touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowSet {
    /// The tile's own rows.
    Tile,
    /// The same, looked up in the table of the rows that need logits.
    Wanted,
    /// The tile's slots, looked up in the routing's table of each slot's row.
    Routed,
    /// The tile's own rows of the partial results of the tile's part.
    Part,
    /// The tile's own rows of the partial results of every part that those rows see.
    AllParts,
    /// The matrix or the bias of the tile's expert.
    Expert,
    /// State of the tile's sequences: at the rows' positions if written, and up to them if read.
    Positions,
    /// All of them.
    All,
}

/// The columns that column tile `p` of a stage touches: `len` from `p / share * step`, cut off at `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// How many neighbouring column tiles touch the same columns.
    pub share: usize,
    /// How far the next ones start.
    pub step: usize,
    /// How many columns.
    pub len: usize,
    /// The tensor's width.
    pub end: usize,
}

impl Span {
    /// The columns of one column tile.
    #[inline]
    pub fn of(&self, column_tile: usize) -> Range<usize> {
        let start = if self.share == 1 { column_tile } else { column_tile / self.share } * self.step;
        start..self.end.min(start + self.len)
    }
}
