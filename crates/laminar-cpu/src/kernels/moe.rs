//! MoE routing: choosing each row's top experts, sorting the rows by expert, and summing what they give.

use bytemuck::{Pod, Zeroable};
use laminar_model::{Routing, Score, Within};

use super::elementwise::softplus_of;
use crate::simd::{LANES, Math, Simd, each_vector, vectorised};
use crate::views::{RoutingTables, Views};

/// An expert's priority is its score plus its correction, or this once it cannot be chosen. Every other priority is
/// higher, so no expert is chosen twice.
const EXCLUDED: f32 = f32::NEG_INFINITY;

/// One of a row's choices, as `OperandFormat::Choices` holds it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Choice {
    expert: u32,
    weight: f32,
}

/// The index of the highest of `priorities`, the first on a tie, which is then excluded.
#[inline(always)]
fn take_best<S: Simd>(s: S, priorities: &mut [f32]) -> usize {
    let (whole, tail) = priorities.as_chunks::<LANES>();
    let mut max = s.splat(tail.iter().copied().fold(EXCLUDED, f32::max));
    for priorities in whole {
        max = s.max(max, s.load(priorities));
    }
    let max = s.max_lane(max);
    let best = priorities.iter().position(|priority| *priority == max).unwrap_or(0);
    priorities[best] = EXCLUDED;
    best
}

pub(super) fn route<S: Simd>(s: S, Views { inputs, output, temp, .. }: Views, routing: Routing) {
    let logits = inputs.activation(0);
    let list = routing.listed.then(|| inputs.activation(1));
    let correction = if routing.listed { None } else { inputs.optional_constant(1) };
    let mut out = output.activation();
    let experts = logits.cols().len();
    let (scores, rest) = temp.split_at_mut(experts);
    let (priorities, groups) = rest.split_at_mut(experts);
    vectorised!(s, {
        for row in 0..out.rows() {
            score(s, logits.row(row), routing.score, scores);
            priorities.copy_from_slice(scores);
            for (priority, correction) in priorities.iter_mut().zip(correction.unwrap_or_default()) {
                *priority += correction;
            }
            if let Some(list) = &list {
                count_listed(list.row(row), scores, priorities);
            }
            // A score that is not a number comes first, so that it reaches the logits.
            for priority in priorities.iter_mut() {
                *priority = if priority.is_nan() { f32::MAX } else { priority.max(f32::MIN) };
            }
            if let Some(Within::Groups { of, keep, best }) = routing.within {
                keep_groups(s, priorities, &mut groups[..of], keep, best);
            }
            let choices = out.row::<Choice>(row);
            for choice in choices.iter_mut() {
                let best = take_best(s, priorities);
                *choice = Choice { expert: best as u32, weight: scores[best] };
            }
            let weights = choices.iter().map(|choice| choice.weight);
            let total = if routing.normalize { weights.sum::<f32>() + 1e-20 } else { 1.0 };
            choices.iter_mut().for_each(|choice| choice.weight = choice.weight / total * routing.scale as f32);
        }
    });
}

/// Makes each expert's priority the number of `times` that the `list` has it, and multiplies its score by that.
fn count_listed(list: &[f32], scores: &mut [f32], times: &mut [f32]) {
    for (expert, (score, times)) in scores.iter_mut().zip(times).enumerate() {
        *times = list.iter().filter(|entry| **entry == expert as f32).count() as f32;
        *score *= *times;
    }
}

/// A counting sort, which gives each choice of each row exactly one slot.
pub(super) fn sort(Views { inputs, output, .. }: Views) {
    let choices = inputs.activation(0);
    let RoutingTables { starts, active, slot_rows, slots, weights } = output.routing();
    let top = inputs.operand(0).shape.rows;
    // Entry `e + 1` of `starts` begins as expert `e`'s number of slots, becomes its first slot, and ends as the next
    // expert's first.
    starts.fill(0);
    for choice in (0..choices.rows()).flat_map(|row| choices.row::<Choice>(row)) {
        starts[choice.expert as usize + 1] += 1;
    }
    let mut count = 0;
    let mut next = 0;
    for (expert, start) in (0..).zip(&mut starts[1..]) {
        if *start > 0 {
            count += 1;
            active[count] = expert;
        }
        let expert_slots = std::mem::replace(start, next);
        next += expert_slots;
    }
    active[0] = count as u32;
    for (i, row) in inputs.row_range().enumerate() {
        for (entry, choice) in (row * top..).zip(choices.row::<Choice>(i)) {
            let slot = &mut starts[choice.expert as usize + 1];
            slot_rows[*slot as usize] = row as u32;
            slots[entry] = *slot;
            weights[entry] = choice.weight.to_bits();
            *slot += 1;
        }
    }
}

#[inline(always)]
fn score<S: Simd>(s: S, logits: &[f32], kind: Score, scores: &mut [f32]) {
    if kind == Score::Sigmoid {
        return each_vector!(s, scores, _, x in logits => s.sigmoid(x));
    }
    if kind == Score::SqrtSoftplus {
        return scores.iter_mut().zip(logits).for_each(|(score, logit)| *score = softplus_of(*logit).sqrt());
    }
    let max = s.splat(logits.iter().copied().fold(f32::MIN, f32::max));
    each_vector!(s, scores, _, x in logits => s.exp(s.sub(x, max)));
    let mut total = s.splat(0.0);
    for scores in scores.chunks(LANES) {
        total = s.add(total, s.load_front(scores));
    }
    let total = s.splat(s.sum(total));
    each_vector!(s, scores, score => s.div(score, total));
}

/// Excludes every expert but those of the `keep` groups whose `best` priorities, one or two, have the highest sum.
#[inline(always)]
fn keep_groups<S: Simd>(s: S, priorities: &mut [f32], groups: &mut [f32], keep: usize, best: usize) {
    let size = priorities.len() / groups.len();
    for (group, priorities) in groups.iter_mut().zip(priorities.chunks_exact(size)) {
        let best_two = priorities
            .iter()
            .fold([f32::MIN; 2], |[first, second], priority| [first.max(*priority), second.max(first.min(*priority))]);
        *group = best_two[..best].iter().sum::<f32>().max(f32::MIN);
    }
    for _ in 0..keep {
        take_best(s, groups);
    }
    // The groups that were taken are the ones to keep.
    for (group, priorities) in groups.iter().zip(priorities.chunks_exact_mut(size)) {
        if *group != EXCLUDED {
            priorities.fill(EXCLUDED);
        }
    }
}

/// The weighted sum of what each row's experts gave, in the order chosen.
pub(super) fn combine<S: Simd>(s: S, Views { inputs, output, .. }: Views) {
    let chosen = inputs.activation(0);
    let mut out = output.activation();
    let RoutingTables { slots, weights, .. } = inputs.routing(1);
    let top = inputs.operand(1).shape.rows;
    vectorised!(s, {
        for (i, row) in inputs.row_range().enumerate() {
            let out = out.row::<f32>(i);
            each_vector!(s, out, _ => s.splat(0.0));
            for choice in row * top..(row + 1) * top {
                let weight = s.splat(f32::from_bits(weights[choice]));
                each_vector!(s, out, sum, y in chosen.row(slots[choice] as usize) => s.fma(weight, y, sum));
            }
        }
    })
}
