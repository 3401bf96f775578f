//! The largest share of a cut that is split over chips, as a graph of its own sizes.
//!
//! The product that closes a block takes a slice of its inputs, and the head a slice of its outputs. What each other
//! op must compute follows backwards from its reach, so key heads and latent caches are kept whole where they are shared.

use std::collections::HashMap;

use super::{LOGITS, Per, TensorGraph};
use crate::{GraphError, Op, OpKind};

impl TensorGraph {
    /// The largest share of `chips`. A slice of the inputs of op `i` holds whole blocks of `block(i)` values.
    pub(super) fn share(&self, chips: usize, block: &dyn Fn(usize) -> usize) -> Result<Self, GraphError> {
        let mut share = self.clone();
        let mut wanted = HashMap::new();
        wanted.extend(self.tensors.get(LOGITS).map(|logits| (LOGITS, logits.shape.cols.div_ceil(chips))));
        for (i, op) in self.ops.iter().enumerate().rev() {
            let (made, footprint) = (op.output.as_ref().unwrap_or(&op.inputs[0]), self.footprint(op));
            let width = wanted.get(&**made).map_or(footprint.width, |cols| cols.next_multiple_of(footprint.grain));
            let mut needs: Vec<_> =
                footprint.reaches.iter().map(|reach| width.div_ceil(reach.result) * reach.operand).collect();
            let cols = |operand: usize| self.tensors[&op.inputs[operand]].shape.cols;
            if let Some((heads, groups)) = self.closes(op) {
                needs[0] = slice(cols(0), heads, groups, block(i), chips).map_err(|why| GraphError::new(made, why))?;
            }
            match &mut share.ops[i].kind {
                OpKind::Embed {} => needs[1] = needs[1].div_ceil(chips),
                OpKind::Matmul { groups } if *groups > 1 => *groups = needs[0] * *groups / cols(0),
                OpKind::Concat { heads } => *heads = needs[0] * *heads / cols(0),
                OpKind::Attention { heads, kv_heads, .. } => {
                    (*heads, *kv_heads) = (needs[0] * *heads / cols(0), needs[1] * *kv_heads / cols(1));
                }
                // In either order of heads, a chip can take the value heads that read its key heads.
                OpKind::Delta { key_heads, .. } => {
                    let own = needs[3].div_ceil(cols(3) / *key_heads);
                    needs[..2].fill(own * cols(0) / *key_heads);
                    *key_heads = own;
                }
                _ => {}
            }
            let stack = if op.kind == (OpKind::Experts {}) { cols(1) } else { 1 };
            for (operand, (name, need)) in op.inputs.iter().zip(&needs).enumerate() {
                let need = *wanted.entry(name).and_modify(|known| *known = *need.max(known)).or_insert(*need);
                let tensor = share.tensors.get_mut(name).expect("an operand is a tensor");
                match (&op.kind, tensor.per) {
                    (OpKind::Embed {} | OpKind::Conv {}, Per::Model) => tensor.shape.rows = need,
                    (kind, _) if kind.matrix() == Some(operand) => {
                        let groups = if let OpKind::Matmul { groups } = share.ops[i].kind { groups } else { 1 };
                        (tensor.shape.rows, tensor.shape.cols) = (stack * need, needs[0] / groups);
                    }
                    _ => tensor.shape.cols = need,
                }
            }
            share.tensors.entry(made.clone()).and_modify(|tensor| tensor.shape.cols = width);
        }
        for op in &share.ops {
            let ins: Vec<_> = op.inputs.iter().map(|name| &share.tensors[name]).collect();
            let declared = op.output.as_ref().map(|name| share.tensors[name].shape);
            if op.kind.result(&ins).map(|result| result.map(|(shape, _)| shape)) != Ok(declared) {
                return Err(GraphError::new(op.output.as_ref().unwrap_or(&op.inputs[0]), "its heads split unequally"));
            }
        }
        Ok(share)
    }

    /// If `op` is the product that closes a block: the heads in its input and the groups that they form, or (0, 0).
    fn closes(&self, op: &Op) -> Option<(usize, usize)> {
        let is_plain = |op: &Op| matches!(op.kind, OpKind::Matmul { groups: 1 } | OpKind::Experts {});
        let mut earlier = Some(op).filter(|op| is_plain(op))?;
        loop {
            earlier = &self.ops[self.producer(&earlier.inputs[0])?];
            let cols = |operand: usize| self.tensors[&earlier.inputs[operand]].shape.cols;
            match earlier.kind {
                OpKind::Attention { heads, kv_heads, .. } => return Some((heads, kv_heads)),
                OpKind::Delta { key_heads, .. } => return Some((cols(3), key_heads)),
                // It needs the whole of what came before, as where queries are compressed.
                OpKind::Norm { .. } if cols(0) == cols(1) => return None,
                _ if is_plain(earlier) => return Some((0, 0)),
                _ => {}
            }
        }
    }
}

/// The widest of `chips` slices of `width` columns that cut no block, and none of the `heads`. A slice holds whole
/// groups of heads, or a part of one.
fn slice(width: usize, heads: usize, groups: usize, block: usize, chips: usize) -> Result<usize, String> {
    let head = width.checked_div(heads).unwrap_or(1);
    let (units, of) = match groups {
        0 => (width, chips),
        _ if chips <= groups => (groups, chips),
        _ => (heads / groups, chips / groups),
    };
    let unit = if (1..=groups).contains(&chips) { width / groups } else { head };
    let together = (1..=block).find(|count| (count * unit).is_multiple_of(block)).unwrap_or(block);
    if units.div_ceil(together) < of || chips > heads.max(if groups == 0 { width } else { 0 }) {
        let heads = if heads > 0 { format!("{heads} heads, ") } else { String::new() };
        return Err(format!("its {width} inputs ({heads}blocks of {block}) do not reach every chip"));
    }
    Ok((units.div_ceil(of).next_multiple_of(together) * unit).min(width))
}
