//! Elementwise arithmetic, and activation functions such as SiLU and GELU.

use laminar_ir::OperandFormat;
use laminar_model::Temperature;

use crate::simd::{Math, Simd, each_vector, vectorised};
use crate::views::{Inputs, View, Views};

/// Sets each vector of the output to `$body`, with `$x` the matching vector of the one operand.
macro_rules! unary {
    ($s:ident, $views:ident, $x:ident => $body:expr) => {
        vectorised!($s, {
            let input = $views.inputs.activation(0);
            let mut out = $views.output.activation();
            for row in 0..out.rows() {
                each_vector!($s, out.row::<f32>(row), _, $x in input.row(row) => $body)
            }
        })
    };
}

/// Sets each vector of the output to `$body`. `$old` is what the output held, `$b` is of the second operand, and `$a`
/// is of the first, unless the op updates that in place.
macro_rules! binary {
    ($s:ident, $views:ident, $old:pat, $b:ident $(, $a:ident)? => $body:expr) => {
        vectorised!($s, {
            $(let $a = $views.inputs.activation(0);)?
            let second = SecondOperand::of($views.inputs);
            // The columns that share one number of the second operand.
            let head = $views.output.width() / $views.inputs.operand(1).shape.cols;
            let mut out = $views.output.activation();
            let cols = out.cols();
            for row in 0..out.rows() {
                let out = out.row::<f32>(row);
                if head == 1 {
                    each_vector!($s, out, $old, $b in second.row(row) $(, $a in $a.row(row))? => $body);
                    continue;
                }
                let mut start = 0;
                for (index, number) in (cols.start / head..).zip(second.row(row)) {
                    let end = cols.end.min((index + 1) * head) - cols.start;
                    let $b = $s.splat(*number);
                    each_vector!($s, out[start..end], $old $(, $a in $a.row::<f32>(row)[start..])? => $body);
                    start = end;
                }
            }
        })
    };
}

/// The tile's columns of the second operand of a binary op. A constant is the same for every row.
enum SecondOperand<'a> {
    Constant(&'a [f32]),
    Activation(View<'a>),
}

impl<'a> SecondOperand<'a> {
    #[inline(always)]
    fn of(inputs: Inputs<'a>) -> Self {
        if inputs.operand(1).format == OperandFormat::Plain {
            Self::Constant(&inputs.constant(1)[inputs.cols(1)])
        } else {
            Self::Activation(inputs.activation(1))
        }
    }

    #[inline(always)]
    fn row(&self, row: usize) -> &'a [f32] {
        match self {
            Self::Constant(values) => values,
            Self::Activation(view) => view.row(row),
        }
    }
}

pub(super) fn add<S: Simd>(s: S, views: Views) {
    binary!(s, views, _, b, a => s.add(a, b))
}

pub(super) fn mul<S: Simd>(s: S, views: Views) {
    binary!(s, views, _, b, a => s.mul(a, b))
}

pub(super) fn add_to<S: Simd>(s: S, views: Views) {
    binary!(s, views, old, b => s.add(old, b))
}

pub(super) fn mul_by<S: Simd>(s: S, views: Views) {
    binary!(s, views, old, b => s.mul(old, b))
}

pub(super) fn assign<S: Simd>(s: S, views: Views) {
    binary!(s, views, _, b => b)
}

/// Weighted sums of the `streams` parts of each row.
pub(super) fn mix<S: Simd>(s: S, Views { inputs, output, .. }: Views, streams: usize) {
    vectorised!(s, {
        let x = inputs.activation(0);
        let weights = SecondOperand::of(inputs);
        let width = x.cols().len() / streams;
        let mut out = output.activation();
        for row in 0..out.rows() {
            for (out, weights) in
                out.row::<f32>(row).chunks_exact_mut(width).zip(weights.row(row).chunks_exact(streams))
            {
                out.fill(0.0);
                for (stream, weight) in x.row::<f32>(row).chunks_exact(width).zip(weights) {
                    each_vector!(s, out, sum, x in stream => s.fma(s.splat(*weight), x, sum));
                }
            }
        }
    })
}

pub(super) fn scale_experts<S: Simd>(s: S, views: Views) {
    let factor = views.inputs.constant(2)[0];
    scale(s, views, factor)
}

pub(super) fn temper<S: Simd>(s: S, Views { inputs, output, .. }: Views, temperature: Temperature) {
    vectorised!(s, {
        let input = inputs.activation(0);
        let mut out = output.activation();
        for (index, row) in inputs.rows().iter().enumerate() {
            let factor = s.splat(temperature.at(row.position) as f32);
            each_vector!(s, out.row::<f32>(index), _, x in input.row(index) => s.mul(x, factor))
        }
    })
}

pub(super) fn scale<S: Simd>(s: S, views: Views, by: f32) {
    unary!(s, views, x => s.mul(x, s.splat(by)))
}

pub(super) fn shift<S: Simd>(s: S, views: Views, by: f32) {
    unary!(s, views, x => s.add(x, s.splat(by)))
}

pub(super) fn clamp<S: Simd>(s: S, views: Views, min: Option<f64>, max: Option<f64>) {
    let min = min.unwrap_or(f64::NEG_INFINITY) as f32;
    let max = max.unwrap_or(f64::INFINITY) as f32;
    unary!(s, views, x => s.min(s.splat(max), s.max(s.splat(min), x)))
}

pub(super) fn relu<S: Simd>(s: S, views: Views) {
    unary!(s, views, x => s.relu(x))
}

pub(super) fn silu<S: Simd>(s: S, views: Views) {
    unary!(s, views, x => s.silu(x))
}

pub(super) fn gelu<S: Simd>(s: S, views: Views) {
    unary!(s, views, x => s.gelu(x))
}

pub(super) fn gelu_erf<S: Simd>(s: S, views: Views) {
    unary!(s, views, x => s.gelu_erf(x))
}

pub(super) fn sigmoid<S: Simd>(s: S, views: Views) {
    unary!(s, views, x => s.sigmoid(x))
}

pub(super) fn tanh<S: Simd>(s: S, views: Views) {
    unary!(s, views, x => s.tanh(x))
}

/// Scalar code, since the op is rare and has only a few values in a row.
pub(super) fn softplus(Views { inputs, output, .. }: Views) {
    let x = inputs.activation(0);
    let mut out = output.activation();
    for row in 0..out.rows() {
        for (out, x) in out.row::<f32>(row).iter_mut().zip(x.row::<f32>(row)) {
            *out = softplus_of(*x);
        }
    }
}

pub(super) fn softplus_of(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

pub(super) fn scale_adapters<S: Simd>(s: S, Views { inputs, output, .. }: Views) {
    vectorised!(s, {
        let x = inputs.activation(0);
        let adapter = inputs.activation(1);
        let all_scales = inputs.constant(2);
        let mut out = output.activation();
        let width = out.cols().len();
        for row in 0..out.rows() {
            let chosen = (adapter.row::<f32>(row)[0] as usize).min(all_scales.len() / width - 1);
            let scales = &all_scales[chosen * width..];
            each_vector!(s, out.row::<f32>(row), _, x in x.row::<f32>(row), scale in scales => s.mul(x, scale));
        }
    })
}
