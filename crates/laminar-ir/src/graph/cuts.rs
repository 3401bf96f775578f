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
            let used = graph.names_in_order().into_iter();
            let constants =
                used.filter(|name| graph.tensors[*name].role == Role::Constant).map(str::to_owned).collect();
            graphs.extend(graph.identity.clone().map(|identity| CutGraph { identity, graph, constants }));
        }
        Ok(Self(graphs))
    }

    /// The graphs of the chip that holds most when the program is split over `chips`. They have its sizes, and no
    /// reductions. `block` gives the values that must stay together in a row of a constant.
    pub fn share(&self, chips: usize, block: &dyn Fn(&str) -> usize) -> Result<Self, GraphError> {
        let share = |cut: &CutGraph| {
            // Layers of one kind must split alike, whatever their formats.
            let kind = || self.0.iter().filter(|other| other.identity.hash == cut.identity.hash);
            let widest = |op: usize| {
                let matrix = |cut: &CutGraph| Some(block(&cut.graph.ops[op].inputs[cut.graph.ops[op].kind.matrix()?]));
                kind().filter_map(matrix).max().unwrap_or(1)
            };
            let graph = cut.graph.share(chips, &widest)?;
            Ok(CutGraph { identity: cut.identity.clone(), graph, constants: cut.constants.clone() })
        };
        self.0.iter().map(share).collect::<Result<_, _>>().map(Self)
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
