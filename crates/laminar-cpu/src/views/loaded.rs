//! The stages of a pass, with the certified size of every buffer that their steps touch.

use std::ops::Range;

use laminar_check::Certified;
use laminar_ir::{
    Binding, BoundStage, BoundStep, Buffer, Layout, MemorySpace, Operand, OperandFormat, Program, RowCut, RowTiling,
    Stage, Step, Target, Task, bind,
};

/// A stage of a certified program, ready to be split into views.
pub(crate) struct LoadedStage {
    bound: BoundStage,
    pub(super) steps: Vec<LoadedStep>,
    /// The routing that gives the stage its row tiles, if it is a stage of experts.
    pub(super) routing: Option<LoadedOperand>,
    pub(super) row_cut: RowCut,
    /// Whether nothing but the logits depends on it, so that it need run only for the rows that ask for those.
    pub(super) serves_only_logits: bool,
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
        let bound = lowered.zip(bind(program, layout));
        let mut stages = Vec::from_iter(bound.map(|((loader, stage), bound)| loader.stage(stage, bound)));
        // A stage that runs for every row needs the same of all that it waits for.
        for index in (0..stages.len()).rev() {
            let (earlier, [stage, ..]) = stages.split_at_mut(index) else { continue };
            if !stage.serves_only_logits && !stage.bound.cut.is_head() {
                stage.bound.waits.iter().for_each(|wait| earlier[*wait].serves_only_logits = false);
            }
        }
        stages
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
        // A GPU runs its own stages for every row, and so expects every row of those that it leaves to the CPU.
        let is_on_cpu = matches!(self.program.target, Target::Cpu(_));
        let serves_only_logits = is_on_cpu && !bound.cut.is_head() && !self.writes_what_lasts(stage);
        LoadedStage { row_cut: RowCut::of(&bound), serves_only_logits, bound, steps, routing }
    }

    /// Whether `stage` writes state, or one of the program's outputs.
    fn writes_what_lasts(&self, stage: &Stage) -> bool {
        let buffers = &self.program.kind_of(self.binding).program.buffers;
        let mut written = stage.steps.iter().flat_map(Step::accesses).filter(|(_, writes)| *writes);
        written.any(|(access, _)| matches!(buffers[access.buffer].space, MemorySpace::State(_) | MemorySpace::Port(_)))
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
            Task::Quantise | Task::Round | Task::Merge | Task::AddParts | Task::Sort => (None, None),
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
        let bytes = match space {
            MemorySpace::Residual | MemorySpace::Logits | MemorySpace::Port(_) => format.bytes(shape, program.max_rows),
            MemorySpace::Scratch { bytes, .. } | MemorySpace::Site { bytes, .. } => bytes,
            MemorySpace::Partials => {
                let parts = format.reduction().map_or(0, |reduction| reduction.parts_below(layout.ctx));
                parts as u64 * format.bytes(shape, program.max_rows)
            }
            MemorySpace::Constant(slot) => layout.tensors[binding.constants[slot]].bytes,
            MemorySpace::State(_) | MemorySpace::Borrowed { .. } => {
                layout.state_in(binding.cut, space).map_or(0, |state| state.bytes)
            }
            MemorySpace::Table => 0,
        };
        LoadedOperand { bound: *bound, bytes: bytes as usize }
    }
}
