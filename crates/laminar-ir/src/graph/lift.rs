//! From a program's statements to a graph: resolves names, and checks every op's shape rule.

use std::collections::{BTreeMap, HashMap};

use laminar_formats::Storage;
use laminar_model::ModelSpec;

use super::{Cut, Identity, LOGITS, Per, RESIDUAL, Role, Shape, StepIo, TOKENS, Tensor, TensorGraph};
use crate::text::{Block, Declared, Statement};
use crate::{GraphError, Interner, Op, OpKind, RecognizedProgram, Symbol, author};

/// No tensor has more rows or columns, so that products of a few sizes cannot overflow.
const LARGEST_SIDE: usize = 1 << 26;

impl TensorGraph {
    /// The graph of a parsed program, or an error if any statement cannot be lifted. `storage` places each constant.
    pub fn lift(
        program: &RecognizedProgram,
        identity: Option<Identity>,
        io: Option<StepIo>,
        storage: &dyn Fn(&str) -> Storage,
    ) -> Result<Self, GraphError> {
        let mut graph = Self { identity, io, tensors: BTreeMap::new(), ops: Vec::new() };
        for block in &program.blocks {
            let part = Lifter::new(block, &program.interner, storage).lift()?;
            graph.join(part, block.cut)?;
        }
        Ok(graph)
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

    /// Appends the graph of the next block.
    fn join(&mut self, part: Self, cut: Cut) -> Result<(), GraphError> {
        for (name, tensor) in part.tensors {
            let Some(known) = self.tensors.get_mut(&name) else {
                self.tensors.insert(name, tensor);
                continue;
            };
            if known.shape != tensor.shape {
                return Err(GraphError::new(
                    cut,
                    format!("`{name}` is {} here, but {} above", tensor.shape, known.shape),
                ));
            }
            if known.role == Role::Output {
                known.role = Role::Activation;
            }
        }
        self.ops.extend(part.ops);
        Ok(())
    }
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

/// Lifts one block.
struct Lifter<'a> {
    block: &'a Block,
    names: &'a Interner,
    storage: &'a dyn Fn(&str) -> Storage,
    graph: TensorGraph,
    /// The name in the graph of everything declared so far.
    scope: HashMap<Symbol, String>,
}

impl<'a> Lifter<'a> {
    fn new(block: &'a Block, names: &'a Interner, storage: &'a dyn Fn(&str) -> Storage) -> Self {
        let graph = TensorGraph { identity: None, io: None, tensors: BTreeMap::new(), ops: Vec::new() };
        Self { block, names, storage, graph, scope: HashMap::new() }
    }

    fn lift(mut self) -> Result<TensorGraph, GraphError> {
        let cut = self.block.cut;
        for statement in &self.block.statements {
            let place = |names| format!("{cut}, `{}`", statement.text(names));
            self.statement(statement).map_err(|problem| GraphError::new(place(self.names), problem))?;
        }
        for name in self.graph.of_role(Role::State) {
            self.graph.state_kind(name).map_err(|problem| GraphError::new(format!("the state `{name}`"), problem))?;
        }
        match self.output() {
            Some(name) if !self.graph.tensors.contains_key(name) => {
                Err(GraphError::new(cut, format!("it must define `{name}`")))
            }
            _ => Ok(self.graph),
        }
    }

    fn output(&self) -> Option<&'static str> {
        match self.block.cut {
            Cut::Embedding => Some(RESIDUAL),
            Cut::Head => Some(LOGITS),
            _ => None,
        }
    }

