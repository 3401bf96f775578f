//! Writes single statements.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use laminar_model::{Adapters, Bounds, Layer, LayerNorm, Linear, LowRank, MatrixUse, Norm, Weight, WeightName};

use super::ports::ADAPTER;

use crate::text::{Block, Declared, Sharing, Statement};
use crate::{Cut, GraphError, Interner, OpKind, Role, Shape, Symbol, Tensor, TensorKind};

pub(super) type Written<T = Symbol> = Result<T, GraphError>;

/// The most values in a constant that is spelled out in the text. A config must not be able to fill memory with those.
const MAX_FILLED: usize = 1 << 16;

pub(super) struct Author<'a> {
    pub weights: &'a BTreeMap<WeightName, Weight>,
    pub layers: &'a [Layer],
    pub adapters: Option<&'a Adapters>,
    pub interner: Interner,
    /// The block being written, its statements so far, and what they declare.
    pub cut: Cut,
    statements: Vec<Statement>,
    tensors: HashMap<Symbol, Tensor>,
}

impl<'a> Author<'a> {
    pub fn new(weights: &'a BTreeMap<WeightName, Weight>, layers: &'a [Layer], adapters: Option<&'a Adapters>) -> Self {
        Self {
            weights,
            layers,
            adapters,
            cut: Cut::Embedding,
            interner: Interner::default(),
            statements: Vec::new(),
            tensors: HashMap::new(),
        }
    }

    pub fn block(&mut self, cut: Cut, write: impl FnOnce(&mut Self) -> Written<()>) -> Written<Arc<Block>> {
        self.cut = cut;
        self.tensors.clear();
        write(self)?;
        let label = if let Cut::Layer(i) = cut { i } else { 0 };
        Ok(Arc::new(Block { cut, label, statements: std::mem::take(&mut self.statements), locations: Vec::new() }))
    }

    /// Declares a tensor, under `name` with a number after it if that is taken.
    fn declare(&mut self, name: &str, shape: Shape, role: Role, per: TensorKind) -> Declared {
        let mut symbol = self.interner.intern(name);
        for n in 1.. {
            if !self.tensors.contains_key(&symbol) {
                break;
            }
            symbol = self.interner.intern(&format!("{name}{n}"));
        }
        self.tensors.insert(symbol, Tensor::new(shape, role, per));
        let has_rows = shape.rows > 1 || matches!(per, TensorKind::ExpertActivation | TensorKind::Routing);
        Declared { name: symbol, rows: has_rows.then_some(shape.rows), cols: shape.cols }
    }

    fn push(&mut self, declared: Declared, statement: impl FnOnce(Declared) -> Statement) -> Symbol {
        let name = declared.name;
        self.statements.push(statement(declared));
        name
    }

    /// An input of the block, which is declared when it is first asked for.
    pub fn input(&mut self, name: &str, cols: usize, per: TensorKind) -> Symbol {
        let symbol = self.interner.intern(name);
        if self.tensors.get(&symbol).is_some_and(|tensor| tensor.role == Role::Input) {
            return symbol;
        }
        let declared = self.declare(name, Shape { rows: 1, cols }, Role::Input, per);
        self.push(declared, Statement::Input)
    }

    pub fn state(&mut self, name: &str, rows: usize, cols: usize, sharing: Sharing) -> Symbol {
        let declared = self.declare(name, Shape { rows, cols }, Role::State, TensorKind::State);
        self.push(declared, |declared| Statement::State(declared, sharing))
    }

    /// A weight of the model, which is declared when it is first asked for.
    pub fn weight(&mut self, name: &str) -> Symbol {
        let symbol = self.interner.intern(name);
        if self.tensors.contains_key(&symbol) {
            return symbol;
        }
        let stacked = self.adapters.and_then(|adapters| adapters.weights.get(name));
        let [rows, cols] = stacked.map_or_else(|| [self.weights[name].rows, self.weights[name].cols], |it| it.shape);
        let declared = self.declare(name, Shape { rows, cols }, Role::Constant, TensorKind::Constant);
        self.push(declared, |declared| Statement::Const(declared, None))
    }

    /// Gains for a norm that has none of its own.
    pub fn ones(&mut self, cols: usize) -> Written {
        self.filled("ones", Shape { rows: 1, cols }, 1.0)
    }

    /// A constant of this block that has one `value` throughout.
    pub fn filled(&mut self, name: &str, shape: Shape, value: f32) -> Written {
        if shape.rows.saturating_mul(shape.cols) > MAX_FILLED {
            return Err(GraphError::new(
                self.cut,
                format!("`{name}` would be {shape}, past the limit of {MAX_FILLED} values"),
            ));
        }
        let declared = self.declare(name, shape, Role::Constant, TensorKind::Constant);
        Ok(self
            .push(declared, |declared| Statement::Const(declared, Some(vec![value; shape.rows * shape.cols].into()))))
    }

    pub fn width(&self, tensor: Symbol) -> usize {
        self.tensors[&tensor].shape.cols
    }

