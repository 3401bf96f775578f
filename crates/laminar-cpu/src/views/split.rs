//! Splits a tile's memory into the views of one step.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use laminar_ir::{Operand, OperandFormat, Reduction, RowSet};
use laminar_runtime::{Row, SequenceRows};

use super::activations::{Partials, View, ViewMut};
use super::loaded::{LoadedOperand, LoadedStep};
use super::matrix::MatrixView;
use super::routing::RoutingTables;
use super::state::{Cache, CacheMut, Recurrent, Ring, StateBox};
use super::tile::Tile;

/// All that one step of one tile may touch. A kernel takes it apart, and opens each part as the view that its op has.
/// A part that writes is used up by that, so there is never a second view of the same bytes.
pub(crate) struct Views<'a> {
    pub inputs: Inputs<'a>,
    pub output: Output<'a>,
    pub state: UpdatedState<'a>,
    /// The kernel's temporary, in its site's scratch.
    pub temp: &'a mut [f32],
}

/// The operands that a step only reads, by their place in the op, and the tile's entries of the table of rows.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    tile: &'a Tile<'a>,
    step: &'a LoadedStep,
}

/// The right to write a step's result, or the activation that it updates in place.
pub(crate) struct Output<'a> {
    tile: &'a Tile<'a>,
    step: &'a LoadedStep,
}

/// The right to write the state that a step updates.
pub(crate) struct UpdatedState<'a> {
    tile: &'a Tile<'a>,
    step: &'a LoadedStep,
}

impl<'a> Views<'a> {
    /// The views of the tile's step number `step`. They borrow the tile, so no other step's can live beside them.
    #[inline(always)]
    pub fn split(tile: &'a mut Tile<'_>, step: usize) -> Self {
        let tile = &*tile;
        let step = &tile.stage.steps[step];
        // SAFETY: only this tile uses its site's scratch, where a step's temporary overlaps none of its buffers.
        let temp = cast_slice_mut(unsafe { tile.site_scratch.slice(step.temp.start, step.temp.len()).write() });
        Self { inputs: Inputs { tile, step }, output: Output { tile, step }, state: UpdatedState { tile, step }, temp }
    }
}

