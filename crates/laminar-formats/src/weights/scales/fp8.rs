//! FP8 values, with a scale for each tensor, matrix, row or block.

use super::tensors::{Checked, Scaled};
use crate::weights::source::format_with_shape;
use crate::{Format, FormatError, WeightSource};

const SCALE_FORMATS: [Format; 5] = [Format::F32, Format::Bf16, Format::F16, Format::F8_E8M0, Format::U8];

pub(super) struct Fp8<'a> {
    values: Checked<'a>,
    scales: Checked<'a>,
    /// The rows and columns of each stored matrix, and of what shares a scale.
    matrix: [usize; 2],
    block: [usize; 2],
    /// Whether the rows that it gives are the stored columns.
    transposed: bool,
}

impl<'a> Fp8<'a> {
    pub fn new(
        source: &'a dyn WeightSource,
        name: &'a str,
        scales: &'a str,
        shape: &[usize],
        block: Option<[usize; 2]>,
        transposed: bool,
    ) -> Result<Self, FormatError> {
        let values = Checked::new(source, name, shape, &[Format::F8_E4M3, Format::F8_E5M2])?;
        let (outer, &[rows, cols]) = shape.split_last_chunk().expect("the shape is of matrices");
        let fits = |grid: &[usize]| format_with_shape(source, scales, grid).is_ok();
        let has_one_scale = block.is_none() && fits(&[1]);
        let block = match block {
            Some(block) => block,
            None if has_one_scale || fits(outer) => [rows, cols],
            None if transposed => [rows, 1],
            None => [1, cols],
        };
        let block = block.map(|side| side.max(1));
        let grid = [outer, &[rows.div_ceil(block[0]), cols.div_ceil(block[1])]].concat();
        let scales = Checked::new(source, scales, if has_one_scale { &[1] } else { &grid }, &SCALE_FORMATS)?;
        Ok(Self { values, scales, matrix: [rows, cols], block, transposed })
    }

    /// The longest blocks that divide rows of `cols` values, of which each `shared` have one scale. F32 if there are none.
    pub fn blocks_for(cols: usize, shared: usize, scales_are_exponents: bool) -> Format {
        let divides = |format: &Format| [cols, shared.min(cols)].iter().all(|n| n.is_multiple_of(format.block_len()));
        let short = if scales_are_exponents { Format::Mxfp8 } else { Format::Fp8_32 };
        [Format::Fp8_128, short].into_iter().find(divides).unwrap_or(Format::F32)
    }
}

impl Scaled for Fp8<'_> {
    fn format(&self) -> Format {
        let axis = usize::from(!self.transposed);
        if self.values.format == Format::F8_E4M3 {
            Self::blocks_for(self.matrix[axis], self.block[axis], self.scales.format.block_bytes() == 1)
        } else {
            Format::F32
        }
    }

    fn repack(&self, out: &mut Vec<u8>) -> Result<(), FormatError> {
        let format = self.format();
        let [rows, cols] = self.matrix;
        let grid_cols = cols.div_ceil(self.block[1]);
        let scales = self.scales.floats()?;
        // One scale for a whole stack repeats for each of its matrices.
        let grids = scales.chunks(rows.div_ceil(self.block[0]) * grid_cols).cycle();
        let mut column = Vec::new();
        for (matrix, grid) in self.values.bytes()?.chunks(rows * cols).zip(grids) {
            for output in 0..if self.transposed { cols } else { rows } {
                let codes = if self.transposed {
                    column.clear();
                    column.extend(matrix[output..].iter().step_by(cols));
                    &column
                } else {
                    &matrix[output * cols..][..cols]
                };
                for (index, codes) in codes.chunks(format.block_len()).enumerate() {
                    let input = index * format.block_len();
                    let (row, col) = if self.transposed { (input, output) } else { (output, input) };
                    let scale = grid[row / self.block[0] * grid_cols + col / self.block[1]];
                    if format == Format::F32 {
                        out.extend((self.values.format.value_at(codes, 0) * scale).to_le_bytes());
                        continue;
                    }
                    // Kernels take no code for a NaN, so the scale carries it, and damaged weights do not pass for sound ones.
                    let has_nan = codes.iter().fold(false, |found, code| found | (code & 0x7f == 0x7f));
                    let scale = if has_nan { f32::NAN } else { scale };
                    if format == Format::Mxfp8 {
                        out.push((scale.to_bits() >> 23) as u8);
                    } else {
                        out.extend(scale.to_le_bytes());
                    }
                    out.extend_from_slice(codes);
                }
            }
        }
        Ok(())
    }
}
