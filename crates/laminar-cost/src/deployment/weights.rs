//! The formats that weights can be priced in, which are more than the engine can run.

use std::fmt::{self, Display, Formatter};

use laminar_formats::{Format, Scales};
use laminar_model::{Care, Quant, Weight};

/// The format to price a model's matrices in. Norms, biases and routers keep their stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Weights {
    /// As the checkpoint has them.
    #[default]
    Stored,
    /// As Laminar holds them: as stored, except that FP8 becomes f32.
    Loaded,
    /// One of Laminar's quantisation recipes.
    Quantised(Quant),
    /// All f16.
    F16,
    /// All bf16.
    Bf16,
    /// All 8-bit floats, whose few scales are not counted.
    Fp8,
    /// All 8-bit integers, whose few scales are not counted.
    Int8,
    /// All NVFP4: 4.5 bits.
    Nvfp4,
    /// MXFP4: 4.25 bits. In an MoE model, only the experts are MXFP4, and the other matrices are Q8_0.
    Mxfp4,
}

impl Weights {
    /// Every format that can be asked for, under its name on the command line.
    pub fn named() -> impl Iterator<Item = (&'static str, Self)> {
        let others = [
            ("f16", Self::F16),
            ("bf16", Self::Bf16),
            ("fp8", Self::Fp8),
            ("int8", Self::Int8),
            ("nvfp4", Self::Nvfp4),
            ("mxfp4", Self::Mxfp4),
        ];
        others.into_iter().chain(Quant::NAMED.iter().map(|(name, quant)| (*name, Self::Quantised(*quant))))
    }

    /// The format of `weight`, which Laminar holds as `loaded`. `is_dense_in_moe` says that the model has
    /// experts, and that this weight is not one of theirs.
    pub(crate) fn format(self, weight: &Weight, loaded: Format, is_dense_in_moe: bool) -> Format {
        let chosen = match self {
            Self::Stored if weight.view.scales.is_some() => match (weight.declared, &weight.view.scales) {
                (Some(declared), _) => declared.format,
                (None, Some(Scales::Fp8 { .. })) => Format::F8_E4M3,
                (None, _) => loaded,
            },
            Self::Stored | Self::Loaded => loaded,
            Self::Quantised(quant) => quant.format(weight.care, weight.cols).unwrap_or(loaded),
            _ if weight.care == Care::Keep => loaded,
            Self::F16 => Format::F16,
            Self::Bf16 => Format::Bf16,
            Self::Fp8 => Format::F8_E4M3,
            Self::Int8 => Format::I8,
            Self::Nvfp4 => Format::Nvfp4,
            Self::Mxfp4 if is_dense_in_moe => Format::Q8_0,
            Self::Mxfp4 => Format::Mxfp4,
        };
        if weight.cols.is_multiple_of(chosen.block_len()) { chosen } else { loaded }
    }
}

impl Display for Weights {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.pad(Self::named().find(|(_, weights)| weights == self).map_or("as stored", |(name, _)| name))
    }
}

impl serde::Serialize for Weights {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
