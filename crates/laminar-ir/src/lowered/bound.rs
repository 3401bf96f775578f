//! Resolves every cut's accesses to addresses, once, so that a tile only has to multiply and add.
#![allow(missing_docs, reason = "the other fields are those of `Stage`, `Step`, `Access` and `Buffer`")]

use std::ops::Range;

use laminar_formats::Format;

use crate::{
    Access, Binding, Collective, Cut, Layout, MemorySpace, OpKind, OperandFormat, PANEL, Program, Reduction, RowSet,
    RowTiling, ScratchMap, Shape, Span, Stage, StateShape, Step, Task, Wait,
};

/// A stage of one cut.
#[derive(Clone, Debug)]
pub struct BoundStage {
    pub steps: Vec<BoundStep>,
    pub column_tiles: usize,
    /// Rows in a tile, unless `routing` gives each expert's.
    pub tile_rows: usize,
    pub routing: Option<Operand>,
    /// Its reduction axis, if it is an attention's.
    pub reduction: Option<Reduction>,
    /// The most parts that its reduction axis has: of positions, or of a product's depth.
    pub max_parts: usize,
    /// The head's rows are those that need logits.
    pub cut: Cut,
    /// Indices among the stages of every cut. They are all in its own step.
    pub waits: Vec<usize>,
}

/// All that decides how many tiles the stages of a pass have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PassSize {
    pub rows: usize,
    /// The rows that need logits.
    pub head_rows: usize,
    /// One past the highest position of any row.
    pub positions: usize,
}

/// A step of one cut.
#[derive(Clone, Debug)]
pub struct BoundStep {
    pub task: Task,
    pub operands: Vec<Operand>,
    pub result: Option<Operand>,
    /// Within the site's scratch.
    pub temp: Range<usize>,
    /// The address of the op's RoPE table.
    pub table: usize,
}

impl BoundStep {
    /// What the step writes: its result, or else its first operand.
    #[inline(always)]
    pub fn out(&self) -> &Operand {
        self.result.as_ref().unwrap_or(&self.operands[0])
    }
}

/// A stage at which tensor-parallel ranks meet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exchange {
    pub from: Operand,
    pub to: Operand,
    /// The columns of the result that each rank's part goes to, and whether they add up there.
    pub columns: Vec<Range<usize>>,
    pub is_sum: bool,
    /// The widest part.
    pub part: usize,
}

impl BoundStage {
    /// What it exchanges, if it is a collective. It then has no tile for a site to run.
    pub fn exchange(&self) -> Option<Exchange> {
        let step = &self.steps[0];
        let collective = step.task.op()?.collective()?;
        let from = *step.operands.first()?;
        let to = step.result?;
        let mut columns = Vec::new();
        match &collective {
            Collective::Sum(ranks) => columns.resize(*ranks, 0..to.shape.cols),
            Collective::Gather(widths) => {
                let mut start = 0;
                for width in widths {
                    columns.push(start..start + width);
                    start += width;
                }
            }
        }
        let part = columns.iter().map(Range::len).max()?;
        Some(Exchange { from, to, part, columns, is_sum: matches!(collective, Collective::Sum(_)) })
    }

    /// How many tiles it has in a pass of this `size`. Some may be empty.
    #[inline]
    pub fn tiles(&self, size: PassSize) -> usize {
        self.row_tiles(size) * self.parts(size) * self.column_tiles
    }

    /// How many row tiles it has in such a pass. Those past the number of experts that were chosen are empty.
    #[inline]
    pub fn row_tiles(&self, size: PassSize) -> usize {
        match self.routing {
            Some(routing) => routing.shape.cols.min(size.rows * routing.shape.rows),
            None => self.rows(size).div_ceil(self.tile_rows),
        }
    }

    /// How many parts of its reduction axis such a pass reaches.
    #[inline]
    pub fn parts(&self, size: PassSize) -> usize {
        self.reduction.map_or(self.max_parts, |reduction| reduction.parts_below(size.positions))
    }

    /// How many rows it runs over in such a pass.
    #[inline]
    pub fn rows(&self, size: PassSize) -> usize {
        if self.cut.is_head() { size.head_rows } else { size.rows }
    }
}

/// An access, with its buffer's address.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// Within a site's scratch if `in_site`, within a page or a region for state, and else within the layout.
    pub address: usize,
    pub in_site: bool,
    pub format: OperandFormat,
    pub shape: Shape,
    /// Bytes from one row of an activation to the next, or from one panel of a matrix to the next.
    pub stride: usize,
    /// Of partial results, the bytes from one part to the next.
    pub part_stride: usize,
    pub rows: RowSet,
    pub cols: Span,
    /// The format of a matrix.
    pub weight_format: Format,
    pub state: Option<StateShape>,
}

