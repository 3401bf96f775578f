//! Writes each group of fused nodes as a stage, with the rows and columns that its tiles touch.

use laminar_ir::{
    Access, CutGraph, Dependence, OperandFormat, Program, Role, RowSet, RowTiling, SpatialProgram, Stage, Step,
    TensorGraph, TensorKind, Usage,
};

use super::fuse::{Group, fuse};
use super::inputs::InputFormats;
use super::nodes::{Held, Node, nodes};
use super::placement::place;
use super::waits::add_waits;

/// Lowers `cut` for the target, the passes and the ports of `program`. `input_formats` has an entry for each op.
pub(crate) fn lower(cut: &CutGraph, input_formats: &[InputFormats], program: &Program) -> SpatialProgram {
    let graph = &cut.graph;
    let groups = fuse(nodes(graph, input_formats, program.target), program.target);
    let mut writer = StageWriter { graph, program, is_head: cut.identity.cut.is_head(), buffers: Vec::new() };
    let stages = groups.iter().map(|group| writer.stage(group)).collect();
    let mut spatial = place(graph, &writer.buffers, stages, program);
    add_waits(&mut spatial.stages, &spatial.buffers);
    spatial
}

struct StageWriter<'g> {
    graph: &'g TensorGraph,
    program: &'g Program,
    is_head: bool,
    /// What each buffer holds.
    buffers: Vec<Held<'g>>,
}

impl<'g> StageWriter<'g> {
    fn buffer(&mut self, held: Held<'g>) -> usize {
        self.buffers.iter().position(|known| *known == held).unwrap_or_else(|| {
            self.buffers.push(held);
            self.buffers.len() - 1
        })
    }

    fn stage(&mut self, group: &Group<'g>) -> Stage {
        let row_tiling = match self.buffers.iter().position(|held| held.format == OperandFormat::Routing) {
            Some(routing) if group.nodes[0].by_expert => RowTiling::Experts(routing),
            _ => RowTiling::Rows(group.tile_rows(self.program.max_rows, self.program.target)),
        };
        Stage {
            name: stage_name(group),
            row_tiling,
            column_tiles: group.column_tiles(),
            parts: group.nodes[0].parts().unwrap_or(1),
            steps: group.nodes.iter().map(|node| self.step(group, node)).collect(),
            waits: Vec::new(),
        }
    }

    fn step(&mut self, group: &Group<'g>, node: &Node<'g>) -> Step {
        let mut access = |(held, dependence): (Held<'g>, Dependence)| Access {
            buffer: self.buffer(held),
            rows: self.rows(node, held),
            cols: group.span(node, dependence),
        };
        let mut operands: Vec<_> = node.reads().map(&mut access).collect();
        let blocks = node.blocks.and_then(|_| operands.pop());
        let result = node.result.map(|result| access((result, Dependence::SAME_COLUMN)));
        Step { task: node.task.clone(), operands, blocks, result, temp: 0..0 }
    }

    /// The rows of `held` that a tile of `node` touches.
    fn rows(&self, node: &Node, held: Held) -> RowSet {
        let tensor = &self.graph.tensors[held.tensor];
        match tensor.kind {
            _ if held.format.parts().is_some() && node.result == Some(held) => RowSet::Part,
            _ if held.format.parts().is_some() => RowSet::AllParts,
            _ if matches!(held.format, OperandFormat::Choices(_)) => RowSet::Tile,
            TensorKind::Constant if node.uses(Usage::is_by_expert) => RowSet::Expert,
            TensorKind::Constant | TensorKind::Routing => RowSet::All,
            TensorKind::State => RowSet::Positions,
            TensorKind::Activation if node.by_expert => RowSet::Routed,
            TensorKind::ExpertActivation if !node.by_expert => RowSet::All,
            // The head runs over the rows that need logits, but its inputs have every row of the pass.
            _ if self.is_head && tensor.role == Role::Input && held.format == OperandFormat::Floats => RowSet::Wanted,
            _ => RowSet::Tile,
        }
    }
}

/// The last tensor that the group writes, and its ops, as in `q1: matmul rope`.
fn stage_name(group: &Group) -> String {
    let ops = Vec::from_iter(group.nodes.iter().map(|node| node.task.name()));
    let written = group.nodes.iter().rev().flat_map(Node::writes).next().map_or("", |held| held.tensor);
    format!("{}: {}", written.rsplit('/').next().unwrap_or(written), ops.join(" "))
}
