//! Views of a tile's box of an activation, row by row.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use laminar_ir::{OperandFormat, RowSet};

use super::arena::Extent;
use super::loaded::LoadedOperand;
use super::tile::Tile;

/// The rows and columns of an activation that a tile reads.
pub(crate) struct View<'a> {
    buffer: Extent<'a>,
    /// Where the tile's columns start in a row of the buffer, and their size, in bytes.
    offset: usize,
    bytes: usize,
    stride: usize,
    first_row: usize,
    /// The table that the buffer's rows are found through, if any.
    through: Option<&'a [u32]>,
    rows: usize,
    cols: Range<usize>,
}

/// The rows and columns of an activation that a tile writes.
pub(crate) struct ViewMut<'a>(View<'a>);

impl<'a> View<'a> {
    /// # Safety
    ///
    /// The operand must be of the tile's stage, and the tile must not write its box during `'a`.
    #[inline(always)]
    pub(super) unsafe fn new(tile: &Tile<'a>, operand: &LoadedOperand) -> Self {
        let bound = &operand.bound;
        let is_activation = matches!(
            bound.format,
            OperandFormat::Floats | OperandFormat::Bf16 | OperandFormat::Blocks | OperandFormat::Choices(_)
        );
        assert!(is_activation || bound.rows == RowSet::Part, "the operand is no activation");
        let cols = tile.cols(bound);
        let tile_rows = tile.row_range();
        let (first_row, rows, through) = match bound.rows {
            RowSet::All => (0, tile.pass.rows.len() * bound.shape.rows, None),
            RowSet::Wanted => (tile_rows.start, tile_rows.len(), Some(&tile.pass.wanted[..])),
            RowSet::Routed => (tile_rows.start, tile_rows.len(), Some(tile.slot_rows)),
            _ => (if bound.in_site { 0 } else { tile_rows.start }, tile_rows.len(), None),
        };
        // A buffer in a site's scratch holds only the tile's box.
        let offset =
            if bound.in_site { 0 } else { tile.part * bound.part_stride + bound.format.span_bytes(cols.start) };
        let bytes = bound.format.span_bytes(cols.len());
        Self { buffer: tile.buffer(operand), offset, bytes, stride: bound.stride, first_row, through, rows, cols }
    }

    /// A view of the same rows and columns, whose values are `floats`, row after row.
    pub fn with_values<'b>(&self, floats: &'b mut [f32]) -> View<'b> {
        let bytes = size_of::<f32>() * self.cols.len();
        let buffer = Extent::of(cast_slice_mut(floats));
        View {
            buffer,
            offset: 0,
            bytes,
            stride: bytes,
            first_row: 0,
            through: None,
            rows: self.rows,
            cols: self.cols(),
        }
    }

    /// How many rows the view has.
    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Which of the activation's columns the view has.
    #[inline(always)]
    pub fn cols(&self) -> Range<usize> {
        self.cols.clone()
    }

    #[inline(always)]
    pub fn row<T: Pod>(&self, row: usize) -> &'a [T] {
        // SAFETY: the row is in a box that the step only reads.
        cast_slice(unsafe { self.extent_of(row).read() })
    }

    #[inline(always)]
    fn extent_of(&self, row: usize) -> Extent<'a> {
        assert!(row < self.rows, "the row is outside the tile");
        let row = self.through.map_or(self.first_row + row, |table| table[self.first_row + row] as usize);
        self.buffer.slice(self.offset + row * self.stride, self.bytes)
    }
}

impl<'a> ViewMut<'a> {
    /// # Safety
    ///
    /// A step of the tile's stage must write the operand, and no other view of its box may live during `'a`.
    #[inline(always)]
    pub(super) unsafe fn new(tile: &Tile<'a>, operand: &LoadedOperand) -> Self {
        // SAFETY: the inner view only finds rows, and is never read through.
        Self(unsafe { View::new(tile, operand) })
    }

    /// How many rows the view has.
    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.0.rows
    }

    /// Which of the activation's columns the view has.
    #[inline(always)]
    pub fn cols(&self) -> Range<usize> {
        self.0.cols()
    }

    #[inline(always)]
    pub fn row<T: Pod>(&mut self, row: usize) -> &mut [T] {
        // SAFETY: the row is in the box that this tile alone writes, and `self` stays borrowed.
        cast_slice_mut(unsafe { self.0.extent_of(row).write() })
    }
}

/// One row of the partial results that a tile merges, in the tile's columns.
pub(crate) struct Partials<'a> {
    buffer: Extent<'a>,
    /// Where the row's columns start in the first part, and their size, in bytes.
    offset: usize,
    bytes: usize,
    part_stride: usize,
}

impl<'a> Partials<'a> {
    /// # Safety
    ///
    /// The operand must be of the tile's stage, and the stage must not write it.
    #[inline(always)]
    pub(super) unsafe fn new(tile: &Tile<'a>, operand: &LoadedOperand, row: usize) -> Self {
        let bound = &operand.bound;
        assert!(bound.rows == RowSet::AllParts, "the operand is no partial results");
        assert!(row < tile.row_range.len(), "the row is outside the tile");
        let cols = tile.cols(bound);
        Self {
            buffer: tile.buffer(operand),
            offset: (tile.row_range.start + row) * bound.stride + bound.format.span_bytes(cols.start),
            bytes: bound.format.span_bytes(cols.len()),
            part_stride: bound.part_stride,
        }
    }

    #[inline(always)]
    pub fn of(&self, part: usize) -> &'a [f32] {
        // SAFETY: no tile of the stage writes the partial results.
        cast_slice(unsafe { self.buffer.slice(self.offset + part * self.part_stride, self.bytes).read() })
    }
}
