//! Lifts one block's statements: resolves their names, and checks every op's shape rule.

use std::collections::HashMap;

use laminar_formats::Storage;

use super::{Op, TensorGraph};
use crate::text::{Block, Declared, Sharing, Statement};
use crate::{
    Class, Cut, GraphError, Interner, LOGITS, OpKind, POSITIONS, RESIDUAL, Role, Shape, Symbol, TOKENS, Tensor,
    TensorKind,
};

/// The most that the sides of every op's operands and result add up to in a block. Passes and the checker go through
/// single columns, so this bounds their time and memory. A layer of 384 experts 7,168 wide has under a third of it.
const MAX_SIDES: usize = 1 << 24;

/// The graph of the statements of `block` that can be lifted. What is wrong with the others goes to `skipped`. `above` is
/// the graph of the blocks above it.
pub(super) fn lift_block(
    block: &Block,
    names: &Interner,
    storage: &dyn Fn(&str) -> Storage,
    above: &TensorGraph,
    skipped: &mut Vec<GraphError>,
) -> TensorGraph {
    let mut lifter =
        Lifter { block, names, storage, above, graph: TensorGraph::empty(), scope: HashMap::new(), sides: 0 };
    for (i, statement) in block.statements.iter().enumerate() {
        let Err(problem) = lifter.statement(statement) else { continue };
        skipped.push(lifter.fault(i, problem));
        // Its result is declared all the same, so that later statements can still be lifted.
        if let Statement::Op { result: Some(declared), is_output, .. } = statement {
            _ = lifter.declare(declared, lifter.role_of(declared, *is_output), TensorKind::Activation);
        }
    }
    for (i, statement) in block.statements.iter().enumerate() {
        if let Statement::State(declared, _) = statement
            && let Some(name) = lifter.scope.get(&declared.name)
            && let Err(problem) = lifter.graph.state_kind(name)
        {
            skipped.push(lifter.fault(i, format!("this state makes no sense: {problem}")));
        }
    }
    if let Err(problem) = lifter.check_outputs() {
        skipped.push(GraphError::new(block.cut, problem));
    }
    lifter.graph
}

struct Lifter<'a> {
    block: &'a Block,
    names: &'a Interner,
    storage: &'a dyn Fn(&str) -> Storage,
    above: &'a TensorGraph,
    graph: TensorGraph,
    /// The name in the graph of everything declared so far.
    scope: HashMap<Symbol, String>,
    /// How much of [`MAX_SIDES`] the ops so far have used.
    sides: usize,
}

