//! Each buffer holds a tensor of the graph, in a format and a memory space that suit it, and has room for a full pass.

use laminar_ir::{
    BLOCK, Buffer, LOGITS, MemorySpace, OperandFormat, PAGE_TOKENS, Program, RESIDUAL, Reduction, Role, SpatialProgram,
    Tensor, TensorGraph, TensorKind,
};

use crate::fault::{Checked, fault, require};
use crate::space::inside;

/// The longest segment of a reduction, so that positions cannot overflow on any device.
const MAX_SEGMENT: usize = 1 << 20;

pub(crate) fn check(graph: &TensorGraph, spatial: &SpatialProgram, program: &Program) -> Checked {
    let mut constants = 0;
    let mut states = Vec::new();
    for buffer @ Buffer { tensor: name, shape, format, space } in &spatial.buffers {
        let tensor =
            graph.tensors.get(name).ok_or_else(|| fault!(RightData, [name], "the graph has no such tensor"))?;
        require!(*shape == tensor.shape, Bounds, [name], "its buffer is {shape}, but it is {}", tensor.shape);
        let suits = suits(buffer, tensor, program, constants, states.len());
        require!(suits, RightData, [name], "it cannot be held as {format:?} in {space:?}");
        match *space {
            MemorySpace::Constant(_) => constants += 1,
            MemorySpace::State(_) => {
                let is_used_so = graph.state_kind(name).map(OperandFormat::State) == Ok(*format);
                require!(is_used_so, State, [name], "it is held as {format:?}, which its ops do not use");
                require!(!states.contains(&name.as_str()), State, [name], "it has two buffers");
                states.push(name.as_str());
            }
            MemorySpace::Borrowed { .. } => {
                let is_used_so = graph.state_kind(name).map(OperandFormat::State) == Ok(*format);
                require!(is_used_so, State, [name], "it is held as {format:?}, which its ops do not use");
            }
            MemorySpace::Scratch { offset, bytes } => {
                let rows = program.max_rows;
                let needed = format.bytes(*shape, rows);
                require!(bytes >= needed, Bounds, [name], "it has {bytes} bytes, and {rows} rows need {needed}");
                require!(inside(offset, bytes, spatial.scratch), Bounds, [name], "it is not aligned within scratch");
            }
            MemorySpace::Site { offset, bytes } => {
                let fits = inside(offset, bytes, spatial.site_scratch);
                require!(fits, Bounds, [name], "it is not aligned within its site's scratch");
            }
            // These are sized for the whole program, in the layout.
            MemorySpace::Table | MemorySpace::Residual | MemorySpace::Logits => {}
            MemorySpace::Port(_) | MemorySpace::Partials => {}
        }
    }
    for (Buffer { tensor: name, shape, .. }, Reduction { segment, parts, head, .. }) in spatial.reductions() {
        let has_whole_pages = (1..=MAX_SEGMENT).contains(&segment) && segment.is_multiple_of(PAGE_TOKENS);
        require!(has_whole_pages, Bounds, [name], "a segment of {segment} positions is not whole pages");
        require!((1..=Reduction::MAX_PARTS).contains(&parts), Bounds, [name], "it cannot have {parts} parts");
        require!(head > 0 && shape.cols.is_multiple_of(head), Bounds, [name], "it has no whole heads of {head}");
    }
    for name in graph.of_role(Role::State) {
        require!(states.contains(&name), State, [name], "it has no buffer");
    }
    Ok(())
}

/// Whether `tensor` may be held as `buffer` holds it, after so many buffers of `constants` and of `states`.
fn suits(buffer: &Buffer, tensor: &Tensor, program: &Program, constants: usize, states: usize) -> bool {
    use OperandFormat::{
        Bf16, Blocks, Choices, Floats, Ids, Panels, PartialSums, Partials, Plain, Positions, Routing, State, Taps,
    };
    let Buffer { tensor: name, shape, format, space } = buffer;
    let in_scratch = matches!(space, MemorySpace::Scratch { .. } | MemorySpace::Site { .. });
    match (tensor.kind, *format) {
        (TensorKind::Constant, Plain | Taps) => *space == MemorySpace::Constant(constants),
        (TensorKind::Constant, Panels(matrices)) => {
            shape.rows.is_multiple_of(matrices) && *space == MemorySpace::Constant(constants)
        }
        (TensorKind::State, State(_)) if tensor.role == Role::Input => {
            program.shared_cache(name).is_some_and(|(layer, slot)| *space == MemorySpace::Borrowed { layer, slot })
        }
        (TensorKind::State, State(_)) => *space == MemorySpace::State(states),
        (TensorKind::Ids, Ids | Positions) => *space == MemorySpace::Table,
        (TensorKind::Activation, Floats) if name == RESIDUAL => {
            *space == MemorySpace::Residual && shape.cols == program.width
        }
        (TensorKind::Activation, Floats) if name == LOGITS => {
            *space == MemorySpace::Logits && shape.cols == program.logits
        }
        (TensorKind::Activation, Floats) if tensor.is_port(name) => {
            let MemorySpace::Port(index) = space else { return false };
            program.ports.get(*index).is_some_and(|port| port.name == *name && port.width == shape.cols)
        }
        (TensorKind::Activation | TensorKind::ExpertActivation, Floats) => in_scratch,
        (TensorKind::Activation | TensorKind::ExpertActivation, Blocks) => {
            in_scratch && shape.cols.is_multiple_of(BLOCK)
        }
        (TensorKind::Activation | TensorKind::ExpertActivation, Bf16) => in_scratch && program.packing.may_round(),
        (TensorKind::Activation, PartialSums(parts)) => {
            (1..=Reduction::MAX_PARTS).contains(&parts) && matches!(space, MemorySpace::Scratch { .. })
        }
        (TensorKind::Activation, Partials(_)) => *space == MemorySpace::Partials,
        (TensorKind::Routing, Choices(top)) => top == shape.rows && matches!(space, MemorySpace::Scratch { .. }),
        (TensorKind::Routing, Routing) => matches!(space, MemorySpace::Scratch { .. }),
        _ => false,
    }
}
