//! The sizes of tiles that suit each target.
//!
//! A thread of a CPU runs tiles as they are. A multiprocessor of a GPU fits them to each pass: it may take some of a tile's
//! rows, and join neighbouring column tiles. So a GPU's tiles are as tall as is ever of use, and as narrow.

use laminar_ir::Target;

/// Rows in a tile of cheap ops, or of a CPU's attention, whose rows then share each page of the KV cache.
const SMALL_ROW_TILE: usize = 8;
/// Rows in a CPU's tile of a matrix that has too few panels to keep every site busy.
const MEDIUM_ROW_TILE: usize = 64;

/// What a stage spends its time on.
#[derive(Clone, Copy)]
pub(super) enum Bulk {
    Products,
    Attention,
    CheapOps,
}

/// The most rows in a tile of a stage that has `column_tiles`. `None` if a tile takes all the rows of a pass.
pub(super) fn tile_rows(target: Target, bulk: Bulk, column_tiles: usize) -> Option<usize> {
    match (target, bulk) {
        // A block's registers hold the sums of this many rows by four panels.
        (Target::Cuda(_), Bulk::Products) => Some(128),
        // With four heads to a KV head, that is 16 queries for each of a block's 8 warps.
        (Target::Cuda(_), Bulk::Attention) => Some(32),
        (_, Bulk::Products) => (column_tiles < 8 * target.sites()).then_some(MEDIUM_ROW_TILE),
        (_, Bulk::Attention | Bulk::CheapOps) => Some(SMALL_ROW_TILE),
    }
}

/// How many of the `heads` a tile takes, where each `group` of them share a KV head.
pub(super) fn tile_heads(target: Target, heads: usize, group: usize) -> usize {
    if let Target::Cuda(_) = target {
        return 1;
    }
    // The heads of a group stay together to read their cache once, unless that leaves sites idle.
    (1..=group).rev().find(|count| group.is_multiple_of(*count) && heads / count >= target.sites()).unwrap_or(1)
}

/// The positions in a segment of split-KV attention. Prefill writes and merges a partial result for each row and part,
/// as decode does, and that must stay cheap beside the attention over a segment.
pub(super) fn segment(target: Target) -> usize {
    match target {
        // In decode, that is one page for each of a block's 8 warps.
        Target::Cuda(_) => 512,
        _ => 1024,
    }
}