impl Lifter<'_> {
    fn fault(&self, statement: usize, problem: String) -> GraphError {
        if let Some(location) = self.block.locations.get(statement) {
            return GraphError::new(location, problem + &location.excerpt());
        }
        let text = self.block.statements[statement].text(self.names);
        GraphError::new(format!("{}, `{text}`", self.block.cut), problem)
    }

    /// The result that is an output of this cut without being declared as one.
    fn usual_output(&self) -> Option<&'static str> {
        match self.block.cut {
            Cut::Embedding | Cut::DraftLayer => Some(RESIDUAL),
            Cut::Head | Cut::DraftHead => Some(LOGITS),
            Cut::Layer(_) | Cut::Step | Cut::DraftStep => None,
        }
    }

    fn role_of(&self, result: &Declared, is_output: bool) -> Role {
        let is_usual = self.usual_output() == Some(self.names.resolve(result.name));
        if is_output || is_usual { Role::Output } else { Role::Activation }
    }

    /// The embedding must give the residual stream, and the head logits or some other output.
    fn check_outputs(&self) -> Result<(), String> {
        let Some(name) = self.usual_output() else { return Ok(()) };
        let has_other = self.block.cut == Cut::Head && !self.graph.of_role(Role::Output).is_empty();
        if has_other || self.graph.tensors.contains_key(name) {
            Ok(())
        } else {
            Err(format!("it must define `{name}`"))
        }
    }

    fn statement(&mut self, statement: &Statement) -> Result<(), String> {
        match statement {
            Statement::Input(declared) => self.input(declared),
            Statement::State(..) if !self.block.cut.is_layer() => Err("only a layer has state".into()),
            Statement::State(declared, sharing) => self.state(declared, *sharing),
            Statement::Const(declared, None) => {
                let name = self.names.resolve(declared.name);
                self.constant(declared, name.into(), (self.storage)(name))
            }
            Statement::Const(declared, Some(values)) => {
                if declared.cols.checked_mul(declared.rows.unwrap_or(1)) != Some(values.len()) {
                    return Err(format!("{} values do not fill its shape", values.len()));
                }
                self.constant(declared, self.local_name(declared), Storage::Values(values.clone()))
            }
            Statement::Op { result, is_output, name, operands, attributes } => {
                let result = result.as_ref().map(|result| (result, self.role_of(result, *is_output)));
                self.op(result, OpKind::from_spelling(name, attributes)?, operands)
            }
        }
    }

    fn input(&mut self, declared: &Declared) -> Result<(), String> {
        let name = self.names.resolve(declared.name);
        let holds_ids = name == TOKENS || name == POSITIONS;
        if declared.rows.is_some() {
            return Err(format!("an input is one row, as in `input {name}[{}]`", declared.cols));
        }
        if holds_ids && declared.cols != 1 {
            return Err(format!("a row has one of its {name}: `input {name}[1]`"));
        }
        if holds_ids && self.block.cut.is_head() {
            return Err(format!("only the embedding and layers may read `{name}`"));
        }
        if name == LOGITS || self.usual_output() == Some(name) {
            return Err(format!("`{name}` cannot be an input here"));
        }
        self.declare(declared, Role::Input, if holds_ids { TensorKind::Ids } else { TensorKind::Activation }).map(drop)
    }

    /// A cache that layers share keeps its own name. It is state in the layer that fills it, and an input of the others.
    fn state(&mut self, declared: &Declared, sharing: Sharing) -> Result<(), String> {
        let name = match sharing {
            Sharing::Local => self.local_name(declared),
            Sharing::Output | Sharing::Input => self.names.resolve(declared.name).to_owned(),
        };
        if [TOKENS, POSITIONS, RESIDUAL, LOGITS].contains(&&*name) {
            return Err(format!("the name `{name}` is reserved"));
        }
        let role = if sharing == Sharing::Input { Role::Input } else { Role::State };
        self.define(declared.name, name, Tensor::new(declared.shape(), role, TensorKind::State)).map(drop)
    }

    fn constant(&mut self, declared: &Declared, name: String, storage: Storage) -> Result<(), String> {
        let tensor = Tensor { shape: declared.shape(), role: Role::Constant, kind: TensorKind::Constant, storage };
        self.define(declared.name, name, tensor).map(drop)
    }

    fn op(&mut self, result: Option<(&Declared, Role)>, kind: OpKind, operands: &[Symbol]) -> Result<(), String> {
        let resolve = |symbol: &Symbol| {
            let name = self.scope.get(symbol).cloned();
            name.ok_or_else(|| format!("`{}` is not defined above", self.names.resolve(*symbol)))
        };
        let inputs = operands.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        let computed = kind.result(&Vec::from_iter(inputs.iter().map(|name| &self.graph.tensors[name])))?;
        let mut op = Op { kind, inputs, output: None };
        self.check_placement(&op)?;

        let shapes = self.graph.shapes(&op).into_iter().chain(computed.map(|(shape, _)| shape));
        let sides = shapes.fold(self.sides, |sum, shape| sum.saturating_add(shape.rows).saturating_add(shape.cols));
        if sides > MAX_SIDES {
            return Err(format!("the rows and columns that this block's ops touch pass the limit of {MAX_SIDES}"));
        }
        op.output = match (result, computed) {
            (None, None) => None,
            (Some(_), None) => return Err("this op updates its first operand, and has no result".into()),
            (None, Some(_)) => return Err("this op's result needs a name".into()),
            (Some((declared, _)), Some((shape, _))) if declared.shape() != shape => {
                return Err(format!("the result is {shape}, not {}", declared.shape()));
            }
            (Some((_, Role::Output)), Some((_, kind))) if kind != TensorKind::Activation => {
                return Err(format!("an output must be {}, not {kind}", TensorKind::Activation));
            }
            (Some((declared, role)), Some((_, kind))) => Some(self.declare(declared, role, kind)?),
        };
        self.sides = sides;
        self.graph.ops.push(op);
        Ok(())
    }

    /// Refuses an op that has a sound shape, but may not stand here.
    fn check_placement(&self, op: &Op) -> Result<(), String> {
        if let Some(updated) = op.updated() {
            if op.inputs.iter().filter(|name| *name == updated).count() > 1 {
                return Err("an op cannot read the operand that it updates".into());
            }
            if self.graph.tensors[updated].role == Role::Input && updated != RESIDUAL {
                return Err(format!("the only input that may be updated is `{RESIDUAL}`"));
            }
        }
        if self.graph.needs_ranks(op) {
            return Err("a text is the whole model, and only tensor parallelism splits it".into());
        }
        let class = op.kind.operator().class();
        if !self.block.cut.is_layer() && matches!(class, Class::Router | Class::Rotation(_) | Class::Positional) {
            return Err("only a layer may use this op".into());
        }
        if class == Class::Router && self.graph.ops.iter().any(|op| op.kind.operator().class() == Class::Router) {
            return Err("a block has at most one `route`".into());
        }
        Ok(())
    }

    /// The name in the graph of a tensor that only this block sees, as in `layer3/q`.
    fn local_name(&self, declared: &Declared) -> String {
        format!("{}/{}", self.block.cut.to_string().replace(' ', ""), self.names.resolve(declared.name))
    }

    /// Declares a tensor that is no constant, and gives its name in the graph. Inputs and outputs keep their own.
    fn declare(&mut self, declared: &Declared, role: Role, kind: TensorKind) -> Result<String, String> {
        let name = match role {
            Role::Input | Role::Output => self.names.resolve(declared.name).to_owned(),
            _ => self.local_name(declared),
        };
        self.define(declared.name, name, Tensor::new(declared.shape(), role, kind))
    }

    fn define(&mut self, symbol: Symbol, name: String, tensor: Tensor) -> Result<String, String> {
        let written = self.names.resolve(symbol);
        tensor.shape.check()?;
        if let Some(known) = self.above.tensors.get(&name).filter(|known| known.shape != tensor.shape) {
            return Err(format!("`{name}` is {} here, but {} above", tensor.shape, known.shape));
        }
        if self.scope.contains_key(&symbol) {
            return Err(format!("`{written}` is already defined in this block"));
        }
        // A local tensor may be called `positions`, since its name in the graph is another.
        let is_reserved = [TOKENS, RESIDUAL, LOGITS].contains(&written) || name == POSITIONS;
        if is_reserved
            && tensor.role != Role::Input
            && (tensor.role != Role::Output || self.usual_output() != Some(written))
        {
            return Err(format!("the name `{written}` is reserved"));
        }
        self.scope.insert(symbol, name.clone());
        self.graph.tensors.insert(name.clone(), tensor);
        Ok(name)
    }
}

impl Declared {
    fn shape(&self) -> Shape {
        Shape { rows: self.rows.unwrap_or(1), cols: self.cols }
    }
}
