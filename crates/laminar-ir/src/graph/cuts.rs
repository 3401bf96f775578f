//! The graphs of all the cuts of a program.

use laminar_formats::Storage;

use super::{Cut, Identity, RESIDUAL, Role, TensorGraph};
use crate::{GraphError, RecognizedProgram};

/// The graph of every cut of a whole program: the embedding, each layer, the head.
#[derive(Clone, Debug)]
pub struct Graphs(Vec<CutGraph>);

/// One cut of a whole program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CutGraph {
    /// Which cut it is.
    pub identity: Identity,
    /// Its graph.
    pub graph: TensorGraph,
    /// The constants that it reads, in order of first use. Cuts of one hash correspond name for name.
    pub constants: Vec<String>,
}

impl CutGraph {
    /// The cut that `identity` names, whose graph this is.
    pub fn new(identity: Identity, graph: TensorGraph) -> Self {
        let used = graph.names_in_order().into_iter();
        let constants = used.filter(|name| graph.tensors[*name].role == Role::Constant).map(str::to_owned).collect();
        Self { identity, graph, constants }
    }
}

impl Graphs {
    /// Lifts each cut of a whole program. `storage` places each constant.
    pub fn lift(program: &RecognizedProgram, storage: &dyn Fn(&str) -> Storage) -> Result<Self, GraphError> {
        let cuts: Vec<_> = program.cuts().collect();
        if cuts.first() != Some(&Cut::Embedding) || cuts.last() != Some(&Cut::Head) {
            return Err(GraphError::new("the program", "it must start with an embedding and end with a head"));
        }
        let mut graphs: Vec<CutGraph> = Vec::new();
        for cut in cuts {
            let graph = program.graph(cut, storage)?;
            let width = |graph: &TensorGraph| graph.tensors.get(RESIDUAL).map(|x| x.shape.cols);
            let expected = width(graphs.first().map_or(&graph, |first| &first.graph));
            if graph.ops.is_empty() {
                return Err(GraphError::new(cut, "it has no ops; remove the whole block"));
            }
            if width(&graph) != expected {
                return Err(GraphError::new(
                    cut,
                    format!("it must have `input {RESIDUAL}[{}]`", expected.unwrap_or(0)),
                ));
            }
            graphs.extend(graph.identity.clone().map(|identity| CutGraph::new(identity, graph)));
        }
        Ok(Self(graphs))
    }

    /// One chip's share of each cut, which the checker does not trust.
    #[doc(hidden)]
    pub fn of_chip(cuts: Vec<CutGraph>) -> Self {
        Self(cuts)
    }

    /// Every cut, in the order that they run.
    pub fn cuts(&self) -> &[CutGraph] {
        &self.0
    }

    /// The cut `cut`, unless it is the whole step or past the last layer.
    pub fn get(&self, cut: Cut) -> Option<&CutGraph> {
        let at = match cut {
            Cut::Layer(layer) => layer.checked_add(1)?,
            Cut::Head => self.0.len() - 1,
            _ => 0,
        };
        self.0.get(at).filter(|found| found.identity.cut == cut)
    }
}
