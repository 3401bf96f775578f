//! Each buffer holds a tensor of the graph, in a form and a home that suit it, and has room for a full pass.

use laminar_ir::{ALIGN, BLOCK, Buffer, Form, Home, LOGITS, Per, Program, RESIDUAL, Role, SpatialProgram, TensorGraph};

use crate::fault::{Checked, fault, require};

pub(crate) fn check(graph: &TensorGraph, spatial: &SpatialProgram, program: &Program) -> Checked {
    let (mut constants, mut states) = (0, Vec::new());
    for Buffer { tensor: name, shape, form, home } in &spatial.buffers {
        let tensor =
            graph.tensors.get(name).ok_or_else(|| fault!(RightData, [name], "the graph has no such tensor"))?;
        require!(*shape == tensor.shape, Bounds, [name], "its buffer is {shape}, but it is {}", tensor.shape);
        let suits = match (tensor.per, *form, *home) {
            (_, Form::Strips(stack), _) if !shape.rows.is_multiple_of(stack) => false,
            (Per::Model, Form::Plain | Form::Taps | Form::Strips(_), Home::Constant(slot)) => {
                constants += 1;
                slot == constants - 1
            }
            (Per::Sequence, Form::State(kind), Home::State(slot)) => {
                require!(
                    graph.state_kind(name) == Ok(kind),
                    State,
                    [name],
                    "it is held as {kind:?}, which its ops do not use"
                );
                require!(!states.contains(&name), State, [name], "it has two buffers");
                states.push(name);
                slot == states.len() - 1
            }
            (Per::Id, Form::Ids, home) => home == Home::Table,
            (Per::Token, Form::Floats, home) if name == RESIDUAL => {
                home == Home::Residual && shape.cols == program.width
            }
            (Per::Token, Form::Floats, home) if name == LOGITS => home == Home::Logits && shape.cols == program.logits,
            (Per::Token | Per::Choice, Form::Floats | Form::Blocks, Home::Scratch { .. } | Home::Site { .. }) => {
                *form == Form::Floats || shape.cols.is_multiple_of(BLOCK)
            }
            (Per::Routing, Form::Routing, Home::Scratch { .. }) => true,
            _ => false,
        };
        require!(suits, RightData, [name], "it cannot be held as {form:?} in {home:?}");
        match *home {
            Home::Scratch { offset, bytes } => {
                let needed = form.bytes(*shape, program.max_rows);
                require!(
                    bytes >= needed,
                    Bounds,
                    [name],
                    "it has {bytes} bytes, and {} rows need {needed}",
                    program.max_rows
                );
                require!(inside(offset, bytes, spatial.scratch), Bounds, [name], "it is not aligned within scratch");
            }
            Home::Site { offset, bytes } => {
                require!(
                    inside(offset, bytes, spatial.site_scratch),
                    Bounds,
                    [name],
                    "it is not aligned within its site's scratch"
                );
            }
            _ => {}
        }
    }
    for name in graph.of_role(Role::State) {
        require!(states.iter().any(|held| *held == name), State, [name], "it has no buffer");
    }
    Ok(())
}

/// Whether `bytes` from `offset` are aligned and end by `end`.
pub(crate) fn inside(offset: u64, bytes: u64, end: u64) -> bool {
    offset.is_multiple_of(ALIGN) && offset.checked_add(bytes).is_some_and(|last| last <= end)
}

/// Whether two homes share a byte, for one site. They have been checked to be inside their memory.
pub(crate) fn overlap(a: Home, b: Home) -> bool {
    match (a, b) {
        (Home::Scratch { offset: a, bytes: m }, Home::Scratch { offset: b, bytes: n })
        | (Home::Site { offset: a, bytes: m }, Home::Site { offset: b, bytes: n }) => a.max(b) < (a + m).min(b + n),
        _ => a == b,
    }
}
