//! The summary of a group of positions: each channel's mean, under a softmax of its gates.

use crate::simd::{Math, Simd, each_vector, vectorised};
use crate::views::Views;

pub(super) fn compress<S: Simd>(s: S, Views { inputs, output, state, temp }: Views) {
    let values = inputs.activation(0);
    let gates = inputs.activation(1);
    let bias = inputs.constant(2);
    let group = inputs.operand(2).shape.rows;
    let channels = values.cols().len();
    let width = output.width();
    let taps = channels / width * group;
    let (highest, totals) = temp[..2 * width].split_at_mut(width);
    let mut ring = state.ring();
    let mut out = output.activation();
    vectorised!(s, {
        for (sequence, rows) in inputs.sequences() {
            for (row, position) in rows.clone().zip(sequence.positions.clone()) {
                let out = out.row::<f32>(row);
                out.fill(0.0);
                if !(position + 1).is_multiple_of(group) {
                    continue;
                }
                let term = |back: usize| {
                    let (values, gates) = if back <= row - rows.start {
                        (values.row::<f32>(row - back), gates.row::<f32>(row - back))
                    } else {
                        ring.earlier(row, back).split_at(channels)
                    };
                    let bias = &bias[(position - back) % group * channels..];
                    // With an overlap, a position counts in its own group by the second half of its channels.
                    let first = if back < group { channels - width } else { 0 };
                    [&values[first..], &gates[first..], &bias[first..]]
                };
                let terms = (0..taps.min(position + 1)).map(term);
                highest.fill(f32::MIN);
                totals.fill(0.0);
                for [_, gates, bias] in terms.clone() {
                    each_vector!(s, highest, so_far, gate in gates, bias in bias => s.max(so_far, s.add(gate, bias)));
                }
                for [values, gates, bias] in terms {
                    each_vector!(s, totals, total, gate in gates, bias in bias, highest in highest =>
                        s.add(total, s.exp(s.sub(s.add(gate, bias), highest))));
                    each_vector!(s, out, sum, value in values, gate in gates, bias in bias, highest in highest =>
                        s.fma(s.exp(s.sub(s.add(gate, bias), highest)), value, sum));
                }
                each_vector!(s, out, sum, total in totals => s.div(sum, total));
            }
            // Only the last rows can be read again.
            for row in rows.rev().take(ring.slots()) {
                let (kept_values, kept_gates) = ring.slot(row).split_at_mut(channels);
                kept_values.copy_from_slice(values.row(row));
                kept_gates.copy_from_slice(gates.row(row));
            }
        }
    })
}
