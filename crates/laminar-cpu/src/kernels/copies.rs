//! The ops that only move columns: slice, concat and reorder.

use crate::views::Views;

/// The input view has whole rows, of which the output takes the columns from `start`.
pub(super) fn slice(Views { inputs, output, .. }: Views, start: usize) {
    let x = inputs.activation(0);
    let mut out = output.activation();
    let cols = out.cols();
    for row in 0..out.rows() {
        out.row::<f32>(row).copy_from_slice(&x.row(row)[start + cols.start..start + cols.end]);
    }
}

/// For each of `heads` heads, the first operand's columns and then the second's.
pub(super) fn concat(Views { inputs, output, .. }: Views, heads: usize) {
    let a = inputs.activation(0);
    let b = inputs.activation(1);
    let a_width = inputs.operand(0).shape.cols / heads;
    let b_width = inputs.operand(1).shape.cols / heads;
    let mut out = output.activation();
    for row in 0..out.rows() {
        let input_heads = a.row(row).chunks_exact(a_width).zip(b.row(row).chunks_exact(b_width));
        for (out, (a, b)) in out.row::<f32>(row).chunks_exact_mut(a_width + b_width).zip(input_heads) {
            out[..a_width].copy_from_slice(a);
            out[a_width..].copy_from_slice(b);
        }
    }
}

/// Each column of the output takes the input's column that the operand at index `order` names.
pub(super) fn reorder(Views { inputs, output, .. }: Views, order: usize) {
    let x = inputs.activation(0);
    let order = inputs.constant(order);
    let mut out = output.activation();
    for row in 0..out.rows() {
        let x = x.row::<f32>(row);
        for (out, col) in out.row::<f32>(row).iter_mut().zip(order) {
            *out = x[(*col as usize).min(x.len() - 1)];
        }
    }
}
