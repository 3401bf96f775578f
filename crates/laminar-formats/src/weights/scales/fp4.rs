//! Floats of four bits, two to a byte, with a byte of scale for each 32 (MXFP4) or 16 (NVFP4).

use super::tensors::{Checked, Scaled};
use crate::{Format, FormatError, WeightSource};

pub(super) struct Fp4<'a> {
    values: Checked<'a>,
    scales: Checked<'a>,
    format: Format,
}

/// The values that share a scale.
fn group_len(format: Format) -> usize {
    if format == Format::Mxfp4 { 32 } else { 16 }
}

impl<'a> Fp4<'a> {
    pub fn new(
        source: &'a dyn WeightSource,
        name: &'a str,
        scales: &'a str,
        shape: &[usize],
        format: Format,
    ) -> Result<Self, FormatError> {
        let (cols, rows) = shape.split_last().expect("the shape is of matrices");
        let group = group_len(format);
        let groups = cols.div_ceil(group);
        // gpt-oss gives each group an axis of its own.
        let has_group_axis = source.info(name).is_some_and(|info| info.shape.len() > shape.len());
        let row: &[usize] = if has_group_axis { &[groups, group / 2] } else { &[groups * group / 2] };
        let values = Checked::new(source, name, &[rows, row].concat(), &[Format::U8, Format::I8])?;
        let formats: &[Format] =
            if format == Format::Mxfp4 { &[Format::U8, Format::F8_E8M0] } else { &[Format::F8_E4M3] };
        Ok(Self { values, scales: Checked::new(source, scales, &[rows, &[groups]].concat(), formats)?, format })
    }
}

impl Scaled for Fp4<'_> {
    fn format(&self) -> Format {
        self.format
    }

    /// Safetensors pack a group's values `2j` and `2j + 1` in its byte `j`. ggml packs `j` with the value half a group on, and puts
    /// a block's scales first.
    fn repack(&self, out: &mut Vec<u8>) -> Result<(), FormatError> {
        let half = group_len(self.format) / 2;
        let blocks = self.values.bytes()?.chunks_exact(self.format.block_len() / 2);
        for (block, scales) in blocks.zip(self.scales.bytes()?.chunks_exact(self.format.block_len() / (2 * half))) {
            out.extend_from_slice(scales);
            for (group, scale) in block.chunks_exact(half).zip(scales) {
                // ggml's NVFP4 scales have no sign, so the values take it.
                let sign = if self.format == Format::Nvfp4 { scale >> 7 << 3 } else { 0 };
                let code = |i: usize| (group[i / 2] >> (i % 2 * 4)) & 15 ^ sign;
                out.extend((0..half).map(|j| code(j) | (code(j + half) << 4)));
            }
        }
        Ok(())
    }
}
