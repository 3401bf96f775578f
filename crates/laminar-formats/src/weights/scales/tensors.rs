//! Which tensors hold the scales of a view, and the way to each kind's checks and repacking.

use serde::{Deserialize, Serialize};

use super::fp4::Fp4;
use super::fp8::Fp8;
use super::integers::{IntegerScheme, Integers};
use crate::weights::source::{format_with_shape, product};
use crate::{Format, FormatError, WeightSource};

/// The scales of a [`View`](crate::View)'s tensors. Each list has a tensor for each of the view's, or is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Scales {
    /// Floats or exponents that multiply FP8 values.
    Fp8 {
        /// The scales.
        tensors: Vec<String>,
        /// The rows and columns that share a scale. Without it, a tensor, a matrix or a row shares one.
        block: Option<[usize; 2]>,
    },
    /// An exponent byte for each 32 values of four bits. The view opens as MXFP4.
    Mxfp4 {
        /// The exponents.
        tensors: Vec<String>,
    },
    /// An E4M3 for each 16 values of four bits. The view opens as NVFP4, which leaves out the factor of the whole matrix.
    Nvfp4 {
        /// The scales.
        tensors: Vec<String>,
    },
    /// Floats that multiply integers, less their zero points.
    Integers {
        /// The scales.
        tensors: Vec<String>,
        /// The zero points. Without them, the middle code is zero.
        zeros: Vec<String>,
        /// The group of each column, as in GPTQ's `g_idx`.
        groups: Vec<String>,
        /// Whether the view has the columns in the order of their groups. If not, they must be in that order already.
        is_sorted: bool,
        /// How the integers are packed.
        scheme: IntegerScheme,
    },
}

/// One tensor of quantised values and its scales, whose headers have been checked.
pub(super) trait Scaled {
    /// The format of the blocks.
    fn format(&self) -> Format;
    /// Adds the blocks of all its rows to `out`.
    fn repack(&self, out: &mut Vec<u8>) -> Result<(), FormatError>;
}

/// A tensor whose format and shape are as expected.
#[derive(Clone, Copy)]
pub(super) struct Checked<'a> {
    pub name: &'a str,
    pub format: Format,
    values: usize,
    source: &'a dyn WeightSource,
}

impl<'a> Checked<'a> {
    pub fn new(
        source: &'a dyn WeightSource,
        name: &'a str,
        shape: &[usize],
        formats: &[Format],
    ) -> Result<Self, FormatError> {
        let format = format_with_shape(source, name, shape)?;
        if !formats.contains(&format) {
            return Err(bad(name, format!("it is {format} where {} is expected", formats[0])));
        }
        Ok(Self { name, format, values: product(shape).unwrap_or(0), source })
    }

    pub fn bytes(&self) -> Result<&'a [u8], FormatError> {
        let bytes = self.source.bytes(self.name)?;
        if self.values == 0 || self.format.bytes(self.values as u64) != bytes.len() as u64 {
            return Err(bad(
                self.name,
                format!("{} bytes are not {} {} values", bytes.len(), self.values, self.format),
            ));
        }
        Ok(bytes)
    }

    pub fn floats(&self) -> Result<Vec<f32>, FormatError> {
        let bytes = self.bytes()?;
        Ok((0..self.values).map(|i| self.format.value_at(bytes, i)).collect())
    }
}

pub(super) fn bad(name: &str, problem: impl Into<String>) -> FormatError {
    FormatError::BadStorage { what: format!("tensor {name}"), problem: problem.into() }
}

impl Scales {
    /// Every tensor that it names.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = &String> {
        let lists: [&[String]; 3] = match self {
            Self::Fp8 { tensors, .. } | Self::Mxfp4 { tensors } | Self::Nvfp4 { tensors } => [tensors, &[], &[]],
            Self::Integers { tensors, zeros, groups, .. } => [tensors, zeros, groups],
        };
        lists.into_iter().flatten()
    }

    /// The format that matrices with `cols` inputs open in, as far as it is known without their tensors. Integers are
    /// taken to have scales in the format `floats`.
    pub fn expected_format(&self, cols: usize, floats: Format) -> Option<Format> {
        match self {
            Self::Fp8 { block, .. } => {
                let is_mxfp8 = *block == Some([1, 32]);
                Some(Fp8::blocks_for(cols, block.map_or(cols, |[_, width]| width), is_mxfp8))
            }
            Self::Mxfp4 { .. } => Some(Format::Mxfp4),
            Self::Nvfp4 { .. } => Some(Format::Nvfp4),
            Self::Integers { zeros, scheme, .. } => Some(scheme.blocks(cols, floats, !zeros.is_empty())?.format),
        }
    }

    /// The tensor at `index` among `names`, with its scales. Only FP8 may be `transposed`.
    fn scaled<'a>(
        &'a self,
        names: &'a [String],
        index: usize,
        shape: &[usize],
        transposed: bool,
        source: &'a dyn WeightSource,
    ) -> Result<Box<dyn Scaled + 'a>, FormatError> {
        let name = &names[index];
        let scales = |tensors: &'a [String]| match tensors.get(index) {
            Some(scales) if shape.len() >= 2 => Ok(scales.as_str()),
            _ => Err(bad(name, "only matrices have scales, in one tensor for each")),
        };
        Ok(match self {
            Self::Fp8 { tensors, block } => {
                Box::new(Fp8::new(source, name, scales(tensors)?, shape, *block, transposed)?)
            }
            Self::Mxfp4 { tensors } => Box::new(Fp4::new(source, name, scales(tensors)?, shape, Format::Mxfp4)?),
            Self::Nvfp4 { tensors } => Box::new(Fp4::new(source, name, scales(tensors)?, shape, Format::Nvfp4)?),
            Self::Integers { tensors, zeros, groups, is_sorted, scheme } => {
                let mut integers = Integers::new(source, name, scales(tensors)?, shape, *scheme)?;
                if let Some(zeros) = zeros.get(index) {
                    integers = integers.with_zeros(source, zeros)?;
                }
                if let Some(groups) = groups.get(index) {
                    integers = integers.with_groups(source, groups, *is_sorted)?;
                }
                Box::new(integers)
            }
        })
    }

    /// The format that the tensors `names` have once scaled. Checks their shapes and formats from the headers alone.
    pub(crate) fn check(
        &self,
        names: &[String],
        shape: &[usize],
        transposed: bool,
        source: &dyn WeightSource,
    ) -> Result<Format, FormatError> {
        let first_format = self.scaled(names, 0, shape, transposed, source)?.format();
        for index in 1..names.len() {
            let format = self.scaled(names, index, shape, transposed, source)?.format();
            if format != first_format {
                return Err(FormatError::MixedFormats {
                    name: names[index].clone(),
                    format,
                    first: names[0].clone(),
                    first_format,
                });
            }
        }
        Ok(first_format)
    }

    /// The bytes of the checked tensors, stacked, in the format that [`Scales::check`] gives.
    pub(crate) fn apply(
        &self,
        names: &[String],
        shape: &[usize],
        transposed: bool,
        source: &dyn WeightSource,
    ) -> Result<Vec<u8>, FormatError> {
        let mut out = Vec::new();
        for (index, name) in names.iter().enumerate() {
            self.scaled(names, index, shape, transposed, source)?.repack(&mut out)?;
            source.release(name, 0..source.bytes(name)?.len());
        }
        Ok(out)
    }
}
