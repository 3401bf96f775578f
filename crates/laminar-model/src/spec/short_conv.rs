//! The gated short convolution of LFM2, which mixes each position with the few before it.

use crate::{Linear, WeightName};

/// `out(out_gate(x) * conv(in_gate(x) * value(x)))`, with a causal convolution of each channel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShortConv {
    /// The projection that multiplies the values ahead of the convolution.
    pub in_gate: Linear,
    /// The projection that multiplies its result.
    pub out_gate: Linear,
    /// The projection to the values.
    pub value: Linear,
    /// The convolution's taps, `[channels, taps]`.
    pub taps: WeightName,
    /// The convolution's bias.
    pub bias: Option<WeightName>,
    /// The output projection.
    pub out: Linear,
}
