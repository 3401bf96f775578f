//! One tile of a stage: which rows, columns, part and expert it has, and the right to touch them.
#![allow(unsafe_code)]

use std::ops::Range;

use laminar_ir::Operand;
use laminar_runtime::{Row, SequenceRows};

use super::arena::Extent;
use super::loaded::{LoadedOperand, LoadedStage};
use super::pass::LoadedPass;
use super::routing::RoutingTables;
use super::tiling::Tiling;

/// One row tile by one column tile of a stage. Whoever holds it may touch the boxes that are certified for it.
pub(crate) struct Tile<'a> {
    pub(super) pass: &'a LoadedPass,
    pub(super) stage: &'a LoadedStage,
    pub(super) row_range: Range<usize>,
    /// Whether it is the first tile of the stage to read its weights.
    pub is_first_at_weights: bool,
    column_tile: usize,
    /// Its part of the stage's reduction axis. 0 if there is none.
    pub(super) part: usize,
    /// The expert whose slots the rows are. 0 outside a stage of experts.
    pub(super) expert: usize,
    /// The row of each slot of the routing.
    pub(super) slot_rows: &'a [u32],
    pub(super) site_scratch: Extent<'a>,
}

impl<'a> Tile<'a> {
    /// Tile `index` of `stage`, under its `tiling` for this pass, unless that tile is empty.
    ///
    /// # Safety
    ///
    /// The stage and the pass must be of one certified program, and the stage's waits must be over. While the result
    /// lives, nobody else may claim this tile or use this `site`.
    #[inline(always)]
    pub unsafe fn claim(
        pass: &'a LoadedPass,
        stage: &'a LoadedStage,
        tiling: &Tiling,
        index: usize,
        site: usize,
    ) -> Option<Self> {
        let bound = stage.bound();
        let site_scratch = pass.site_scratch(site);
        // Tiles are numbered so that neighbours read neighbouring weights, or the same ones.
        let Some(routing) = &stage.routing else {
            let Tiling { row_tiles, parts, .. } = *tiling;
            let (others, row_tile) = if row_tiles == 1 { (index, 0) } else { (index / row_tiles, index % row_tiles) };
            let (column_tile, part) = if parts == 1 { (others, 0) } else { (others / parts, others % parts) };
            let row_range = Some(tiling.rows_of(pass, row_tile)).filter(|rows| !rows.is_empty())?;
            let is_first_at_weights = row_tile == 0;
            return Some(Self {
                pass,
                stage,
                row_range,
                is_first_at_weights,
                column_tile,
                part,
                expert: 0,
                slot_rows: &[],
                site_scratch,
            });
        };
        let extent = pass.arena.at(routing.bound.address, routing.bytes);
        // SAFETY: a stage of experts waits for its routing, and does not write it.
        let tables = RoutingTables::of(unsafe { extent.read() }, routing.bound.shape, pass.rows.len());
        let RoutingTables { starts, active, slot_rows, .. } = tables;
        let expert = *active[1..=active[0] as usize].get(index / bound.column_tiles)? as usize;
        let row_range = starts[expert] as usize..starts[expert + 1] as usize;
        let column_tile = index % bound.column_tiles;
        Some(Self {
            pass,
            stage,
            row_range,
            is_first_at_weights: true,
            column_tile,
            part: 0,
            expert,
            slot_rows,
            site_scratch,
        })
    }

    /// The tile's rows of the pass, rows of the head, or slots of the routing.
    #[inline(always)]
    pub fn row_range(&self) -> Range<usize> {
        self.row_range.clone()
    }

    /// The tile's entries of the table of rows. Tiles of the head and of experts have none.
    #[inline(always)]
    pub fn rows(&self) -> &'a [Row] {
        &self.pass.rows[self.row_range()]
    }

    /// The sequences that have rows in this tile, each with the indices of those rows within the tile.
    pub fn sequences(&self) -> impl Iterator<Item = (&'a SequenceRows, Range<usize>)> + use<'a> {
        let sequences = self.pass.sequences();
        let Range { start, end } = self.row_range();
        let first = sequences.partition_point(|sequence| sequence.rows.end <= start);
        let overlapping = sequences[first..].iter().take_while(move |sequence| sequence.rows.start < end);
        overlapping
            .map(move |sequence| (sequence, sequence.rows.start.max(start) - start..sequence.rows.end.min(end) - start))
    }

    /// The columns of `operand` that the tile touches.
    #[inline(always)]
    pub fn cols(&self, operand: &Operand) -> Range<usize> {
        operand.cols.of(self.column_tile)
    }

    /// Whether it has the first part of its stage's reduction axis, as every tile of a stage with none does.
    pub fn has_first_part(&self) -> bool {
        self.part == 0
    }

    /// Whether no earlier column tile touches the same columns of `operand`.
    pub fn is_first_at(&self, operand: &Operand) -> bool {
        self.column_tile == 0 || operand.cols.of(self.column_tile - 1) != self.cols(operand)
    }

    /// The buffer of an activation or of a routing.
    #[inline(always)]
    pub(super) fn buffer(&self, operand: &LoadedOperand) -> Extent<'a> {
        if operand.bound.in_site {
            self.site_scratch.slice(operand.bound.address, operand.bytes)
        } else {
            self.pass.arena.at(operand.bound.address, operand.bytes)
        }
    }
}
