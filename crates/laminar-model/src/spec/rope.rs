//! Rotary position embeddings (RoPE): their frequencies, and the scalings that stretch them, such as YaRN.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};

/// A RoPE table: `dims / 2` angles for each position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rope {
    /// How many elements of a head are rotated.
    pub dims: usize,
    /// The base of the frequencies.
    pub theta: f64,
    /// How frequencies are stretched for long contexts.
    pub scaling: Option<Scaling>,
}

/// How RoPE's frequencies are stretched for long contexts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
#[allow(missing_docs, reason = "fields are described on their variants")]
pub enum Scaling {
    /// Every frequency is divided by `factor`.
    Linear { factor: f64 },
    /// Llama 3's: frequencies that make fewer than `low` revolutions in `original` positions are divided by `factor`,
    /// those that make more than `high` are kept, and those between are blended by their number of revolutions.
    Banded { factor: f64, low: f64, high: f64, original: f64 },
    /// YaRN: the same, blended by index between `slow` and `fast` revolutions, with the ends rounded outwards if
    /// `truncate`. Cosines and sines are multiplied by `magnitude`.
    Yarn { factor: f64, slow: f64, fast: f64, original: f64, truncate: bool, magnitude: f64 },
    /// Each frequency has its own divisor.
    Divided { by: Vec<f64> },
    /// LongRoPE: the same, with cosines and sines multiplied by `magnitude`.
    Longrope { by: Vec<f64>, magnitude: f64 },
}

/// LongRoPE's second set of divisors.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LongRope {
    /// They are for contexts longer than this.
    pub original: usize,
    /// A divisor for each frequency.
    pub by: Vec<f64>,
}

/// Which two elements of a head are rotated together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pairing {
    /// `i` and `i + dims / 2`.
    Halves,
    /// `2i` and `2i + 1`.
    Neighbours,
}

impl Pairing {
    /// The elements that angle `i` of `angles` rotates.
    #[inline]
    pub fn pair(self, i: usize, angles: usize) -> (usize, usize) {
        match self {
            Self::Halves => (i, i + angles),
            Self::Neighbours => (2 * i, 2 * i + 1),
        }
    }
}

impl Rope {
    /// The table that rotates `dims` elements.
    pub fn new(dims: usize, theta: f64, scaling: Option<Scaling>) -> Self {
        Self { dims, theta, scaling }
    }

    /// Radians for each position, for each of the `dims / 2` pairs.
    pub fn frequencies(&self) -> Vec<f64> {
        let dims = self.dims as f64;
        let frequency = |i: usize| {
            let plain = self.theta.powf(-2.0 * i as f64 / dims);
            let blend = |factor: f64, kept: f64| plain * (kept + (1.0 - kept) / factor);
            match self.scaling {
                None => plain,
                Some(Scaling::Linear { factor }) => plain / factor,
                Some(Scaling::Divided { ref by } | Scaling::Longrope { ref by, .. }) => {
                    by.get(i).map_or(f64::NAN, |by| plain / by)
                }
                Some(Scaling::Banded { factor, low, high, original }) => {
                    blend(factor, ((original * plain / TAU - low) / (high - low)).clamp(0.0, 1.0))
                }
                Some(Scaling::Yarn { factor, slow, fast, original, truncate, .. }) => {
                    let index =
                        |revolutions: f64| dims * (original / (revolutions * TAU)).ln() / (2.0 * self.theta.ln());
                    let first = if truncate { index(fast).floor() } else { index(fast) };
                    let last = if truncate { index(slow).ceil() } else { index(slow) };
                    let first = first.max(0.0);
                    let last = last.min(dims - 1.0);
                    let span = if first == last { 0.001 } else { last - first };
                    blend(factor, 1.0 - ((i as f64 - first) / span).clamp(0.0, 1.0))
                }
            }
        };
        (0..self.dims / 2).map(frequency).collect()
    }

    /// What cosines and sines are multiplied by.
    pub fn magnitude(&self) -> f64 {
        match self.scaling {
            Some(Scaling::Yarn { magnitude, .. } | Scaling::Longrope { magnitude, .. }) => magnitude,
            _ => 1.0,
        }
    }
}
