//! From a program's text to a graph.

use laminar_formats::Storage;
use laminar_model::ModelSpec;

use super::lift_block::lift_block;
use super::{StepIo, TensorGraph};
use crate::{Cut, GraphError, Identity, RESIDUAL, RecognizedProgram, Role, SpatialReject, author};

/// A text, and what could be lifted of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lifted {
    /// The parse.
    pub program: RecognizedProgram,
    /// The graph of the statements that can be lifted.
    pub graph: TensorGraph,
    /// Each statement that cannot, and why.
    pub skipped: Vec<GraphError>,
}

impl TensorGraph {
    /// The graph of a parsed program, or an error if any statement cannot be lifted. `storage` places each constant.
    pub fn lift(
        program: &RecognizedProgram,
        identity: Option<Identity>,
        io: Option<StepIo>,
        storage: &dyn Fn(&str) -> Storage,
    ) -> Result<Self, GraphError> {
        let (graph, skipped) = lift_all(program, storage);
        skipped.into_iter().next().map_or(Ok(Self { identity, io, ..graph }), Err)
    }

    /// The graph of the statements that can be lifted. The result of one that cannot becomes an activation of its
    /// declared shape, which no op produces.
    pub fn lift_stages(
        program: &RecognizedProgram,
        identity: Option<Identity>,
        io: Option<StepIo>,
        storage: &dyn Fn(&str) -> Storage,
    ) -> Self {
        Self { identity, io, ..lift_all(program, storage).0 }
    }

    /// Parses `text`, and lifts what can be lifted.
    pub fn lift_source(text: &str, storage: &dyn Fn(&str) -> Storage) -> Result<Lifted, SpatialReject> {
        let program = text.parse()?;
        let (graph, skipped) = lift_all(&program, storage);
        Ok(Lifted { program, graph, skipped })
    }

    /// The graph of one cut of the model that `spec` describes, with its identity.
    pub fn of_cut(
        spec: &ModelSpec,
        cut: Cut,
        io: Option<StepIo>,
        storage: &dyn Fn(&str) -> Storage,
    ) -> Result<Self, GraphError> {
        author(spec)?.graph(cut, storage).map(|graph| Self { io, ..graph })
    }
}

/// The graph of every statement that can be lifted, and what is wrong with the others. A graph is of one step, which is the text's first.
fn lift_all(program: &RecognizedProgram, storage: &dyn Fn(&str) -> Storage) -> (TensorGraph, Vec<GraphError>) {
    let mut graph = TensorGraph::empty();
    let mut skipped = Vec::new();
    for block in program.blocks.iter().filter(|block| block.cut.step() == program.blocks[0].cut.step()) {
        let part = lift_block(block, &program.interner, storage, &graph, &mut skipped);
        for (name, tensor) in part.tensors {
            match graph.tensors.get_mut(&name) {
                // The residual stream, which one block gives and the next takes, is inside the graph of both.
                Some(known) if name == RESIDUAL && known.role == Role::Output => known.role = Role::Activation,
                Some(_) => {}
                None => _ = graph.tensors.insert(name, tensor),
            }
        }
        graph.ops.extend(part.ops);
    }
    (graph, skipped)
}

impl RecognizedProgram {
    /// The graph of one of this program's cuts, with its identity.
    pub fn graph(&self, cut: Cut, storage: &dyn Fn(&str) -> Storage) -> Result<TensorGraph, GraphError> {
        let part = self.only(cut);
        if part.blocks.is_empty() {
            return Err(GraphError::new(cut, "the program has no such cut"));
        }
        let graph = TensorGraph::lift(&part, None, None, storage)?;
        Ok(TensorGraph { identity: Some(Identity::of(cut, &graph)), ..graph })
    }
}