impl<'a> Inputs<'a> {
    #[inline(always)]
    fn loaded(self, index: usize) -> &'a LoadedOperand {
        assert!(self.step.updated != Some(index), "the operand that a step updates is no input");
        &self.step.operands[index]
    }

    /// The shape and format of an operand.
    #[inline(always)]
    pub fn operand(self, index: usize) -> &'a Operand {
        &self.loaded(index).bound
    }

    /// The columns of an operand that the tile reads.
    #[inline(always)]
    pub fn cols(self, index: usize) -> Range<usize> {
        self.tile.cols(self.operand(index))
    }

    /// See [`Tile::row_range`].
    #[inline(always)]
    pub fn row_range(self) -> Range<usize> {
        self.tile.row_range()
    }

    /// See [`Tile::rows`].
    #[inline(always)]
    pub fn rows(self) -> &'a [Row] {
        self.tile.rows()
    }

    /// See [`Tile::sequences`].
    pub fn sequences(self) -> impl Iterator<Item = (&'a SequenceRows, Range<usize>)> {
        self.tile.sequences()
    }

    #[inline(always)]
    pub fn activation(self, index: usize) -> View<'a> {
        // SAFETY: the step writes only its result, its temporary and the operand that it updates, which this is not.
        unsafe { View::new(self.tile, self.loaded(index)) }
    }

    /// The same of an operand that the op may be without.
    #[inline(always)]
    pub fn optional_activation(self, index: usize) -> Option<View<'a>> {
        (index < self.step.operands.len()).then(|| self.activation(index))
    }

    /// The stage's reduction axis, and the tile's part of it.
    pub fn part(self) -> (Reduction, usize) {
        (self.tile.stage.bound().reduction.expect("the stage has a reduction axis"), self.tile.part)
    }

    /// The tile's part of a product's `depth`.
    #[inline(always)]
    pub fn part_of_depth(self, depth: usize) -> Range<usize> {
        match self.tile.stage.bound().max_parts {
            1 => 0..depth,
            parts => self.tile.part * depth / parts..(self.tile.part + 1) * depth / parts,
        }
    }

    /// Every part's results for one of the tile's rows.
    #[inline(always)]
    pub fn partials(self, index: usize, row: usize) -> Partials<'a> {
        // SAFETY: a stage that writes partial results has no other step, so this one writes none.
        unsafe { Partials::new(self.tile, self.loaded(index), row) }
    }

    #[inline(always)]
    fn weights(self, operand: &LoadedOperand) -> &'a [u8] {
        &self.tile.pass.weights()[operand.bound.address..][..operand.bytes]
    }

    /// All of a constant's values, or the row of them that belongs to the tile's expert.
    #[inline(always)]
    pub fn constant(self, index: usize) -> &'a [f32] {
        let operand = self.loaded(index);
        let Operand { format, rows, shape, .. } = operand.bound;
        assert!(matches!(format, OperandFormat::Plain | OperandFormat::Taps), "the operand is no constant");
        let values = cast_slice(self.weights(operand));
        if rows == RowSet::Expert { &values[self.tile.expert * shape.cols..][..shape.cols] } else { values }
    }

    /// The same of an operand that the op may be without.
    #[inline(always)]
    pub fn optional_constant(self, index: usize) -> Option<&'a [f32]> {
        if index < self.step.operands.len() { Some(self.constant(index)) } else { None }
    }

    #[inline(always)]
    pub fn matrix(self, index: usize) -> MatrixView<'a> {
        let operand = self.loaded(index);
        let Operand { format, stride, weight_format, shape, .. } = operand.bound;
        assert!(matches!(format, OperandFormat::Panels(_)), "the operand is no matrix");
        let bytes = self.weights(operand);
        MatrixView { bytes, panel_bytes: stride, expert: self.tile.expert, format: weight_format, shape }
    }

    pub fn routing(self, index: usize) -> RoutingTables<&'a [u32]> {
        let operand = self.loaded(index);
        assert!(operand.bound.format == OperandFormat::Routing, "the operand is no routing");
        // SAFETY: every tile of the stage reads the whole routing, so none writes it.
        let buffer = unsafe { self.tile.buffer(operand).read() };
        RoutingTables::of(buffer, operand.bound.shape, self.tile.pass.rows.len())
    }

    #[inline(always)]
    pub fn cache(self, index: usize) -> Cache<'a> {
        // SAFETY: this step does not update the cache, and a stage that updates state touches it in no other step.
        Cache::new(unsafe { StateBox::new(self.tile, self.loaded(index)) })
    }

    /// The `dims / 2` cosines and sines of the position `lag` before `row`'s, from the op's RoPE table.
    #[inline(always)]
    pub fn angles(self, row: usize, lag: usize, dims: usize) -> (&'a [f32], &'a [f32]) {
        let table = self.tile.pass.arena.at(self.step.rope_table.start, self.step.rope_table.len());
        let angles = table.slice(4 * dims * self.rows()[row].position.saturating_sub(lag), 4 * dims);
        // SAFETY: RoPE tables are written only between passes.
        cast_slice(unsafe { angles.read() }).split_at(dims / 2)
    }
}

impl<'a> Output<'a> {
    #[inline(always)]
    fn loaded(&self) -> &'a LoadedOperand {
        match (&self.step.result, self.step.updated) {
            (Some(result), _) => result,
            (None, Some(updated)) => &self.step.operands[updated],
            (None, None) => panic!("the step has no output"),
        }
    }

    /// The columns of the whole output, over all the column tiles.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.loaded().bound.shape.cols
    }

    #[inline(always)]
    pub fn activation(self) -> ViewMut<'a> {
        // SAFETY: the step writes this operand, and the one right to view it is used up. If the operand is state, which
        // `UpdatedState` has the right to, the view panics.
        unsafe { ViewMut::new(self.tile, self.loaded()) }
    }

    pub fn routing(self) -> RoutingTables<&'a mut [u32]> {
        let operand = self.loaded();
        assert!(operand.bound.format == OperandFormat::Routing, "the result is no routing");
        // SAFETY: a stage that writes a routing has one tile, and the one right to view it is used up.
        let buffer = unsafe { self.tile.buffer(operand).write() };
        RoutingTables::of_mut(buffer, operand.bound.shape, self.tile.pass.rows.len())
    }
}

impl<'a> UpdatedState<'a> {
    #[inline(always)]
    fn into_box(self) -> StateBox<'a> {
        let operand = &self.step.operands[self.step.updated.expect("the step updates an operand")];
        // SAFETY: the step updates this operand, and the one right to view it is used up. If the operand is an
        // activation, which `Output` has the right to, the box panics.
        unsafe { StateBox::new(self.tile, operand) }
    }

    #[inline(always)]
    pub fn cache(self) -> CacheMut<'a> {
        CacheMut::new(self.into_box())
    }

    #[inline(always)]
    pub fn ring(self) -> Ring<'a> {
        Ring::new(self.into_box())
    }

    #[inline(always)]
    pub fn recurrent(self) -> Recurrent<'a> {
        Recurrent::new(self.into_box())
    }
}
