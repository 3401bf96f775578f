//! Argmax, softmax, top-k and top-p over a vocabulary, written so that the compiler vectorises them.
//!
//! A token's weight is its probability over the likeliest token's. Every filter comes down to a threshold on the
//! weight, so nothing is sorted, and a draw walks the tokens in the order of their ids.
//!
//! Each pass over the vocabulary is also compiled for wider vectors than every x86 CPU has. The arithmetic is the same, so
//! the bits are too.

use multiversion::multiversion;

const LANES: usize = 16;
/// Values are tested a block at a time, and only a block that matters is walked.
const BLOCK: usize = 128;

/// Folds `values` in independent lanes, and then the lanes in a fixed order.
#[inline(always)]
fn reduce(values: &[f32], start: f32, step: impl Fn(f32, f32) -> f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let (chunks, tail) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for chunk in chunks {
        lanes = std::array::from_fn(|lane| step(lanes[lane], chunk[lane]));
    }
    lanes.into_iter().fold(tail.iter().copied().fold(start, &step), join)
}

#[inline(always)]
fn max(values: &[f32]) -> f32 {
    // `f32::max` pays for handling NaN, which cannot be here.
    let larger = |a, b| if a > b { a } else { b };
    reduce(values, f32::MIN, larger, larger)
}

/// Unlike `Iterator::any`, this has no early exit, which would stop vectorisation.
#[inline(always)]
fn any(block: &[f32], test: impl Fn(f32) -> bool) -> bool {
    block.iter().fold(false, |found, &value| found | test(value))
}

/// The sum of a block's weights that reach `threshold`.
#[inline(always)]
fn block_mass(block: &[f32], threshold: f32) -> f64 {
    reduce(block, 0.0, |sum, weight| sum + if weight >= threshold { weight } else { 0.0 }, |a, b| a + b).into()
}

#[inline(always)]
fn mass(weights: &[f32], threshold: f32) -> f64 {
    let mut total = 0.0;
    for block in weights.chunks(BLOCK) {
        total += block_mass(block, threshold);
    }
    total
}

/// The index of the first value that passes `test`.
#[inline(always)]
pub(super) fn first(values: &[f32], test: impl Fn(f32) -> bool) -> Option<usize> {
    let start = values.chunks(BLOCK).position(|block| any(block, &test))? * BLOCK;
    Some(start + values[start..].iter().position(|&value| test(value))?)
}

/// The index of the first value that is infinite or NaN.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn first_non_finite(values: &[f32]) -> Option<usize> {
    first(values, |value| !value.is_finite())
}

/// The first index of the largest value. At least one is finite, and the others may be minus infinity.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn argmax(values: &[f32]) -> usize {
    let max = max(values);
    first(values, |value| value == max).expect("a row is finite and not empty")
}

/// Turns logits into weights. Minus infinity becomes 0.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn from_logits(row: &mut [f32], temperature: f32) {
    let max = max(row);
    let scale = (std::f32::consts::LOG2_E / temperature).min(f32::MAX);
    for value in row {
        *value = exp2((*value - max) * scale);
    }
}

/// Applies a temperature to the weights that reach `threshold`, and makes the others 0.
pub(super) fn temper(weights: &mut [f32], threshold: f32, temperature: f32) {
    for weight in weights {
        *weight = if *weight >= threshold { weight.powf(temperature.recip()) } else { 0.0 };
    }
}

/// 2^x for x up to 0, to a relative error of 1e-6, and 0 below 2^-100. It gives the same bits on every platform.
#[inline(always)]
fn exp2(x: f32) -> f32 {
    const LOWEST: f32 = -100.0;
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves that number in the low bits.
    const ROUND: f32 = 12_582_912.0;
    let clamped = if x > LOWEST { x } else { LOWEST };
    let shifted = clamped + ROUND;
    let whole = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    let r = (clamped - (shifted - ROUND)) * std::f32::consts::LN_2;
    let series =
        1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0))))));
    if x > LOWEST { whole * series } else { 0.0 }
}

/// Moves the `n` largest values to the front, and returns the least of them.
fn nth_largest(values: &mut [f32], n: usize) -> f32 {
    *values.select_nth_unstable_by(n - 1, |a, b| b.total_cmp(a)).1
}

/// The weight of the `k`th likeliest token, or 0 if that drops nothing.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn top_k_threshold(weights: &[f32], k: usize, best: &mut Vec<f32>) -> f32 {
    if k == 0 || k >= weights.len() {
        return 0.0;
    }
    best.clear();
    let mut threshold = -1.0;
    for block in weights.chunks(BLOCK) {
        if any(block, |weight| weight > threshold) {
            best.extend(block.iter().filter(|&&weight| weight > threshold));
        }
        if best.len() >= 2 * k {
            threshold = nth_largest(best, k);
            best.truncate(k);
        }
    }
    nth_largest(best, k)
}

