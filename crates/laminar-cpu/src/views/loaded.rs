//! The stages of a pass, with the certified size of every buffer that their steps touch.

use std::ops::Range;

use laminar_check::Certified;
use laminar_ir::{
    Binding, BoundStage, BoundStep, Buffer, Cut, Layout, MemorySpace, Operand, OperandFormat, Program, RowTiling,
    Stage, Step, Task, bind,
};

/// A stage of a certified program, ready to be split into views.
pub(crate) struct LoadedStage {
    bound: BoundStage,
    pub(super) steps: Vec<LoadedStep>,
    /// The routing that gives the stage its row tiles, if it is a stage of experts.
    pub(super) routing: Option<LoadedOperand>,
}

pub(super) struct LoadedStep {
    pub operands: Vec<LoadedOperand>,
    pub result: Option<LoadedOperand>,
    /// The index of the operand that the step updates in place.
    pub updated: Option<usize>,
    /// The kernel's temporary, within its site's scratch.
    pub temp: Range<usize>,
    /// The addresses of the op's RoPE table. Empty for an op that has none.
    pub rope_table: Range<usize>,
}

pub(super) struct LoadedOperand {
    pub bound: Operand,
    /// The size of the operand's buffer, which starts at the operand's address.
    pub bytes: usize,
}

impl LoadedStage {
    /// The stages of a whole pass, in order.
    pub fn all(certified: &Certified) -> Vec<Self> {
        let program = certified.program();
        let layout = certified.layout();
        let lowered = program.cuts.iter().flat_map(|binding| {
            let loader = Loader { program, layout, binding };
            program.kind_of(binding).program.stages.iter().map(move |stage| (loader, stage))
        });
        lowered.zip(bind(program, layout)).map(|((loader, stage), bound)| loader.stage(stage, bound)).collect()
    }

    #[inline(always)]
    pub fn bound(&self) -> &BoundStage {
        &self.bound
    }

    /// The matrix that the stage's first step reads, if it reads one as its second operand.
    pub fn first_matrix(&self) -> Option<&Operand> {
        let operand = &self.steps[0].operands.get(1)?.bound;
        matches!(operand.format, OperandFormat::Panels(_)).then_some(operand)
    }

    /// Sets the stride of the last step's result, as a fault in binding would.
    #[cfg(test)]
    pub fn set_result_stride(&mut self, stride: usize) {
        self.steps.last_mut().unwrap().result.as_mut().unwrap().bound.stride = stride;
    }
}

/// Looks up the sizes of one cut's buffers.
#[derive(Clone, Copy)]
struct Loader<'a> {
    program: &'a Program,
    layout: &'a Layout,
    binding: &'a Binding,
}

impl Loader<'_> {
    fn stage(&self, stage: &Stage, bound: BoundStage) -> LoadedStage {
        let steps = stage.steps.iter().zip(&bound.steps).map(|(step, bound)| self.step(step, bound)).collect();
        let routing = match (stage.row_tiling, &bound.routing) {
            (RowTiling::Experts(buffer), Some(routing)) => Some(self.operand(buffer, routing)),
            _ => None,
        };
        LoadedStage { bound, steps, routing }
    }

    fn step(&self, step: &Step, bound: &BoundStep) -> LoadedStep {
        let operands = step.operands.iter().zip(&bound.operands).map(|(access, operand)| {
            // Binding puts the quantised activation in place of the floats where this layer's weights take it.
            let access = step.blocks.as_ref().filter(|_| operand.format == OperandFormat::Blocks).unwrap_or(access);
            self.operand(access.buffer, operand)
        });
        let result = step.result.zip(bound.result).map(|(access, result)| self.operand(access.buffer, &result));
        let (updated, rope) = match &step.task {
            Task::Op(_, kind) => (kind.updates(), kind.rope()),
            Task::Quantise | Task::Merge => (None, None),
        };
        let rope_bytes = rope.map_or(0, |rope| 4 * rope.dims * self.layout.ctx);
        LoadedStep {
            operands: operands.collect(),
            result,
            updated,
            temp: bound.temp.clone(),
            rope_table: bound.table..bound.table + rope_bytes,
        }
    }

    fn operand(&self, buffer: usize, bound: &Operand) -> LoadedOperand {
        let Self { program, layout, binding } = self;
        let Buffer { shape, format, space, .. } = program.kind_of(binding).program.buffers[buffer];
        let bytes = match (space, binding.cut) {
            (MemorySpace::Residual | MemorySpace::Logits | MemorySpace::Port(_), _) => {
                format.bytes(shape, program.max_rows)
            }
            (MemorySpace::Scratch { bytes, .. } | MemorySpace::Site { bytes, .. }, _) => bytes,
            (MemorySpace::Partials, _) => {
                let parts = format.reduction().map_or(0, |reduction| reduction.parts_below(layout.ctx));
                parts as u64 * format.bytes(shape, program.max_rows)
            }
            (MemorySpace::Constant(slot), _) => layout.tensors[binding.constants[slot]].bytes,
            (MemorySpace::State(slot), Cut::Layer(layer)) => layout.blocks[layer].states[slot].bytes,
            (MemorySpace::Table | MemorySpace::State(_), _) => 0,
        };
        LoadedOperand { bound: *bound, bytes: bytes as usize }
    }
}
