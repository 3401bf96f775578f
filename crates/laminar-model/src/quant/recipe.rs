//! Which format each weight takes when a checkpoint of floats is quantised at load.

use laminar_formats::{Format, WeightSource};
use serde::{Deserialize, Serialize};

use crate::{Care, ModelError, ModelSpec};

/// A recipe for quantising a checkpoint of floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(non_camel_case_types)]
#[non_exhaustive]
pub enum Quant {
    /// Every matrix as Q8_0.
    Q8_0,
    /// Every matrix as Q4_0, but the output as Q8_0.
    Q4_0,
    /// Every matrix as Q4_K, but the output and the sensitive ones as Q6_K. Rows that 256 does not divide take Q5_0
    /// in place of Q4_K, and Q8_0 in place of Q6_K.
    Q4_K_M,
    /// Every matrix as Q6_K, or as Q8_0 if 256 does not divide its rows.
    Q6_K,
}

impl Quant {
    /// Every recipe, under its name on the command line.
    pub const NAMED: &[(&str, Self)] =
        &[("q8_0", Self::Q8_0), ("q6_k", Self::Q6_K), ("q4_k_m", Self::Q4_K_M), ("q4_0", Self::Q4_0)];

    /// The format for a matrix with `cols` inputs, or `None` if it stays unquantised.
    pub fn format(self, care: Care, cols: usize) -> Option<Format> {
        self.formats(care).iter().copied().find(|format| cols.is_multiple_of(format.block_len()))
    }

    /// The formats for a weight, best first: the first whose blocks divide its rows is taken.
    fn formats(self, care: Care) -> &'static [Format] {
        match (self, care) {
            (_, Care::Keep) => &[],
            (Self::Q8_0, _) | (Self::Q4_0, Care::Output) => &[Format::Q8_0],
            (Self::Q4_0, _) => &[Format::Q4_0],
            (Self::Q6_K, _) | (Self::Q4_K_M, Care::Sensitive | Care::Output) => &[Format::Q6_K, Format::Q8_0],
            (Self::Q4_K_M, _) => &[Format::Q4_K, Format::Q5_0],
        }
    }
}

impl ModelSpec {
    /// The format that the weight `name` runs in, from headers alone. A constant that is not the model's is f32, and a
    /// source with no tensors is taken to hold bf16, or what its config declares.
    pub fn format_of(&self, name: &str, source: &dyn WeightSource, quant: Option<Quant>) -> Result<Format, ModelError> {
        let Some(weight) = self.weights.get(name) else { return Ok(Format::F32) };
        let is_in_source = |tensor: &String| source.info(tensor).is_some();
        let stored = if !self.is_only_sized && weight.view.tensors.first().is_some_and(is_in_source) {
            weight.view.format(source)?
        } else {
            let declared = weight.declared.map_or(Format::Bf16, |declared| declared.format);
            weight.view.expected_format(Format::Bf16).unwrap_or(declared)
        };
        let Some(quant) = quant else { return Ok(stored) };
        if !stored.can_be_quantised() {
            return Err(ModelError::AlreadyQuantised { name: weight.view.tensors[0].clone(), format: stored });
        }
        Ok(quant.format(weight.care, weight.cols).unwrap_or(stored))
    }
}
