//! The graphs of all the cuts of a program, and what must hold between them.

use std::collections::HashMap;

use laminar_formats::Storage;
use laminar_model::Rope;
use serde::{Deserialize, Serialize};

use super::{Op, TensorGraph};
use crate::{Class, Cut, GraphError, Identity, LOGITS, RESIDUAL, RecognizedProgram, Role, StateKind, Tensor};

/// The most RoPE tables. Each is as long as the context, and is looked for among the others. Models have one or two.
const MAX_ROPES: usize = 256;
/// The most ports. Each is looked for among the others.
const MAX_PORTS: usize = 1024;

/// The graph of every cut of a whole program: the embedding, each layer, the head, and any draft step's two.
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

/// An input or an output of a program, beyond its tokens, positions and logits: a row of f32 for each row of a pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the program.
    pub name: String,
    /// The values in a row.
    pub width: usize,
    /// Whether the caller fills it before a pass. If not, one cut computes it, and later cuts and the caller may read it.
    pub is_input: bool,
    /// Whether the head computes it, so that it has a row only for each row that asks for logits.
    pub of_head: bool,
    /// The step whose cuts have it.
    pub step: Cut,
}

impl CutGraph {
    /// The cut that `identity` names, whose graph this is.
    pub fn new(identity: Identity, graph: TensorGraph) -> Self {
        let used = graph.names_in_order().into_iter();
        let constants = used.filter(|name| graph.tensors[*name].role == Role::Constant).map(str::to_owned).collect();
        Self { identity, graph, constants }
    }

    fn ports(&self) -> impl Iterator<Item = (&String, &Tensor)> {
        self.graph.tensors.iter().filter(|(name, tensor)| tensor.is_port(name))
    }
}

impl Graphs {
    /// Lifts each cut of a whole program. `storage` places each constant.
    pub fn lift(program: &RecognizedProgram, storage: &dyn Fn(&str) -> Storage) -> Result<Self, GraphError> {
        let cuts: Vec<_> = program.cuts().collect();
        if cuts.first() != Some(&Cut::Embedding) || !cuts.last().is_some_and(|last| last.is_head()) {
            return Err(GraphError::new("the program", "it must start with an embedding and end with a head"));
        }
        let residual_width = |graph: &TensorGraph| graph.tensors.get(RESIDUAL).map(|x| x.shape.cols);
        let mut graphs = Vec::<CutGraph>::new();
        let mut ropes = Vec::new();
        for cut in cuts {
            let graph = program.graph(cut, storage)?;
            if graph.ops.is_empty() {
                return Err(GraphError::new(cut, "it has no ops; remove the whole block"));
            }
            let expected = residual_width(graphs.first().map_or(&graph, |embedding| &embedding.graph));
            if residual_width(&graph) != expected {
                let width = expected.unwrap_or(0);
                return Err(GraphError::new(cut, format!("it must have `input {RESIDUAL}[{width}]`")));
            }
            add_ropes(&mut ropes, &graph);
            if ropes.len() > MAX_ROPES {
                return Err(GraphError::new(cut, format!("a program has at most {MAX_ROPES} different ropes")));
            }
            let identity = graph.identity.clone().expect("the graph of a cut has its identity");
            graphs.push(CutGraph::new(identity, graph));
        }
        check_weights(&graphs)?;
        check_ports(&graphs)?;
        check_shared_caches(&graphs)?;
        let graphs = Self(graphs);
        graphs.check_draft_step()?;
        Ok(graphs)
    }

    /// The draft step has rows of its own, so it shares nothing with the step but weights and the place of the logits. It goes back over
    /// its rows with no log of them, which a recurrence would need.
    fn check_draft_step(&self) -> Result<(), GraphError> {
        let (of_step, of_draft) = self.0.split_at(self.0.partition_point(|cut| cut.identity.cut.step() == Cut::Step));
        let logits_of = |graph: &TensorGraph| graph.tensors.get(LOGITS).map(|logits| logits.shape);
        for CutGraph { identity, graph, .. } in of_draft {
            let is_shared = |(name, tensor): &(&String, &Tensor)| {
                let in_step = |cut: &CutGraph| cut.graph.tensors.contains_key(*name);
                tensor.is_shared_cache(name) || (tensor.is_port(name) && of_step.iter().any(in_step))
            };
            let is_recurrence = |op: &Op| matches!(op.kind.operator().class(), Class::Recurrence(_));
            let problem = if let Some((name, _)) = graph.tensors.iter().find(is_shared) {
                format!("it cannot share `{name}` with the blocks up to the head")
            } else if graph.ops.iter().any(is_recurrence) {
                "it cannot have a recurrence".into()
            } else if identity.cut.is_head() && logits_of(graph) != logits_of(self.head()) {
                "it must give as many logits as the head".into()
            } else {
                continue;
            };
            return Err(GraphError::new(identity.cut, problem));
        }
        Ok(())
    }

    /// One rank's share of each cut, which the checker does not trust.
    #[doc(hidden)]
    pub fn of_rank(cuts: Vec<CutGraph>) -> Self {
        Self(cuts)
    }

    /// Every cut, in the order that they run.
    pub fn cuts(&self) -> &[CutGraph] {
        &self.0
    }

    /// The graph of the head.
    pub fn head(&self) -> &TensorGraph {
        &self.get(Cut::Head).expect("a whole program has a head").graph
    }

