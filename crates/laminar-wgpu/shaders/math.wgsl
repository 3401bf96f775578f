// Functions of single values. A driver may assume that no float is infinite or a NaN, so those are told by their bits.

const MAX_FLOAT = 3.4028234e38;
const INFINITE_BITS = 0x7f800000u;
// The maximum of no scores. It is finite, so that subtracting it leaves a masked score's weight at zero.
const NO_SCORE = -1e30;

// The size of `x` as bits, by which a NaN is above every number.
fn magnitude(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffff; }

fn is_nan(x: f32) -> bool { return magnitude(x) > INFINITE_BITS; }

// Comparisons, so that a NaN stays one.
fn at_least(x: f32, low: f32) -> f32 { return select(x, low, x < low); }
fn at_most(x: f32, high: f32) -> f32 { return select(x, high, x > high); }

// The bound keeps the exponential finite.
fn logistic(x: f32) -> f32 { return 1.0 / (1.0 + exp(at_most(-x, 87.0))); }

// Metal's own gives a NaN for large values.
fn hyperbolic_tangent(x: f32) -> f32 {
    let square = x * x;
    let near_zero = x * fma(square, fma(square, 2.0 / 15.0, -1.0 / 3.0), 1.0);
    return select(fma(2.0, logistic(2.0 * x), -1.0), near_zero, square < 0.01);
}

// (1 + tanh(y)) / 2 is the logistic of 2y.
fn gelu(x: f32) -> f32 { return x * logistic(1.5957691 * x * fma(x * x, 0.044715, 1.0)); }

// By formula 7.1.26 of Abramowitz and Stegun, whose error is under 1.5e-7.
fn gelu_erf(x: f32) -> f32 {
    let t = 1.0 / fma(0.3275911 * 0.70710678, abs(x), 1.0);
    let series = fma(fma(fma(fma(1.061405429, t, -1.453152027), t, 1.421413741), t, -0.284496736), t, 0.254829592);
    let tail = 0.5 * t * series * exp(-0.5 * x * x);
    return x * select(1.0 - tail, tail, x < 0.0);
}

// A logarithm near 1 has few good digits, so a series stands in for it there.
fn softplus(x: f32) -> f32 {
    let small = exp(-abs(x));
    let series = small * fma(small, fma(small, fma(small, -0.25, 1.0 / 3.0), -0.5), 1.0);
    return at_least(x, 0.0) + select(log(1.0 + small), series, small < 0.03);
}

// The bits of `x`, rounded to even so that the lowest `dropped` are zeros.
fn rounded_bits(x: f32, dropped: u32) -> u32 {
    let bits = bitcast<u32>(x);
    let rounded = bits + (1u << (dropped - 1)) - 1 + ((bits >> dropped) & 1);
    return (select(rounded, 0x7fc00000u, is_nan(x)) >> dropped) << dropped;
}

// Rounded first, since a driver's own conversion may round towards zero.
fn pack_halves(low: f32, high: f32) -> u32 {
    return pack2x16float(bitcast<vec2f>(vec2(rounded_bits(low, 13), rounded_bits(high, 13))));
}

fn unpack_bf16(pair: u32) -> vec2f { return bitcast<vec2f>(vec2(pair << 16, pair & 0xffff0000)); }

// 32 values as signed bytes. `scale` is not finite if one of them is not.
struct Encoded {
    codes: array<u32, 8>,
    scale: f32,
}

fn encode(values: ptr<function, array<f32, 32>>) -> Encoded {
    // The floor keeps the inverse finite.
    var highest = magnitude(1e-30);
    for (var k = 0u; k < 32; k++) {
        highest = max(highest, magnitude(values[k]));
    }
    let inverse = select(0.0, 127.0 / bitcast<f32>(highest), highest < INFINITE_BITS);
    var encoded: Encoded;
    encoded.scale = bitcast<f32>(highest) * (1.0 / 127.0);
    for (var n = 0u; n < 8; n++) {
        let four = vec4(values[4 * n], values[4 * n + 1], values[4 * n + 2], values[4 * n + 3]);
        encoded.codes[n] = pack4xI8(vec4i(round(four * inverse)));
    }
    return encoded;
}

// A sum of values under a softmax, with weights that are relative to the `highest` score so far.
struct Softmax {
    highest: f32,
    sum: f32,
    total: f32,
}

// A step of online softmax.
fn joined(earlier: Softmax, later: Softmax) -> Softmax {
    let highest = max(earlier.highest, later.highest);
    let of_earlier = exp(earlier.highest - highest);
    let of_later = exp(later.highest - highest);
    let sum = fma(later.sum, of_later, earlier.sum * of_earlier);
    return Softmax(highest, sum, fma(later.total, of_later, earlier.total * of_earlier));
}

fn sum_or_max(a: vec4f, b: vec4f, is_max: bool) -> vec4f { return select(a + b, max(a, b), is_max); }