/// Leaves only the `weights` that reach `threshold` and are not 0, and sets `indices` to where those were.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn keep(threshold: f32, weights: &mut Vec<f32>, indices: &mut Vec<u32>) {
    let threshold = threshold.max(f32::MIN_POSITIVE);
    indices.clear();
    for (start, block) in (0..).step_by(BLOCK).zip(weights.chunks(BLOCK)) {
        if any(block, |weight| weight >= threshold) {
            indices.extend((start..).zip(block).filter(|(_, weight)| **weight >= threshold).map(|(index, _)| index));
        }
    }
    for (place, index) in indices.iter().enumerate() {
        weights[place] = weights[*index as usize];
    }
    weights.truncate(indices.len());
}

/// The highest threshold that still keeps the share `p` of the mass.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn top_p_threshold(weights: &[f32], p: f32, candidates: &mut Vec<f32>) -> f32 {
    if p >= 1.0 {
        return 0.0;
    }
    let total = mass(weights, 0.0);
    let mut wanted = total * f64::from(p);
    // Weights below this cannot add up to the mass that is dropped, so none of them is kept.
    let least = (((total - wanted) / weights.len() as f64) as f32).min(1.0);
    candidates.clear();
    for block in weights.chunks(BLOCK).filter(|block| any(block, |weight| weight >= least)) {
        candidates.extend(block.iter().filter(|&&weight| weight >= least));
    }
    // Halve the candidates until one is left: the one at which the mass is reached.
    let mut rest = candidates.as_mut_slice();
    while rest.len() > 1 {
        let half = rest.len() / 2;
        nth_largest(rest, half);
        let (likelier, others) = rest.split_at_mut(half);
        let mass: f64 = likelier.iter().copied().map(f64::from).sum();
        if mass >= wanted {
            rest = likelier;
        } else {
            wanted -= mass;
            rest = others;
        }
    }
    rest[0]
}

/// The token found at the share `uniform`, which is below 1, of the mass that reaches `threshold`.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn draw(weights: &[f32], threshold: f32, uniform: f64) -> usize {
    let threshold = threshold.max(f32::MIN_POSITIVE);
    let mut left = mass(weights, threshold) * uniform;
    for (index, block) in weights.chunks(BLOCK).enumerate() {
        let mass = block_mass(block, threshold);
        if left >= mass {
            left -= mass;
            continue;
        }
        for (offset, &weight) in block.iter().enumerate().filter(|&(_, &weight)| weight >= threshold) {
            left -= f64::from(weight);
            if left < 0.0 {
                return index * BLOCK + offset;
            }
        }
    }
    // Rounding left a sliver past the last token.
    weights.iter().rposition(|&weight| weight >= threshold).expect("the likeliest token passes every filter")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp2_is_within_its_stated_error() {
        assert_eq!([exp2(0.0), exp2(-101.0), exp2(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
        for x in (0..99_000).map(|step| step as f32 / -1000.0) {
            assert!((f64::from(exp2(x)) / f64::from(x).exp2() - 1.0).abs() < 1e-6, "at {x}");
        }
    }

    #[test]
    fn thresholds_equal_those_of_a_full_sort() {
        let weights: Vec<f32> = (0..3001).map(|id| 0.99_f32.powi(id * 1237 % 3001)).collect();
        let mut sorted = weights.clone();
        sorted.sort_by(|a, b| b.total_cmp(a));
        for k in [1, 2, 50, 700, 3000] {
            let threshold = top_k_threshold(&weights, k, &mut Vec::new());
            assert_eq!(threshold, sorted[k - 1]);
            let mut kept_weights = weights.clone();
            keep(threshold, &mut kept_weights, &mut Vec::new());
            let sum = |n: usize| sorted[..n].iter().copied().map(f64::from).sum::<f64>();
            for p in [0.0, 0.3, 0.9, 0.999] {
                let kept = (1..=k).find(|&n| sum(n) >= sum(k) * f64::from(p)).unwrap();
                assert_eq!(top_p_threshold(&kept_weights, p, &mut Vec::new()), sorted[kept - 1], "k {k}, p {p}");
            }
        }
    }

    #[test]
    fn the_ends_of_a_draw_land_on_kept_tokens() {
        let weights = [0.0, 0.1, 1.0, 0.5, 0.1, 0.0];
        assert_eq!([draw(&weights, 0.0, 0.0), draw(&weights, 0.0, 1.0_f64.next_down())], [1, 4]);
        assert_eq!([draw(&weights, 0.5, 0.0), draw(&weights, 0.5, 1.0_f64.next_down())], [2, 3]);
    }
}
