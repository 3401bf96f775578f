//! Integers with a scale and a zero point for each group of a row, as AWQ, GPTQ and compressed-tensors store them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::tensors::{Checked, Scaled, bad};
use crate::numbers::IntegerBlock;
use crate::weights::matrix::sorting_order;
use crate::{Format, FormatError, WeightSource};

/// The rows that are unpacked together. Where outputs are the inner axis, that reads whole cache lines.
const BAND: usize = 128;
/// AWQ's field of each of eight neighbouring outputs, in their word.
const AWQ_FIELDS: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

/// How a matrix of integers is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IntegerScheme {
    /// Which way its tensors lie.
    pub layout: IntegerLayout,
    /// Bits of an integer, from 1 to 8.
    pub bits: u32,
    /// How many inputs share a scale. `None` means all.
    pub group: Option<usize>,
}

/// Which way integers lie in their tensors. Those that are packed fill 32-bit words from the lowest bit up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum IntegerLayout {
    /// Every tensor is transposed. Codes and zero points are packed along the outputs, the even ones of a word first.
    Awq,
    /// Every tensor is transposed. Codes are packed along the inputs, and zero points along the outputs.
    Gptq {
        /// Whether each zero point is stored less one, as in GPTQ's first format.
        zeros_less_one: bool,
    },
    /// compressed-tensors' `pack-quantized`: codes are packed along the inputs, and zero points along the outputs.
    Packed,
    /// A signed byte each.
    Bytes,
}

impl IntegerScheme {
    fn group_len(self, cols: usize) -> usize {
        self.group.map_or(cols, |group| group.min(cols)).max(1)
    }

    /// The blocks that hold rows of `cols` such integers.
    pub(super) fn blocks(self, cols: usize, scales: Format, has_zeros: bool) -> Option<IntegerBlock> {
        let suits = |len: usize| cols.is_multiple_of(len) && self.group_len(cols).is_multiple_of(len);
        IntegerBlock::smallest(self.bits, scales, has_zeros, suits)
    }

    fn is_transposed(self) -> bool {
        matches!(self.layout, IntegerLayout::Awq | IntegerLayout::Gptq { .. })
    }

    /// The words that so many packed integers take.
    fn words(self, count: usize) -> usize {
        (count * self.bits as usize).div_ceil(32)
    }

    /// The integer number `index` of those that are packed in the words `first`, `first + stride` and so on.
    #[inline(always)]
    fn field(self, words: &[[u8; 4]], first: usize, stride: usize, index: usize) -> u8 {
        let bit = index * self.bits as usize;
        let word = |n: usize| u64::from(u32::from_le_bytes(words[first + n * stride]));
        let above = if bit % 32 + self.bits as usize > 32 { word(bit / 32 + 1) << 32 } else { 0 };
        ((word(bit / 32) | above) >> (bit % 32)) as u8 & self.mask()
    }

    fn mask(self) -> u8 {
        u8::MAX >> (8 - self.bits)
    }

    /// The code that stands for zero where there is no zero point. Signed integers are codes less this.
    fn middle(self) -> u8 {
        1 << (self.bits - 1)
    }
}

pub(super) struct Integers<'a> {
    scheme: IntegerScheme,
    rows: usize,
    cols: usize,
    codes: Checked<'a>,
    scales: Checked<'a>,
    zeros: Option<Checked<'a>>,
    /// Each column's group, and whether the columns are to be sorted by that.
    groups: Option<(Checked<'a>, bool)>,
}

impl<'a> Integers<'a> {
    pub fn new(
        source: &'a dyn WeightSource,
        name: &'a str,
        scales: &'a str,
        shape: &[usize],
        scheme: IntegerScheme,
    ) -> Result<Self, FormatError> {
        let &[rows, cols] = shape else { return Err(bad(name, "integers must have a tensor for each expert")) };
        if scheme.bits == 0 || scheme.blocks(cols, Format::F32, true).is_none() {
            let group = scheme.group_len(cols);
            return Err(bad(
                name,
                format!("its rows of {cols} values, in groups of {group}, are not whole blocks of 32"),
            ));
        }
        let (code_shape, format) = match scheme.layout {
            IntegerLayout::Awq => ([cols, scheme.words(rows)], Format::I32),
            IntegerLayout::Gptq { .. } => ([scheme.words(cols), rows], Format::I32),
            IntegerLayout::Packed => ([rows, scheme.words(cols)], Format::I32),
            IntegerLayout::Bytes => ([rows, cols], Format::I8),
        };
        let codes = Checked::new(source, name, &code_shape, &[format])?;
        let groups = cols.div_ceil(scheme.group_len(cols));
        let grid = if scheme.is_transposed() { [groups, rows] } else { [rows, groups] };
        let floats = [Format::F16, Format::Bf16, Format::F32];
        let for_tensor = || Checked::new(source, scales, &[1], &floats).ok().filter(|_| scheme.group.is_none());
        let scales = Checked::new(source, scales, &grid, &floats).or_else(|error| for_tensor().ok_or(error))?;
        Ok(Self { scheme, rows, cols, codes, scales, zeros: None, groups: None })
    }

    pub fn with_zeros(self, source: &'a dyn WeightSource, name: &'a str) -> Result<Self, FormatError> {
        let words = self.scheme.words(self.rows);
        let zeros = match source.info(name).map(|info| info.format) {
            _ if self.scheme.is_transposed() => {
                Checked::new(source, name, &[self.group_count(), words], &[Format::I32])
            }
            Some(Format::I32) => Checked::new(source, name, &[words, self.group_count()], &[Format::I32]),
            _ => {
                let as_scales = source.info(self.scales.name).map_or(&[][..], |info| &info.shape);
                Checked::new(source, name, as_scales, &[Format::I8])
            }
        };
        Ok(Self { zeros: Some(zeros?), ..self })
    }

