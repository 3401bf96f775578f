//! Functions and loops built on [`Simd`]. The tail of a row goes through the same instructions as its body.

use std::f32::consts::{FRAC_2_PI, LN_2, LOG2_E, TAU};

use super::vector::{LANES, ROUNDER, Simd};

/// Sets each vector of the slice `$out` to `$body`. `$old` is what that vector held, and each `$name` is the matching
/// vector of its slice `$from`.
macro_rules! each_vector {
    ($s:ident, $out:expr, $old:pat $(, $name:ident in $from:expr)* => $body:expr) => {{
        let (whole, tail) = $out.as_chunks_mut::<{ $crate::simd::LANES }>();
        let _done = whole.len() * $crate::simd::LANES;
        $(let $name: &[f32] = &$from[.._done + tail.len()];)*
        for (_i, out) in whole.iter_mut().enumerate() {
            let $old = $s.load(out);
            $(let $name = $s.load(&$name.as_chunks().0[_i]);)*
            *out = $s.store($body);
        }
        if !tail.is_empty() {
            let $old = $s.load_front(tail);
            $(let $name = $s.load_front(&$name[_done..]);)*
            $s.store_front($body, tail);
        }
    }};
}
pub(crate) use each_vector;

pub(crate) trait Math: Simd {
    /// The front of `from`, with zeros past its end.
    #[inline(always)]
    fn load_front(self, from: &[f32]) -> Self::F {
        if let Some(whole) = from.first_chunk() {
            return self.load(whole);
        }
        let mut padded = [0.0; LANES];
        padded[..from.len()].copy_from_slice(from);
        self.load(&padded)
    }

    /// Stores as many lanes as fit in `to`.
    #[inline(always)]
    fn store_front(self, x: Self::F, to: &mut [f32]) {
        match to.first_chunk_mut() {
            Some(whole) => *whole = self.store(x),
            None => to.copy_from_slice(&self.store(x)[..to.len()]),
        }
    }

    /// The sum of the squares of `x`.
    #[inline(always)]
    fn sum_of_squares(self, x: &[f32]) -> f32 {
        let mut sums = [self.splat(0.0); 2];
        for chunk in x.chunks(LANES) {
            let x = self.load_front(chunk);
            sums = [sums[1], self.fma(x, x, sums[0])];
        }
        self.sum(self.add(sums[0], sums[1]))
    }

    #[inline(always)]
    fn abs(self, x: Self::F) -> Self::F {
        self.as_float(self.and(self.as_int(x), self.splat_int(i32::MAX)))
    }

    /// The nearest integers to small `x`: as floats, and in the low bits of each lane.
    #[inline(always)]
    fn round(self, x: Self::F) -> (Self::F, Self::I) {
        let shifted = self.add(x, self.splat(ROUNDER));
        (self.sub(shifted, self.splat(ROUNDER)), self.as_int(shifted))
    }

    /// `e^x`, within 3 ULP. It is exactly 1 at 0, exactly 0 below -88, and stops growing at 88.
    #[inline(always)]
    fn exp(self, x: Self::F) -> Self::F {
        // Nine bits of ln 2, so that their product with the exponent is exact, and the rest.
        const HIGH: f32 = 355.0 / 512.0;
        const LOW: f32 = (std::f64::consts::LN_2 - HIGH as f64) as f32;
        let x = self.min(self.splat(88.0), self.max(self.splat(-127.0 * LN_2), x));
        let (n, bits) = self.round(self.mul(x, self.splat(LOG2_E)));
        let r = self.fma(n, self.splat(-LOW), self.fma(n, self.splat(-HIGH), x));
        let mut series = self.splat(1.0 / 720.0);
        for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
            series = self.fma(series, r, self.splat(coefficient));
        }
        self.mul(series, self.as_float(self.shift_left(self.add_int(bits, self.splat_int(127)), 23)))
    }

    /// `numerator / (1 + e^(-slope * x))`.
    #[inline(always)]
    fn logistic(self, numerator: Self::F, slope: f32, x: Self::F) -> Self::F {
        self.div(numerator, self.add(self.splat(1.0), self.exp(self.mul(x, self.splat(-slope)))))
    }

    #[inline(always)]
    fn relu(self, x: Self::F) -> Self::F {
        self.max(self.splat(0.0), x)
    }

    #[inline(always)]
    fn sigmoid(self, x: Self::F) -> Self::F {
        self.logistic(self.splat(1.0), 1.0, x)
    }

    #[inline(always)]
    fn silu(self, x: Self::F) -> Self::F {
        self.logistic(x, 1.0, x)
    }

    #[inline(always)]
    fn tanh(self, x: Self::F) -> Self::F {
        self.sub(self.logistic(self.splat(2.0), 2.0, x), self.splat(1.0))
    }

    /// GELU in its tanh form, by way of `(1 + tanh(y)) / 2 = sigmoid(2y)`.
    #[inline(always)]
    fn gelu(self, x: Self::F) -> Self::F {
        let cubic = self.mul(x, self.fma(self.mul(x, x), self.splat(0.044715), self.splat(1.0)));
        self.logistic(x, 2.0 * FRAC_2_PI.sqrt(), cubic)
    }

    /// GELU by the error function: `relu(x) - |x| * tail`, where `tail` is the normal distribution's mass beyond `|x|`. That
    /// is formula 26.2.17 of Abramowitz and Stegun, whose error is below 7.5e-8.
    #[inline(always)]
    fn gelu_erf(self, x: Self::F) -> Self::F {
        let size = self.abs(x);
        let t = self.div(self.splat(1.0), self.fma(size, self.splat(0.231_641_9), self.splat(1.0)));
        let mut series = self.splat(1.330_274_5);
        for coefficient in [-1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_54] {
            series = self.fma(series, t, self.splat(coefficient));
        }
        let bell = self.exp(self.mul(self.mul(x, x), self.splat(-0.5)));
        let tail = self.mul(self.mul(series, t), self.mul(bell, self.splat(TAU.sqrt().recip())));
        self.sub(self.relu(x), self.mul(size, tail))
    }
}

impl<S: Simd> Math for S {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Isa;
    use crate::simd::{vectorised, with_simd};

    #[test]
    fn exp_keeps_its_stated_error_and_its_exact_points() {
        for isa in Isa::available() {
            let exp = |x: f32| with_simd!(isa, s => vectorised!(s, s.store(s.exp(s.splat(x)))[0]));
            for step in -8700..8800 {
                let x = step as f32 / 100.0;
                let exact = f64::from(step as f32 / 100.0).exp();
                let ulp = f64::from((exact as f32).next_up() - exact as f32);
                assert!((f64::from(exp(x)) - exact).abs() <= 3.0 * ulp, "{isa}: exp({x})");
            }
            assert_eq!([exp(0.0), exp(-88.1), exp(f32::NEG_INFINITY)], [1.0, 0.0, 0.0], "{isa}");
            assert!(exp(f32::NAN).is_nan(), "{isa}");
        }
    }
}