/// The stages of every cut, in order.
pub fn bind(program: &Program, layout: &Layout) -> Vec<BoundStage> {
    let mut stages = Vec::new();
    let scratch = layout.scratch(program);
    for binding in &program.cuts {
        let binder = Binder { program, layout, binding, scratch, first: stages.len() };
        stages.extend(program.kind_of(binding).program.stages.iter().map(|stage| binder.stage(stage)));
    }
    stages
}

struct Binder<'a> {
    program: &'a Program,
    layout: &'a Layout,
    binding: &'a Binding,
    scratch: ScratchMap,
    /// The index of the cut's first stage.
    first: usize,
}

impl Binder<'_> {
    fn stage(&self, stage: &Stage) -> BoundStage {
        let wait = |wait: &Wait| match wait {
            Wait::LayerBoundary if self.binding.cut == Cut::DraftLayer => None,
            Wait::LayerBoundary => self.first.checked_sub(1),
            Wait::Stage(stage) => Some(self.first + stage),
        };
        let (tile_rows, routing) = match stage.row_tiling {
            RowTiling::Rows(rows) => (rows, None),
            RowTiling::Experts(buffer) => {
                let cols = Span { share: 1, step: 0, len: 0, end: 0 };
                (self.program.max_rows, Some(self.operand(&Access { buffer, rows: RowSet::All, cols })))
            }
        };
        let steps: Vec<_> = stage.steps.iter().map(|step| self.step(step)).collect();
        BoundStage {
            reduction: steps[0].out().format.reduction(),
            max_parts: stage.parts,
            steps,
            column_tiles: stage.column_tiles,
            tile_rows,
            routing,
            cut: self.binding.cut,
            waits: stage.waits.iter().filter_map(wait).collect(),
        }
    }

    fn step(&self, step: &Step) -> BoundStep {
        let mut operands: Vec<_> = step.operands.iter().map(|access| self.operand(access)).collect();
        // A kind may take its input in both formats. This layer's matrix decides which one the kernel gets.
        if let Some(blocks) = &step.blocks
            && let Some(matrix) = step.task.op().and_then(OpKind::matrix)
            && self.program.packing.takes_blocks(operands[matrix].weight_format)
        {
            operands[0] = self.operand(blocks);
        }
        let rope = step.task.op().and_then(OpKind::rope);
        let table = self.layout.rotary.iter().find(|(table, _)| Some(table) == rope.as_ref());
        BoundStep {
            task: step.task.clone(),
            operands,
            result: step.result.as_ref().map(|access| self.operand(access)),
            temp: step.temp.start as usize..step.temp.end as usize,
            table: table.map_or(0, |(_, address)| *address as usize),
        }
    }

    fn operand(&self, access: &Access) -> Operand {
        let Self { program, layout, binding, scratch, .. } = self;
        let Access { rows, cols, .. } = *access;
        let buffer = &program.kind_of(binding).program.buffers[access.buffer];
        let format = buffer.format;
        let shape = buffer.shape;
        let in_site = matches!(buffer.space, MemorySpace::Site { .. });
        let mut stride = format.stride(if in_site { cols.len } else { shape.cols });
        let mut weight_format = Format::F32;
        let state = layout.state_in(binding.cut, buffer.space);
        let address = match buffer.space {
            MemorySpace::Residual => scratch.residual,
            MemorySpace::Logits => scratch.logits,
            MemorySpace::Partials => scratch.partials,
            MemorySpace::Port(port) => scratch.port(program, port),
            MemorySpace::Scratch { offset, .. } => scratch.shared + offset,
            MemorySpace::Site { offset, .. } => offset,
            MemorySpace::Constant(slot) => {
                let placed = &layout.tensors[binding.constants[slot]];
                weight_format = placed.format;
                stride = PANEL * weight_format.bytes(shape.cols.next_multiple_of(2) as u64) as usize;
                placed.address
            }
            MemorySpace::State(_) | MemorySpace::Borrowed { .. } => state.map_or(0, |placed| placed.offset),
            MemorySpace::Table => 0,
        };
        let state = state.map(|placed| placed.kind.shape(layout.numerics, layout.ctx, program.max_rows));
        let part_stride = if format.parts().is_some() { program.max_rows * stride } else { 0 };
        Operand {
            address: address as usize,
            in_site,
            format,
            shape,
            stride,
            part_stride,
            rows,
            cols,
            weight_format,
            state,
        }
    }
}
