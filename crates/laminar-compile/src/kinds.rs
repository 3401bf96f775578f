//! Groups layers into kinds, lowers each kind once, and binds every cut to its own constants.

use std::collections::HashMap;

use laminar_formats::Format;
use laminar_ir::{
    Binding, Class, Constant, Cut, CutGraph, EngineError, Graphs, LOGITS, LayerKind, Mask, MemorySpace, OperandFormat,
    POSITIONS, Packing, Program, RESIDUAL, Role, Shape, StateUse, TOKENS, Target, TensorGraph, TensorKind,
};

use crate::lower::{InputFormats, lower};

/// Gives the format that a constant comes in, by its name.
type Formats<'a> = &'a dyn Fn(&str) -> Result<Format, EngineError>;

/// Lowers a whole step, for passes of up to `max_rows` rows.
pub fn compile(
    graphs: &Graphs,
    format: Formats,
    target: Target,
    packing: Packing,
    max_rows: usize,
) -> Result<Program, EngineError> {
    let mut program = Program::new(target, packing, max_rows);
    program.check_limits()?;
    program.width = graphs.head().tensors[RESIDUAL].shape.cols;
    program.logits = graphs.head().tensors.get(LOGITS).map_or(0, |logits| logits.shape.cols);
    program.vocab = graphs.id_limit(TOKENS).unwrap_or(1);
    program.position_limit = graphs.id_limit(POSITIONS);
    program.ports = graphs.ports();
    program.ropes = graphs.ropes();

    let mut constants = Constants::default();
    for cut in graphs.cuts() {
        let known = program.kinds.iter().position(|kind| kind.identity.hash == cut.identity.hash);
        let index = match (cut.identity.cut, known) {
            (Cut::Layer(_), Some(index)) => index,
            _ => add_kind(&mut program, graphs, cut, format)?,
        };
        let kind = &kinds_like(&mut program, cut)[index];
        let representative = graphs.get(kind.identity.cut).unwrap_or(cut);
        let constants = constants.bind(kind, representative, cut);
        program.cuts.push(Binding { cut: cut.identity.cut, kind: index, constants });
    }
    program.tensors = constants.all;
    Ok(program)
}

/// The list that `cut`'s kind belongs in: that of the layers, or that of the cuts that share no kind.
fn kinds_like<'a>(program: &'a mut Program, cut: &CutGraph) -> &'a mut Vec<LayerKind> {
    if matches!(cut.identity.cut, Cut::Layer(_)) { &mut program.kinds } else { &mut program.ends }
}

/// Lowers the kind that `first` is the first cut of, and gives its index.
fn add_kind(program: &mut Program, graphs: &Graphs, first: &CutGraph, format: Formats) -> Result<usize, EngineError> {
    let CutGraph { identity, graph, .. } = first;
    let mut input_formats = vec![InputFormats::default(); graph.ops.len()];
    for member in graphs.cuts().iter().filter(|other| other.identity.hash == identity.hash) {
        for (formats, op) in input_formats.iter_mut().zip(&member.graph.ops) {
            if let Some((matrix, _)) = op.operands().find(|(_, usage)| usage.is_multiplied()) {
                formats.add(program.packing.takes_blocks(format(matrix)?), &member.graph, op, program);
            }
        }
    }
    let stages = lower(first, &input_formats, program);
    let kinds = kinds_like(program, first);
    kinds.push(LayerKind {
        name: name(identity.cut, graph, kinds),
        representative: if let Cut::Layer(i) = identity.cut { i } else { 0 },
        identity: identity.clone(),
        program: stages,
        tp: None,
        carried: graph.step_io().carried,
    });
    Ok(kinds.len() - 1)
}

/// The program's constants so far. Cuts that read the same weight in the same format share one.
#[derive(Default)]
struct Constants<'g> {
    all: Vec<Constant>,
    indices: HashMap<(&'g str, Shape, OperandFormat), usize>,
}

impl<'g> Constants<'g> {
    /// The table of constants for `cut`, which runs `kind`. The kind's buffers have its `representative`'s names.
    fn bind(&mut self, kind: &LayerKind, representative: &CutGraph, cut: &'g CutGraph) -> Vec<usize> {
        let own_names: HashMap<_, _> = representative.constants.iter().zip(&cut.constants).collect();
        let mut table = Vec::new();
        for buffer in kind.program.buffers.iter().filter(|buffer| matches!(buffer.space, MemorySpace::Constant(_))) {
            let name = own_names[&buffer.tensor];
            let index = self.indices.entry((name, buffer.shape, buffer.format)).or_insert_with(|| {
                let storage = cut.graph.tensors[name].storage.clone();
                self.all.push(Constant::new(name, buffer.shape, buffer.format, storage));
                self.all.len() - 1
            });
            table.push(*index);
        }
        table
    }
}

/// The mixer, then what sets the kind apart from a plain layer and from the kinds `before` it.
fn name(cut: Cut, graph: &TensorGraph, before: &[LayerKind]) -> String {
    if !matches!(cut, Cut::Layer(_)) {
        return cut.to_string();
    }
    let mut words = Vec::new();
    if graph.tensors.values().all(|tensor| tensor.kind != TensorKind::State) {
        words.push("no mixer".to_owned());
    }
    let has_recurrence = graph.ops.iter().any(|op| matches!(op.kind.operator().class(), Class::Recurrence(_)));
    for op in &graph.ops {
        let operator = op.kind.operator();
        let is_latent = op.inputs.iter().any(|name| graph.tensors[name].kind == TensorKind::CacheView);
        match operator.class() {
            Class::Attention if is_latent => words.push("latent attention".into()),
            Class::Attention => words.push("attention".into()),
            Class::Indexer => words.push("indexer".into()),
            Class::Recurrence(name) => words.push(name.into()),
            Class::Router => words.push("experts".into()),
            Class::Convolution if !has_recurrence && graph.caches().is_empty() => words.push("convolution".into()),
            Class::Rowwise | Class::Positional | Class::Rotation(_) | Class::Lookup | Class::Product => {}
            Class::Convolution | Class::Collective(_) => {}
        }
        if let StateUse::ReadsCache { window: Some(window), .. } = operator.state(&graph.shapes(op)) {
            words.push(format!("window {window}"));
        }
        if let StateUse::ReadsCache { mask: Mask::Picked(picks), .. } = operator.state(&graph.shapes(op)) {
            words.push(format!("{picks} picks"));
        }
        if let Some(summaries) = operator.state(&graph.shapes(op)).summaries() {
            words.push(format!("window {}, compressed by {}", summaries.window, summaries.group));
        }
    }
    if !graph.caches().is_empty() && graph.ops.iter().all(|op| op.kind.rope().is_none()) {
        words.push("no rope".into());
    }
    match graph.tensors.iter().find(|(name, tensor)| tensor.is_shared_cache(name)) {
        Some((_, cache)) if cache.role == Role::Input => words.push("borrows its cache".into()),
        Some(_) => words.push("lends its cache".into()),
        None => {}
    }
    let name = words.join(", ");
    if before.iter().any(|kind| kind.name == name) { format!("{name}, as {cut}") } else { name }
}
