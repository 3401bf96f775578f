//! The f64 reference: runs a graph op by op over one whole sequence, with no lowering.

use std::collections::BTreeMap;

use laminar_formats::{Storage, WeightSource};

use crate::lowered::open_constant;
use crate::ops::values::{Values, decode_row};
use crate::{
    Argument, EngineError, GraphError, LOGITS, Op, POSITIONS, Role, Rows, TOKENS, Tensor, TensorGraph, TensorKind,
    Usage,
};

type Tensors = BTreeMap<String, Rows>;

/// Runs `graph` from position 0 on the `values` of its inputs. Gives the final values of its inputs and outputs, and
/// of the KV caches that it shares.
pub fn evaluate(graph: &TensorGraph, source: &dyn WeightSource, mut values: Tensors) -> Result<Tensors, EngineError> {
    complete_inputs(graph, &mut values)?;
    let touches = graph.touches();
    for (index, op) in graph.ops.iter().enumerate() {
        let result = evaluate_op(graph, op, source, &mut values)?;
        values.insert(op.written().into(), result);
        // A whole model's activations would not fit in memory.
        for name in &op.inputs {
            let tensor = &graph.tensors[name];
            let is_kept = tensor.is_shared_cache(name) || matches!(tensor.role, Role::Input | Role::Output);
            if !is_kept && touches[name].last() == Some(index) {
                values.remove(name);
            }
        }
    }
    Ok(values)
}

/// The logits of a whole step's `graph` at every position of `tokens`. Any other input is zero, as in a plain pass.
pub fn reference_logits(graph: &TensorGraph, source: &dyn WeightSource, tokens: &[u32]) -> Result<Rows, EngineError> {
    let mut inputs = graph.zero_ports(tokens.len());
    inputs.insert(TOKENS.into(), tokens.iter().map(|token| vec![f64::from(*token)]).collect());
    let logits = evaluate(graph, source, inputs)?.remove(LOGITS);
    Ok(logits.ok_or_else(|| GraphError::new("the graph", "it has no head that gives logits"))?)
}

impl TensorGraph {
    /// Zeros at so many `positions`, for each port that the graph takes as an input.
    pub fn zero_ports(&self, positions: usize) -> BTreeMap<String, Rows> {
        let ports = self.tensors.iter().filter(|(name, tensor)| tensor.is_port(name) && tensor.role == Role::Input);
        ports.map(|(name, tensor)| (name.clone(), vec![vec![0.0; tensor.shape.cols]; positions])).collect()
    }
}

/// Adds the inputs that the caller need not give, and checks the shapes of all.
fn complete_inputs(graph: &TensorGraph, values: &mut Tensors) -> Result<(), GraphError> {
    let inputs = graph.of_role(Role::Input);
    for name in &inputs {
        if let Storage::Values(row) = &graph.tensors[*name].storage {
            values.entry((*name).into()).or_insert_with(|| vec![row.iter().copied().map(f64::from).collect()]);
        }
    }
    let positions = values.values().next().map_or(0, Vec::len);
    if inputs.contains(&POSITIONS) {
        values
            .entry(POSITIONS.into())
            .or_insert_with(|| (0..positions).map(|position| vec![position as f64]).collect());
    }
    for name in inputs {
        let Tensor { shape, kind, .. } = graph.tensors[name];
        // A routing is an expert and a weight for each choice.
        let cols = shape.rows * if kind == TensorKind::Routing { 2 } else { shape.cols };
        if !values.get(name).is_some_and(|rows| rows.len() == positions && rows.iter().all(|row| row.len() == cols)) {
            return Err(GraphError::new(name, format!("this input needs {positions} rows of {cols} values")));
        }
    }
    Ok(())
}

fn evaluate_op(
    graph: &TensorGraph,
    op: &Op,
    source: &dyn WeightSource,
    values: &mut Tensors,
) -> Result<Rows, EngineError> {
    if graph.needs_ranks(op) {
        return Err(
            GraphError::new(op.kind.name(), "the reference runs a whole model, and not one rank's share").into()
        );
    }
    let open = |name: &str, usage: Usage| {
        let tensor = &graph.tensors[name];
        open_constant(name, tensor.shape, usage.is_packed(), &tensor.storage, source)
    };
    for (name, usage) in op.operands() {
        match graph.tensors[name].role {
            Role::Constant if usage == Usage::Table => {
                check_ids(&op.inputs[0], values, graph.tensors[name].shape.rows)?
            }
            Role::Constant if usage.is_packed() => {}
            Role::Constant => {
                let matrix = open(name, usage)?;
                let all = (0..matrix.rows()).flat_map(|row| decode_row(&matrix, row)).collect();
                values.insert(name.clone(), vec![all]);
            }
            // A sequence starts with no state.
            Role::State if usage.writes() => _ = values.insert(name.clone(), Rows::new()),
            _ if !values.contains_key(name) => return Err(GraphError::new(name, "no op computes it").into()),
            _ => {}
        }
    }
    let argument = |(name, usage): (&String, Usage)| {
        let values = if usage.is_packed() { Values::Packed(open(name, usage)?) } else { Values::Rows(&values[name]) };
        Ok(Argument { shape: graph.tensors[name].shape, values })
    };
    let arguments = op.operands().map(argument).collect::<Result<Vec<_>, EngineError>>()?;
    Ok(op.kind.operator().evaluate(&Vec::from_iter(&arguments)))
}

/// Refuses an id in the input `ids` that a table of so many `rows` lacks.
fn check_ids(ids: &str, values: &Tensors, rows: usize) -> Result<(), EngineError> {
    match values[ids].iter().map(|id| id[0] as usize).find(|id| *id >= rows) {
        None => Ok(()),
        Some(_) if ids == POSITIONS => Err(EngineError::PastContext { needed: values[ids].len(), ctx: rows }),
        Some(token) => Err(EngineError::TokenPastVocabulary { token: token as u32, vocab: rows }),
    }
}