    pub fn with_groups(
        self,
        source: &'a dyn WeightSource,
        name: &'a str,
        is_sorted: bool,
    ) -> Result<Self, FormatError> {
        let groups = Checked::new(source, name, &[self.cols], &[Format::I32, Format::I64])?;
        Ok(Self { groups: Some((groups, is_sorted)), ..self })
    }

    fn group_count(&self) -> usize {
        self.cols.div_ceil(self.scheme.group_len(self.cols))
    }

    fn blocks(&self) -> IntegerBlock {
        self.scheme
            .blocks(self.cols, self.scales.format, self.zeros.is_some())
            .expect("`new` found blocks that hold any")
    }

    /// The stored column that each column of the blocks is.
    fn order(&self) -> Result<Vec<usize>, FormatError> {
        let Some((tensor, is_sorted)) = self.groups else { return Ok((0..self.cols).collect()) };
        let groups = tensor.floats()?;
        let order = if is_sorted { sorting_order(&groups) } else { (0..self.cols).collect() };
        let group_len = self.scheme.group_len(self.cols);
        if order.iter().enumerate().all(|(place, col)| groups[*col] == (place / group_len) as f32) {
            return Ok(order);
        }
        let rule = if is_sorted { "" } else { "in order, as they must be without `desc_act`, and " };
        Err(bad(tensor.name, format!("its groups are not {rule}of {group_len} columns each")))
    }

    /// Unpacks the codes of some `rows`, with their columns in `order`.
    fn unpack(&self, bytes: &[u8], rows: Range<usize>, order: &[usize], out: &mut [u8]) {
        let scheme = self.scheme;
        let words = bytes.as_chunks().0;
        let row_words = scheme.words(if scheme.layout == IntegerLayout::Awq { self.rows } else { self.cols });
        for (first, cols) in (0..).step_by(32).zip(order.chunks(32)) {
            for (row, out) in rows.clone().zip(out.chunks_exact_mut(self.cols)) {
                for (out, &col) in out[first..].iter_mut().zip(cols) {
                    *out = match scheme.layout {
                        IntegerLayout::Awq => scheme.field(words, col * row_words, 1, awq_place(row)),
                        IntegerLayout::Gptq { .. } => scheme.field(words, row, self.rows, col),
                        IntegerLayout::Packed => scheme.field(words, row * row_words, 1, col),
                        IntegerLayout::Bytes => {
                            bytes[row * self.cols + col].wrapping_add(scheme.middle()) & scheme.mask()
                        }
                    };
                }
            }
        }
    }

    /// The zero point of a row's group, from the `bytes` of the tensor of those.
    fn zero(&self, bytes: &[u8], row: usize, group: usize) -> u8 {
        let scheme = self.scheme;
        let words = bytes.as_chunks().0;
        let of_group = group * scheme.words(self.rows);
        let zero = match (scheme.layout, self.zeros.map(|zeros| zeros.format)) {
            (_, None) => scheme.middle(),
            (_, Some(Format::I8)) => {
                bytes[(row * self.group_count() + group) % bytes.len()].wrapping_add(scheme.middle())
            }
            (IntegerLayout::Awq, _) => scheme.field(words, of_group, 1, awq_place(row)),
            (IntegerLayout::Gptq { zeros_less_one }, _) => {
                scheme.field(words, of_group, 1, row).wrapping_add(zeros_less_one.into())
            }
            (IntegerLayout::Packed | IntegerLayout::Bytes, _) => scheme.field(words, group, self.group_count(), row),
        };
        zero & scheme.mask()
    }
}

fn awq_place(output: usize) -> usize {
    output / 8 * 8 + AWQ_FIELDS[output % 8]
}

impl Scaled for Integers<'_> {
    fn format(&self) -> Format {
        self.blocks().format
    }

    fn repack(&self, out: &mut Vec<u8>) -> Result<(), FormatError> {
        let Self { rows, cols, scheme, .. } = *self;
        let blocks = self.blocks();
        let block_len = blocks.format.block_len();
        let order = self.order()?;
        let packed = self.codes.bytes()?;
        let scales = self.scales.floats()?;
        let zeros = self.zeros.map_or(Ok(&[][..]), |zeros| zeros.bytes())?;

        let start = out.len();
        out.resize(start + blocks.format.bytes((rows * cols) as u64) as usize, 0);
        let mut out = out[start..].chunks_exact_mut(blocks.format.block_bytes());
        let mut codes = vec![0; BAND.min(rows) * cols];
        for first in (0..rows).step_by(BAND) {
            let band = first..rows.min(first + BAND);
            self.unpack(packed, band.clone(), &order, &mut codes);
            for (row, codes) in band.zip(codes.chunks_exact(cols)) {
                for ((index, codes), out) in codes.chunks_exact(block_len).enumerate().zip(&mut out) {
                    let group = index * block_len / scheme.group_len(cols);
                    let place =
                        if scheme.is_transposed() { group * rows + row } else { row * self.group_count() + group };
                    // One scale may serve the whole tensor.
                    blocks.encode(codes, scales[place % scales.len()], self.zero(zeros, row, group), out);
                }
            }
        }
        Ok(())
    }
}
