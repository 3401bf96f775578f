//! Questions that passes ask of a graph.

use std::collections::{BTreeMap, BTreeSet};

use laminar_formats::Storage;

use super::{Op, StepIo, TensorGraph};
use crate::{Footprint, Role, Shape, Sharding, Split, TensorKind, Usage};

/// The ops that touch one tensor, each list in program order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Touches {
    /// Ops that take it as an operand.
    pub reads: Vec<usize>,
    /// Ops that define it or update it in place.
    pub writes: Vec<usize>,
    /// Ops that pick its rows by a token, a position or an expert.
    pub addresses: Vec<usize>,
}

impl Touches {
    /// The last op that touches the tensor.
    pub fn last(&self) -> Option<usize> {
        self.reads.last().max(self.writes.last()).copied()
    }
}

impl TensorGraph {
    /// For every tensor, the ops that read it, write it or address its rows.
    pub fn touches(&self) -> BTreeMap<String, Touches> {
        let mut index: BTreeMap<_, _> = self.tensors.keys().map(|name| (name.clone(), Touches::default())).collect();
        let mut note = |name: &String, list: fn(&mut Touches) -> &mut Vec<usize>, op: usize| {
            if let Some(list) = index.get_mut(name).map(list).filter(|list| list.last() != Some(&op)) {
                list.push(op);
            }
        };
        for (i, op) in self.ops.iter().enumerate() {
            op.inputs.iter().for_each(|name| note(name, |touches| &mut touches.reads, i));
            op.output.iter().chain(op.updated()).for_each(|name| note(name, |touches| &mut touches.writes, i));
            for (name, _) in op.operands().filter(|(_, usage)| usage.is_addressed()) {
                note(name, |touches| &mut touches.addresses, i);
            }
        }
        index
    }

    /// The same graph with its constants placed and `io` set: equal to lifting with them. Values in the text stay.
    pub fn placed(&self, storage: &dyn Fn(&str) -> Storage, io: Option<StepIo>) -> Self {
        let mut graph = Self { io, ..self.clone() };
        // Only a constant with values of its own is local to a block.
        for (name, tensor) in
            graph.tensors.iter_mut().filter(|(name, tensor)| tensor.role == Role::Constant && !name.contains('/'))
        {
            tensor.storage = storage(name);
        }
        graph
    }

    /// The declared (rows, columns) of `tensor` if it holds `n` elements, and else `(1, n)`.
    pub fn shape_of(&self, tensor: &str, n: usize) -> (usize, usize) {
        let declared = self.tensors.get(tensor).map(|tensor| (tensor.shape.rows, tensor.shape.cols));
        declared.filter(|(rows, cols)| rows.checked_mul(*cols) == Some(n)).unwrap_or((1, n))
    }

    /// The tensors of a role, in name order.
    pub fn of_role(&self, role: Role) -> Vec<&str> {
        self.tensors.iter().filter(|(_, tensor)| tensor.role == role).map(|(name, _)| name.as_str()).collect()
    }

    /// The indices of the ops that read `tensor`.
    pub fn readers(&self, tensor: &str) -> Vec<usize> {
        (0..self.ops.len()).filter(|i| self.ops[*i].inputs.iter().any(|name| name == tensor)).collect()
    }

    /// The index of the op that computes `tensor` into its own buffer. A view of a cache has none.
    pub fn producer(&self, tensor: &str) -> Option<usize> {
        self.definition(tensor).filter(|_| self.tensors[tensor].kind != TensorKind::CacheView)
    }

    fn definition(&self, tensor: &str) -> Option<usize> {
        self.ops.iter().position(|op| op.output.as_deref() == Some(tensor))
    }

    /// The tensor whose memory `tensor` is: itself, unless it is a view of a cache.
    pub fn viewed<'a>(&'a self, tensor: &'a str) -> &'a str {
        if self.tensors.get(tensor).is_none_or(|tensor| tensor.kind != TensorKind::CacheView) {
            return tensor;
        }
        self.definition(tensor).map_or(tensor, |op| &self.ops[op].inputs[0])
    }

    /// Every tensor that an op updates in place: state, and the residual.
    pub fn writes_in_place(&self) -> BTreeSet<String> {
        self.ops.iter().filter_map(Op::updated).cloned().collect()
    }

    /// The KV caches: the state that an attention reads keys or values from, directly or through a slice.
    pub fn caches(&self) -> BTreeSet<String> {
        let read = self.ops.iter().flat_map(Op::operands).filter(|(_, usage)| *usage == Usage::ReadPositions);
        read.map(|(name, _)| self.viewed(name).to_owned()).collect()
    }

    /// The names that cross from step to step, as the tensors' roles have them.
    pub fn step_io(&self) -> StepIo {
        let names = |role| self.of_role(role).into_iter().map(str::to_owned).collect();
        StepIo { inputs: names(Role::Input), outputs: names(Role::Output), carried: names(Role::State) }
    }

    /// How many of the ids in the input `ids` every table has a row for, if any table is looked up by them.
    pub fn id_limit(&self, ids: &str) -> Option<usize> {
        let rows = |op: &Op| {
            let table = &op.inputs[op.kind.operand_where(|usage| usage == Usage::Table)?];
            match self.sharding(op).split {
                Split::TableRows { part: Some((_, all)) } => Some(all),
                _ => Some(self.tensors[table].shape.rows),
            }
        };
        self.ops.iter().filter(|op| op.inputs[0] == ids).filter_map(rows).min()
    }
}

/// Facts about `op`, which is one of this graph's.
impl TensorGraph {
    /// The inputs of `op`'s matrix, if it is a product of one matrix by all of a row. Such a product can be cut by depth.
    pub fn dense_depth(&self, op: &Op) -> Option<usize> {
        let matrix = op.kind.operand_where(|usage| usage == Usage::Matrix)?;
        let shapes = self.shapes(op);
        (shapes[matrix].cols == shapes[0].cols).then_some(shapes[0].cols)
    }

    /// The shapes of its operands.
    pub fn shapes(&self, op: &Op) -> Vec<Shape> {
        op.inputs.iter().map(|name| self.tensors[name].shape).collect()
    }

    /// How it may be cut into tiles.
    pub fn footprint(&self, op: &Op) -> Footprint {
        let mut footprint = op.kind.operator().footprint(&self.shapes(op), self.tensors[op.written()].shape.cols);
        footprint.dependences.truncate(op.inputs.len());
        footprint
    }

    /// How it is split over ranks.
    pub fn sharding(&self, op: &Op) -> Sharding {
        op.kind.operator().sharding(&self.shapes(op))
    }

    /// Whether it has a meaning only beside other ranks' ops. The shard pass writes those, and no text may.
    pub fn needs_ranks(&self, op: &Op) -> bool {
        matches!(self.sharding(op).split, Split::Collective | Split::TableRows { part: Some(_) })
    }

    /// Whether it only names a view of a KV cache, and so computes nothing.
    pub fn is_view(&self, op: &Op) -> bool {
        self.tensors[op.written()].kind == TensorKind::CacheView
    }
}
