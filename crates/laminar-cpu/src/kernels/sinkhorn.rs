//! Sinkhorn's iteration, in scalar code, since a matrix has only a few entries.

use crate::views::Views;

pub(super) fn sinkhorn(Views { inputs, output, .. }: Views, streams: usize, rounds: usize, eps: f32) {
    let x = inputs.activation(0);
    let mut out = output.activation();
    for row in 0..out.rows() {
        // It lists the matrix's columns.
        let matrix = out.row::<f32>(row);
        for (first, logits) in x.row::<f32>(row).chunks_exact(streams).enumerate() {
            let highest = logits.iter().copied().fold(f32::MIN, f32::max);
            let weights = logits.iter().map(|logit| (logit - highest).exp());
            let total: f32 = weights.clone().sum();
            for (entry, weight) in matrix[first..].iter_mut().step_by(streams).zip(weights) {
                *entry = weight / total + eps;
            }
        }
        for round in 0..rounds {
            if round > 0 {
                (0..streams).for_each(|first| divide_by_sum(&mut matrix[first..], streams, eps));
            }
            matrix.chunks_exact_mut(streams).for_each(|column| divide_by_sum(column, 1, eps));
        }
    }
}

/// Divides the entries that are `step` apart by their sum.
fn divide_by_sum(entries: &mut [f32], step: usize, eps: f32) {
    let sum = entries.iter().step_by(step).sum::<f32>() + eps;
    entries.iter_mut().step_by(step).for_each(|entry| *entry /= sum);
}
