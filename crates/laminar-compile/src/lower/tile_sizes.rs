//! What suits each target: the sizes of tiles, how far fusion may widen them, and the cuts of reductions.
//!
//! The CPU and CUDA fit tiles to each pass. A thread of a CPU may take some of a tile's rows, and a multiprocessor of a GPU may
//! also join neighbouring column tiles. So their tiles are as tall as is ever of use, and as narrow. wgpu runs tiles as they are.

use laminar_ir::{DEPTH_GRAIN, PANEL, QUERY_BATCH, Target};

/// Rows in a tile of cheap ops.
const SMALL_ROW_TILE: usize = 8;

/// Columns in a tile that sums what experts or parts gave. It reads a row of each, which is too much for one site in decode.
pub(super) const COMBINED_COLUMNS: usize = 256;

/// Fusing may widen a tile up to this many columns: enough for a head, and still many tiles to share out.
const MAX_FUSED_WIDTH: usize = 256;

/// A GPU's product is cut by depth until one row has this many tiles, which is more than any card has multiprocessors. It is a
/// constant, so that a result's bits do not depend on the card's size.
const GPU_TILES: usize = 200;
/// No part is shallower, so that each of a block's 8 warps has 64 inputs.
const MIN_PART_DEPTH: usize = 512;
/// Prefill writes every part and reads it back, which must stay cheap beside the product.
const MAX_DEPTH_PARTS: usize = 8;

/// What a stage spends its time on.
#[derive(Clone, Copy)]
pub(super) enum Bulk {
    Products,
    Attention,
    CheapOps,
}

/// The most rows in a tile of a stage. `None` if a tile takes all the rows of a pass.
pub(super) fn tile_rows(target: Target, bulk: Bulk) -> Option<usize> {
    match (target, bulk) {
        // A block's registers hold the sums of this many rows by four panels.
        (Target::Cuda(_), Bulk::Products) => Some(128),
        // With four heads to a KV head, that is 16 queries for each of a block's 8 warps.
        (Target::Cuda(_), Bulk::Attention) => Some(32),
        // Workgroup memory holds a stretch of this many rows for cooperative matrices.
        (Target::Wgpu(_), Bulk::Products) => Some(64),
        // A whole workgroup shares each row.
        (Target::Wgpu(_), Bulk::Attention | Bulk::CheapOps) => Some(1),
        (_, Bulk::Products) => None,
        // Even with one head to a KV head, that fills a batch of queries, which share each page of the KV cache.
        (_, Bulk::Attention) => Some(QUERY_BATCH),
        (_, Bulk::CheapOps) => Some(SMALL_ROW_TILE),
    }
}

/// How many of the `heads` a tile takes, where each `group` of them share a KV head.
pub(super) fn tile_heads(target: Target, heads: usize, group: usize) -> usize {
    let suits = |count: usize| match target {
        Target::Cuda(_) => false,
        // They are the components of a vector.
        Target::Wgpu(_) => count <= 4,
        // The heads of a group stay together to read their cache once, unless that leaves sites idle.
        _ => heads / count >= target.sites(),
    };
    (1..=group).rev().find(|count| group.is_multiple_of(*count) && suits(*count)).unwrap_or(1)
}

/// The positions in a segment of split-KV attention. Prefill writes and merges a partial result for each row and part,
/// as decode does, and that must stay cheap beside the attention over a segment.
pub(super) fn segment(target: Target) -> usize {
    match target {
        // In decode, that is one page for each of a block's 8 warps.
        Target::Cuda(_) | Target::Wgpu(_) => 512,
        _ => 1024,
    }
}

/// The most columns that fusion may widen the tiles of such a stage to.
pub(super) fn max_fused_width(target: Target, bulk: Bulk) -> usize {
    match (target, bulk) {
        // Tiles of whole heads would leave most multiprocessors without weights to read.
        (Target::Cuda(_) | Target::Wgpu(_), Bulk::Products) => PANEL,
        _ => MAX_FUSED_WIDTH,
    }
}

/// How many parts the `depth` of a product with so many `outputs` is cut into.
pub(super) fn depth_parts(target: Target, depth: usize, outputs: usize) -> usize {
    let is_whole = |parts: &usize| depth.is_multiple_of(parts * DEPTH_GRAIN) && depth / parts >= MIN_PART_DEPTH;
    let mut possible = (1..=MAX_DEPTH_PARTS).filter(is_whole);
    let most = possible.clone().next_back().unwrap_or(1);
    match target {
        Target::Cuda(_) | Target::Wgpu(_) => {
            possible.find(|parts| parts * outputs.div_ceil(PANEL) >= GPU_TILES).unwrap_or(most)
        }
        _ => 1,
    }
}