    /// Writes an op, and gives its result, or the operand that it updates if it has none.
    pub fn op(&mut self, result: &str, kind: OpKind, operands: &[Symbol]) -> Written {
        let (name, attributes) = kind.spelled();
        let ins: Vec<_> = operands.iter().map(|operand| &self.tensors[operand]).collect();
        let shape = kind.result(&ins).map_err(|problem| GraphError::new(format!("{}, {name}", self.cut), problem))?;
        let result = shape.map(|(shape, per)| self.declare(result, shape, Role::Activation, per));
        let symbol = result.as_ref().map_or(operands[0], |result| result.name);
        self.statements.push(Statement::Op { result, is_output: false, name, operands: operands.to_vec(), attributes });
        Ok(symbol)
    }

    /// An op over `x` and a weight.
    pub fn weighted(&mut self, result: &str, kind: OpKind, x: Symbol, weight: &str) -> Written {
        let weight = self.weight(weight);
        self.op(result, kind, &[x, weight])
    }

    pub fn scale(&mut self, result: &str, x: Symbol, by: f64) -> Written {
        if by == 1.0 { Ok(x) } else { self.op(result, OpKind::Scale { by }, &[x]) }
    }

    pub fn norm(&mut self, result: &str, x: Symbol, norm: &Norm) -> Written {
        self.weighted(result, OpKind::Norm { eps: norm.eps }, x, &norm.weight)
    }

    /// The norm of each of so many `groups` of `x`, with gains for them all.
    pub fn norm_in_groups(&mut self, result: &str, x: Symbol, norm: &Norm, groups: usize) -> Written {
        if groups == 1 {
            return self.norm(result, x, norm);
        }
        let ones = self.ones(self.width(x) / groups)?;
        let normed = self.op(result, OpKind::Norm { eps: norm.eps }, &[x, ones])?;
        self.weighted(result, OpKind::Mul {}, normed, &norm.weight)
    }

    pub fn layer_norm(&mut self, result: &str, x: Symbol, norm: &LayerNorm) -> Written {
        let operands = [x, self.weight(&norm.weight), self.weight(&norm.bias)];
        self.op(result, OpKind::LayerNorm { eps: norm.eps }, &operands)
    }

    pub fn maybe_norm(&mut self, result: &str, x: Symbol, norm: Option<&Norm>) -> Written {
        norm.map_or(Ok(x), |norm| self.norm(result, x, norm))
    }

    /// A product or a lookup in the matrix `name`, with the order of inputs and the factor that its format may have, and with
    /// what adapters add.
    pub fn through_matrix(&mut self, result: &str, kind: OpKind, x: Symbol, name: &str) -> Written {
        let matrix = &self.weights[name];
        let mut x = self.clamp("bounded", x, matrix.clamps[0])?;
        let usage = if matches!(kind, OpKind::Embed { .. }) { MatrixUse::Lookup } else { MatrixUse::Product };
        let update = self.adapters.and_then(|adapters| adapters.updates.get(&(name.into(), usage)));
        // The narrow half comes first, so that the wide one shares a stage with the matrix itself.
        let low = update.map(|update| self.low_rank(kind.clone(), x, update)).transpose()?;
        if let Some(order) = &matrix.order {
            x = self.weighted("grouped", OpKind::Reorder {}, x, order)?;
        }
        let mut y = self.weighted(result, kind, x, name)?;
        if let Some(factor) = &matrix.factor {
            y = self.weighted(result, OpKind::Mul {}, y, factor)?;
        }
        if let Some((update, low)) = update.zip(low) {
            let change = self.weighted("change", OpKind::Matmul { groups: 1 }, low, &update.b)?;
            y = self.op(result, OpKind::Add {}, &[y, change])?;
        }
        self.clamp(result, y, matrix.clamps[1])
    }

    fn low_rank(&mut self, kind: OpKind, x: Symbol, update: &LowRank) -> Written {
        let low = self.weighted("low", kind, x, &update.a)?;
        let operands = [low, self.input(ADAPTER, 1, TensorKind::Activation), self.weight(&update.scales)];
        self.op("low", OpKind::ScaleAdapters {}, &operands)
    }

    pub fn clamp(&mut self, result: &str, x: Symbol, Bounds { min, max }: Bounds) -> Written {
        if min.or(max).is_none() { Ok(x) } else { self.op(result, OpKind::Clamp { min, max }, &[x]) }
    }

    pub fn linear(&mut self, result: &str, x: Symbol, linear: &Linear) -> Written {
        let y = self.through_matrix(result, OpKind::Matmul { groups: 1 }, x, &linear.weight)?;
        linear.bias.as_ref().map_or(Ok(y), |bias| self.weighted(result, OpKind::Add {}, y, bias))
    }

    /// A projection, then an activation.
    pub fn activated(&mut self, result: &str, x: Symbol, linear: &Linear, activation: OpKind) -> Written {
        let y = self.linear(result, x, linear)?;
        self.op(result, activation, &[y])
    }

    /// Gives the result of the last op another `name`, and makes it an `output` if `is_output`.
    pub fn rename_last(&mut self, name: &str, is_output: bool) -> Symbol {
        let Some(Statement::Op { result: Some(result), is_output: was_output, .. }) = self.statements.last_mut() else {
            unreachable!("the last statement defines a tensor");
        };
        let tensor = self.tensors.remove(&result.name).expect("it was declared");
        result.name = self.interner.intern(name);
        *was_output = is_output;
        self.tensors.insert(result.name, tensor);
        result.name
    }
}
