//! Groups layers into kinds, lowers each kind once, and binds every cut to its own constants.

use std::collections::HashMap;

use laminar_formats::{Format, Storage};
use laminar_ir::{
    Binding, Constant, Cut, EngineError, GraphError, Home, Identity, LOGITS, LayerKind, OpKind, Packing, Per, Program,
    RESIDUAL, RecognizedProgram, Role, Target, TensorGraph,
};

use crate::lower::lower;
use crate::nodes::Needs;

/// Bounds on what sizes scratch, far above any use, so that sizes cannot overflow.
const MOST_ROWS: usize = 1 << 13;
const MOST_SITES: usize = 1 << 10;

/// The graph of every cut of a program: the embedding, each layer, the head.
#[derive(Clone, Debug)]
pub struct Graphs(Vec<(Identity, TensorGraph)>);

impl Graphs {
    /// Lifts each cut of a whole program. `storage` places each constant.
    pub fn lift(program: &RecognizedProgram, storage: &dyn Fn(&str) -> Storage) -> Result<Self, GraphError> {
        let cuts: Vec<_> = program.cuts().collect();
        if cuts.first() != Some(&Cut::Embedding) || cuts.last() != Some(&Cut::Head) {
            return Err(GraphError::new("the program", "it must start with an embedding and end with a head"));
        }
        let mut graphs: Vec<(Identity, TensorGraph)> = Vec::new();
        for cut in cuts {
            let graph = program.graph(cut, storage)?;
            let width = |graph: &TensorGraph| graph.tensors.get(RESIDUAL).map(|x| x.shape.cols);
            let expected = width(graphs.first().map_or(&graph, |first| &first.1));
            if width(&graph) != expected {
                return Err(GraphError::new(
                    cut,
                    format!("it must have `input {RESIDUAL}[{}]`", expected.unwrap_or(0)),
                ));
            }
            if graph.ops.is_empty() {
                return Err(GraphError::new(cut, "it has no ops; remove the whole block"));
            }
            graphs.extend(graph.identity.clone().map(|identity| (identity, graph)));
        }
        Ok(Self(graphs))
    }

    /// The graph of `cut`.
    pub fn get(&self, cut: Cut) -> Option<&TensorGraph> {
        self.0.iter().find(|(identity, _)| identity.cut == cut).map(|(_, graph)| graph)
    }
}

/// Lowers a whole step, for passes of up to `max_rows` rows. `format` gives the format that a constant comes in.
pub fn compile(
    graphs: &Graphs,
    format: &dyn Fn(&str) -> Result<Format, EngineError>,
    target: Target,
    packing: Packing,
    max_rows: usize,
) -> Result<Program, EngineError> {
    EngineError::check_count("the number of rows in a pass", max_rows, MOST_ROWS)?;
    EngineError::check_count("the number of threads", target.sites(), MOST_SITES)?;
    let mut program = Program::new(target, packing, max_rows);
    let mut constants = HashMap::new();
    for (identity, graph) in &graphs.0 {
        let is_layer = matches!(identity.cut, Cut::Layer(_));
        let kinds = if is_layer { &mut program.kinds } else { &mut program.ends };
        let kind = kinds.iter().position(|kind| kind.identity.hash == identity.hash).unwrap_or(kinds.len());
        if kind == kinds.len() {
            let mut needs = vec![Needs::default(); graph.ops.len()];
            for (_, member) in graphs.0.iter().filter(|(other, _)| other.hash == identity.hash) {
                add_needs(&mut needs, member, &|name| Ok(packing.takes_blocks(format(name)?)))?;
            }
            kinds.push(LayerKind {
                name: name(identity.cut, graph, kinds),
                representative: if let Cut::Layer(i) = identity.cut { i } else { 0 },
                identity: identity.clone(),
                program: lower(graph, &needs, max_rows, target.sites()),
                tp: None,
                carried: graph.step_io().carried,
            });
            for rope in graph.ops.iter().filter_map(|op| op.kind.rope()) {
                if !program.ropes.contains(&rope) {
                    program.ropes.push(rope);
                }
            }
        }
        let representative = graphs.get(kinds[kind].identity.cut).unwrap_or(graph);
        let own_name: HashMap<_, _> = representative.names_in_order().into_iter().zip(graph.names_in_order()).collect();
        let buffers = kinds[kind].program.buffers.iter().filter(|buffer| matches!(buffer.home, Home::Constant(_)));
        let bind = |buffer: &laminar_ir::Buffer| {
            let (name, shape, form) = (own_name[buffer.tensor.as_str()], buffer.shape, buffer.form);
            *constants.entry((name, shape, form)).or_insert_with(|| {
                program.tensors.push(Constant {
                    name: name.into(),
                    shape,
                    form,
                    storage: graph.tensors[name].storage.clone(),
                });
                program.tensors.len() - 1
            })
        };
        program.cuts.push(Binding { cut: identity.cut, kind, constants: buffers.map(bind).collect() });
    }
    let (embedding, head) = (&graphs.0[0].1, &graphs.0[graphs.0.len() - 1].1);
    let tables = embedding.ops.iter().filter(|op| op.kind == OpKind::Embed {});
    program.vocab = tables.map(|op| embedding.tensors[&op.inputs[1]].shape.rows).min().unwrap_or(0);
    (program.width, program.logits) = (head.tensors[RESIDUAL].shape.cols, head.tensors[LOGITS].shape.cols);
    Ok(program)
}

/// Notes the form that each of `graph`'s matrix products takes its input in.
fn add_needs(
    needs: &mut [Needs],
    graph: &TensorGraph,
    takes_blocks: &dyn Fn(&str) -> Result<bool, EngineError>,
) -> Result<(), EngineError> {
    for (needs, op) in needs.iter_mut().zip(&graph.ops).filter(|(_, op)| op.kind != OpKind::Embed {}) {
        if let Some(matrix) = op.kind.matrix() {
            let blocks = takes_blocks(&op.inputs[matrix])?;
            *needs = Needs { floats: needs.floats || !blocks, blocks: needs.blocks || blocks };
        }
    }
    Ok(())
}

/// The mixer, then what sets the kind apart from a plain layer and from the kinds `before` it.
fn name(cut: Cut, graph: &TensorGraph, before: &[LayerKind]) -> String {
    if !matches!(cut, Cut::Layer(_)) {
        return cut.to_string();
    }
    let mut words = Vec::new();
    for op in &graph.ops {
        match op.kind {
            OpKind::Attention { window, .. } => {
                let latent = graph.tensors[&op.inputs[2]].per == Per::Cache;
                words.push(if latent { "latent attention" } else { "attention" }.to_owned());
                words.extend(window.map(|window| format!("window {window}")));
            }
            OpKind::Delta { .. } => words.push("gated deltanet".into()),
            OpKind::Route(_) => words.push("experts".into()),
            _ => {}
        }
    }
    if graph.of_role(Role::State).is_empty() {
        words.insert(0, "no mixer".into());
    }
    let name = words.join(", ");
    if before.iter().any(|kind| kind.name == name) { format!("{name}, as {cut}") } else { name }
}
