//! Each cut runs a kind of its own graph, on its own constants and state.

use laminar_ir::{
    Binding, Buffer, Cut, CutGraph, Graphs, LOGITS, LayerKind, Layout, MemorySpace, OperandFormat, POSITIONS, Program,
    RESIDUAL, StateKind, TOKENS, Usage,
};

use crate::fault::{Checked, Fault, fault, require};

/// The kinds have been checked.
pub(crate) fn check(graphs: &Graphs, program: &Program, layout: &Layout) -> Checked {
    let cuts = graphs.cuts();
    let in_order = cuts.iter().map(|cut| cut.identity.cut).eq(program.cuts.iter().map(|binding| binding.cut));
    let has_every_layer = layout.blocks.len() == cuts.iter().filter(|cut| cut.identity.cut.is_layer()).count();
    require!(in_order && has_every_layer, RightData, [], "its cuts are not those of the text, in order");
    require!(layout.tensors.len() == program.tensors.len(), Bounds, [], "the layout places other constants");
    check_inputs_and_outputs(graphs, program, layout)?;

    let demands_of = |kinds| Demands::of_each(kinds, graphs);
    let of_ends = demands_of(&program.ends);
    let of_layers = demands_of(&program.kinds);
    for (cut, binding) in cuts.iter().zip(&program.cuts) {
        let demands = match binding.cut {
            Cut::Layer(_) => of_layers.get(binding.kind).filter(|it| matches!(it.kind.identity.cut, Cut::Layer(_))),
            end => of_ends.get(binding.kind).filter(|demands| demands.kind.identity.cut == end),
        };
        let checked = match demands {
            Some(demands) => demands.check(cut, binding, program, layout),
            None => Err(fault!(RightData, [], "it has no kind")),
        };
        checked.map_err(|fault| Box::new(Fault { kind: Some(binding.cut.to_string()), ..*fault }))?;
    }
    Ok(())
}

/// The runtime checks tokens against `vocab` and positions against `ctx` as they enter a pass, so every table must have
/// that many rows.
fn check_inputs_and_outputs(graphs: &Graphs, program: &Program, layout: &Layout) -> Checked {
    for (ids, count) in [(TOKENS, program.vocab), (POSITIONS, layout.ctx)] {
        let rows = graphs.id_limit(ids).unwrap_or(usize::MAX);
        require!((1..=rows).contains(&count), Bounds, [ids], "a table that they index has no {count} rows");
    }
    let width_of = |name| graphs.head().tensors.get(name).map_or(0, |tensor| tensor.shape.cols);
    let widths_agree = width_of(RESIDUAL) == program.width && width_of(LOGITS) == program.logits;
    require!(widths_agree, Bounds, [], "the residual or the logits have another width");
    require!(program.ports == graphs.ports(), RightData, [], "it lists other inputs and outputs than its text has");
    Ok(())
}

/// What a kind asks of every cut that runs it.
struct Demands<'a> {
    kind: &'a LayerKind,
    constants: Vec<Slot<'a>>,
    states: Vec<StateKind>,
}

/// An entry in a cut's table of constants.
struct Slot<'a> {
    buffer: &'a Buffer,
    /// Its place among the constants of the cut's graph.
    nth: Option<usize>,
    /// Whether every product that reads it has its input as f32 or bf16.
    has_floats: bool,
    /// Whether every one has its input as quantised blocks.
    has_blocks: bool,
}

impl<'a> Demands<'a> {
    fn of_each(kinds: &'a [LayerKind], graphs: &Graphs) -> Vec<Self> {
        kinds.iter().map(|kind| Self::of(kind, graphs)).collect()
    }

    fn of(kind: &'a LayerKind, graphs: &Graphs) -> Self {
        let buffers = &kind.program.buffers;
        let names = graphs.get(kind.identity.cut).map_or(&[][..], |cut| &cut.constants);
        let mut constants = Vec::new();
        let mut states = Vec::new();
        for buffer in buffers {
            if matches!(buffer.space, MemorySpace::Constant(_)) {
                let nth = names.iter().position(|name| *name == buffer.tensor);
                constants.push(Slot { buffer, nth, has_floats: true, has_blocks: true });
            }
            if let (OperandFormat::State(state), MemorySpace::State(_)) = (buffer.format, buffer.space) {
                states.push(state);
            }
        }
        for step in kind.program.steps() {
            if let Some(matrix) = step.task.op().and_then(|op| op.operand_where(Usage::is_multiplied))
                && let MemorySpace::Constant(slot) = buffers[step.operands[matrix].buffer].space
            {
                let is_floats = buffers[step.operands[0].buffer].format != OperandFormat::Blocks;
                constants[slot].has_floats &= is_floats;
                constants[slot].has_blocks &= !is_floats || step.blocks.is_some();
            }
        }
        Self { kind, constants, states }
    }

    fn check(&self, cut: &CutGraph, binding: &Binding, program: &Program, layout: &Layout) -> Checked {
        let kind = self.kind;
        require!(cut.identity.hash == kind.identity.hash, RightData, [], "its graph is not that of `{}`", kind.name);
        let count = self.constants.len();
        require!(binding.constants.len() == count, RightData, [], "it must bind {count} constants");
        for (slot, index) in self.constants.iter().zip(&binding.constants) {
            let buffer = slot.buffer;
            let name = slot.nth.and_then(|nth| cut.constants.get(nth)).unwrap_or(&buffer.tensor);
            let is_its_own = program.tensors.get(*index).is_some_and(|constant| {
                constant.name == *name && constant.shape == buffer.shape && constant.format == buffer.format
            });
            require!(is_its_own, RightData, [name], "it is bound to another constant");

            let format = layout.tensors[*index].format;
            let has_input = if program.packing.takes_blocks(format) { slot.has_blocks } else { slot.has_floats };
            require!(has_input, RightData, [name], "its input is not in the format that {format} takes");
        }
        let has_its_state = layout.states_of(binding.cut).iter().map(|state| &state.kind).eq(&self.states);
        require!(has_its_state, State, [], "the layout has other state for it");
        for buffer in &kind.program.buffers {
            let MemorySpace::Borrowed { layer, slot } = buffer.space else { continue };
            // A layer above has ended before this one starts, so all that it appends in the pass is there.
            let is_above = matches!(binding.cut, Cut::Layer(own) if layer < own);
            let lent = layout.blocks.get(layer).and_then(|block| block.states.get(slot));
            let is_same = lent.is_some_and(|state| OperandFormat::State(state.kind) == buffer.format);
            require!(is_above && is_same, State, [buffer.tensor], "no layer above holds it as {:?}", buffer.format);
        }
        Ok(())
    }
}
