//! The changes of format that only a GPU's lowering has. The CPU meets them in the stages that a GPU offloads to it.

use half::bf16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use crate::views::{View, Views};

/// Rounds activations to bf16, and fills the rest of the last block with zeros.
pub(super) fn round(Views { inputs, output, .. }: Views) {
    let x = inputs.activation(0);
    let mut out = output.activation();
    for row in 0..out.rows() {
        let (values, padding) = out.row::<u16>(row).reinterpret_cast_mut::<bf16>().split_at_mut(x.cols().len());
        values.convert_from_f32_slice(x.row(row));
        padding.fill(bf16::ZERO);
    }
}

/// The rows of `x`, which holds bf16, one after another as f32.
pub(super) fn widen(x: &View) -> Vec<f32> {
    let width = x.cols().len();
    let mut floats = vec![0.0; x.rows() * width];
    for (row, floats) in floats.chunks_exact_mut(width).enumerate() {
        x.row::<u16>(row)[..width].reinterpret_cast::<bf16>().convert_to_f32_slice(floats);
    }
    floats
}

/// Adds a product's partial sums, in their order.
pub(super) fn add_parts(Views { inputs, output, .. }: Views) {
    let parts = inputs.operand(0).format.parts().expect("the operand is partial sums");
    let mut out = output.activation();
    for row in 0..out.rows() {
        let sums = inputs.partials(0, row);
        let totals = out.row::<f32>(row);
        totals.copy_from_slice(sums.of(0));
        for part in 1..parts {
            totals.iter_mut().zip(sums.of(part)).for_each(|(total, sum)| *total += sum);
        }
    }
}