    /// The cut `cut`, unless it is a whole step or the program lacks it.
    pub fn get(&self, cut: Cut) -> Option<&CutGraph> {
        let is_it = |found: &&CutGraph| found.identity.cut == cut;
        match cut {
            Cut::Embedding => self.0.first().filter(is_it),
            Cut::Layer(layer) => self.0.get(layer.checked_add(1)?).filter(is_it),
            _ => self.0.iter().rfind(is_it),
        }
    }

    /// The RoPE tables that the ops read, in order of first use.
    pub fn ropes(&self) -> Vec<Rope> {
        let mut ropes = Vec::new();
        self.0.iter().for_each(|cut| add_ropes(&mut ropes, &cut.graph));
        ropes
    }

    /// The program's ports, by the first cut that has each, and then by name.
    pub fn ports(&self) -> Vec<Port> {
        let mut ports = Vec::<Port>::new();
        for cut in &self.0 {
            for (name, tensor) in cut.ports() {
                if ports.iter().all(|port| port.name != *name) {
                    let is_input = tensor.role == Role::Input;
                    let of_head = !is_input && cut.identity.cut.is_head();
                    let step = cut.identity.cut.step();
                    ports.push(Port { name: name.clone(), width: tensor.shape.cols, is_input, of_head, step });
                }
            }
        }
        ports
    }

    /// Whether some attention sees later positions, so that each sequence must be whole in one pass.
    pub fn is_bidirectional(&self) -> bool {
        let sees_ahead = |graph: &TensorGraph| {
            graph.ops.iter().any(|op| op.kind.operator().state(&graph.shapes(op)).is_bidirectional())
        };
        self.0.iter().any(|cut| sees_ahead(&cut.graph))
    }

    /// How many of the ids in the input `ids` every table has a row for, if any table is looked up by them.
    pub fn id_limit(&self, ids: &str) -> Option<usize> {
        self.0.iter().filter(|cut| cut.graph.tensors.contains_key(ids)).filter_map(|cut| cut.graph.id_limit(ids)).min()
    }
}

fn add_ropes(ropes: &mut Vec<Rope>, graph: &TensorGraph) {
    for rope in graph.ops.iter().filter_map(|op| op.kind.rope()) {
        if !ropes.contains(&rope) {
            ropes.push(rope);
        }
    }
}

/// A weight's name means one tensor in every cut, so it has one shape.
fn check_weights(cuts: &[CutGraph]) -> Result<(), GraphError> {
    let mut shapes = HashMap::new();
    for cut in cuts {
        for name in &cut.constants {
            let shape = cut.graph.tensors[name].shape;
            if let Some(above) = shapes.insert(name, shape).filter(|above| *above != shape) {
                let problem = format!("the weight `{name}` is {shape} here, but {above} above");
                return Err(GraphError::new(cut.identity.cut, problem));
            }
        }
    }
    Ok(())
}

/// A port's name means one tensor in every cut: it has one width, is no weight's, and is computed at most once, above its readers.
fn check_ports(cuts: &[CutGraph]) -> Result<(), GraphError> {
    let mut shapes = HashMap::new();
    for cut in cuts {
        for (name, tensor) in cut.ports() {
            let problem = match shapes.insert(name, tensor.shape) {
                Some(_) if tensor.role == Role::Output => format!("`{name}` is already an input or an output above"),
                Some(above) if above != tensor.shape => format!("`{name}` is {} here, but {above} above", tensor.shape),
                None if shapes.len() > MAX_PORTS => format!("a program has at most {MAX_PORTS} inputs and outputs"),
                _ => continue,
            };
            return Err(GraphError::new(cut.identity.cut, problem));
        }
    }
    for cut in cuts {
        if let Some(name) = cut.constants.iter().find(|name| shapes.contains_key(name)) {
            return Err(GraphError::new(
                cut.identity.cut,
                format!("`{name}` names both a weight and an input or an output"),
            ));
        }
    }
    Ok(())
}

/// A shared KV cache is filled by one layer, above its other readers. They all take it for the same, and nothing else has its name.
fn check_shared_caches(cuts: &[CutGraph]) -> Result<(), GraphError> {
    let mut kinds = HashMap::new();
    for CutGraph { identity, graph, .. } in cuts {
        for (name, tensor) in graph.tensors.iter().filter(|(name, tensor)| tensor.is_shared_cache(name)) {
            let kind = graph.state_kind(name).map_err(|problem| GraphError::new(identity.cut, problem))?;
            let problem = match (tensor.role, kinds.insert(name, kind)) {
                _ if !matches!(kind, StateKind::Cache { .. }) => "is no KV cache, and layers share no other state",
                (Role::Input, None) => "is no `output state` of a layer above",
                (Role::Input, Some(above)) if above != kind => "is read with other heads or another window above",
                (Role::State, Some(_)) => "is already an `output state` above",
                _ => continue,
            };
            return Err(GraphError::new(identity.cut, format!("`{name}` {problem}")));
        }
    }
    for CutGraph { identity, graph, .. } in cuts {
        let mut others = graph.tensors.iter().filter(|(name, tensor)| !tensor.is_shared_cache(name));
        if let Some((name, _)) = others.find(|(name, _)| kinds.contains_key(name)) {
            return Err(GraphError::new(identity.cut, format!("`{name}` names both a KV cache and another tensor")));
        }
    }
    Ok(())
}
