//! Replays the stages with symbolic values, to see that every read finds the value that the graph names.
//!
//! There is no race, so every order that the waits allow gives what this one does; and a tile touches just its own part
//! of each value, so one symbol can stand for a whole buffer.

use std::collections::HashMap;

use laminar_ir::{MemorySpace, Role, RowTiling, SpatialProgram, Step, Task, TensorGraph};

use crate::fault::{Checked, each_stage, fault, require};
use crate::space::overlap;

/// A tensor, and how many times it has been updated in place.
type Version<'a> = (&'a str, usize);

struct Replay<'a> {
    graph: &'a TensorGraph,
    spatial: &'a SpatialProgram,
    /// What each buffer holds now.
    holds: Vec<Option<Version<'a>>>,
    /// The values that each op takes, until it has been computed.
    pending: Vec<Option<Vec<Version<'a>>>>,
}

pub(crate) fn check(graph: &TensorGraph, spatial: &SpatialProgram) -> Checked {
    let mut updates: HashMap<&str, usize> = HashMap::new();
    let mut pending = Vec::new();
    for op in &graph.ops {
        let current = |name| (name, updates.get(name).copied().unwrap_or(0));
        let reads = op.inputs.iter().map(|name| current(graph.viewed(name))).collect();
        pending.push(if graph.is_view(op) { None } else { Some(reads) });
        if let Some(name) = op.updated() {
            *updates.entry(name).or_default() += 1;
        }
    }
    let is_given = |name: &str, space| match space {
        MemorySpace::Table | MemorySpace::Constant(_) | MemorySpace::State(_) | MemorySpace::Borrowed { .. } => true,
        MemorySpace::Residual | MemorySpace::Port(_) => graph.tensors[name].role == Role::Input,
        MemorySpace::Logits | MemorySpace::Partials | MemorySpace::Scratch { .. } | MemorySpace::Site { .. } => false,
    };
    let holds =
        spatial.buffers.iter().map(|buffer| is_given(&buffer.tensor, buffer.space).then_some((&*buffer.tensor, 0)));
    let mut replay = Replay { graph, spatial, holds: holds.collect(), pending };

    each_stage(&spatial.stages, |_, stage| {
        if let RowTiling::Experts(routing) = stage.row_tiling {
            replay.expect(routing, (&spatial.buffers[routing].tensor, 0))?;
        }
        stage.steps.iter().try_for_each(|step| replay.step(step))?;
        // The next stage's tiles may run on other sites.
        replay.forget(MemorySpace::Site { offset: 0, bytes: spatial.site_scratch });
        Ok(())
    })?;
    if let Some(index) = replay.pending.iter().position(Option::is_some) {
        let op = &graph.ops[index];
        return Err(fault!(RightData, [op.written()], "op {index}, {}, is never computed", op.kind.name()));
    }
    // What outlives the cut must hold its last version.
    for (index, buffer) in spatial.buffers.iter().enumerate() {
        if !matches!(buffer.space, MemorySpace::Partials | MemorySpace::Scratch { .. } | MemorySpace::Site { .. }) {
            replay.expect(index, (&buffer.tensor, updates.get(&*buffer.tensor).copied().unwrap_or(0)))?;
        }
    }
    Ok(())
}

impl<'a> Replay<'a> {
    fn expect(&self, buffer: usize, value: Version) -> Checked {
        let describe = |(name, updates): Version| format!("`{name}` after {updates} updates");
        let found = self.holds[buffer];
        require!(
            found == Some(value),
            RightData,
            [value.0],
            "a read of {} finds {}",
            describe(value),
            found.map_or("no value".into(), describe)
        );
        Ok(())
    }

    fn forget(&mut self, space: MemorySpace) {
        let overwritten =
            self.holds.iter_mut().zip(&self.spatial.buffers).filter(|(_, buffer)| overlap(buffer.space, space));
        overwritten.for_each(|(held, _)| *held = None);
    }

    fn step(&mut self, step: &Step) -> Checked {
        let graph = self.graph;
        let buffers = &self.spatial.buffers;
        let (reads, result, updated) = match &step.task {
            Task::Quantise | Task::Round | Task::Merge | Task::AddParts | Task::Sort => {
                let from = step.operands[0].buffer;
                let value = self.holds[from].unwrap_or((&buffers[from].tensor, 0));
                (vec![value], Some(value), None)
            }
            Task::Op(index, kind) => {
                let reads =
                    self.pending[*index].take().ok_or_else(|| fault!(RightData, [], "op {index} is computed twice"))?;
                (reads, graph.ops[*index].output.as_deref().map(|name| (name, 0)), kind.updates())
            }
        };
        // A kernel may write any of its outputs before it has read all its operands, so those must be apart.
        let temp = MemorySpace::Site { offset: step.temp.start, bytes: step.temp.end - step.temp.start };
        self.forget(temp);
        if let Some(out) = step.result.map(|out| &buffers[out.buffer]) {
            require!(!overlap(out.space, temp), NoRace, [out.tensor], "it lies in its own kernel's temporary");
            self.forget(out.space);
        }
        for (access, value) in step.operands.iter().zip(&reads).chain(step.blocks.iter().zip(&reads)) {
            self.expect(access.buffer, *value)?;
        }
        let updated = updated.map(|i| (step.operands[i].buffer, (reads[i].0, reads[i].1 + 1)));
        for (buffer, value) in updated.into_iter().chain(step.result.map(|out| out.buffer).zip(result)) {
            let tensor = &buffers[buffer].tensor;
            require!(tensor == value.0, RightData, [value.0], "it is written to the buffer of `{tensor}`");
            self.forget(buffers[buffer].space);
            self.holds[buffer] = Some(value);
        }
        Ok(())
    }
}
