//! Gives every buffer its memory space, and every step its temporary.

use std::ops::RangeInclusive;

use laminar_ir::{
    Buffer, LOGITS, MemorySpace, OpKind, OperandFormat, Program, RESIDUAL, Role, RowTiling, SpatialProgram, Stage,
    Step, Task, TensorGraph, TensorKind,
};

use super::nodes::Held;
use super::scratch::Scratch;

/// The program of `stages`, whose accesses number the buffers as `held` lists them. It has no waits yet.
pub(super) fn place(graph: &TensorGraph, held: &[Held], mut stages: Vec<Stage>, program: &Program) -> SpatialProgram {
    let mut scratch =
        Scratches { shared: Scratch::default(), of_site: stages.iter().map(|_| Scratch::default()).collect() };
    let mut buffers: Vec<Buffer> = Vec::new();
    for (index, &Held { tensor: name, format }) in held.iter().enumerate() {
        let tensor = &graph.tensors[name];
        let slot = buffers.iter().filter(|buffer| graph.tensors[&buffer.tensor].role == tensor.role).count();
        let port = program.ports.iter().position(|port| port.name == name);
        let space = match (tensor.kind, format, port) {
            (TensorKind::Ids, ..) => MemorySpace::Table,
            _ if tensor.role == Role::Constant => MemorySpace::Constant(slot),
            _ if tensor.role == Role::State => MemorySpace::State(slot),
            (TensorKind::State, ..) => {
                let (layer, slot) = program.shared_cache(name).expect("lifting checked that a layer above fills it");
                MemorySpace::Borrowed { layer, slot }
            }
            (_, OperandFormat::Partials(_), _) => MemorySpace::Partials,
            (_, OperandFormat::Floats, Some(port)) => MemorySpace::Port(port),
            (_, OperandFormat::Floats, _) if name == RESIDUAL => MemorySpace::Residual,
            (_, OperandFormat::Floats, _) if name == LOGITS => MemorySpace::Logits,
            _ => scratch.take(index, format, format.bytes(tensor.shape, program.max_rows), &stages, program.max_rows),
        };
        buffers.push(Buffer { tensor: name.into(), shape: tensor.shape, format, space });
    }
    for (stage, of_site) in stages.iter_mut().zip(&mut scratch.of_site) {
        for (i, step) in stage.steps.iter_mut().enumerate() {
            if let Task::Op(op, _) = step.task {
                step.temp = of_site.take(graph.footprint(&graph.ops[op]).scratch_bytes(), i..=i);
            }
        }
    }
    let site_bytes = scratch.of_site.iter().map(Scratch::bytes).max().unwrap_or(0);
    SpatialProgram::new(buffers, stages, scratch.shared.bytes(), site_bytes)
}

struct Scratches {
    /// Its lifetimes are counted in stages.
    shared: Scratch,
    /// A site's own scratch during each stage. Its lifetimes are counted in steps.
    of_site: Vec<Scratch>,
}

impl Scratches {
    /// Room for an activation, which takes `whole_bytes` in a full pass. One that stays within a stage needs only a
    /// tile's worth of its site's scratch.
    fn take(
        &mut self,
        buffer: usize,
        format: OperandFormat,
        whole_bytes: u64,
        stages: &[Stage],
        max_rows: usize,
    ) -> MemorySpace {
        let touches = |step: &Step| step.accesses().any(|(access, _)| access.buffer == buffer);
        let live_stages =
            lifetime(stages, |stage| stage.row_tiling == RowTiling::Experts(buffer) || stage.steps.iter().any(touches));
        let first = *live_stages.start();
        let stage = &stages[first];
        // A routing and a collective's result are shared even if nothing reads them.
        let is_collective = stage.steps[0].task.op().is_some_and(OpKind::is_collective);
        if *live_stages.end() > first || format == OperandFormat::Routing || is_collective {
            return MemorySpace::Scratch {
                offset: self.shared.take(whole_bytes, live_stages).start,
                bytes: whole_bytes,
            };
        }
        let live_steps = lifetime(&stage.steps, touches);
        let cols = stage.steps[*live_steps.start()].result.map_or(0, |result| result.cols.len);
        let rows = if let RowTiling::Rows(rows) = stage.row_tiling { rows } else { max_rows };
        let bytes = (rows * format.stride(cols)) as u64;
        MemorySpace::Site { offset: self.of_site[first].take(bytes, live_steps).start, bytes }
    }
}

/// From the first of `items` that `touches` a buffer to the last.
fn lifetime<T>(items: &[T], touches: impl Fn(&T) -> bool) -> RangeInclusive<usize> {
    items.iter().position(&touches).unwrap_or(0)..=items.iter().rposition(&touches).unwrap_or(0)
}
