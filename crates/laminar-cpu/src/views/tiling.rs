//! How a pass cuts a stage into tiles. A certified tile is as tall as is ever of use, and is cut shorter where the sites
//! would otherwise have too few. No kernel's result depends on the cut.

use std::ops::Range;

use laminar_ir::RowCut;

use super::loaded::LoadedStage;
use super::pass::LoadedPass;

/// With this many tiles for each site, little time is lost while the last of them finish.
const TILES_PER_SITE: usize = 8;
/// A product's tile has a multiple of this many rows, which suits every register tile and pays for unpacking the weights.
const PRODUCT_ROWS: usize = 24;
/// The rows of one sequence that are worth keeping together in attention, to share each page of the KV cache.
const ATTENTION_ROWS: usize = 8;

/// The tiles of one stage in one pass. Some may be empty.
#[derive(Clone, Default)]
pub(crate) struct Tiling {
    rows: Range<usize>,
    /// Rows in a tile, before its edges move to where `row_cut` allows.
    height: usize,
    row_cut: RowCut,
    pub row_tiles: usize,
    pub(super) parts: usize,
    pub tiles: usize,
}

impl Tiling {
    /// For so many `sites` that run tiles.
    pub fn of(pass: &LoadedPass, stage: &LoadedStage, sites: usize) -> Self {
        let bound = stage.bound();
        let rows = match (pass.wanted.first(), pass.wanted.last()) {
            _ if !(stage.serves_only_logits && pass.is_whole_step) => 0..bound.rows(pass.size),
            (Some(first), Some(last)) => *first as usize..*last as usize + 1,
            _ => 0..0,
        };
        if rows.is_empty() {
            return Self::default();
        }
        let parts = bound.parts(pass.size);
        let across = parts * bound.column_tiles;
        let even = rows.len().div_ceil((TILES_PER_SITE * sites).div_ceil(across));
        let rows_of_sequence = rows.len().div_ceil(pass.sequences().len());
        let height = match stage.row_cut {
            RowCut::Anywhere if bound.reduction.is_some() => even.max(rows_of_sequence.min(ATTENTION_ROWS)),
            RowCut::Anywhere => even,
            RowCut::InBandsOfProducts => even.next_multiple_of(PRODUCT_ROWS),
            RowCut::BetweenSequences => even.max(rows_of_sequence),
            RowCut::Nowhere => rows.len(),
        };
        let height = height.min(bound.tile_rows);
        let row_tiles = if bound.routing.is_some() { bound.row_tiles(pass.size) } else { rows.len().div_ceil(height) };
        Self { rows, height, row_cut: stage.row_cut, row_tiles, parts, tiles: row_tiles * across }
    }

    /// The rows of a row tile, outside a stage of experts.
    #[inline(always)]
    pub(super) fn rows_of(&self, pass: &LoadedPass, row_tile: usize) -> Range<usize> {
        let edge = |row_tile: usize| {
            let row = self.rows.end.min(self.rows.start + row_tile * self.height);
            if self.row_cut != RowCut::BetweenSequences {
                return row;
            }
            let sequences = pass.sequences();
            let next = sequences.partition_point(|sequence| sequence.rows.start < row);
            sequences.get(next).map_or(self.rows.end, |sequence| sequence.rows.start)
        };
        edge(row_tile)..edge(row_tile + 1)
    }
}