    fn statement(&mut self, statement: &Statement) -> Result<(), String> {
        let cut = self.block.cut;
        match statement {
            Statement::Input(declared) => {
                let (name, per) = if cut == Cut::Embedding { (TOKENS, Per::Id) } else { (RESIDUAL, Per::Token) };
                if self.names.resolve(declared.name) != name || declared.rows.is_some() {
                    return Err(format!("the one input here is the row `{name}`"));
                }
                self.declare(declared, Role::Input, per, Storage::Unplaced).map(drop)
            }
            Statement::State(_) if !matches!(cut, Cut::Layer(_)) => Err("only a layer has state".into()),
            Statement::State(declared) => {
                self.declare(declared, Role::State, Per::Sequence, Storage::Unplaced).map(drop)
            }
            Statement::Const(declared, None) => {
                let name = self.names.resolve(declared.name);
                self.define(declared, name.into(), Role::Constant, Per::Model, (self.storage)(name)).map(drop)
            }
            Statement::Const(declared, Some(values)) => {
                if declared.cols.checked_mul(declared.rows.unwrap_or(1)) != Some(values.len()) {
                    return Err(format!("{} values do not fill its shape", values.len()));
                }
                self.declare(declared, Role::Constant, Per::Model, Storage::Values(values.clone())).map(drop)
            }
            Statement::Op { result, name, operands, attributes } => {
                self.op(result.as_ref(), OpKind::from_spelling(name, attributes)?, operands)
            }
        }
    }

    fn op(&mut self, result: Option<&Declared>, kind: OpKind, operands: &[Symbol]) -> Result<(), String> {
        let resolve = |symbol: &Symbol| {
            self.scope
                .get(symbol)
                .cloned()
                .ok_or_else(|| format!("`{}` is not defined above", self.names.resolve(*symbol)))
        };
        let inputs = operands.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        let computed = kind.result(&inputs.iter().map(|name| &self.graph.tensors[name]).collect::<Vec<_>>())?;
        if kind.updates() == Some(0) && inputs[0] == inputs[1] {
            return Err("an op cannot read the operand that it updates".into());
        }
        let routes = |kind: &OpKind| matches!(kind, OpKind::Route(_));
        if routes(&kind) && self.graph.ops.iter().any(|op| routes(&op.kind)) {
            return Err("a block has at most one `route`".into());
        }
        if !matches!(self.block.cut, Cut::Layer(_)) && (routes(&kind) || kind.rope().is_some()) {
            return Err("only a layer may use this op".into());
        }
        let output = match (result, computed) {
            (None, None) => None,
            (Some(_), None) => return Err("this op updates its first operand, and has no result".into()),
            (None, Some(_)) => return Err("this op's result needs a name".into()),
            (Some(declared), Some((shape, per))) => {
                if declared.shape() != shape {
                    return Err(format!("the result is {shape}, not {}", declared.shape()));
                }
                let is_output = self.output() == Some(self.names.resolve(declared.name));
                Some(self.declare(
                    declared,
                    if is_output { Role::Output } else { Role::Activation },
                    per,
                    Storage::Unplaced,
                )?)
            }
        };
        self.graph.ops.push(Op { kind, inputs, output });
        Ok(())
    }

    /// Declares a tensor that is local to the block, unless it is its input or its output.
    fn declare(&mut self, declared: &Declared, role: Role, per: Per, storage: Storage) -> Result<String, String> {
        let name = self.names.resolve(declared.name);
        let name = match role {
            Role::Input | Role::Output => name.to_owned(),
            _ => format!("{}/{name}", self.block.cut.to_string().replace(' ', "")),
        };
        self.define(declared, name, role, per, storage)
    }

    fn define(
        &mut self,
        declared: &Declared,
        name: String,
        role: Role,
        per: Per,
        storage: Storage,
    ) -> Result<String, String> {
        let (shape, written) = (declared.shape(), self.names.resolve(declared.name));
        if ![shape.rows, shape.cols].iter().all(|side| (1..=LARGEST_SIDE).contains(side)) {
            return Err(format!("each side of a shape must be from 1 to {LARGEST_SIDE}"));
        }
        if self.scope.contains_key(&declared.name) {
            return Err(format!("`{written}` is already defined in this block"));
        }
        if [TOKENS, RESIDUAL, LOGITS].contains(&written) && !matches!(role, Role::Input | Role::Output) {
            return Err(format!("the name `{written}` is reserved"));
        }
        self.scope.insert(declared.name, name.clone());
        self.graph.tensors.insert(name.clone(), Tensor { shape, role, per, storage });
        Ok(name)
    }
}

impl Declared {
    fn shape(&self) -> Shape {
        Shape { rows: self.rows.unwrap_or(1), cols: self.cols }
    }
}
